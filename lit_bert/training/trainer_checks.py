"""Refuses options that Lightning accepts, but that would fail late or train wrongly."""

from typing import Any

from lightning import Trainer
from lightning.pytorch import strategies
from lightning.pytorch.strategies.xla import XLAStrategy

from lit_bert.classes import is_users_class
from lit_bert.errors import UserError
from lit_bert.lightning_internals import validates_by_time
from lit_bert.training.datamodule import TaskData

_NOT_ZERO = (
    *("max_epochs", "max_steps", "limit_train_batches", "accumulate_grad_batches"),
    *("val_check_interval", "check_val_every_n_epoch"),
)
_UNSOUND_DDP = (strategies.DeepSpeedStrategy, XLAStrategy)


def check_strategy(strategy: str | strategies.Strategy) -> None:
    """Our batches, norms and checkpoints are right on one device, under DDP and under our FSDP."""
    if isinstance(strategy, str):
        # Lightning's registry has its own `get`. Lightning itself refuses an unknown name.
        entry = dict(strategies.StrategyRegistry).get(strategy)
        name, kind = strategy, entry["strategy"] if entry else object
    else:
        name, kind = type(strategy).__name__, type(strategy)
    is_ddp = issubclass(kind, strategies.DDPStrategy) and not issubclass(kind, _UNSOUND_DDP)
    if issubclass(kind, strategies.ParallelStrategy) and not is_ddp:
        raise UserError(
            f"the strategy {name} would give wrong gradients, scores or checkpoints; use "
            "-c trainer/ddp, or to shard the model -c trainer/fsdp (in Python, "
            "strategy=lit_bert.FSDP2Strategy())"
        )


def check_run(trainer: Trainer, task: Any, data: TaskData[Any]) -> None:
    if not any(parameter.requires_grad for parameter in task.parameters()):
        raise UserError("--model.freeze leaves nothing to train: this head has no weights")
    if task.patience and not data.has_validation:
        raise UserError("--model.patience needs --data.val")
    for name in _NOT_ZERO:
        value = getattr(trainer, name, None)
        if value is not None and value <= 0 and not (value == -1 and name.startswith("max_")):
            raise UserError(f"--trainer.{name} must be above 0, not {value}")
    warmup = 0 if task.optimizer_options.lr_scheduler else task.spec.optimizer.warmup
    if trainer.max_epochs == trainer.max_steps == -1 and 0 < warmup < 1:
        raise UserError("the run has no end; set --trainer.max_steps, or --model.warmup in steps")

    if validates_by_time(trainer):
        if trainer.world_size > 1:  # Each would go by its own clock, and they would hang.
            raise UserError("--trainer.val_check_interval cannot be a time on several devices")
        return
    interval, batches = trainer.val_check_interval, len(data.training_loader(trainer))
    per_epoch = trainer.check_val_every_n_epoch and trainer.limit_val_batches
    if isinstance(interval, int) and interval > batches and per_epoch:
        raise UserError(
            f"--trainer.val_check_interval is {interval}, but an epoch has {batches} batches; "
            "to count across epochs, add --trainer.check_val_every_n_epoch null"
        )


def check_monitors(trainer: Trainer, task: Any) -> None:
    """Catches a name such as `val_loss` before training, unless the user's code might log it."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if any(is_users_class(type(each)) for each in (*task.modules(), *callbacks)):
        return
    for callback in (*callbacks, task):
        monitor = getattr(callback, "monitor", None)
        monitor = monitor[0] if isinstance(monitor, tuple) else monitor
        if isinstance(monitor, str) and not monitor.startswith(("val/", "train/", "step", "epoch")):
            owner = type(callback).__name__
            raise UserError(f"{owner} monitors {monitor!r}; scores have names like val/loss")
