"""Times the steps of `lit-bert fit` beside those of transformers."""

import sys
from dataclasses import replace

from benchmarks.gpu_report.checks import attempt, record_results
from benchmarks.settings import SMALL_CONFIG, Settings, fast_dtypes
from lit_bert.ops.devices import extension


def main(device: str) -> None:
    # Each contender's process imports this module again, but needs only its own library.
    from benchmarks.training import training

    settings = Settings(dtypes=fast_dtypes(device)[:1], device=device)
    if device == "cpu":
        settings = replace(settings, rounds=2, config=SMALL_CONFIG)
    # Each task starts its own contenders, which takes longer than the timing does.
    is_full = device == "cuda" and extension is not None
    for task in ("pretrain", "classify") if is_full else ("pretrain",):
        with attempt(task):
            record_results(training(settings, tasks=[task]))


if __name__ == "__main__":
    main(sys.argv[1])
