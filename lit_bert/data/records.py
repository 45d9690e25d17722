"""Nested JSON records, from JSON Lines or from one value."""

import json
import re
from functools import partial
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
    parse = partial(parse_json, path, object_hook=_mended)
    try:
        whole = parse(text, 1)
        records = list(enumerate(whole if isinstance(whole, list) else [whole], 1))
    except UserError:
        lines = [(n, line) for n, line in enumerate(split_lines(text), 1) if line.strip()]
        if not (lines and lines[0][1].rstrip().endswith("}")):
            raise
        records = [(number, parse(line, number)) for number, line in lines]
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: expected a JSON object")
    return records


def parse_json(path: Path, source: str, first_line: int, **options: Any) -> Any:
    try:
        return json.loads(source, **options)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(f"{path}, line {line}: not valid JSON ({error.msg})") from None


def mend_text(text: str) -> str:
    """Half an emoji, from a text cut short, can be neither tokenised nor written."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def check_mention(item: dict[str, Any], text: str, start: int, end: int, where: str) -> None:
    """A span that quotes its text must hold that text."""
    if item.get("text", text[start:end]) != text[start:end]:
        raise UserError(
            f"{where}: the span {start}-{end} holds {text[start:end]!r}, not {item['text']!r}; "
            "offsets count characters, and the end is exclusive"
        )


def _mended(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if isinstance(item, dict) else _mended(item) for key, item in value.items()
        }
    if isinstance(value, list):
        return [item if isinstance(item, dict) else _mended(item) for item in value]
    return mend_text(value) if isinstance(value, str) else value
