"""Runs the self-check of each op in each dtype, and shows its error against fp64."""

import sys

import torch

from benchmarks.gpu_report.checks import attempt, record_row
from benchmarks.table import NAMES
from lit_bert.ops import backend, self_check

_HEADER = "| Op | Type | Relative error |\n|---|---|--:|"
_HEAD_SIZE = 64


def main(device: torch.device) -> None:
    dtypes = [torch.float32, torch.bfloat16]
    if device.type == "cuda":
        dtypes = [*dtypes[: 2 if backend.has_bf16("cuda") else 1], torch.float16]
    for op in self_check.CASES:
        for dtype in dtypes:
            with attempt(f"{op} in {NAMES[dtype]}"):
                case = (op, device, dtype, _HEAD_SIZE)
                if fault := backend.find_obstacle(device, dtype) or self_check.find_fault(*case):
                    raise RuntimeError(fault)
                record_row(_HEADER, op, NAMES[dtype], f"{self_check.measure_error(*case):.1e}")


if __name__ == "__main__":
    main(torch.device(sys.argv[1], 0))
