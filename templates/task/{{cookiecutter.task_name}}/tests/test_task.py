import json
from pathlib import Path
from typing import Any

import lit_bert
from lightning import Trainer, seed_everything

from {{ cookiecutter.task_name }} import Data, Task

DATA = Path(__file__).parents[1] / "data"
TINY: Any = {"layers": 1, "hidden_size": 64, "heads": 2, "ffn_size": 128}


def fit(folder: Path, steps: int) -> Task:
    seed_everything(0)
    task = Task(architecture=TINY)
    data = Data(train=DATA / "train.jsonl", val=DATA / "val.jsonl")
    trainer = Trainer(max_steps=steps, accelerator="cpu", logger=False, default_root_dir=folder)
    trainer.fit(task, data)
    return task


def test_training_lowers_the_loss(tmp_path: Path) -> None:
    before, after = fit(tmp_path / "short", 1), fit(tmp_path / "long", 40)
    assert after.scores["val/loss"] < before.scores["val/loss"]


def test_a_saved_model_predicts_the_same(tmp_path: Path) -> None:
    task = fit(tmp_path, 1)
    inputs = [json.loads(line) for line in (DATA / "test.jsonl").read_text("utf-8").splitlines()]
    records = lit_bert.load(tmp_path).predict(inputs)
    assert len(records) == len(inputs)
    assert records == task.predict(inputs)
