"""Lock files that keep two writers apart. The system frees a lock if its process dies."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lit_bert.errors import ResourceError
from lit_bert.write_errors import is_write_failure, write_error


@contextmanager
def locked(file: Path, guarded: Path, refusal: str | None) -> Iterator[bool]:
    """Holds the lock `file`, and yields whether the file system gave a lock.

    If another writer has it, this raises `refusal`. With no refusal, it waits.
    """
    if (reserved := os.environ.get(_variable(file))) is not None:
        yield reserved == "locked"
    else:
        with _acquired(file, guarded, refusal) as is_locked:
            yield is_locked


@contextmanager
def reserved(file: Path, guarded: Path, refusal: str) -> Iterator[None]:
    """Holds a lock for a whole command, so that `locked` lets the command's own writers in.

    The environment tells them, because under `ddp_spawn` a child process does the writing.
    """
    variable = _variable(file)
    with _acquired(file, guarded, refusal) as is_locked:
        os.environ[variable] = "locked" if is_locked else "unlocked"
        try:
            yield
        finally:
            os.environ.pop(variable, None)


def _variable(file: Path) -> str:
    return f"LIT_BERT_LOCK_{hashlib.sha256(bytes(file.resolve())).hexdigest()[:16].upper()}"


@contextmanager
def _acquired(file: Path, guarded: Path, refusal: str | None) -> Iterator[bool]:
    # A soft lock would outlive a killed job, and keep it from resuming on another node.
    lock = FileLock(file, blocking=refusal is None, thread_local=False, fallback_to_soft=False)
    with _folder_if_used(file.parent, guarded):
        try:
            lock.acquire()
        except Timeout:
            raise ResourceError(refusal) from None
        except OSError as error:
            # Work goes on where a file system has no locks, or where another user left the file.
            if is_write_failure(error) and not os.path.lexists(file):
                raise write_error(guarded, error) from None
        try:
            yield lock.is_locked
        finally:
            with suppress(OSError):  # On Windows, filelock removes the file on release.
                file.unlink()
            lock.release()


@contextmanager
def _folder_if_used(folder: Path, guarded: Path) -> Iterator[None]:
    """Makes the folder of a lock. A writer that fails before it writes leaves no empty folders."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_error(guarded, error) from None
    try:
        yield
    finally:
        with suppress(OSError):
            for each in missing:
                each.rmdir()
