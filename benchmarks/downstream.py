"""Scores pretrained models on TNEWS and CLUENER, as the mean and standard deviation of three seeds.

Run it as `python -m benchmarks.downstream DATA MODEL...`. The learning rate and the epoch are
chosen by the validation score, unless `--rates` gives the rate. CLUENER's test set has no labels,
so its dev set is scored, and a tenth of its training set validates.
"""

import argparse
import contextlib
import io
import json
import logging
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lit_bert.cli.main import main as lit_bert

SEEDS = (1, 2, 3)
RATES = (3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1)
FIRST_RATES = {"frozen": 1e-2, "fine-tuned": 1e-3}


@dataclass(frozen=True)
class DataSet:
    name: str
    configs: Sequence[str]
    files: Mapping[str, str]
    score: str
    epochs: int


DATA_SETS = (
    DataSet(
        "TNEWS",
        ("task/classify", "head/mean"),
        {
            "train": "tnews_fewclue/train_few_all.json",
            "val": "tnews_fewclue/dev_few_all.json",
            "test": "tnews_fewclue/test_public.json",
        },
        "accuracy",
        epochs=10,
    ),
    DataSet(
        "CLUENER",
        ("task/tag",),
        {"train": "cluener/train.json", "test": "cluener/dev.json"},
        "f1",
        epochs=4,
    ),
)


def train_and_test(
    model: Path, data_set: DataSet, data: Path, mode: str, rate: float, seed: int
) -> dict[str, float]:
    """Return the scores of the epoch that validated best."""
    files = {split: f"--data.{split}={data / name}" for split, name in data_set.files.items()}
    test, quiet = files.pop("test"), "--trainer.enable_progress_bar=false"
    options = [word for config in data_set.configs for word in ("-c", config)]
    options += [f"--model.pretrained={model}", f"--model.lr={rate}", f"--seed_everything={seed}"]
    options += ["--data.batch_size=32", f"--trainer.max_epochs={data_set.epochs}"]
    options += ["--model.freeze=all"] if mode == "frozen" else []
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
        lit_bert(["fit", *options, *files.values(), f"--trainer.default_root_dir={run}", quiet])
        lit_bert(["test", f"--ckpt_path={run}/checkpoints/best.ckpt", test, quiet])
        scores = json.loads(Path(run, "metrics.json").read_text("utf-8"))
    return {split: 100 * scores[f"{split}/{data_set.score}"] for split in ("val", "test")}


def best_rate(score_at: Callable[[float], float], first: float) -> float:
    """Climb from the first rate until neither of its neighbours scores higher."""
    place = RATES.index(first)
    best = max([first, *RATES[max(0, place - 1) : place + 2]], key=score_at)
    return first if best == first else best_rate(score_at, best)


def cell(model: Path, data_set: DataSet, data: Path, mode: str, rate: float = 0) -> str:
    scores = cache(lambda rate, seed: train_and_test(model, data_set, data, mode, rate, seed))
    rate = rate or best_rate(lambda rate: scores(rate, SEEDS[0])["val"], FIRST_RATES[mode])
    tested = [scores(rate, seed)["test"] for seed in SEEDS]
    return f"{statistics.mean(tested):.1f} ± {statistics.stdev(tested):.1f} (lr {rate:g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    parser.add_argument("models", type=Path, nargs="+", help="runs, or files of word vectors")
    parser.add_argument("--only", choices=FIRST_RATES, help="by default, both are scored")
    parser.add_argument(
        "--rates", type=float, nargs="+", help="each column's learning rate, or 0 to search for it"
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    modes = [options.only] if options.only else list(FIRST_RATES)
    columns = [(data_set, mode) for data_set in DATA_SETS for mode in modes]
    rates = options.rates or [0] * len(columns)
    if len(rates) != len(columns):
        parser.error(f"--rates takes {len(columns)} learning rates, one for each column")
    print("| Model |", *(f"{each.name}, {mode} |" for each, mode in columns))
    print(f"|---|{'--:|' * len(columns)}", flush=True)
    for model in options.models:
        print(f"| {model} |", end="")
        for (each, mode), rate in zip(columns, rates, strict=True):
            print(f" {cell(model, each, options.data, mode, rate)} |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
