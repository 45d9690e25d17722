"""Reads TSV, CSV, JSON or JSON Lines, told apart by content, into numbered records of text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from lit_bert.data.files import read_text, split_lines
from lit_bert.data.records import mend_text, parse_json
from lit_bert.errors import UserError

Record = tuple[int, list[str]]  # The line that it starts on, and its cells.
NameTest = Callable[[str], bool]  # Whether a cell could be the name of a column.

_HEADER_SEARCH = 10  # How many records down a header may lie, under titles and notes.
_CELL = r'(?>"(?:[^"]|"")*"|[^"\t\n]*)'  # Quoted whole, or free of quotes.
_SPREADSHEET_TSV = re.compile(rf"(?:{_CELL}[\t\n])*+{_CELL}")

csv.field_size_limit(max(csv.field_size_limit(), 2**30))


class Absent(str):
    """The cell for a field that a JSON record lacks, as opposed to one that is empty."""


class Many(str):
    """The cell for a list of values."""

    items: Sequence[str]

    @classmethod
    def of(cls, items: Sequence[str]) -> Self:
        cell = cls(", ".join(items))
        cell.items = items
        return cell


@dataclass
class Table:
    path: Path
    header: list[str] | None
    records: list[Record]

    @property
    def width(self) -> int:
        return len(self.header or self.records[0][1])

    def column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.records]


def read_table(
    path: Path, encoding: str | None, is_name: NameTest, may_be_plain: bool = False
) -> Table:
    """With `may_be_plain`, a file that shows no sign of columns is one text a line, blanks too."""
    text = read_text(path, encoding)
    if not text.strip():
        raise UserError(f"{path} is empty")
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _json_table(path, text, is_name)

    delimiter, records = _split_records(path, text)
    filled = [record for record in records if any(cell.strip() for cell in record[1])]
    if not filled:
        raise UserError(f"{path} has only empty rows")
    width = _usual_width(filled)
    header_at = _find_header(filled, width, is_name)
    # Prose has commas, and may well open with a word like "content".
    has_names = header_at is not None and sum(map(is_name, filled[header_at][1])) > 1
    has_tab_columns = delimiter == "\t" and width > 1 and all(len(c) == width for _, c in filled)
    if may_be_plain and not (
        path.suffix.lower() in (".csv", ".tsv") or has_names or has_tab_columns
    ):
        return Table(path, None, [(n, [line]) for n, line in enumerate(split_lines(text), 1)])

    header = None
    if header_at is not None:
        header_line, header = filled[header_at]
        records = [record for record in records if record[0] > header_line]
        width = len(header)
    # A blank line is layout. For prediction, empty cells are an input that is owed an output.
    records = [
        (line, cells)
        for line, cells in records
        if any(cell.strip() for cell in cells) or (may_be_plain and len(cells) >= width)
    ]
    if not records:
        raise UserError(f"{path} has a header and no rows")
    for line, cells in records:
        if cells == header and width > 1:
            raise UserError(f"{path}, line {line}: the header again; remove it")
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise UserError(f"{path}, line {line}: expected {width} columns, found {len(cells)}")
    return Table(path, header, [(line, cells[:width]) for line, cells in records])


def _find_header(records: list[Record], width: int, is_name: NameTest) -> int | None:
    for index, (_, cells) in enumerate(records[:_HEADER_SEARCH]):
        is_title = width > 1 and sum(bool(cell.strip()) for cell in cells) < 2
        # A name that recurs down its column is a value, such as the class "review".
        others = [other for _, other in records if other != cells and len(other) == len(cells)]
        has_name = any(
            is_name(cell) and all(other[i] != cell for other in others)
            for i, cell in enumerate(cells)
        )
        if has_name and (not is_title or len(records) == 1):
            return index
        if len(cells) == width and not is_title:
            break  # Data has begun.
    return None


def _split_records(path: Path, text: str) -> tuple[str, list[Record]]:
    """Splits at the delimiter that gives most records the same number of cells."""
    if hint := re.match(r"sep=(.)\n", text):  # Excel's own way of saying.
        return hint[1], _split_quoted(path, "\n" + text[hint.end() :], hint[1])

    lines = [line for line in text[:100_000].split("\n") if line.strip()]

    def regularity(delimiter: str) -> float:
        records = list(
            enumerate(csv.reader(lines, delimiter=delimiter, quoting=_quoting(delimiter)))
        )
        width = _usual_width(records)
        return sum(len(cells) == width for _, cells in records) / len(records) if width > 1 else 0

    # Prose is full of commas and has few tabs, so tabs win wherever most lines have them.
    delimiter = "\t" if regularity("\t") >= 0.5 else max("\t;,", key=regularity)
    if path.suffix.lower() == ".csv" and not regularity(delimiter):
        delimiter = ","
    if delimiter == "\t":
        return delimiter, _split_tabs(path, text)
    try:
        return delimiter, _split_quoted(path, text, delimiter)
    except UserError:
        if path.suffix.lower() == ".csv":
            raise
        return delimiter, _split_literally(text, delimiter)


def _quoting(delimiter: str) -> Any:
    return csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL


def _split_tabs(path: Path, text: str) -> list[Record]:
    """Quotes in TSV are mostly plain characters, and a CSV reader would merge rows at them.

    They count as quoting only where the whole file follows a spreadsheet's rules for it.
    """
    literal = _split_literally(text, "\t")
    if '"' not in text or not _SPREADSHEET_TSV.fullmatch(text):
        return literal
    quoted = _split_quoted(path, text, "\t")
    widths = {len(cells) for _, cells in literal if any(cells)}
    merges_whole_rows = len(quoted) < len(literal) and len(widths) == 1 and widths != {1}
    return literal if merges_whole_rows else quoted


def _split_literally(text: str, delimiter: str) -> list[Record]:
    return [(number, line.split(delimiter)) for number, line in enumerate(split_lines(text), 1)]


def _split_quoted(path: Path, text: str, delimiter: str) -> list[Record]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"
    )
    records, line = [], 1
    try:
        for cells in reader:
            records.append((line, cells or [""]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quoted field is not closed properly ({error})"
        ) from None
    return records


def _usual_width(records: list[Record]) -> int:
    counts = Counter(len(cells) for _, cells in records)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _json_table(path: Path, text: str, is_name: NameTest) -> Table:
    # Numbers stay as they were written, so that the label 1.0 does not become 1.
    parse = partial(parse_json, path, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    if text.lstrip().startswith("["):
        objects = list(enumerate(parse(text, 1), 1))
    else:
        lines = enumerate(split_lines(text), 1)
        objects = [(number, parse(line, number)) for number, line in lines if line.strip()]
    for number, value in objects:
        if not isinstance(value, dict):
            raise UserError(f"{path}, line {number}: expected a JSON object")
        for key, field in value.items():
            if isinstance(field, list) and is_name(key) and all(isinstance(x, str) for x in field):
                value[key] = Many.of([_as_text(item) for item in field])
            elif isinstance(field, list | dict) and is_name(key):
                raise UserError(f"{path}, line {number}: {key!r} must be a single value")
    # Other lists and objects can be neither a text nor a label.
    nested = {key for _, value in objects for key in value if isinstance(value[key], list | dict)}
    header = list(dict.fromkeys(key for _, value in objects for key in value if key not in nested))
    if not header:
        raise UserError(f"{path} has no field that holds plain text in every record")
    return Table(
        path, header, [(n, [_as_text(value.get(key)) for key in header]) for n, value in objects]
    )


def _as_text(value: str | bool | None) -> str:
    if value is None:
        return Absent()
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Many):
        return value
    return mend_text(value)
