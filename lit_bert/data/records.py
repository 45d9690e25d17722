"""Nested JSON records, from JSON Lines or from one value."""

import json
import re
from pathlib import Path
from typing import Any

from lit_bert.data.files import split_lines
from lit_bert.errors import UserError


def looks_like_json(text: str) -> bool:
    """Under a line or two of something else too, which is then refused rather than read as text."""
    return re.match(r'(?:[^\n]*\n){0,2}?\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text) is not None


def as_offset(value: Any) -> Any:
    """Spreadsheets and pandas write 6 as 6.0 or "6"."""
    match = re.fullmatch(r"(-?[0-9]+)(?:\.0)?", str(value))
    return int(match[1]) if match else value


def json_records(path: Path, text: str) -> list[tuple[int, dict[str, Any]]]:
    """Each with its line, or in an array with its number."""
    try:
        whole = _parse(path, text, 1)
        records = list(enumerate(whole if isinstance(whole, list) else [whole], 1))
    except UserError:
        lines = [(n, line) for n, line in enumerate(split_lines(text), 1) if line.strip()]
        if not (lines and lines[0][1].rstrip().endswith("}")):
            raise
        records = [(number, _parse(path, line, number)) for number, line in lines]
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: expected a JSON object")
    return records


def _parse(path: Path, source: str, first_line: int) -> Any:
    try:
        return json.loads(source, object_hook=_mended)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(f"{path}, line {line}: not valid JSON ({error.msg})") from None


def _mended(value: Any) -> Any:
    """Half an emoji, from a text cut short, can be neither tokenised nor written."""
    if isinstance(value, dict):
        return {
            key: item if isinstance(item, dict) else _mended(item) for key, item in value.items()
        }
    if isinstance(value, list):
        return [item if isinstance(item, dict) else _mended(item) for item in value]
    return re.sub("[\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value
