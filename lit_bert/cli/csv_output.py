"""Predictions as CSV that a spreadsheet opens as it was written."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lit_bert.cli.output import Write, opened

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r']")
# What would become a number or a date: 007, 1e5, an ID number, 3-4, 12:30.
_CONVERTED = re.compile(r"\s*[\d.][\d\s.,:/%eE+-]*")
_SHOWN_AS_IT_IS = re.compile(r"-?(0|[1-9]\d{0,10})(\.\d{0,8}[1-9])?")


@contextmanager
def csv_rows(path: Path | None, occasional_keys: Sequence[str]) -> Iterator[Write]:
    with opened(path, "w") as stream:
        if path:
            stream.write("\ufeff")  # Or Excel would read it in the system's own encoding.
        writer, columns = csv.writer(stream), list[str]()

        def write(record: dict[str, Any]) -> None:
            cells = _flattened(record)
            if not columns:
                columns.extend(dict.fromkeys([*cells, *occasional_keys]))
                writer.writerow(columns)
            writer.writerow(_cell(cells.get(column, "")) for column in columns)

        yield write


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Scores get a column each."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        is_group = isinstance(value, dict)
        cells |= {f"{key}.{name}": x for name, x in value.items()} if is_group else {key: value}
    return cells


def _cell(value: Any) -> Any:
    """An apostrophe is how a spreadsheet is told that what follows is text."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    is_at_risk = _FORMULA.match(value) or _CONVERTED.fullmatch(value)
    return f"'{value}" if is_at_risk and not _SHOWN_AS_IT_IS.fullmatch(value) else value
