"""The bookkeeping of training steps: the position in the data, seeds, logging and resuming."""

import logging
import math
import os
import time
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from lit_bert import lightning_internals
from lit_bert.data.batch import Batch
from lit_bert.data.loader import Position
from lit_bert.errors import UserError
from lit_bert.runs.checkpoint import KEY
from lit_bert.training import lora, optim, saving
from lit_bert.training.datamodule import TaskData, data_of
from lit_bert.training.distributed import gather_from_ranks, sum_over_ranks
from lit_bert.training.trainer_checks import check_run

log = logging.getLogger(__name__)


def total_steps(trainer: Trainer) -> float:
    """The step at which this run will end."""
    data = data_of(trainer)
    limits = [trainer.max_steps if trainer.max_steps >= 0 else math.inf]
    if trainer.max_epochs is not None and trainer.max_epochs >= 0:
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        left = (trainer.max_epochs - data.position.epoch) * per_epoch - _steps_into_epoch(data)
        limits.append(trainer.global_step + left)
    return min(limits)


def _steps_into_epoch(data: TaskData[Any]) -> int:
    """Counted back from the end of the epoch, because the batch size may have changed."""
    loader = data.train_dataloader()
    return loader.steps_per_epoch - len(loader.steps(data.position))


class StepTracker(Callback):
    def __init__(self) -> None:
        self.was_in_mid_epoch = False
        self.resumed: dict[str, Any] | None = None
        self.step_began: float | None = None

    # Starting and resuming

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        if stage != "fit":
            return
        if not task.training:  # Lightning would train a loaded model without dropout.
            task.train()
        data = data_of(trainer)
        self.was_in_mid_epoch = trainer.global_step > 0 and data.position.rows > 0
        data.seed = int(os.environ.get("PL_GLOBAL_SEED", "0"))
        data.position = Position(trainer.current_epoch)
        check_run(trainer, task, data)

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        data = data_of(trainer)
        checkpoint.setdefault(KEY, {}).update(
            seed=data.seed,
            ranks=trainer.world_size,
            position=asdict(data.position),
            seen_data=data.seen_data and asdict(data.seen_data),
            optimizers=[type(optimizer).__name__ for optimizer in trainer.optimizers],
        )

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or "optimizer_states" not in checkpoint:
            return  # Lightning itself refuses to resume from weights alone.
        data = data_of(trainer)
        position = Position(**checkpoint[KEY]["position"])
        if position.rows >= len(data.rows("train")):  # The data has become smaller.
            position = Position(position.epoch + 1)
        data.seed = checkpoint[KEY]["seed"]
        data.position = position
        batches = _steps_into_epoch(data) * trainer.accumulate_grad_batches
        per_epoch = len(data.train_dataloader())
        lightning_internals.align_fit_loop(checkpoint, position.epoch, batches, per_epoch)
        self.resumed = checkpoint

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        """The optimizers now exist, and Lightning is about to load their saved state."""
        optim.check_options_were_used(trainer, task)
        if task.lora_options:
            lora.start_training(task, saving.hub_use(task))
        if self.resumed:
            optim.apply_run_settings(self.resumed, trainer)
            self.resumed = None
        if self.was_in_mid_epoch and not trainer.ckpt_path:
            log.warning("Warning: the epoch starts again; to continue within it, pass ckpt_path.")
        data = data_of(trainer)
        starts = gather_from_ranks((data.position, len(data.rows("train"))))
        if len(set(starts)) > 1:  # They would hang, or train on different rows.
            raise UserError(
                "the ranks do not start from the same place; every node must see the same "
                "checkpoint and the same training data"
            )

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        task.encoder.checkpoint_activations = task.checkpoint_activations
        task.trained_precision = trainer.precision
        self.last_step = total_steps(trainer)
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, optim.WarmupDecay):
                config.scheduler.plan(task.spec.optimizer.warmup, self.last_step)
        self.step_loss = torch.zeros((), device=task.device)
        self.step_began = None
        lightning_internals.align_logged_step(trainer)

    # Each step

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        # Dropout then follows from the position, so a checkpoint needs no generator state.
        position = (data_of(trainer).seed, trainer.global_step, batch_idx, trainer.global_rank)
        _seed_generators(
            int(np.random.SeedSequence(position).generate_state(1)[0]), trainer.strategy.root_device
        )
        lightning_internals.set_logged_batch_size(trainer, len(batch.indices))
        self.step_began = self.step_began or time.perf_counter()

    def on_after_backward(self, trainer: Trainer, task: Any) -> None:
        """Lightning lets a fused optimizer unscale fp16 gradients, which is too late to clip."""
        if trainer.scaler and not lightning_internals.is_accumulating(trainer):
            for optimizer in trainer.optimizers:
                if getattr(optimizer, "_step_supports_amp_scaling", False):
                    trainer.scaler.unscale_(optimizer)

    def on_before_optimizer_step(self, trainer: Trainer, task: Any, optimizer: Any) -> None:
        # Lightning would copy a plain number to the device.
        task.log("train/lr", torch.tensor(optimizer.param_groups[0]["lr"], device="cpu"))

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if batch_idx + 1 == trainer.num_training_batches:
            data_of(trainer).position = Position(trainer.current_epoch + 1)
        elif batch.rows_done is not None:
            data_of(trainer).position = Position(trainer.current_epoch, batch.rows_done)
        if outputs and "loss" in outputs:  # Lightning has divided it by the accumulated batches.
            self.step_loss += outputs["loss"].detach() / trainer.world_size
        if batch.rows_done is None:
            return
        loss, tokens = sum_over_ranks(torch.stack([self.step_loss, batch.step_counts[2]]))
        speed = tokens / self._lap()
        self._log(trainer, task, {"train/loss": loss, "train/tokens_per_s": speed})
        self.step_loss.zero_()
        if trainer.global_step == self.last_step:
            # Validate now, whatever the intervals are, so that the final weights can be the best.
            trainer.should_stop = True
            trainer.check_val_every_n_epoch = trainer.check_val_every_n_epoch and 1

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        self.step_began = None

    def _log(self, trainer: Trainer, task: Any, figures: dict[str, Tensor]) -> None:
        """`prog_bar=True` would wait for a GPU at every step, so there the bar follows the log."""
        task.log_dict(figures)
        step = trainer.global_step
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        is_logged = step in (1, self.last_step) or (every and step % every == 0)
        if task.device.type == "cpu" or is_logged:
            trainer.progress_bar_metrics.update({k: float(v) for k, v in figures.items()})
            if not math.isfinite(loss := trainer.progress_bar_metrics["train/loss"]):
                overflow = ", or avoid fp16's overflows with --trainer.precision 32-true"
                raise UserError(
                    f"training diverged: the loss is {loss} at step {step}, which was not saved; "
                    f"lower --model.lr{overflow if trainer.scaler else ''}"
                )

    def _lap(self) -> float:
        now = time.perf_counter()
        seconds = now - (self.step_began or now)
        self.step_began = now
        return seconds


def _seed_generators(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` would also record a stack trace for each kind of device not in use."""
    torch.default_generator.manual_seed(seed)
    if device.type in ("cuda", "mps"):
        torch.get_device_module(device).manual_seed(seed)
