"""Reads any input as a table: an optional header, and numbered rows of equal width."""

import random
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from statistics import median

from lit_bert.data.io import delimited
from lit_bert.data.io.cells import (
    PLAIN_NUMBER,
    AbsentCell,
    Choices,
    TableRow,
    as_cell,
    is_filled,
    is_nested,
)
from lit_bert.data.io.delimited import HEADER_SEARCH, NameTest, shows_columns, usual_width
from lit_bert.data.io.records import Record, read_records, warn_of_unread_rows
from lit_bert.data.io.source import COLUMNS, TOO_WIDE, BadRow, Source, every_row_is_bad
from lit_bert.data.io.spreadsheet import sheet_rows
from lit_bert.errors import UserError

_SAMPLE_ROWS = 1000
_SAMPLED_CHARACTERS = 300
_LONGEST_NAME = 20


@dataclass
class Table:
    source: Source
    header: list[str] | None
    width: int
    rows: Callable[[], Iterator[TableRow]]
    form: str = ""  # Describes the guessed format, for messages.
    never_guessed: Collection[str] = ()  # The names of columns that are known to hold no text.
    word_lists: Sequence[str] = ()  # The fields that are not columns, as they hold lists of words.

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first rows, plus as many random later rows, because a file may be sorted by label."""
        rows = self.rows()
        draw = random.Random(0)
        with self.source.looking_ahead():
            sample = [_shortened(cells) for _, cells in islice(rows, 2 * _SAMPLE_ROWS)]
            for seen, (_, cells) in enumerate(rows, _SAMPLE_ROWS + 1):
                if (place := int(draw.random() * seen)) < _SAMPLE_ROWS:
                    sample[_SAMPLE_ROWS + place] = _shortened(cells)
        return sample

    def column(self, index: int) -> list[str]:
        """Return one column of the sample."""
        return [cells[index] for cells in self.sample]

    def first_values(self, index: int) -> list[str]:
        """Return a column's first values. Unlike `column`, this does not read the whole file."""
        return [cells[index] for cells in self._first_rows]

    @cached_property
    def _first_rows(self) -> list[list[str]]:
        with self.source.looking_ahead():
            return [_shortened(cells) for _, cells in islice(self.rows(), _SAMPLE_ROWS)]


def read_table(source: Source, is_name: NameTest, to_predict: bool = False) -> Table:
    """Read a table. With `to_predict`, it may be plain lines, and rows of empty cells are kept."""
    if source.has_records:
        return table_of_records(source, is_name, partial(read_records, source))
    is_name = _or_kept(source, is_name)
    if source.kind == "xlsx":
        raw = _RawTable(source, partial(sheet_rows, source), "a workbook", to_predict)
        table = raw.table(is_name)
    elif source.options.format == "lines" or (to_predict and not shows_columns(source, is_name)):
        table = Table(source, None, 1, lambda: ((n, [line]) for n, line in source.lines()))
    else:
        dialect = delimited.find_dialect(source, is_name)
        rows = partial(delimited.delimited_rows, source, dialect)
        raw = _RawTable(source, rows, str(dialect), to_predict, dialect.delimiter == "\t")
        table = raw.table(is_name)
    if next(table.rows(), None) is None:
        raise _no_rows(source, "has a header and no rows" if table.header else "is empty")
    return table


def _or_kept(source: Source, is_name: NameTest) -> NameTest:
    return lambda cell: is_name(cell) or cell.strip() in source.kept_columns


def _no_rows(source: Source, otherwise: str = "is empty") -> UserError:
    for where, reason in source.skipped.items():
        return every_row_is_bad(f"{where}: {reason}")
    return UserError(f"{source} {otherwise}")


def _shortened(cells: list[str]) -> list[str]:
    """Shorten long texts for the sample. A list of labels must stay whole."""
    return [
        cell[:_SAMPLED_CHARACTERS] if type(cell) is str and cell[-1:] not in "])}" else cell
        for cell in cells
    ]


def header_words(source: Source) -> set[str]:
    """Return the cells of a text file's first lines in lower case, to tell its layout from."""
    lines = re.split("[\r\n]+", source.head(), maxsplit=HEADER_SEARCH)[:HEADER_SEARCH]
    return {cell.strip('" ').lower() for line in lines for cell in re.split("[\t,;]", line)}


def table_of_records(
    source: Source, is_name: NameTest, records: Callable[[], Iterator[tuple[int, Record]]]
) -> Table:
    keys: dict[str, None] = {}
    nested: set[str] = set()
    word_lists: set[str] = set()
    for number, record in islice(records(), _SAMPLE_ROWS):
        keys |= dict.fromkeys(record)
        cells = {key: cell for key in record if is_nested(cell := as_cell(record[key]))}
        nested |= {key for key in cells if not isinstance(cells[key], Choices)}
        word_lists |= {key for key in cells if any(map(str.isalpha, cells[key]))}
        if len(keys) > COLUMNS:
            raise UserError(f"{source.where(number)}: {TOO_WIDE}")
    if not keys:
        raise _no_rows(source)
    header = [key for key in keys if key not in nested or is_name(key)]
    if not header:
        raise UserError(f"{source} has no field that holds plain text in every record")

    (number, record), *others = islice(records(), 2)
    if source.kind == "json" and not others:  # A single object may be a wrapper around the rows.
        for key in (key for key in record if key not in header):
            warn_of_unread_rows(source, number, key, record[key])

    def rows() -> Iterator[TableRow]:
        for number, record in records():
            source.set_row(record)
            cells = [as_cell(record[key]) if key in record else AbsentCell() for key in header]
            yield number, cells

    unread = [key for key in keys if key in word_lists and key not in header]
    return Table(source, header, len(header), rows, word_lists=unread)


@dataclass
class _RawTable:
    """All the rows of a file, including its title, its header and its blank rows."""

    source: Source
    rows: Callable[[], Iterator[TableRow]]
    form: str
    to_predict: bool
    has_tabs: bool = False

    def table(self, is_name: NameTest) -> Table:
        top = []
        for line, cells in islice(self._filled_rows(), _SAMPLE_ROWS):
            if len(cells) > COLUMNS:
                raise UserError(f"{self.source.where(line)}: {TOO_WIDE}")
            top.append((line, _shortened(cells)))
        if not top:
            raise _no_rows(self.source)
        width = usual_width(cells for _, cells in top)
        found = _find_header(self.source, top, width, is_name)
        start, header = found or (self._title(top, width), None)
        if not start and self.source.options.header is None and _may_be_header(top):
            line, cells = top[0]
            self.source.warn(
                f"{self.source.where(line)} ({', '.join(map(repr, cells))}) is taken as data. Set "
                "--data.header true if it is a header, or false if it is not."
            )
        widths = [len(header)] if header else self._widths(top, width)
        form = f"{self.form}, " + (f"header in row {start}" if header else "no header")

        def parse(cells: list[str], line: int) -> TableRow:
            cells = self._fit(cells, header, widths)
            self.source.set_row(cells, header)
            return line, cells

        def rows() -> Iterator[TableRow]:
            # Blank lines are skipped. In prediction, a row of empty cells still gets an output.
            least = 0 if self.source.kind == "xlsx" else widths[0]
            body = (
                (line, cells)
                for line, cells in self.rows()
                if line > start and (is_filled(cells) or (self.to_predict and len(cells) >= least))
            )
            return self.source.parsed(body, parse)

        return Table(self.source, header, widths[0], rows, form)

    def _title(self, top: list[TableRow], width: int) -> int:
        """Return the title's line, or 0. A blank line must follow it, or it may be a short row."""
        (line, cells), *rest = top
        is_separate = bool(rest) and rest[0][0] > line + 1 + cells[0].count("\n")
        if self.to_predict or width == 1 or is_filled(cells[1:]) or not is_separate:
            return 0
        self.source.warn(f"{self.source.where(line)} is taken for a title, and is not read.")
        return line

    def _filled_rows(self) -> Iterator[TableRow]:
        return (row for row in self.rows() if is_filled(row[1]))

    def _widths(self, top: Iterable[TableRow], usual: int) -> list[int]:
        """Return the allowed row widths of a table without a header. The first width is read.

        If many rows of a wide TSV have the same number of extra cells, those are optional columns,
        as in STS-B. In a narrow TSV, extra cells more likely come from a tab inside a text.
        """
        if self.source.kind == "xlsx":
            return [max(len(cells) for _, cells in top)]
        if not self.has_tabs or usual < 5:
            return [usual]
        counts = Counter(len(cells) for _, cells in self._filled_rows())
        common = sorted(width for width, n in counts.items() if n >= max(10, counts.total() / 20))
        if len(common) != 2 or common[0] < 5:
            return [usual]
        self.source.warn(
            f"{self.source}: {counts[common[1]]:,} rows have {common[1]} columns, of which only "
            f"the {common[0]} that all rows have are read."
        )
        return common

    def _fit(self, cells: list[str], header: list[str] | None, widths: list[int]) -> list[str]:
        width = widths[0]
        if cells == header and width > 1:
            raise BadRow("this row repeats the header; remove it")
        if self.source.kind == "xlsx":  # A workbook's cells cannot shift to another column.
            return (cells + [""] * width)[:width]
        if len(cells) not in widths and (len(cells) < width or is_filled(cells[width:])):
            remedy = "; for plain lines, set --data.format lines" if self.to_predict else ""
            raise BadRow(f"expected {width} columns, found {len(cells)} ({self.form}){remedy}")
        return cells[:width]


def _find_header(
    source: Source, rows: Sequence[TableRow], width: int, is_name: NameTest
) -> TableRow | None:
    """Return the header, if there is one. `rows` are the first rows that are not blank."""
    wanted = source.options.header
    if wanted is not None and wanted is not True:
        found = next((row for row in rows if row[0] == wanted), None)
        if wanted and not found:
            raise UserError(f"--data.header: {source.where(wanted)} is blank, or too far down")
        return found

    top = rows[:HEADER_SEARCH]
    untitled = [row for row in top if width == 1 or not _may_be_title(row[1], is_name)] or top
    first = next((row for row in untitled if len(row[1]) >= width), untitled[0])
    if wanted:
        return first
    # Down to the first full row, one known column name is enough. A lower row needs two.
    names = {row[0]: _names_in(row, rows, is_name) for row in untitled}
    named = [row for row in untitled if names[row[0]] > (row[0] > first[0])]
    if named:
        return max(named, key=lambda row: (len(row[1]) >= width, min(names[row[0]], 2)))
    return first if _is_above_numbers(first, rows) else None


def _may_be_title(cells: list[str], is_name: NameTest) -> bool:
    """A title has one cell. So does the header that pandas writes for its index and one column."""
    is_after_index = len(cells) == 2 and not cells[0] and is_name(cells[1])
    return sum(bool(cell.strip()) for cell in cells) <= 1 and not is_after_index


def _may_be_header(rows: Sequence[TableRow]) -> bool:
    """Whether the first row's cells could be names, and one differs from the cells below it."""
    (_, first), *rest = rows
    below = [cells for _, cells in rest if len(cells) == len(first)]
    columns = [
        (cell.strip(), [text for cells in below if (text := cells[index].strip())])
        for index, cell in enumerate(first)
        if cell.strip()
    ]
    are_names = all(_could_be_name(name) and name not in column for name, column in columns)
    return are_names and any(column and _stands_out(name, column) for name, column in columns)


def _could_be_name(cell: str) -> bool:
    is_short = len(cell) <= 2 * _LONGEST_NAME and len(cell.split()) <= 4
    is_prose = re.search(r"[,.!，。！\t\n]", cell) or sum(not c.isascii() for c in cell) > 8
    return is_short and not is_prose and not PLAIN_NUMBER.fullmatch(cell)


def _stands_out(name: str, column: list[str]) -> bool:
    """Whether nearly all cells are much longer than the name, or share a trait that it lacks."""
    is_short = len(name) * 3 <= median(map(len, column)) * 2
    traits: list[Callable[[str], bool]] = [
        lambda cell: is_short and len(cell) > len(name),
        lambda cell: " " in cell,
        lambda cell: not cell.isascii(),
        lambda cell: not cell[0].isupper(),
        lambda cell: not _could_be_name(cell),
    ]
    return any(not has(name) and sum(map(has, column)) >= 0.8 * len(column) for has in traits)


def _names_in(row: TableRow, rows: Sequence[TableRow], is_name: NameTest) -> int:
    """Count the row's column names. A name that repeats in its column is a value instead."""
    line, cells = row
    below = [other for n, other in rows if n > line and other != cells and len(other) == len(cells)]
    above = [other for n, other in rows if n < line and len(other) == len(cells)]
    return sum(
        is_name(cell) and all(other[index] != cell for other in (*above, *below))
        for index, cell in enumerate(cells)
    )


def _is_above_numbers(row: TableRow, rows: Sequence[TableRow]) -> bool:
    """Whether the row has only short words, and one of them is above a column of numbers."""
    line, cells = row
    below = [other for n, other in rows if n > line and len(other) == len(cells)]
    if len(below) < 3 or any(len(c) > _LONGEST_NAME or PLAIN_NUMBER.fullmatch(c) for c in cells):
        return False
    are_names = not any(re.search(r"[,.!?，。！？]|^n/?a$|^nan$", cell.lower()) for cell in cells)
    return are_names and any(
        cell.strip() and all(PLAIN_NUMBER.fullmatch(other[index]) for other in below)
        for index, cell in enumerate(cells)
    )
