"""Checks the CRCs of a file from `torch.save`. torch loads a damaged tensor without a word."""

import zipfile
from functools import lru_cache
from pathlib import Path
from typing import IO

_ZIP_START = b"PK\x03\x04"
_CHUNK = 1 << 20


def is_damaged(file: Path | IO[bytes]) -> bool:
    """Reads a path only once while it stays unchanged. A stream keeps its position.

    A file in torch's old format, or one saved with CRCs switched off, counts as whole.
    """
    if isinstance(file, Path):
        return _is_version_damaged(file.resolve(), version_of(file))
    start = file.tell()
    try:
        return file.read(len(_ZIP_START)) == _ZIP_START and not _matches_its_crcs(file)
    finally:
        file.seek(start)


def version_of(path: Path) -> tuple[int, ...]:
    """This changes when the file is written to or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache
def _is_version_damaged(path: Path, _version: tuple[int, ...]) -> bool:
    with path.open("rb") as file:
        return is_damaged(file)


def _matches_its_crcs(file: IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if not any(entry.CRC for entry in entries):  # With CRCs off, torch writes zeros.
                return True
            for entry in entries:
                with archive.open(entry) as contents:
                    while contents.read(_CHUNK):  # The last read compares the CRC.
                        pass
    except Exception:  # A damaged file fails in a dozen ways.
        return False
    return True
