"""Writes records as CSV, TSV or a workbook, so that a spreadsheet leaves text as text."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import regex

from lit_bert.cli.output import Write, opened
from lit_bert.data.kept_columns import json_value
from lit_bert.errors import UserError
from lit_bert.terminal import printable

# Excel's limits.
_ROWS, _COLUMNS, _CELL_SIZE, _DIGITS = 1_048_576, 16_384, 32_767, 15

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r']")
_MONTHS = (
    "january february march april may june july august september october november december "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
)
_NUMBER_WORDS = [*_MONTHS.split(), "am", "pm", "a", "p", "e", "t", "z", "us", "hk", "nt", "r", "kr"]
# What a spreadsheet turns into a number, an amount, a date or a time, in English or an Asian
# locale: 007, 1e5, (3), $100, 3-4, 1-Jan, 12:30 PM, 2024年1月2日.
_NUMBER = regex.compile(
    r"(?=.*\d)(?:[\d\s\p{Sc}.,:/%()'+\-．，：／％（）＋－年月日时時分秒上下午前後년월일오전후]"
    r"|\L<words>(?!\p{Latin}))++",
    regex.IGNORECASE | regex.DOTALL,
    words=_NUMBER_WORDS,
)
_CHINESE_DATE = re.compile("(?:[〇○零一二三四五六七八九十]+[年月日]){2,3}")
_CONSTANT = re.compile(r"\s*(?:true|false|#[A-Z/0]+[!?]|#N/A)\s*", re.IGNORECASE)
_SHOWN_AS_IT_IS = re.compile(r"-?(0|[1-9][0-9]{0,10})(\.[0-9]{0,8}[1-9])?")

# XML cannot hold these, so a workbook writes them as _x001B_. That form must itself be escaped.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Give each entry of a nested dict, such as the scores, its own column."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        is_group = isinstance(value, dict)
        cells |= {f"{key}.{name}": x for name, x in value.items()} if is_group else {key: value}
    return cells


def _as_table(write_row: Callable[[list[Any]], Any], occasional_keys: Sequence[str]) -> Write:
    """The first record decides the columns."""
    columns: list[str] = []

    def write(cells: dict[str, Any]) -> None:
        if not columns:
            columns.extend(dict.fromkeys([*cells, *occasional_keys]))
            write_row(columns)
        write_row([cells.get(column) for column in columns])

    return write


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=json_value)


@contextmanager
def csv_rows(path: Path | None, occasional_keys: Sequence[str], delimiter: str) -> Iterator[Write]:
    with opened(path, "w") as stream:
        if path:
            stream.write("\ufeff")  # Without this mark, Excel assumes the system's encoding.
        writer = csv.writer(stream, delimiter=delimiter)
        shown = printable if stream.isatty() else str

        def write_row(values: list[Any]) -> None:
            writer.writerow(shown(_csv_cell(value)) for value in values)

        yield _as_table(write_row, occasional_keys)


def _csv_cell(value: Any) -> str:
    """A leading apostrophe tells a spreadsheet to treat the value as text."""
    if not isinstance(value, str):
        is_long = isinstance(value, int) and len(str(value)) > _DIGITS
        return "" if value is None else f"'{value}" if is_long else _as_text(value)
    return f"'{value}" if needs_apostrophe(value) else value


def needs_apostrophe(text: str) -> bool:
    """Whether a spreadsheet would run the text as a formula, or convert it."""
    is_converted = any(kind.fullmatch(text) for kind in (_NUMBER, _CHINESE_DATE, _CONSTANT))
    return bool(is_converted or _FORMULA.match(text)) and not _SHOWN_AS_IT_IS.fullmatch(text)


def check_workbook(path: Path | None, records: int) -> None:
    """Refuses what would otherwise fail only after the last prediction."""
    try:
        import openpyxl  # noqa: F401
    except ImportError:
        raise UserError("writing a workbook needs openpyxl: pip install 'lit-bert[xlsx]'") from None
    if path is None:
        raise UserError("a workbook needs a file; give --output NAME.xlsx")
    if records >= _ROWS:
        raise _too_large(path, f"{_ROWS:,} rows")


def _too_large(path: Path | None, limit: str) -> UserError:
    return UserError(f"--output: {path} cannot hold over {limit}; write a .jsonl or .csv file")


@contextmanager
def workbook_rows(
    path: Path | None, occasional_keys: Sequence[str], title: str = "predictions"
) -> Iterator[Write]:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    rows = 0

    def cell_of(value: Any) -> Any:
        if value is None or _is_exact_number(value):
            return value
        text = value if isinstance(value, str) else _as_text(value)
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        if len(text.encode("utf-16-le")) > 2 * _CELL_SIZE:  # openpyxl would silently cut it.
            raise _too_large(path, f"{_CELL_SIZE:,} characters in a cell, as in row {rows:,}")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl takes a text that begins with = for a formula.
        cell.number_format = "@"  # The text stays text when someone edits the cell.
        return cell

    def write_row(values: list[Any]) -> None:
        nonlocal rows
        rows += 1
        if len(values) > _COLUMNS:
            raise _too_large(path, f"{_COLUMNS:,} columns")
        sheet.append(list(map(cell_of, values)))

    with opened(path, "wb") as stream:
        try:
            yield _as_table(write_row, occasional_keys)
        except BaseException:
            sheet.close()  # Otherwise openpyxl prints a traceback when it is collected.
            raise
        book.save(stream)


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, int):
        return len(str(value)) <= _DIGITS
    return isinstance(value, float) and math.isfinite(value)
