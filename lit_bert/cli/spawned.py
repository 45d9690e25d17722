"""Under `ddp_spawn` the command's own process only waits for the ranks."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from lightning import Trainer
from torch.multiprocessing.spawn import ProcessExitedException

from lit_bert.signals import STOP_SIGNALS, exit_status

_STOPPED = tuple(map(exit_status, STOP_SIGNALS))


@contextmanager
def passing_on_stops(trainer: Trainer) -> Iterator[None]:
    """A signal goes down to the ranks, and the status with which they stop comes up."""
    try:
        yield
    except ProcessExitedException as error:
        raise SystemExit(error.exit_code) if error.exit_code in _STOPPED else error from None
    except SystemExit:
        if trainer.strategy.launcher:
            trainer.strategy.launcher.kill(signal.SIGTERM)
        raise
