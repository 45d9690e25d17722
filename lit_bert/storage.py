"""The format version of stored data, and atomic writes of files and folders."""

import ctypes
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError

from lit_bert import locks
from lit_bert.errors import UserError
from lit_bert.write_errors import explain_write_errors, is_write_failure, write_error

Stored = TypeVar("Stored")

FORMAT_VERSION = 2
# Only of a model that an earlier release could open, but would silently use wrongly: one with
# `--data.long_texts`, RoFormer's word tokenizer, a window, scores by distance or a convolution,
# any embedder or encoder that is not a transformer, and a checkpoint with LoRA's adapters.
NEWEST_FORMAT = 3

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_DRAFT_FOLDER = re.compile(r"(?<![^/\\])\.[^/\\]+\.partial[/\\][0-9a-f]{8}[/\\]")


def check_format(version: object, source: object) -> None:
    if not isinstance(version, int) or not 1 <= version <= NEWEST_FORMAT:
        raise UserError(
            f"{source} has format version {version}, and this lit_bert reads up to "
            f"{NEWEST_FORMAT}; upgrade lit_bert"
        )


def from_stored(kind: type[Stored], values: Mapping[str, Any]) -> Stored:
    """Makes a dataclass. An earlier version may have stored fewer keys, and a later one more."""
    names = (each.name for each in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: values[name] for name in names if name in values})


@contextmanager
def reserving(target: Path) -> Iterator[None]:
    """Keeps other commands from `target`, so that they are refused before they do any work."""
    if target.exists() and not (target.is_file() or target.is_dir()):
        yield  # A pipe or a device is never replaced.
        return
    with locks.reserved(_lock_of(target.resolve()), target, _in_use(target)):
        yield


@contextmanager
def replacing(target: Path, advice: str = "") -> Iterator[Path]:
    """Yield a temporary path for a file or folder. It replaces `target` if the block succeeds.

    A second writer of `target` is refused, and a failed write is an error that names it, and
    ends with the `advice`.
    """
    shown = Path(_DRAFT_FOLDER.sub("", str(target)))  # The target may lie inside another's draft.
    drafts = target.with_name(f".{target.name}.partial")
    # Where there are no locks, a folder for each writer still keeps their files apart.
    draft = drafts / secrets.token_hex(4) / target.name
    with locks.locked(_lock_of(target), shown, _in_use(shown)) as is_locked:
        try:
            with explain_write_errors(shown, advice):
                if is_locked:
                    _remove(drafts)  # A killed writer left it.
                draft.parent.mkdir(parents=True)
            with _explain_draft_errors(drafts, shown, advice):
                yield draft
            with explain_write_errors(shown, advice):
                _publish(draft, target)
        finally:
            shutil.rmtree(draft.parent, ignore_errors=True)
            with suppress(OSError):
                drafts.rmdir()


def write_json(path: Path, value: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def _lock_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.writing")


def _in_use(target: Path) -> str:
    return f"another command is writing {target}; wait for it to end, or choose another output"


@contextmanager
def _explain_draft_errors(drafts: Path, target: Path, advice: str) -> Iterator[None]:
    """The block may also use other files, and their errors are not the target's."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        names = [str(x) for key in ("filename", "filename2") if (x := getattr(error, key, None))]
        is_ours = any(drafts.name in name for name in names) if names else is_write_failure(error)
        if not is_ours:
            raise
        intact = "what it held before is intact" if target.exists() else ""
        raise write_error(target, error, advice or intact) from None


def _publish(draft: Path, target: Path) -> None:
    # Without this, a power cut could leave the new name pointing to unwritten data.
    for path in (*(draft.rglob("*") if draft.is_dir() else ()), draft):
        _flush(path)
    if draft.is_dir() and target.is_dir():  # A folder cannot be renamed over another.
        _exchange(draft, target)
    else:
        draft.replace(target)
    _flush(target.parent)


def _flush(path: Path) -> None:
    # Windows and some file systems cannot flush a folder. Windows flushes only a writable file.
    with suppress(OSError) if path.is_dir() else nullcontext():
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _exchange(one: Path, other: Path) -> None:
    """Swap two folders. This is atomic on Linux; elsewhere `other` is missing for an instant."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename and not rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE):
        return
    aside = other.with_name(f".{other.name}.old")
    _remove(aside)
    other.rename(aside)
    one.rename(other)
    aside.rename(one)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
