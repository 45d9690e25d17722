"""What all stored data shares: a format version, and writes that leave the old or the new."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lit_bert.errors import UserError

FORMAT_VERSION = 2


def check_format(version: object, source: object) -> None:
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise UserError(
            f"{source} has format version {version}, and this lit_bert reads up to "
            f"{FORMAT_VERSION}; upgrade lit_bert"
        )


def draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path for a file or a folder, which takes the place of `target` once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, old = draft_of(target), target.with_name(f".{target.name}.old")
    _remove(draft)
    try:
        yield draft
        if draft.is_dir() and target.is_dir():  # A folder cannot be renamed over another.
            _remove(old)
            target.rename(old)
        draft.replace(target)
        _remove(old)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
