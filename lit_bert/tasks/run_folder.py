"""Writes a run folder's checkpoints, `model/` and `metrics.json`."""

import itertools
import json
import math
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_bert.data.files import read_json_object
from lit_bert.errors import UserError
from lit_bert.storage import draft_of, replacing


def new_run_folder(task_name: str) -> Path:
    numbered = (Path(f"runs/{task_name}-{number}") for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def refuse_to_overwrite(folder: Path) -> None:
    for name in ("checkpoints/last.ckpt", "checkpoints/best.ckpt", "model"):
        if (folder / name).exists():
            raise UserError(
                f"{folder} already holds {name}; choose another --trainer.default_root_dir, or "
                "resume that run with --ckpt_path"
            )


class RunFolder(Checkpoint):
    """`model/` and the `val/` scores are those of `best.ckpt`, or of the end if there is none."""

    def __init__(self, path: Path | None = None, checkpointing: bool = True) -> None:
        """With no path it goes by the Trainer's options, and if they give none, writes nothing."""
        self.path, self.checkpointing = path, checkpointing
        self.best_score: float | None = None
        self.saved_step = -1

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        root = Path(trainer.default_root_dir)
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.path = None
        elif self.path or trainer.checkpoint_callbacks == [self]:  # That is, checkpointing is off.
            return
        elif root.resolve() != Path.cwd():
            self.path = root
        elif stage == "fit":  # The Trainer was given no folder.
            self.path = trainer.strategy.broadcast(new_run_folder(task.name))

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if self.path is None:
            return
        if trainer.ckpt_path is None and trainer.global_step == 0:
            refuse_to_overwrite(self.path)
        if not trainer.strategy.broadcast((self.path / "checkpoints/best.ckpt").exists()):
            self.best_score = None  # Resumed into another folder, which needs a best of its own.

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn != "fit":
            self._add_metrics(trainer, task.scores)
        elif not trainer.sanity_checking:
            name, mode = task.monitor
            score = task.scores[name] if mode == "max" else -task.scores[name]
            if math.isfinite(score) and (self.best_score is None or score > self.best_score):
                self.best_score = score
                self._save_checkpoint(trainer, "best")
                self._save_model(trainer, task)
                self._add_metrics(trainer, task.scores)
            self._save_checkpoint(trainer, "last")
            self.saved_step = trainer.global_step

    def on_test_end(self, trainer: Trainer, task: Any) -> None:
        self._add_metrics(trainer, task.scores)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if self.saved_step != trainer.global_step:
            self._save_checkpoint(trainer, "last")

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        if self.best_score is None:
            self._save_model(trainer, task)
        metrics = {
            "train/steps": trainer.global_step,
            "train/examples": task.data.row_count("train"),
        }
        self._add_metrics(trainer, metrics)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

    def _save_checkpoint(self, trainer: Trainer, name: str) -> None:
        if not (self.path and self.checkpointing):
            return
        target = self.path / "checkpoints" / f"{name}.ckpt"
        trainer.save_checkpoint(draft_of(target), weights_only=False)  # All ranks must call this.
        if trainer.is_global_zero:
            draft_of(target).replace(target)

    def _save_model(self, trainer: Trainer, task: Any) -> None:
        if self.path and trainer.is_global_zero:
            task.save_folder(self.path / "model")

    def _add_metrics(self, trainer: Trainer, scores: dict[str, Any]) -> None:
        if not (self.path and trainer.is_global_zero):
            return
        target = self.path / "metrics.json"
        metrics = (read_json_object(target) if target.exists() else {}) | scores
        with replacing(target) as draft:
            draft.write_text(json.dumps(metrics, indent=2) + "\n")
