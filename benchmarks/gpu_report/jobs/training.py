"""Trains a tiny model for each task with `lit-bert fit`, and requires that its loss falls."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.gpu_report.checks import attempt, record_row
from benchmarks.settings import SAMPLES
from lit_bert.cli.main import main as lit_bert
from lit_bert.report.curves import Curves

_HEADER = "| Task | Steps | Early loss | Late loss | Validation loss |\n|---|--:|--:|--:|--:|"
FILES = {
    "pretrain": ("corpus.txt", "corpus_val.txt"),
    "lm": ("corpus.txt", "corpus_val.txt"),
    "classify": ("reviews_train.tsv", "reviews_val.tsv"),
    "tag": ("entities_train.txt", "entities_val.txt"),
    "segment": ("words_train.txt", "words_val.txt"),
    "relate": ("relations_train.jsonl", "relations_val.jsonl"),
    "span": ("questions_train.jsonl", "questions_val.jsonl"),
    "seq2seq": ("titles_train.tsv", "titles_val.tsv"),
    "rerank": ("pairs_train.tsv", "pairs_val.tsv"),
}
# The steps, how many of them are averaged at each end, and the fraction of the early loss that the
# late loss must be below. Pretraining learns the least, and reaches about 0.85 in 90 steps.
_GOALS = {"cuda": (90, 6, 0.95), "cpu": (6, 2, 1.0)}


def train(task: str, device: str, run: Path) -> None:
    train_file, val_file = FILES[task]
    steps, averaged, fraction = _GOALS[device]
    options = {
        "model.lr": 1e-3,
        "data.train": SAMPLES / train_file,
        "data.val": SAMPLES / val_file,
        "trainer.accelerator": device,
        "trainer.devices": 1,
        "trainer.max_steps": steps,
        "trainer.val_check_interval": steps,
        "trainer.check_val_every_n_epoch": "null",
        "trainer.log_every_n_steps": 1,
        "trainer.enable_progress_bar": "false",
        "trainer.default_root_dir": run,
    }
    configs = [f"task/{task}", "size/tiny", *(["variant/gpt2"] if task == "lm" else [])]
    typed = [f"--{name}={value}" for name, value in options.items()]
    lit_bert(["fit", *(word for config in configs for word in ("-c", config)), *typed])

    losses = list(Curves.read(run).series["train/loss"].values())  # These are the finite ones.
    first, last = statistics.mean(losses[:averaged]), statistics.mean(losses[-averaged:])
    if len(losses) != steps or last >= fraction * first:
        raise RuntimeError(f"the loss must be finite and fall over {steps} steps, but is {losses}")
    validation = json.loads((run / "metrics.json").read_text("utf-8"))["val/loss"]
    record_row(_HEADER, task, steps, *(f"{x:.3f}" for x in (first, last, validation)))


def embed(device: str, model: Path, output: Path) -> None:
    """Compares the vectors with the CPU's. `train` cannot take this task: it has no `val/loss`."""
    vectors = []
    for accelerator in (device, "cpu"):
        options = [f"--model.pretrained={model}", f"--data.predict={SAMPLES / 'reviews_new.txt'}"]
        options += [f"--trainer.accelerator={accelerator}", "--trainer.precision=32-true"]
        lit_bert(["predict", "-c", "task/embed", *options, f"--output={output}"])
        vectors.append(np.load(output))
    np.testing.assert_allclose(vectors[0], vectors[1], atol=1e-3, equal_nan=False)
    difference = f"{np.abs(vectors[0] - vectors[1]).max():.1e}"
    record_row("| Task | Largest difference from the CPU |\n|---|--:|", "embed", difference)


def main(device: str) -> None:
    with tempfile.TemporaryDirectory() as runs:
        for task in FILES:
            with attempt(task):
                train(task, device, Path(runs, task))
        with attempt("embed"):
            embed(device, Path(runs, "pretrain"), Path(runs, "vectors.npy"))


if __name__ == "__main__":
    main(sys.argv[1])
