"""The callback that decides when a run folder's checkpoints, `model/` and scores are written."""

import logging
import math
import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_bert import storage
from lit_bert.errors import DamagedFileError, UserError
from lit_bert.metrics.scores import Evaluation
from lit_bert.runs import results
from lit_bert.runs.best import STATE_KEY, BestScore, read_monitor, signed_score
from lit_bert.runs.checkpoint import (
    CheckedIO,
    Weights,
    check_checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from lit_bert.runs.files import lock_run_folder, new_run_folder, read_metrics, refuse_to_overwrite
from lit_bert.runs.logs import add_csv_logger
from lit_bert.runs.saved_model import holds_weights, rebuild_best_checkpoint

log = logging.getLogger(__name__)

Metrics = dict[str, Any]

_PER_STEP = ("train/loss", "train/lr", "train/tokens_per_s")  # These belong in the logs alone.


class RunFolder(Checkpoint):
    """`model/` and the `val/` scores are those of `best.ckpt`, or of the end if there is none."""

    def __init__(self, path: Path | None = None, checkpointing: bool = True) -> None:
        """With no path it follows the Trainer's options. If they give none, it writes nothing."""
        self.path = path
        self.checkpointing = checkpointing
        self.best = BestScore()
        self.saved_step = -1
        self.saved_at = -math.inf
        self._lock = ExitStack()

    @property
    def state_key(self) -> str:
        return STATE_KEY

    def checkpoint(self, name: str) -> Path | None:
        return self.path / f"checkpoints/{name}.ckpt" if self.path and self.checkpointing else None

    @property
    def best_model_path(self) -> str:
        """What Lightning takes `ckpt_path="best"` to mean."""
        has_best = self.best.best_score is not None
        return str(self.path / "checkpoints/best.ckpt") if self.path and has_best else ""

    @best_model_path.setter
    def best_model_path(self, path: str) -> None:
        """Strategies that spawn hand the path back. It follows from the folder, so it is known."""

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = CheckedIO()
        root = Path(trainer.default_root_dir)
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.path = None
        elif self.path or not self.checkpointing:
            return
        elif root.resolve() != Path.cwd():
            self.path = root
        elif stage == "fit":  # The Trainer was given no folder.
            folder = new_run_folder(task.name, create=trainer.is_global_zero)
            self.path = trainer.strategy.broadcast(folder)

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.ckpt_path:  # A plugin of the user's may have loaded it, and not `CheckedIO`.
            check_checkpoint(trainer.ckpt_path)

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if self.path:
            self._open(trainer, task, self.path)
        task.log_options()  # Lightning saves the loggers next, and TensorBoard keeps only that.

    def _open(self, trainer: Trainer, task: Any, path: Path) -> None:
        add_csv_logger(trainer, path)
        if trainer.is_global_zero:
            self._lock.enter_context(lock_run_folder(path))
            if trainer.global_step == 0:  # Not a second `fit` on the same Trainer.
                refuse_to_overwrite(path, Path(trainer.ckpt_path) if trainer.ckpt_path else None)
            self._agree_with_the_folder(trainer, task)
        self.best = trainer.strategy.broadcast(self.best)
        if task.patience and self.best.since_best >= task.patience:
            log.info("The run had stopped early; raise --model.patience to go on.")
            trainer.should_stop = True

    def _agree_with_the_folder(self, trainer: Trainer, task: Any) -> None:
        """A resumed best score needs its checkpoint, the same data and the same monitor."""
        own = self.best
        try:
            best, best_step = self._stored("best")
        except DamagedFileError:
            best, best_step = self._repair_best(task)
        last, resumed = self.checkpoint("last"), trainer.ckpt_path
        resumes_last = last and resumed and Path(resumed).resolve() == last.resolve()
        if last and resumes_last and self._stored("last")[1] == own.best_step != best_step:
            # The run was killed after it wrote last.ckpt and before it wrote best.ckpt.
            self._save_best(trainer, task, read_checkpoint(last)["state_dict"])
            best = own
        digest = _data(trainer).validation_digest()
        score = signed_score(best.best_scores, read_monitor(task.monitor))
        if (best.scored_on, best.best_score) != (digest, score):
            self.best = BestScore(digest)
        elif (own.scored_on, own.best_score) != (digest, best.best_score):
            self.best = best  # It is later than the checkpoint that was resumed.
        if own.scored_on == digest:
            self.best.start_scores = own.start_scores

    def _stored(self, name: str) -> tuple[BestScore, int | None]:
        """The best score that one of the folder's checkpoints holds, and its step."""
        path = self.checkpoint(name)
        if not (path and path.exists()):
            return BestScore(), None
        checkpoint = read_checkpoint(path)
        return BestScore.in_checkpoint(checkpoint), checkpoint["global_step"]

    def _repair_best(self, task: Any) -> tuple[BestScore, int | None]:
        """`last.ckpt` knows the best score, and `model/` has the weights that reached it."""
        last, best = self.checkpoint("last"), self.checkpoint("best")
        assert self.path and last and best
        try:
            record, last_step = self._stored("last")
        except DamagedFileError:
            record, last_step = BestScore(), None
        warning = f"Warning: {best} is damaged"
        if record.best_score is not None and record.best_step == last_step:
            log.warning("%s; last.ckpt is the same checkpoint, and replaces it.", warning)
            weights = read_checkpoint(last)["state_dict"]
            if not holds_weights(self.path, task, weights):
                results.save_model(self.path, task, weights, record.metrics)
            _copy(last, best)
        elif record.best_score is not None and rebuild_best_checkpoint(self.path, task):
            log.warning("%s, and was rebuilt from model/, without the optimizer's state.", warning)
        else:
            log.warning("%s; the best score starts again, and the next best replaces it.", warning)
            return BestScore(), None
        return record, record.best_step

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn != "fit":
            self._save_scores(trainer, task, "val", task.scores)
        elif not trainer.sanity_checking:
            self._compare_with_the_best(trainer, task)

    def _compare_with_the_best(self, trainer: Trainer, task: Any) -> None:
        name, _ = monitor = read_monitor(task.monitor)
        _refuse_divergence(task, (math.isfinite(task.scores.get(x, 0)) for x in ("val/loss", name)))
        if (score := signed_score(task.scores, monitor)) is None:
            self.save_last(trainer, task)
            raise UserError(f"monitor is {name!r}, but there is only {', '.join(task.scores)}")
        # A small held-out set soon has a perfect score, and then the later model has learned more.
        ties_win = not _data(trainer).splits["val"].is_given
        is_best = self.best.update(trainer.global_step, score, task.scores, ties_win)
        weights = self.save_last(trainer, task)
        if is_best:
            self._save_best(trainer, task, weights)
            if self.path and trainer.is_global_zero:
                evaluation = replace(
                    _evaluation(trainer, task, "val", self.checkpoint("best")),
                    step=trainer.global_step,
                    start=results.storable(self.best.start_scores),
                    beats_start=self.best.beats_start(monitor),
                )
                results.save_evaluation(self.path, "val", evaluation)
        since = self.best.since_best
        if task.patience and since >= task.patience and not trainer.should_stop:
            log.info("Stopping early: %s has not improved for %s validations.", name, since)
            trainer.should_stop = True

    def on_test_end(self, trainer: Trainer, task: Any) -> None:
        self._save_scores(trainer, task, "test", task.scores | _skipped(trainer, "test"))

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if self.saved_step != trainer.global_step:
            self.save_last(trainer, task)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        logged = {  # What the user's code logged in training.
            name: float(value)
            for name, value in trainer.callback_metrics.items()
            if name not in task.scores and name not in _PER_STEP
        }
        self._finish(trainer, task, task.state_dict(), logged)

    def _finish(self, trainer: Trainer, task: Any, weights: Weights, logged: Metrics) -> None:
        if self.best.best_score is None:
            self._save_model(trainer, task, weights, {})
            self._set_aside_the_best(trainer)
        counts = {
            "train/steps": trainer.global_step,
            "train/examples": len(_data(trainer).rows("train")),
            **_skipped(trainer, "train", "val"),
        }
        if self.path and trainer.is_global_zero:
            results.add_metrics(self.path, logged | counts)

    def _set_aside_the_best(self, trainer: Trainer) -> None:
        """A run that resumed without validation has a `best.ckpt` that `model/` is not from."""
        best = self.path and self.path / "checkpoints/best.ckpt"
        if best and trainer.is_global_zero and best.exists():
            aside = best.replace(best.with_name("earlier_best.ckpt"))
            log.info("model/ has the last weights, and the earlier best.ckpt is kept as %s.", aside)

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        """Lightning skips a run that had ended, but it may have been killed before `_finish`."""
        is_unfinished = read_metrics(self.path).get("train/steps") != trainer.global_step
        if trainer.is_global_zero and self.path and is_unfinished:
            resumed = trainer.ckpt_path and read_checkpoint(Path(trainer.ckpt_path))
            self._finish(trainer, task, resumed["state_dict"] if resumed else task.state_dict(), {})
        self._lock.close()

    def on_exception(self, *_: Any) -> None:
        self._lock.close()

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.best)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = storage.from_stored(BestScore, state_dict)

    def save_last(self, trainer: Trainer, task: Any) -> Weights:
        """Returns the checkpoint's weights, which are those that validation scores."""
        # Under FSDP, `isfinite().all()` would be true on a rank whose own shard is finite.
        _refuse_divergence(task, ((x.detach() * 0).sum() == 0 for x in task.parameters()))
        weights = write_checkpoint(trainer, self.checkpoint("last")) if self.path else {}
        self.saved_step = trainer.global_step
        self.saved_at = time.monotonic()
        return weights

    def _save_best(self, trainer: Trainer, task: Any, weights: Weights) -> None:
        """Runs after `save_last`, and writes `best.ckpt` last, so a resumed run can finish it."""
        self._save_model(trainer, task, weights, self.best.metrics)
        last, best = self.checkpoint("last"), self.checkpoint("best")
        if last and best and trainer.is_global_zero:
            _copy(last, best)

    def _save_model(self, trainer: Trainer, task: Any, weights: Weights, scores: Metrics) -> None:
        if self.path and trainer.is_global_zero:
            results.save_model(self.path, task, weights, scores)

    def _save_scores(self, trainer: Trainer, task: Any, split: str, scores: Metrics) -> None:
        if self.path and trainer.is_global_zero:
            evaluation = _evaluation(trainer, task, split, trainer.ckpt_path)
            results.save_scores(self.path, task, split, scores, evaluation)


def _copy(source: Path, target: Path) -> None:
    with storage.replacing(target) as draft:
        shutil.copyfile(source, draft)


def _evaluation(trainer: Trainer, task: Any, split: str, source: str | Path | None) -> Evaluation:
    return Evaluation(
        scores=results.storable(task.scores),
        tables=task.scores.tables,
        points=task.scores.points,
        mistakes=task.scores.mistakes,
        monitor=read_monitor(task.monitor)[0],
        checkpoint=Path(source).name if source else None,
        data=_data(trainer).splits[split].patterns,
    )


def _data(trainer: Trainer) -> Any:
    return trainer.datamodule  # type: ignore[attr-defined]


def _skipped(trainer: Trainer, *names: str) -> dict[str, int]:
    """The number of skipped rows in each split for which skipping was asked."""
    splits = _data(trainer).splits
    asked = (name for name in names if splits[name].is_given and splits[name].options.skip_bad_rows)
    return {f"{name}/skipped": splits[name].skipped for name in asked}


def _refuse_divergence(task: Any, are_finite: Iterable[object]) -> None:
    if not all(are_finite):
        step = task.global_step
        raise UserError(f"training diverged by step {step}, which was not saved; lower --model.lr")
