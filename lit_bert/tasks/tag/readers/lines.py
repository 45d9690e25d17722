"""Splits a file with one word on each line into cells, and into sentences at its blank lines."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from lit_bert.data.io.cells import TableRow, is_filled
from lit_bert.data.io.source import RECORD_SIZE, TOO_LARGE, NumberedLine, Source
from lit_bert.data.io.spreadsheet import sheet_rows
from lit_bert.errors import UserError

_WORD_NAME = re.compile("(?i)(word|token|char)s?|[字词詞]符?")
_TAG_NAME = re.compile("(?i)(tag|label|ner)s?|[标標][签籤注註]")
_QUOTED_CELLS = re.compile(r'"[^\t]*"(\t"[^\t]*")+')
_COMMENT = re.compile(r"-DOCSTART-|# \w+ = |# id \S")


def column_rows(source: Source) -> Iterator[TableRow]:
    """Yield the cells of each line, except headers and comments. A blank line has no cells."""
    for number, cells in all_rows(source):
        if not (_COMMENT.match(" ".join(cells)) or _is_header(cells)):
            yield number, cells


def _is_header(cells: list[str]) -> bool:
    if not cells or not _WORD_NAME.fullmatch(cells[0].strip()):
        return False
    return any(_TAG_NAME.fullmatch(cell.strip()) for cell in cells[1:])


def all_rows(source: Source) -> Iterator[TableRow]:
    _check_kind(source)
    if source.kind == "xlsx":
        rows = sheet_rows(source)
    else:
        split = _find_splitter(source)
        rows = ((number, split(line.rstrip())) for number, line in source.raw_lines())
    for number, cells in rows:
        yield number, cells if is_filled(cells) else []


def _check_kind(source: Source) -> None:
    if source.kind in ("parquet", "memory"):
        raise UserError(f"this --data.layout is for lines of text, and cannot be used for {source}")


def blocks(source: Source, rows: Iterable[TableRow]) -> Iterator[list[TableRow]]:
    """Yield the rows of each sentence. A row with no cells ends a sentence."""
    for filled, group in groupby(rows, lambda row: bool(row[1])):
        block, size = [], 0
        for number, cells in group if filled else ():
            block.append((number, cells))
            if (size := size + sum(map(len, cells)) + len(cells)) > RECORD_SIZE:
                raise UserError(
                    f"{source.where(block[0][0])}: {TOO_LARGE}; end sentences with blank lines"
                )
        if block:
            yield block


def text_lines(source: Source) -> Iterator[NumberedLine]:
    _check_kind(source)
    if source.kind == "xlsx":
        return ((number, " ".join(cells)) for number, cells in sheet_rows(source))
    return source.lines()


def split_cells(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if len(delimiter) > 1:
        return (line.rstrip("\r\n").split(delimiter) for line in lines)
    return csv.reader(lines, delimiter=delimiter)


def _find_splitter(source: Source) -> Callable[[str], list[str]]:
    """Split at spaces or tabs, unless the header or most lines are CSV, or all cells are quoted."""
    lines = [line.strip() for line in source.head().splitlines() if line.strip(" \t,;")]

    def fits(mark: str) -> bool:
        if lines and _is_header(lines[0].split(mark)):
            return True
        row = re.compile(rf'\S+{mark}("?[A-Za-z][\w-]{{0,30}}"?)', re.ASCII)
        return sum(bool(row.fullmatch(line)) for line in lines) > max(2, 0.9 * len(lines) - 1)

    are_quoted = bool(lines) and all(map(_QUOTED_CELLS.fullmatch, lines))
    detected = "\t" if are_quoted else next(filter(fits, ",;"), None)
    if delimiter := source.options.delimiter or detected:
        return lambda line: next(split_cells([line], delimiter), [])
    return _split_at_spaces


def _split_at_spaces(line: str) -> list[str]:
    """Split a line. If the tagged character is itself a space, the first cell is empty."""
    cells = [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.split(" +", line)
    return cells if len(cells) <= 2 else [cell for cell in cells if cell]
