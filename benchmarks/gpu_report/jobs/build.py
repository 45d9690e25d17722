"""Builds the extension in place, for this machine's GPU alone."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu_report.checks import record_row


def main(device: str) -> None:
    settings = {
        "LIT_BERT_NATIVE": "1",
        "LIT_BERT_CUDA": "1" if device == "cuda" else "0",  # With 1, a failure of nvcc is an error.
        "TORCH_CUDA_ARCH_LIST": "native",
        "CUDAFLAGS": f"{os.environ.get('CUDAFLAGS', '')} -lineinfo",  # For compute-sanitizer.
        "MAKEFLAGS": "",  # Ninja would otherwise share the jobs of the make that started this.
    }
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    if code := subprocess.call(command, env=os.environ | settings):
        sys.exit(code)
    for file in Path("lit_bert").glob("_C.*"):
        record_row("| Extension | MB |\n|---|--:|", file.name, f"{file.stat().st_size / 1e6:.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
