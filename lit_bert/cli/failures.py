"""How a command ends when it fails: with one line on standard error, and an exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO, cast

from lit_bert.errors import ResourceError
from lit_bert.write_errors import explain_write_errors, is_write_failure

TRY_AGAIN = 75  # A sweep's trial exits with this if the machine failed, and not its settings.
_FAILED = 2
_IN_TRIAL = "LIT_BERT_TRIAL"


@contextmanager
def as_trial() -> Iterator[None]:
    """A command that starts in this block may exit with `TRY_AGAIN`."""
    os.environ[_IN_TRIAL] = "1"
    try:
        yield
    finally:
        os.environ.pop(_IN_TRIAL, None)


def fail(error: Exception, message: str) -> NoReturn:
    with suppress(OSError):  # Standard error may go to the full disk too.
        print(f"lit-bert: error: {message}", file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _flush_or_discard(stream)
    is_passing = isinstance(error, ResourceError) or is_write_failure(error)
    sys.exit(TRY_AGAIN if is_passing and _IN_TRIAL in os.environ else _FAILED)


def _flush_or_discard(stream: TextIO) -> None:
    """Python would try again as it exits, complain, and change the exit status."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class _NamedOutput:
    """Standard output, with errors that name it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with explain_write_errors("standard output"):
            return self._stream.write(text)

    def flush(self) -> None:
        with explain_write_errors("standard output"):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def explain_output_errors() -> Iterator[None]:
    """A short output fails only when it is flushed, so this also flushes it."""
    if sys.stdout is None:  # The shell has closed it.
        yield
        return
    with redirect_stdout(cast(TextIO, _NamedOutput(sys.stdout))) as output:
        try:
            yield
        except SystemExit:  # This is how --help and --print_config end.
            output.flush()
            raise
        output.flush()
