"""Scores the model that a run starts from, and says at the end whether training did better."""

import logging
import sys
from typing import Any

from lightning import Callback, Trainer

from lit_bert.runs.best import read_monitor
from lit_bert.runs.folder import RunFolder

log = logging.getLogger(__name__)


class StartScorer(Callback):
    """Turns Lightning's sanity check into a whole validation, which leaves training as it is.

    The scores are kept beside the best one, so a resumed run has them from its checkpoint.
    """

    def __init__(self, run_folder: RunFolder) -> None:
        self.run_folder = run_folder
        self.usual_steps: int | float | None = None  # Set only while the start is being scored.

    def on_fit_start(self, trainer: Any, task: Any) -> None:
        is_new = trainer.global_step == 0 and not trainer.ckpt_path and not trainer.fast_dev_run
        if task.validates_before_fit and is_new and trainer.enable_validation:
            self.usual_steps = trainer.num_sanity_val_steps
            trainer.num_sanity_val_steps = sys.maxsize

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.sanity_checking and self.usual_steps is not None:
            scores = {name: x for name, x in task.scores.items() if name != "val/examples"}
            self.run_folder.best.start_scores = scores
            figures = "  ".join(f"{name} {value:.4f}" for name, value in scores.items())
            if trainer.is_global_zero:
                log.info("The starting model:  %s", figures)

    def on_train_start(self, trainer: Any, task: Any) -> None:
        if self.usual_steps is not None:
            trainer.num_sanity_val_steps, self.usual_steps = self.usual_steps, None

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        best = self.run_folder.best
        name, _ = monitor = read_monitor(task.monitor)
        if (has_improved := best.beats_start(monitor)) is None or not trainer.is_global_zero:
            return
        before, after = (f"{each[name]:.4f}" for each in (best.start_scores, best.best_scores))
        if has_improved:
            log.info("Training improved %s from %s to %s.", name, before, after)
        else:
            log.warning(
                "Warning: training did not help: %s was %s at the start, and %s at best after "
                "it. model/ has the trained weights, so prefer the starting model, or train "
                "again with a lower --model.lr or with more data.",
                *(name, before, after),
            )
