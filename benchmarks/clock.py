"""Gives a run a number of minutes in place of a number of steps, so that runs compare.

Use it in one process on one thread, with more epochs than the time allows:
`--trainer.callbacks+=benchmarks.clock.Clock --trainer.callbacks.minutes 5`. It counts the CPU time
of the training steps, so neither validation nor other programs take any of it.
"""

import time
from typing import Any

from lightning import Callback, Trainer

from lit_bert.training.optim import WarmupDecay


class Clock(Callback):
    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.began = time.process_time()

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        self.paused = time.process_time()

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            self.began += time.process_time() - self.paused

    def on_train_batch_end(self, trainer: Trainer, task: Any, *_: Any) -> None:
        """Plans the learning rate for the number of steps that the pace so far will reach."""
        done, step = (time.process_time() - self.began) / self.seconds, trainer.global_step
        scheduler = trainer.lr_scheduler_configs[0].scheduler
        assert isinstance(scheduler, WarmupDecay)
        scheduler.plan(task.spec.optimizer.warmup, max(step + 1, step / done))
        if done >= 1:
            trainer.should_stop = True
            print(f"The time is up after {step:,} steps, in epoch {trainer.current_epoch + 1}.")
