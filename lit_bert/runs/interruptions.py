"""Between steps: a checkpoint when it is time for one, and a clean stop on SIGTERM or Ctrl-C."""

import logging
import math
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from lightning import Callback, Trainer
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException

from lit_bert import errors
from lit_bert.lightning_internals import release_child_ranks, stop_polling_for_sigterm
from lit_bert.runs.folder import RunFolder
from lit_bert.signals import STOP_SIGNALS, exit_on, exit_status, handle_stop_signals
from lit_bert.transfer import to_device

log = logging.getLogger(__name__)


class AsyncMax:
    """All-reduces with MAX. On CUDA it returns the previous call's result, to avoid a sync."""

    def __init__(self) -> None:
        self._pending: tuple[torch.Tensor, torch.Event] | None = None

    def __call__(self, numbers: list[int], device: torch.device) -> list[int]:
        if not (dist.is_available() and dist.is_initialized()):
            return numbers
        largest = to_device(torch.tensor(numbers, device="cpu"), device)
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        if not largest.is_cuda:
            return largest.tolist()
        earlier = self._pending
        copy = largest.to("cpu", non_blocking=True)
        self._pending = copy, torch.cuda.current_stream(device).record_event()
        if earlier is None:
            return [0] * len(numbers)
        earlier[1].synchronize()
        return earlier[0].tolist()


class Interruptions(Callback):
    """Lightning would save nothing, and exit with 0. It restores the handlers when it is done."""

    def __init__(self, run_folder: RunFolder) -> None:
        self.run_folder = run_folder
        self.received = 0  # The number of a stop signal.
        self.asked_at = -math.inf
        self.agree = AsyncMax()
        self.stopped_together = False

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.received = 0
        self.asked_at = time.monotonic()
        self.agree = AsyncMax()
        stop_polling_for_sigterm(trainer)

        def note(number: int, _: Any) -> None:
            if number == self.received == signal.SIGINT:
                exit_on(number)
            self.received = number

        handle_stop_signals(note)

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn != "fit":
            self.on_test_start(trainer, task)

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        handle_stop_signals(exit_on)

    on_predict_start = on_test_start

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        """By now the previous step is over, and so is any validation that followed it."""
        if batch_idx % trainer.accumulate_grad_batches:
            return
        now, minutes = time.monotonic(), task.checkpoint_minutes or math.inf
        waited = now - max(self.asked_at, self.run_folder.saved_at)
        is_time = trainer.is_global_zero and waited >= minutes * 60
        self.asked_at = now if is_time else self.asked_at
        received, should_save = self.agree([self.received, is_time], task.device)
        if received or should_save:
            self.run_folder.save_last(trainer, task)
        if received:
            self._exit(trainer, received)

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        """Ends the ranks that Lightning started, which would wait for this one on their GPUs."""
        for child in release_child_ranks(trainer):
            if not self.stopped_together:
                child.kill()

    def _exit(self, trainer: Trainer, number: int) -> None:
        message = f"Stopped by {signal.Signals(number).name} after step {trainer.global_step:,}."
        if path := self.run_folder.checkpoint("last"):
            message += f" Go on with --ckpt_path {path}"
        log.warning("%s", message)
        self.stopped_together = True
        exit_on(number)


@contextmanager
def passing_on_stops(trainer: Trainer) -> Iterator[None]:
    """Under `ddp_spawn`, forwards a stop signal to the ranks, and ends as they ended."""
    try:
        yield
    except ProcessExitedException as error:
        was_stopped = error.exit_code in map(exit_status, STOP_SIGNALS)
        raise SystemExit(error.exit_code) if was_stopped else error from None
    except ProcessRaisedException as error:  # torch hands back only the text of the traceback.
        if ours := re.search(r"^lit_bert\.errors\.(\w+): (.*)\s*\Z", str(error), re.MULTILINE):
            raise getattr(errors, ours[1])(ours[2]) from None
        raise
    except SystemExit:
        if trainer.strategy.launcher:
            trainer.strategy.launcher.kill(signal.SIGTERM)
        raise
