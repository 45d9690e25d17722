"""Times each op beside PyTorch's. It needs no package but torch."""

import sys

from benchmarks.gpu_report.checks import attempt, record_results
from benchmarks.kernels import gpu_cases
from benchmarks.settings import fast_dtypes
from lit_bert.ops.devices import extension


def main(device: str) -> None:
    parts = gpu_cases(fast_dtypes(device)[0], device, shrink=1 if device == "cuda" else 64)
    if extension is None:
        del parts["nezha"]  # Its baseline is our own kernel.
        del parts["rowwise"]  # Both sides would be PyTorch's ops.
    for part, cases in parts.items():
        for case in cases:
            with attempt(f"{part} {case.args}"):
                record_results(case())


if __name__ == "__main__":
    main(sys.argv[1])
