"""Finds the inputs that `--data.train` and similar options name, and reads small files."""

import glob
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_bert.data.io.frames import ColumnRecords, has_columns
from lit_bert.data.io.options import ReadOptions
from lit_bert.data.io.source import STANDARD_INPUT, Records, Source
from lit_bert.errors import UserError

Paths = str | Path | list[str | Path] | None

# Dot files, and what Excel, Spark, Windows and macOS leave in folders.
_HIDDEN = (".", "~$", "_SUCCESS", "Thumbs.db", "desktop.ini", "__MACOSX")

if TYPE_CHECKING:
    Inputs = Paths | Records
else:  # The command-line parser is built from this annotation, and it can only accept paths.
    Inputs = Paths


def as_list(paths: Paths | list[str]) -> list[str]:
    if paths is None:
        return []
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]


def find_files(patterns: Sequence[str], option: str) -> list[Path]:
    """Expand paths, folders and globs to files, in a fixed order and without duplicates."""
    files: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        exists = Path(pattern) == STANDARD_INPUT or Path(pattern).exists()
        matches = [pattern] if exists else glob.glob(pattern, recursive=True)  # noqa: PTH207
        found = [file for match in sorted(matches) for file in _files_under(Path(match))]
        if not found:
            raise UserError(f"{option}: no file found at {pattern}")
        files += found
    return list(dict.fromkeys(files))


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    children = sorted(child for child in path.iterdir() if not child.name.startswith(_HIDDEN))
    return [file for child in children for file in _files_under(child)]


def read_text(path: Path) -> str:
    """Read a YAML, TOML or JSON file. These are UTF-8, with or without a byte-order mark."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}, line {line}: not valid UTF-8; save the file as UTF-8") from None


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Read a word list. `splitlines` would also split at tokens such as U+2028."""
    return [line for _, line in Source(path, ReadOptions(encoding, format="lines")).lines()]


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a JSON object")
    return value


def is_our_model(folder: Path) -> bool:
    config = folder / "config.json"
    return config.is_file() and "lit_bert" in read_json_object(config)


def in_memory(inputs: Any) -> bool:
    """Whether the inputs are records, or columns of them, rather than paths."""
    if isinstance(inputs, list | tuple):
        return any(isinstance(item, Mapping) for item in inputs)
    return has_columns(inputs) or hasattr(inputs, "features")


def patterns_of(inputs: Inputs, option: str) -> list[str]:
    """Return the inputs as a list of paths and globs. Records in memory give an empty list."""
    if has_columns(inputs):
        ColumnRecords(inputs, option)  # This refuses a dict that is not a table.
    if inputs is None or in_memory(inputs):
        return []
    items: Any = inputs
    if isinstance(inputs, str | os.PathLike):
        items = [inputs]
    elif isinstance(inputs, Iterable) and not hasattr(inputs, "keys"):
        items = list(inputs)
    if not (isinstance(items, list) and all(isinstance(x, str | os.PathLike) for x in items)):
        raise UserError(
            f"{option} takes paths, a list of dicts, a dict of columns, a DataFrame or one split "
            f"of a datasets.Dataset, not this {type(inputs).__name__}"
        )
    return as_list(items)
