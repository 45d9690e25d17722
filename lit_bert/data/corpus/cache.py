"""The cache on disk. Each entry is a folder of arrays, named by a hash of its inputs."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from lit_bert.errors import ResourceError
from lit_bert.storage import replacing

log = logging.getLogger(__name__)

# Increase this when an entry's format changes, or when the same input gives other contents.
CACHE_VERSION = 1

_MANIFEST = "manifest.json"
_ADVICE = "set --data.cache_dir to a writable folder with free space"


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())


class EntryWriter:
    """Writes the arrays of a new entry, and then their checksums."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.dtypes: dict[str, str] = {}
        self.notes: dict[str, Any] = {}

    def append(self, name: str, array: NDArray[Any]) -> None:
        self.dtypes[name] = array.dtype.str
        with (self.folder / name).open("ab") as file:
            file.write(array.tobytes())

    def finish(self) -> None:
        content = {
            "dtypes": self.dtypes,
            "digests": {name: digest_of_file(self.folder / name) for name in self.dtypes},
            "notes": self.notes,
        }
        manifest = {"format_version": CACHE_VERSION, "content": content, "digest": _digest(content)}
        (self.folder / _MANIFEST).write_text(json.dumps(manifest))


class CacheEntry:
    """Memory-mapped arrays, which all processes share. Pickling an entry stores only its path."""

    def __init__(self, folder: Path, dtypes: dict[str, str], notes: dict[str, Any]) -> None:
        self.folder = folder
        self.dtypes = dtypes
        self.notes = notes
        self._arrays = {name: _mapped(folder / name, dtype) for name, dtype in dtypes.items()}

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __reduce__(self) -> tuple[object, ...]:
        return CacheEntry, (self.folder, self.dtypes, self.notes)


def _mapped(file: Path, dtype: str) -> NDArray[Any]:
    # A plain array is several times faster to index than a memmap. Empty files cannot be mapped.
    return np.asarray(np.memmap(file, dtype, "r")) if file.stat().st_size else np.empty(0, dtype)


def _valid_entry(folder: Path) -> CacheEntry | None:
    """Open the entry. Return None if it is missing or a checksum does not match."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        content = manifest["content"]
        is_valid = (
            manifest["format_version"] == CACHE_VERSION
            and manifest["digest"] == _digest(content)
            and all(digest_of_file(folder / name) == x for name, x in content["digests"].items())
        )
        return CacheEntry(folder, content["dtypes"], content["notes"]) if is_valid else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


class CorpusCache:
    def __init__(self, folder: str | Path | None = None) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lit_bert")
        self.folder = Path(folder or default).expanduser().absolute()

    def entry(self, kind: str, key: object, write: Callable[[EntryWriter], object]) -> CacheEntry:
        """Open the entry for `key`. If it is missing, one process writes it while others wait."""
        folder = self.folder / f"{kind}-{_digest([CACHE_VERSION, key])}"
        if entry := _valid_entry(folder):
            return entry
        try:
            with _locked(folder):
                return _valid_entry(folder) or _write(folder, write)
        except OSError as error:
            raise ResourceError(
                f"cannot write to the cache in {self.folder}: {error.strerror or error}; {_ADVICE}"
            ) from None


def _write(folder: Path, write: Callable[[EntryWriter], object]) -> CacheEntry:
    if folder.exists():
        log.warning("Warning: %s is damaged, so it will be rebuilt.", folder)
    with replacing(folder, _ADVICE) as path:
        write(writer := EntryWriter(path))
        writer.finish()
    return CacheEntry(folder, writer.dtypes, writer.notes)


def _locked(folder: Path) -> AbstractContextManager[object]:
    """Wait for the entry's lock. The system frees the lock if its holder dies."""
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process, which is preparing %s.", folder)
        return lock.acquire()
