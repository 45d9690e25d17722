import argparse
import itertools
import logging
import platform
import warnings
from pathlib import Path

import torch
import transformers

from benchmarks import kernels, step, timing
from lit_bert.cli.hardware import keep_freed_memory
from lit_bert.ops import backend

ROOT = Path(__file__).parents[1]
PARTS = ("attention", "nezha", "loss", "step")
# For each task, a file among the public data sets and the sample that stands in for it.
FILES = {
    "pretrain": ("pretrain_zh_news/CLUECorpusSmall_bert_sampled.txt", "corpus.txt"),
    "classify": ("chnsenticorp/train.tsv", "reviews_train.tsv"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Times lit_bert beside its peers, on the CPU.")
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
        keep_freed_memory()
    torch.manual_seed(0)

    print(f"{platform.machine()}, {torch.get_num_threads()} threads, kernels {backend.describe()}")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    dtypes = [torch.float32, torch.bfloat16]
    fast_dtypes = dtypes if backend.has_bf16("cpu") else dtypes[:1]
    if not backend.has_bf16("cpu"):
        print("No bf16 hardware: the loss and the step are timed in fp32 only.")
    has_data = options.data.is_dir()
    if not has_data:
        print(f"No data sets in {options.data}: the steps use the short samples.")
    print(f"\n{timing.HEADER}")

    if "attention" in options.only:
        for dtype, dropout, shape in itertools.product(dtypes, (0.1, 0), ((16, 128), (4, 512))):
            kernels.attention(*shape, dtype, dropout)
    if "nezha" in options.only:
        for dtype, dropout in itertools.product(dtypes, (0.1, 0)):
            kernels.relative_attention(4, 512, dtype, dropout)
    for dtype in fast_dtypes if "loss" in options.only else []:
        kernels.mlm_loss(dtype)
    for dtype in fast_dtypes if "step" in options.only else []:
        for task, (real, sample) in FILES.items():
            file = options.data / real if has_data else ROOT / "samples" / sample
            step.training_step(task, file, dtype)


if __name__ == "__main__":
    main()
