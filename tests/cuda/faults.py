"""Mistakes that the op tests must find. `python -m tests.cuda.faults DIR` copies csrc with all of
them written in, each switched on by its name in the variable SEEDED_FAULT."""

import sys
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "csrc"

SWITCH = """#pragma once
#include <cstdlib>
#include <cstring>
#define SEEDED(name) [] { \\
  static const bool on = getenv("SEEDED_FAULT") && !strcmp(getenv("SEEDED_FAULT"), name); \\
  return on; }()
"""


@dataclass
class Fault:
    file: str
    right: str
    wrong: str  # This code must differ from `right` only when FAULT is true.
    test: str
    symptom: str


ATTENTION = "test_attention.py::test_against_fp64[faulty-bf16-unilm-0.1]"
WINDOW = "test_attention.py::test_a_window[faulty-bf16-unilm-7]"
MISMATCH = "AssertionError: result"
FAULTS = {
    "no barrier between tiles": Fault(
        "tile.cuh", "__syncthreads();\n}", "if (!FAULT) __syncthreads();\n}", ATTENTION, MISMATCH
    ),
    "no wait for copies": Fault(
        "tile.cuh",
        "    await_fetches();  //",
        "    FAULT ? __syncthreads() : await_fetches();  //",
        ATTENTION,
        MISMATCH,
    ),
    "one stage for both tiles": Fault(
        "tile.cuh", "stages[stage ^ 1]", "stages[stage ^ !FAULT]", ATTENTION, MISMATCH
    ),
    "no barrier within a warp": Fault(
        "fragment.cuh", "__syncwarp();", "if (!FAULT) __syncwarp();", ATTENTION, MISMATCH
    ),
    "no barrier between reductions": Fault(
        "reduce.cuh",
        "__syncthreads();  //",
        "if (!FAULT) __syncthreads();  //",
        "test_softmax.py::test_against_fp64[faulty-fp32-shape4-mask_shape4]",
        MISMATCH,
    ),
    "no barrier between the steps of a CRF": Fault(
        "crf.cu",
        "__syncthreads();  //",
        "if (!FAULT) __syncthreads();  //",
        "test_crf.py::test_against_fp64[faulty-81]",
        MISMATCH,
    ),
    "one key too many": Fault(
        "attention_work.cuh", "key < end_key", "key < end_key + FAULT", ATTENTION, MISMATCH
    ),
    "a window one key too wide": Fault(
        "attention_work.cuh", "key >= first_key(", "key + FAULT >= first_key(", WINDOW, MISMATCH
    ),
    "one query too few": Fault(
        "attention_backward.cu",
        "first_query(work.first)",
        "first_query(work.first) + FAULT",
        ATTENTION,
        MISMATCH,
    ),
    "a read past the last row": Fault(
        "tile.cuh",
        "step < rows_left",
        "step < rows_left + FAULT",
        ATTENTION,
        "AddressSanitizer: heap-buffer-overflow",
    ),
    "a wide load at any address": Fault(
        "columns.cuh",
        "rows_are_aligned(*tensor, kWide)",
        "FAULT || rows_are_aligned(*tensor, kWide)",
        "test_rowwise.py::test_layer_norm_non_contiguous[faulty-bf16-24]",
        "a misaligned access",
    ),
    "rows on the same banks": Fault(
        "fragment.cuh",
        "b.at(k + lane() % 16,",
        "b.at(k + lane() % 16 / (1 + FAULT) * (1 + FAULT),",
        ATTENTION,
        "a bank conflict",
    ),
}


def copy_with_faults(target):
    files = (path for path in SOURCE.rglob("*") if path.is_file())
    texts = {path.relative_to(SOURCE).as_posix(): path.read_text() for path in files}
    texts["seeded.h"] = SWITCH
    for name, fault in FAULTS.items():
        text = texts[f"cuda/{fault.file}"]
        assert text.count(fault.right) == 1, f"{fault.file} must hold {fault.right!r} once"
        wrong = fault.wrong.replace("FAULT", f'SEEDED("{name}")')
        texts[f"cuda/{fault.file}"] = '#include "seeded.h"\n' + text.replace(fault.right, wrong)
    for name, text in texts.items():
        path = target / name
        if not path.exists() or path.read_text() != text:  # So that a second build has no work.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


if __name__ == "__main__":
    copy_with_faults(Path(sys.argv[1]))
