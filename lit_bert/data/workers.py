"""Keeps a signal that is meant for the whole job from killing the loader's processes.

A terminal and SLURM signal every process. The main one wants to finish its step and save first.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lit_bert.signals import STOP_SIGNALS

_STOPPING = STOP_SIGNALS if hasattr(signal, "sigwaitinfo") else ()


@contextmanager
def starting_workers() -> Iterator[None]:
    """Processes that start within it have these signals blocked from their first instant."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def obey_only(main_process: int, _worker: int) -> None:
    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != main_process:
            pass
        os._exit(0)

    if _STOPPING:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)  # A fork server hands down its own.
        threading.Thread(target=wait, daemon=True).start()
