"""Finds input files and decodes them."""

import codecs
import glob
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import charset_normalizer

from lit_bert.errors import UserError

log = logging.getLogger(__name__)

Paths = str | Path | list[str | Path] | None

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_LEGACY_ENCODINGS = ["gb18030", "cp950", "big5hkscs", "cp1252"]


def as_list(paths: Paths | list[str]) -> list[str]:
    if paths is None:
        return []
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]


def find_files(patterns: Sequence[str], option: str) -> list[Path]:
    """The files that paths, folders and globs name, in a fixed order and each once."""
    files: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        matches = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        found = [file for match in sorted(matches) for file in _files_under(Path(match))]
        if not found:
            raise UserError(f"{option}: no file found at {pattern}")
        files += found
    return list(dict.fromkeys(files))


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    return [file for child in children for file in _files_under(child)]


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with every line ending made a newline."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    encoding = encoding or _detect_encoding(data, path)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UserError(f"--data.encoding: there is no encoding named {encoding}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line}: not valid {encoding}; mend the file or set --data.encoding"
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{path}, line {line}: a NUL byte, so this is not a text file; save it as UTF-8 text"
        )
    return re.sub(r"\r+\n|\r", "\n", text.removeprefix("\ufeff"))


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    return split_lines(read_text(path, encoding))


def split_lines(text: str) -> list[str]:
    """Not `splitlines`, which also breaks at characters that vocabularies hold, such as U+2028."""
    return text.removesuffix("\n").split("\n") if text else []


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path, "utf-8"))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a JSON object")
    return value


def is_our_model(folder: Path) -> bool:
    config = folder / "config.json"
    return config.is_file() and "lit_bert" in read_json_object(config)


def _detect_encoding(data: bytes, path: Path) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    if b"\0" in data:
        return "latin-1"  # Anything decodes, and is then refused as binary.
    # A UTF-8 file with a few damaged bytes must be reported, not read as another encoding.
    as_utf8 = data.decode("utf-8", errors="replace")
    damaged = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    if damaged * 4 <= len(as_utf8) - len(as_utf8.encode("ascii", errors="ignore")):
        return "utf-8"
    guess = charset_normalizer.from_bytes(data, cp_isolation=_LEGACY_ENCODINGS).best()
    if guess is None:
        raise UserError(f"cannot tell the encoding of {path}; set --data.encoding")
    log.info("Reading %s as %s (--data.encoding overrides this).", path, guess.encoding)
    return guess.encoding
