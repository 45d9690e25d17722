"""Reads the rows of an xlsx workbook as text."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from lit_bert.data.io.cells import TableRow, as_cell
from lit_bert.data.io.source import RECORD_SIZE, TOO_LARGE, Source
from lit_bert.errors import UserError

_LAST_ROW = 1_048_576  # Excel's limit. A damaged file may claim billions of empty rows.
_NOTE_ROWS = 10  # A sheet this short, next to a much longer one, holds notes rather than data.

warnings.filterwarnings("ignore", module="openpyxl")  # It warns about unsupported styles.


def sheet_rows(source: Source) -> Iterator[TableRow]:
    """Yield the sheet's rows, without trailing empty cells and trailing empty rows."""
    results = _cells(source, results=True)  # This generator runs only if there is a formula.
    blank = 0
    for number, cells in _cells(source, results=False):
        values = [cell.value for cell in cells]
        if any(cell.data_type == "f" for cell in cells):
            # A formula without a stored result is really a text that begins with "=".
            computed = next(row for at, row in results if at == number)
            values = [
                value if result.value is None and result.data_type != "str" else result.value
                for value, result in zip(values, computed, strict=True)
            ]
        while values and values[-1] is None:
            values.pop()
        if not values:
            blank += 1
            continue
        yield from ((at, [""]) for at in range(number - blank, number))
        blank = 0
        texts = list(map(_text, values))
        if sum(map(len, texts)) > RECORD_SIZE:
            raise UserError(f"{source.where(number)}: {TOO_LARGE}")
        yield number, texts


def _text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    return "" if value is None else as_cell(unescape(value) if isinstance(value, str) else value)


def _cells(source: Source, results: bool) -> Iterator[tuple[int, Sequence[Any]]]:
    with source.reading_with("openpyxl", "a workbook") as stream:
        if "[Content_Types].xml" not in zipfile.ZipFile(stream).namelist():
            raise UserError(f"{source} is a zip archive, not a workbook; unpack it first")
        import openpyxl

        with closing(openpyxl.load_workbook(stream, read_only=True, data_only=results)) as book:
            for number, cells in enumerate(_choose(source, book.worksheets).iter_rows(), 1):
                if number > _LAST_ROW:
                    raise UserError(f"{source} has more rows than Excel allows")
                yield number, cells


def _choose(source: Source, sheets: Sequence[Any]) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
    if (wanted := source.options.sheet) is not None:
        numbered = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        named = numbered | {sheet.title: sheet for sheet in sheets}
        if str(wanted) not in named:
            titles = ", ".join(sheet.title for sheet in sheets)
            raise UserError(f"--data.sheet: {source} has no sheet {wanted!r} (it has {titles})")
        return named[str(wanted)]
    sizes = {sheet: _size(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    largest = max(sizes, key=sizes.__getitem__)
    if others := [sheet for sheet in sizes if sizes[sheet] and sheet is not largest]:
        titles = ", ".join(sheet.title for sheet in others)
        if any(sizes[sheet] > min(_NOTE_ROWS, sizes[largest] / 2) for sheet in others):
            raise UserError(f"{source} has the sheets {largest.title}, {titles}; set --data.sheet")
        source.warn(f"{source}: reading the sheet {largest.title}, not {titles} (--data.sheet).")
    return largest


def _size(sheet: Any) -> int:
    """Count the rows that are not empty among the first thousand."""
    return sum(map(any, sheet.iter_rows(max_row=1000, values_only=True)))
