"""What each of two ranks holds at `size/base`, under FSDP and under DDP."""

import json
import resource
from pathlib import Path

import lightning
import pytest

from tests.helpers import SAMPLES, json_lines, needs_linux
from tests.long_runs.processes import run
from tests.long_runs.sharded import held_bytes

pytestmark = [pytest.mark.real, needs_linux]


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class Memory(lightning.Callback):
    def on_train_batch_end(self, trainer, task, *_):
        self.figures = {"held": held_bytes(trainer), "peak in training": peak_bytes()}

    def on_fit_end(self, trainer, task):
        figures = {"rank": trainer.global_rank, **self.figures, "peak with saving": peak_bytes()}
        with Path(trainer.default_root_dir, "memory.jsonl").open("a") as file:
            file.write(json.dumps(figures) + "\n")


def test_a_sharded_rank_holds_at_most_60_percent(tmp_path):
    held, peaks = {}, {}
    for strategy in ("ddp", "fsdp"):
        command = (
            *("fit", "-c", "task/pretrain", "-c", "size/base", "-c", f"trainer/{strategy}"),
            *("--data.train", SAMPLES / "corpus.txt", "--data.val", SAMPLES / "corpus_val.txt"),
            *("--data.batch_size", 2, "--data.max_length", 64, "--trainer.max_steps", 3),
            *("--trainer.limit_val_batches", 1, "--trainer.default_root_dir", tmp_path / strategy),
            f"--trainer.callbacks+={__name__}.Memory",
        )
        assert run(command, ranks=2) == [0, 0]
        ranks = json_lines(tmp_path / strategy / "memory.jsonl")
        held[strategy] = [figures["held"] for figures in ranks]
        peaks[strategy] = [figures["peak in training"] for figures in ranks]
        for figures in ranks:
            rank = figures.pop("rank")
            print(strategy, "rank", rank, {k: f"{x / 1e9:.2f} GB" for k, x in figures.items()})
    assert max(held["fsdp"]) <= 0.6 * min(held["ddp"])
    assert max(peaks["fsdp"]) < min(peaks["ddp"])
