"""Writes a run folder's checkpoints, `model/` and `metrics.json`."""

import hashlib
import itertools
import json
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_bert.data.files import is_our_model, read_json_object
from lit_bert.errors import UserError
from lit_bert.storage import FORMAT_VERSION, draft_of, replacing

log = logging.getLogger(__name__)

_TABLES = "test_tables.json"


def new_run_folder(task_name: str) -> Path:
    numbered = (Path(f"runs/{task_name}-{number}") for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def refuse_to_overwrite(folder: Path, resumed: Path | None) -> None:
    """A run may write over its own files, and over nothing else."""
    own = resumed is not None and resumed.resolve().is_relative_to(folder.resolve())
    for name in ("checkpoints/last.ckpt", "checkpoints/best.ckpt", "model"):
        ours = own and (name != "model" or is_our_model(folder / name))
        if (folder / name).exists() and not ours:
            hint = "" if resumed else ", or resume that run with --ckpt_path"
            raise UserError(
                f"{folder} already holds {name}; choose another --trainer.default_root_dir{hint}"
            )


class RunFolder(Checkpoint):
    """`model/` and the `val/` scores are those of `best.ckpt`, or of the end if there is none."""

    def __init__(self, path: Path | None = None, checkpointing: bool = True) -> None:
        """With no path it goes by the Trainer's options, and if they give none, writes nothing."""
        self.path, self.checkpointing = path, checkpointing
        self.best_score: float | None = None
        self.scored_on: str | None = None  # A digest of the validation data behind that score.
        self.saved_step, self.since_best = -1, 0

    @property
    def best_model_path(self) -> str:
        """What Lightning takes `ckpt_path="best"` to mean."""
        return (
            str(self.path / "checkpoints/best.ckpt")
            if self.path and self.best_score is not None
            else ""
        )

    @best_model_path.setter
    def best_model_path(self, path: str) -> None:
        """Strategies that spawn hand the path back. It follows from the folder, so it is known."""

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        root = Path(trainer.default_root_dir)
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.path = None
        elif self.path or not self.checkpointing:
            return
        elif root.resolve() != Path.cwd():
            self.path = root
        elif stage == "fit":  # The Trainer was given no folder.
            self.path = trainer.strategy.broadcast(new_run_folder(task.name))

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if self.path is None:
            return
        if trainer.global_step == 0:  # Not a second `fit` on the same Trainer.
            refuse_to_overwrite(self.path, Path(trainer.ckpt_path) if trainer.ckpt_path else None)
        # A resumed run's best score counts only beside its checkpoint, and on the same data.
        digest = _validation_digest(task)
        has_best = trainer.strategy.broadcast((self.path / "checkpoints/best.ckpt").exists())
        if not has_best or digest != self.scored_on:
            self.best_score, self.scored_on, self.since_best = None, digest, 0
        if task.patience and self.since_best >= task.patience:
            log.info("The run had stopped early; raise --model.patience to go on.")
            trainer.should_stop = True

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn != "fit":
            self._add_metrics(trainer, task.scores)
        elif not trainer.sanity_checking:
            _refuse_divergence(task, task.scores.values())
            name, mode = task.monitor
            score = task.scores[name] if mode == "max" else -task.scores[name]
            self.since_best += 1
            if self.best_score is None or score > self.best_score:
                self.best_score, self.since_best = score, 0
            # A small held-out set is soon all right, and then the later model has learnt more.
            is_tie = score == self.best_score and not task.data.parts["val"].is_given
            if self.since_best == 0 or is_tie:
                self._save_checkpoint(trainer, "best")
                self._save_model(trainer, task, task.scores)
            self._save_checkpoint(trainer, "last")
            self.saved_step = trainer.global_step
            if task.patience and self.since_best >= task.patience and not trainer.should_stop:
                log.info(
                    "Stopping early: %s has not improved for %s validations.", name, self.since_best
                )
                trainer.should_stop = True

    def on_test_end(self, trainer: Trainer, task: Any) -> None:
        self._add_metrics(trainer, task.scores | _skipped(task, "test"))
        if self.path and trainer.is_global_zero and task.tables:
            tables = {"format_version": FORMAT_VERSION, **task.tables}
            with replacing(self.path / _TABLES) as draft:
                draft.write_text(json.dumps(tables, indent=2, ensure_ascii=False) + "\n", "utf-8")

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if self.saved_step != trainer.global_step:
            _refuse_divergence(task)
            self._save_checkpoint(trainer, "last")

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        if self.best_score is None:
            self._save_model(trainer, task, {})
        metrics = {
            "train/steps": trainer.global_step,
            "train/examples": task.data.row_count("train"),
            **_skipped(task, "train", "val"),
        }
        self._add_metrics(trainer, metrics)

    def state_dict(self) -> dict[str, Any]:
        return {
            "best_score": self.best_score,
            "scored_on": self.scored_on,
            "since_best": self.since_best,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self.scored_on = state_dict["best_score"], state_dict.get("scored_on")
        self.since_best = state_dict.get("since_best", 0)

    def _save_checkpoint(self, trainer: Trainer, name: str) -> None:
        if not (self.path and self.checkpointing):
            return
        target = self.path / "checkpoints" / f"{name}.ckpt"
        trainer.save_checkpoint(draft_of(target), weights_only=False)  # All ranks must call this.
        if trainer.is_global_zero:
            draft_of(target).replace(target)

    def _save_model(self, trainer: Trainer, task: Any, scores: dict[str, Any]) -> None:
        if self.path and trainer.is_global_zero:
            task.save_folder(self.path / "model")
            self._add_metrics(trainer, scores, keep=False)  # Earlier ones were another model's.
            (self.path / _TABLES).unlink(missing_ok=True)

    def _add_metrics(self, trainer: Trainer, scores: dict[str, Any], keep: bool = True) -> None:
        if not (self.path and trainer.is_global_zero):
            return
        target = self.path / "metrics.json"
        metrics = read_json_object(target) if keep and target.exists() else {}
        metrics |= {name: x if math.isfinite(x) else None for name, x in scores.items()}
        with replacing(target) as draft:
            draft.write_text(json.dumps(metrics, indent=2) + "\n")


def _skipped(task: Any, *parts: str) -> dict[str, int]:
    """For each part whose bad rows were to be skipped, how many were."""
    found = {name: task.data.parts[name] for name in parts}
    return {
        f"{name}/skipped": part.skipped
        for name, part in found.items()
        if part.is_given and part.options.skip_bad_rows
    }


def _validation_digest(task: Any) -> str:
    digest = hashlib.sha256(str(task.blueprint.max_length).encode())
    data = task.data
    files = data.files("val")
    if files and all(file.is_file() for file in files):
        for file in files:
            digest.update(file.read_bytes())
    elif data.has_validation:  # It was held out, piped or in memory.
        for example in data.examples("val"):
            digest.update(repr(data.outline(example)).encode())
    return digest.hexdigest()


def _refuse_divergence(task: Any, scores: Iterable[float] = ()) -> None:
    if not all(map(math.isfinite, scores)) or not all(
        p.isfinite().all() for p in task.parameters()
    ):
        raise UserError(
            f"training diverged by step {task.global_step}, which was not saved; lower --model.lr"
        )
