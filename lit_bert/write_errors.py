"""Turns a failed write into one line that names the file. The system's own error seldom does."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from safetensors import SafetensorError

from lit_bert.errors import ResourceError, UserError

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


def is_write_failure(error: BaseException) -> bool:
    """Whether the error tells of a full, failing or forbidden disk."""
    # tempfile reports a full disk as a missing folder.
    return _error_number(error) in (*_CANNOT_WRITE, errno.EIO) or (
        isinstance(error, FileNotFoundError) and "No usable temporary directory" in str(error)
    )


def write_error(place: object, error: BaseException, advice: str = "") -> UserError:
    number = _error_number(error)
    reason = getattr(error, "strerror", None) or (os.strerror(number) if number else error)
    kind = ResourceError if is_write_failure(error) else UserError
    return kind(f"cannot write {place}: {reason}" + (f"; {advice}" if advice else ""))


@contextmanager
def explain_write_errors(place: object, advice: str = "") -> Iterator[None]:
    """For a block that writes to `place` and does nothing else with files."""
    try:
        yield
    except BrokenPipeError:  # A reader such as `head` has had enough, and libraries expect that.
        raise
    except (OSError, SafetensorError) as error:
        raise write_error(place, error, advice) from None


def _error_number(error: BaseException) -> int | None:
    if isinstance(error, SafetensorError):  # It has only the text of Rust's error.
        match = re.search(r"(?:os error|code:) (\d+)", str(error))
        return int(match[1]) if match else None
    return error.errno if isinstance(error, OSError) else None
