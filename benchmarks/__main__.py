import argparse
import logging
import os
import platform
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import transformers

from benchmarks import chart, kernels
from benchmarks.crf import crf_speedups
from benchmarks.deberta import deberta
from benchmarks.embed_training import caching, embed_training
from benchmarks.encoding import encoding
from benchmarks.engines import engines
from benchmarks.generation import generation
from benchmarks.host import host_time
from benchmarks.long_rows import long_rows
from benchmarks.lora import lora
from benchmarks.modern import modern_bert
from benchmarks.pointer import gplinker
from benchmarks.prediction import prediction
from benchmarks.serving import endurance, serving
from benchmarks.settings import Settings, fast_dtypes
from benchmarks.table import NAMES, Fraction, Result, Speedup
from benchmarks.tagging import crf
from benchmarks.training import LONG, training
from benchmarks.workers import in_subprocess
from lit_bert.ops import backend

ROOT = Path(__file__).parents[1]
KERNELS = ("attention", "nezha", "loss", "rowwise")
GPU_PARTS = (*KERNELS, "crf", "step", "long")
EMBEDDERS = ("encode", "embed_training", "caching")
PARTS = (
    *GPU_PARTS,
    "window",
    "modern",
    "deberta",
    "lora",
    *EMBEDDERS,
    "predict",
    "engines",
    "generate",
    "pointer",
    "host",
    "serve",
    "endurance",
)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Times lit_bert against baselines.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument(
        "--only",
        choices=PARTS,
        nargs="+",
        help="the parts to run; step is training at length 128, long is training at length 512, "
        "rowwise is LayerNorm and the like on a GPU, "
        "window is attention at length 8,192, modern is ModernBERT, and engines is prediction "
        "beside ONNX Runtime and OpenVINO",
    )
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument(
        "--dtype", choices=("bf16", "fp32"), help="time only this precision (not for the kernels)"
    )
    parser.add_argument(
        "--rounds", type=int, help="the number of timed rounds (not for the kernels)"
    )
    parser.add_argument(
        "--reuse-memory",
        action="store_true",
        help="also use lit-bert's allocator settings for the kernels and for stock training",
    )
    parser.add_argument(
        "--compile", action="store_true", help="add the tuned baseline under torch.compile (slow)"
    )
    parser.add_argument(
        "--classifier", type=Path, help="a fine-tuned model's folder, for predict and engines"
    )
    parser.add_argument("--texts", type=Path, help="a file of labelled texts for --classifier")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the speed-ups in")
    options = parser.parse_args()
    possible = GPU_PARTS if options.device == "cuda" else PARTS
    options.only = options.only or possible
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} sees no GPU")
    if not set(options.only) <= set(possible):
        parser.error(f"the parts for a GPU are {', '.join(GPU_PARTS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.texts and not (options.classifier and options.texts.is_file()):
        parser.error("--texts takes a file, and needs --classifier")
    for folder in (options.classifier, options.chart and options.chart.parent):
        if folder and not folder.is_dir():
            parser.error(f"there is no folder {folder}")
    return options


def main() -> None:
    options = parse_options()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    os.environ.setdefault("LIT_BERT_BACKEND", "native")  # Never time a fallback as our kernel.

    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    describe_hardware(options.device)
    dtypes = fast_dtypes(options.device)
    if options.reuse_memory:
        print("All baselines have the allocator settings of lit-bert.")
    if not options.data.is_dir():
        print(f"No data sets in {options.data}, so the short samples are used instead.")
    settings = Settings(
        dtypes=tuple(x for x in NAMES if NAMES[x] == options.dtype) or dtypes,
        device=options.device,
        data=options.data if options.data.is_dir() else None,
        rounds=options.rounds,
        reuse_memory=options.reuse_memory,
        compile=options.compile,
        classifier=options.classifier,
        texts=options.texts,
    )
    speedups = print_tables(measure(options.only, settings, dtypes))
    if options.chart:
        chart.draw(speedups, options.chart)


def describe_hardware(device: str) -> None:
    if device == "cuda":
        print(f"{torch.cuda.get_device_name()}, kernels {backend.describe_gpu()}")
        return
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, kernels {backend.describe()}")
    if not backend.has_bf16("cpu"):
        print("This CPU has no bf16 instructions, so only attention is also timed in bf16.")


def measure(
    parts: Sequence[str], settings: Settings, dtypes: Sequence[torch.dtype]
) -> Iterator[Result]:
    """Run each part in a child process, and keep the default allocator here for it to inherit."""
    if set(parts) & set(KERNELS):
        yield from in_subprocess(
            kernels.on_device, settings.device, parts, dtypes, reuse_memory=settings.reuse_memory
        )
    if "window" in parts:
        yield from in_subprocess(long_rows, dtypes, reuse_memory=True)  # SDPA too.
    if "step" in parts:
        yield from training(settings)
    if "long" in parts:
        yield from training(settings, LONG)
    if "modern" in parts:
        yield from modern_bert(settings)
    if "deberta" in parts:
        yield from deberta(settings)
    if "lora" in parts:
        yield from lora(settings)
    if "embed_training" in parts:
        yield from embed_training(settings)
    if "pointer" in parts:
        yield from gplinker(settings)
    if "caching" in parts:
        yield from caching(settings)
    if "engines" in parts:  # With the allocator that a user of the library has.
        yield from in_subprocess(engines, settings, reuse_memory=settings.reuse_memory)
    others = [("predict", prediction), ("generate", generation), ("crf", crf_speedups)]
    if settings.device == "cpu":
        others += [("encode", encoding), ("crf", crf), ("host", host_time)]
        others += [("serve", serving), ("endurance", endurance)]
    for name, part in others:
        if name in parts:
            yield from in_subprocess(part, settings, reuse_memory=True)  # Baselines too.


def print_tables(results: Iterator[Result]) -> list[Speedup]:
    """Print each speed-up as it arrives. Print the rest at the end, even if a part fails."""
    speedups: list[Speedup] = []
    fractions: list[Fraction] = []
    remarks: list[str] = []
    try:
        for result in results:
            if isinstance(result, Speedup):
                print(result if speedups else f"\n{Speedup.HEADER}\n{result}", flush=True)
                speedups.append(result)
            elif isinstance(result, Fraction):
                fractions.append(result)
            else:
                remarks.append(result)
    finally:
        if fractions:
            print("", Fraction.HEADER, *fractions, sep="\n")
        for remark in remarks:
            print(f"\n{remark}")
    return speedups


if __name__ == "__main__":
    main()
