"""Runs each contender in its own process, with its own allocator and peak memory."""

import faulthandler
import logging
import multiprocessing
import os
import pickle
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import torch

from lit_bert.cli.environment import tune_allocator

Item = TypeVar("Item")


@dataclass
class Pipe:
    """Uses plain pickle, because multiprocessing would move each tensor into shared memory."""

    end: Connection
    messages: Path | None = None  # Where the other side's output goes.

    def send(self, message: object) -> None:
        self.end.send_bytes(pickle.dumps(message))

    def receive(self) -> Any:
        try:
            return pickle.loads(self.end.recv_bytes())
        except (EOFError, ConnectionError):
            if self.messages is None:  # The run is over.
                sys.exit()
            output = self.messages.read_text() or "It left no output; it may be out of memory."
            raise RuntimeError(f"a contender's process ended:\n{output}") from None

    def ask(self, message: object = None) -> Any:
        with suppress(ConnectionError):  # `receive` says why.
            self.send(message)
        return self.receive()


@contextmanager
def worker(serve: Callable[..., None], *arguments: object, reuse_memory: bool) -> Iterator[Pipe]:
    """Starts `serve(pipe, *arguments)` in a new interpreter, with or without our allocator."""
    # Pickled here, so that the allocator is set before its modules are imported, as in `lit-bert`.
    job = pickle.dumps((serve, arguments))
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    with tempfile.NamedTemporaryFile() as messages:
        process = context.Process(target=_run, args=(job, far, messages.name, reuse_memory))
        process.start()
        far.close()
        try:
            yield Pipe(near, Path(messages.name))
        finally:
            near.close()  # The process exits when the pipe closes, unless it is busy.
            process.join(10)
            process.kill()
            process.join()


def in_subprocess(
    part: Callable[..., Iterable[Item]], *arguments: object, reuse_memory: bool
) -> Iterator[Item]:
    """Run `part(*arguments)` in its own process, and yield what it yields."""
    with worker(_pass_on, part, arguments, reuse_memory=reuse_memory) as pipe:
        yield from iter(pipe.receive, None)


def _pass_on(pipe: Pipe, part: Callable[..., Iterable[object]], arguments: Any) -> None:
    for item in part(*arguments):
        pipe.send(item)
    pipe.send(None)


def _run(job: bytes, end: Connection, messages: str, reuse_memory: bool) -> None:
    if reuse_memory:
        tune_allocator()
    faulthandler.enable(os.dup(2))  # The file below is lost if the parent is killed too.
    # Redirect the output. On a terminal, a progress bar would redraw during the others' turns.
    with Path(messages).open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    serve, arguments = pickle.loads(job)
    torch.manual_seed(0)
    serve(Pipe(end), *arguments)


def forget_peak_memory() -> None:
    """Reset the peak, so that loading the model does not count."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.reset_peak_memory_stats()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int:
    """Return the peak bytes of GPU tensors, or else of the resident set, or 0 if unknown."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return torch.cuda.max_memory_allocated()
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0
