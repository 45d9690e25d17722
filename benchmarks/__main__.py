import argparse
import itertools
import logging
import os
import platform
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from benchmarks import kernels, step, timing
from lit_bert.cli.allocator import tune_allocator
from lit_bert.ops import backend

ROOT = Path(__file__).parents[1]
PARTS = ("attention", "nezha", "loss", "step")
# For each task, a file among the public data sets and the sample that stands in for it.
FILES = {
    "pretrain": ("pretrain_zh_news/CLUECorpusSmall_bert_sampled.txt", "corpus.txt"),
    "classify": ("chnsenticorp/train.tsv", "reviews_train.tsv"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Times lit_bert beside its peers.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument(
        "--reuse-memory",
        action="store_true",
        help="give both sides the allocator settings of lit-bert",
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    if options.reuse_memory:
        tune_allocator()
    torch.manual_seed(0)

    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} sees no GPU")
    os.environ.setdefault("LIT_BERT_BACKEND", "native")  # Or a fallback might be timed as ours.

    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    has_data = options.data.is_dir()
    if not has_data:
        print(f"No data sets in {options.data}: the steps use the short samples.")
    with torch.device(options.device):
        dtypes = (time_gpu_kernels if options.device == "cuda" else time_cpu_kernels)(options.only)
    for dtype in dtypes if "step" in options.only else []:
        for task, (real, sample) in FILES.items():
            file = options.data / real if has_data else ROOT / "samples" / sample
            step.training_step(task, file, dtype, options.device)


def time_cpu_kernels(parts: Sequence[str]) -> list[torch.dtype]:
    """Returns the dtypes that are worth training in."""
    print(f"{platform.machine()}, {torch.get_num_threads()} threads, kernels {backend.describe()}")
    dtypes = [torch.float32, torch.bfloat16]
    fast_dtypes = dtypes if backend.has_bf16("cpu") else dtypes[:1]
    if not backend.has_bf16("cpu"):
        print("No bf16 hardware: the loss and the step are timed in fp32 only.")
    print(f"\n{timing.HEADER}")
    if "attention" in parts:
        for dtype, dropout, shape in itertools.product(dtypes, (0.1, 0), ((16, 128), (4, 512))):
            kernels.attention(*shape, dtype, dropout)
    if "nezha" in parts:
        for dtype, dropout in itertools.product(dtypes, (0.1, 0)):
            kernels.relative_attention(4, 512, dtype, dropout)
    for dtype in fast_dtypes if "loss" in parts else []:
        kernels.mlm_loss(dtype)
    return fast_dtypes


def time_gpu_kernels(parts: Sequence[str]) -> list[torch.dtype]:
    print(f"{torch.cuda.get_device_name()}, kernels {backend.describe_gpu()}\n\n{timing.HEADER}")
    half = torch.bfloat16 if backend.has_bf16("cuda") else torch.float16
    if "attention" in parts:
        for dropout, shape in itertools.product((0.1, 0), ((256, 128), (64, 512))):
            kernels.attention(*shape, half, dropout)
        for mask in ("causal", "UniLM"):
            kernels.attention(64, 512, half, 0.1, mask)
        kernels.attention(64, 512, torch.float32, 0.1)
    if "nezha" in parts:
        kernels.relative_attention(64, 512, half, 0.1)
    if "loss" in parts:
        kernels.mlm_loss(half, tokens=16384)
    return [half]


if __name__ == "__main__":
    main()
