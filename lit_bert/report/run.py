"""Reads everything that the report needs from a run folder. Any file may be missing."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lit_bert.errors import UserError
from lit_bert.metrics.scores import Evaluation, evaluation_path
from lit_bert.report.curves import Curves
from lit_bert.runs.files import read_metrics, read_model_metrics, read_run_config, read_run_json
from lit_bert.storage import FORMAT_VERSION, check_format

SPLITS = {"val": "Validation", "test": "Test"}


@dataclass(frozen=True)
class Run:
    path: Path
    config: dict[str, Any]  # Empty if the run was made from Python.
    model: dict[str, Any]  # model/config.json
    metrics: dict[str, Any]
    curves: Curves
    evaluations: dict[str, Evaluation]  # One for each split that has been scored.
    unrecorded: list[str]  # The scored splits whose mistakes were not recorded.

    @classmethod
    def open(cls, path: Path) -> Self:
        if not path.is_dir():
            raise _not_a_run(path)
        config, curves = read_run_config(path), Curves.read(path)
        model, metrics = read_run_json(path / "model/config.json"), read_metrics(path)
        has_scores = any(name.startswith(("train/", "val/", "test/")) for name in metrics)
        if not (config or has_scores or curves.series or _checkpoint(path)):
            raise _not_a_run(path)
        if metrics.get("train/steps") == curves.last_step("train/"):
            curves.drop_after(metrics["train/steps"])  # A later `validate` logs there too.
        evaluations, unrecorded = {}, []
        for split in SPLITS:
            if not {f"{split}/loss", f"{split}/examples"} & metrics.keys():
                continue
            if recorded := _recorded(path, split, metrics):
                evaluations[split] = recorded
            else:
                evaluations[split] = _from_scores(path, split, metrics)
                unrecorded.append(split)
        return cls(path, config, model, metrics, curves, evaluations, unrecorded)

    @property
    def task(self) -> str | None:
        task: str | None = self.config.get("task") or self.model.get("lit_bert", {}).get("task")
        return task

    @property
    def is_pretraining(self) -> bool:
        """Only DataModules that read a corpus have this option, whatever the task is called."""
        return "cache_dir" in self.config.get("data", {})

    @property
    def checkpoint(self) -> Path | None:
        """The checkpoint that `model/` was made from."""
        return _checkpoint(self.path)

    @property
    def was_trained(self) -> bool:
        """False if the folder holds only the scores of a model that was trained elsewhere."""
        return bool(self.config or self.model or self.curves.series or self.checkpoint)

    @property
    def is_finished(self) -> bool:
        """False also if a finished run is being extended, and has logged later steps."""
        return bool(self.metrics.get("train/steps", -1) >= self.curves.last_step("train/"))

    @property
    def scored_step(self) -> int | None:
        """The step of the logged validation that gave the stored scores."""
        if (loss := self.metrics.get("val/loss")) is None:
            return self.evaluations["val"].step if "val" in self.evaluations else None
        logged = self.curves.series.get("val/loss", {})
        step = min(logged, key=lambda step: abs(logged[step] - loss), default=None)
        return step if step and math.isclose(logged[step], loss, rel_tol=1e-6) else None  # fp32

    def is_of_model(self, split: str) -> bool:
        """False if the split was last scored with other weights than those of `model/`."""
        of_model = read_model_metrics(self.path)
        return self.evaluations[split].scores.items() <= of_model.items()

    def scoring_command(self, split: str) -> str:
        """The command that scores a split. It names the data file, which may have moved."""
        words = ["lit-bert", "validate" if split == "val" else "test"]
        if self.checkpoint:
            words += ["--ckpt_path", str(self.checkpoint)]
        else:
            model = str(self.path) if self.model else "MODEL"
            words += ["-c", f"task/{self.task or 'TASK'}", "--model.pretrained", model]
            words += ["--trainer.default_root_dir", str(self.path)]
        data = self.config.get("data", {})
        given = data.get(split) or "FILE"
        if not (split == "val" and split in self.evaluations and data and not data.get(split)):
            paths = f"[{','.join(given)}]" if isinstance(given, list) else given
            words += [f"--data.{split}", paths]  # Held-out examples need no file.
        return shlex.join(words)


def _not_a_run(path: Path) -> UserError:
    outer = [each for each in path.parents[:2] if (each / "checkpoints").is_dir()]
    inner = sorted(each.parent for each in path.glob("*/checkpoints"))
    hint = next((f"; try {each}" for each in (*inner, *outer)), "")
    return UserError(f"{path} {'is not a run folder' if path.exists() else 'does not exist'}{hint}")


def _checkpoint(run: Path) -> Path | None:
    paths = (run / f"checkpoints/{name}.ckpt" for name in ("best", "last"))
    return next((path for path in paths if path.is_file()), None)


def _recorded(run: Path, split: str, metrics: dict[str, Any]) -> Evaluation | None:
    """Read a split's evaluation. Return None if it is missing or its scores are out of date."""
    if not (path := evaluation_path(run, split)).exists():
        return None
    evaluation = Evaluation.read(path)
    return evaluation if evaluation.scores.items() <= metrics.items() else None


def _from_scores(run: Path, split: str, metrics: dict[str, Any]) -> Evaluation:
    path = run / f"{split}_tables.json"
    tables = read_run_json(path)
    check_format(tables.pop("format_version", FORMAT_VERSION), path)
    return Evaluation({k: v for k, v in metrics.items() if k.startswith(f"{split}/")}, tables)
