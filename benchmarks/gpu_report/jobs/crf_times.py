"""Times the CRF beside pytorch-crf."""

import sys

from benchmarks.crf import against_pytorch_crf
from benchmarks.gpu_report.checks import attempt, record_results


def main(device: str) -> None:
    rows, length = (16, 128) if device == "cuda" else (2, 3)
    for types in (20, 200):
        with attempt(f"{types} entity types"):
            record_results(against_pytorch_crf(device, types, rows, length, rounds=3))


if __name__ == "__main__":
    main(sys.argv[1])
