"""Finds the delimiter and the quoting of a CSV or TSV file, and splits it into rows of cells.

The `csv` module parses the rows. Its `Sniffer` is not used, because it splits a TSV file of prose
at the commas, and takes any pair of quotes for quoting.
"""

import csv
import io
import re
import shlex
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal

from lit_bert.data.io.cells import PLAIN_NUMBER, TableRow
from lit_bert.data.io.source import RECORD_SIZE, TOO_LARGE, BadRow, NumberedLine, Source
from lit_bert.errors import UserError

NameTest = Callable[[str], bool]  # Whether a cell could be the name of a column.
CellTest = Callable[[str], object]

HEADER_SEARCH = 10  # The header must be among this many rows. Titles may come before it.

_QUOTED = r'"(?:[^"]|"")*+"'
_CELL = rf'(?>{_QUOTED}|[^"\t\r\n]*+)'  # A cell is fully quoted, or has no quotes.
_SPREADSHEET_ROW = re.compile(rf"(?:{_CELL}\t)*+{_CELL}[\r\n]*")
_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons"}
_SURE_MARKS = ("_!_", "\x01")  # These are never part of a text.
_MARKS = ("|||", "||", "<sep>", "<SEP>", ":::", "::", "###", "@@@", "$$$")  # These may be.
_ANY_MARK = re.compile(r"\[SEP\]|_[^\w\s]+_|[^\w\s\"]+")
_CSV_FIELD = re.compile(rf"(?m)^{_QUOTED}(?=[,;])|(?<=[,;]){_QUOTED}(?=[,;]|\r?$)")
_MOST_REREADS = 100_000  # In lines. Without a limit, skipping could take quadratic time.
_HINT = "if quotes are plain text in this file, set --data.quoted false"
_CHECKED_LINES = 1000  # For each record.

csv.field_size_limit(max(csv.field_size_limit(), 2 * RECORD_SIZE))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool
    padded: bool = False  # Whether a space follows each delimiter.
    has_sep_line: bool = False  # Whether the file starts with a line such as Excel's `sep=;`.

    @property
    def csv_options(self) -> dict[str, Any]:
        return {"delimiter": self.delimiter, "skipinitialspace": self.padded}

    def __str__(self) -> str:
        name = _NAMES.get(self.delimiter, repr(self.delimiter))
        return f"{name}, {'with' if self.quoted else 'no'} quoting"


def find_dialect(source: Source, is_name: NameTest) -> Dialect:
    options = source.options
    head = source.head()
    hint = re.match(r'sep=([^"\r\n])[\r\n]', head)
    delimiter = options.delimiter or (hint[1] if hint else _find_delimiter(source, head, is_name))
    if len(delimiter) > 1:
        return Dialect(delimiter, quoted=False)
    rows = _split(head, delimiter, quoted=True)
    spaced = sum(len(cells) > 1 and all(c[:1] == " " for c in cells[1:]) for cells in rows)
    if (quoted := options.quoted) is None:
        is_tsv = delimiter == "\t"
        quoted = _tsv_is_quoted(source) if is_tsv else not _has_stray_quotes(source, delimiter)
    return Dialect(delimiter, quoted, delimiter != "\t" and spaced * 2 > len(rows), bool(hint))


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=1)


def shows_columns(source: Source, is_name: NameTest) -> bool:
    """Whether the file is a table rather than plain lines. Commas alone do not prove it."""
    if source.options.format == "lines":
        return False
    if source.options.describe_a_table or source.suffix in (".csv", ".tsv"):
        return True
    head = source.head()
    if _find_mark(head, _SURE_MARKS) or _mark_of_header(head, is_name):
        return True
    widths = set(map(len, _split(head, "\t", quoted=False)))
    has_names = any(_has_header(_split(head, each, quoted=True), is_name) for each in _NAMES)
    return has_names or (len(widths) == 1 and widths != {1})


def _find_mark(head: str, marks: Sequence[str]) -> str | None:
    """Return a rare delimiter that nearly all lines have equally often, with any spaces around."""
    for mark in marks:
        if mark in head and _regularity(_split(head, mark, quoted=False)) >= 0.9:
            return _with_spaces(mark, head)
    return None


def _mark_of_header(head: str, is_name: NameTest) -> str | None:
    for mark in (*_MARKS, "|"):
        if mark in head and _has_header(_split(head, mark, quoted=True), is_name):
            return _with_spaces(mark, head)
    return None


def _with_spaces(mark: str, head: str) -> str:
    return f" {mark} " if head.count(f" {mark} ") == head.count(mark) else mark


def _split(head: str, delimiter: str, quoted: bool) -> list[list[str]]:
    lines = [line for line in re.split("[\r\n]", head) if line.strip()]
    if len(delimiter) > 1:
        return [line.split(delimiter) for line in lines]
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return list(csv.reader(lines, delimiter=delimiter, quoting=quoting))


def _has_header(rows: list[list[str]], is_name: NameTest) -> bool:
    width = usual_width(rows)
    return any(len(row) == width and sum(map(is_name, row)) > 1 for row in rows[:HEADER_SEARCH])


def _regularity(rows: list[list[str]]) -> float:
    width = usual_width(rows)
    return sum(len(cells) == width for cells in rows) / len(rows) if width > 1 else 0


def _find_delimiter(source: Source, head: str, is_name: NameTest) -> str:
    """Choose the delimiter that gives a header, or else the most rows of equal width."""
    if source.options.format == "tsv":
        return "\t"
    is_csv = source.options.format == "csv"
    splits = {each: _split(head, each, quoted=True) for each in (";," if is_csv else "\t;,")}
    for delimiter, rows in splits.items():
        if _has_header(rows, is_name):
            return delimiter
    if mark := _find_mark(head, _SURE_MARKS) or _mark_of_header(head, is_name):
        return mark
    # Prose is full of commas and has few tabs, so choose tabs if most lines have them.
    if not is_csv and _regularity(_split(_CSV_FIELD.sub("_", head), "\t", quoted=False)) >= 0.5:
        return "\t"
    best = max(splits, key=lambda each: _regularity(splits[each]))
    is_labelled = _regularity(splits[best]) >= 0.9 and _ends_in_labels(splits[best])
    mark = None if is_labelled else _find_mark(head, _MARKS)
    if mark and (_regularity(splits[best]) < 1 or _ends_in_labels(_split(head, mark, False))):
        return mark
    first = splits[best][0] if splits[best] else []
    has_one_column = len(first) == 1 and (source.suffix == ".tsv" or is_name(first[0]))
    if _regularity(splits[best]) and not has_one_column:
        return best
    return "," if is_csv or source.suffix == ".csv" else "\t"


def _ends_in_labels(rows: list[list[str]]) -> bool:
    """Whether the first or the last column has numbers, or values that repeat.

    A cell that starts with a space is the rest of a sentence.
    """
    edges = ([cells[index] for cells in rows if cells] for index in (0, -1))
    return any(
        (len(set(edge)) * 2 <= len(edge) and not edge[-1].startswith(" "))
        or all(map(PLAIN_NUMBER.fullmatch, edge))
        for edge in edges
    )


def delimiter_advice(source: Source) -> str:
    """Return the end of an error message. It names a mark that nearly all lines have, if any."""
    if source.kind != "text":
        return ""
    head = source.head()
    for mark in dict.fromkeys(_ANY_MARK.findall(head[:1000])):
        if found := _find_mark(head, [mark]):
            rows = _split(head, found, quoted=False)
            if all(cells[-1].strip() for cells in rows) and _ends_in_labels(rows):
                return f"; try --data.delimiter={shlex.quote(found)}"
    return ""


def _has_stray_quotes(source: Source, delimiter: str) -> bool:
    """Whether the rows have equal widths only with quotes as plain text. Never true for CSV."""
    if source.suffix == ".csv" or source.options.format == "csv":
        return False
    plain, quoted = (_split(source.head(), delimiter, each) for each in (False, True))
    return _regularity(plain) == 1 > _regularity(quoted)


def _tsv_is_quoted(source: Source) -> bool:
    """Whether the quotes in a TSV file enclose fields.

    Usually they are plain text, and a CSV reader would merge rows at them. They enclose fields
    only if the whole file follows a spreadsheet's quoting rules and has a reason to use them.
    """
    quoted_rows = bare_rows = 0
    quoted_marks = set[str]()  # The quotes, tabs, line breaks and commas that are inside quotes.
    tabs_in_lines = set[int]()
    has_bare_comma = False
    for lines in _tsv_rows(source):
        tabs_in_lines.update(line.count("\t") for line in lines if line.strip())
        if '"' in (row := "".join(lines)):
            if not _SPREADSHEET_ROW.fullmatch(row):
                return False
            quoted_rows += 1
            inside = "".join(cell[1:-1] for cell in re.findall(_QUOTED, row))
            quoted_marks.update(mark for mark in '"\t\r\n,' if mark in inside)
            row = re.sub(_QUOTED, "", row)
        elif row.strip():
            bare_rows += 1
        has_bare_comma |= "," in row
    if quoted_marks & {"\r", "\n"} and len(tabs_in_lines) == 1 and tabs_in_lines != {0}:
        return False  # Every line is a whole row, even between the quotes.
    quotes_every_row = bare_rows <= HEADER_SEARCH and bare_rows * 2 < quoted_rows
    quotes_every_comma = "," in quoted_marks and not has_bare_comma
    return bool(quoted_marks - {","}) or quotes_every_row or quotes_every_comma


def _tsv_rows(source: Source) -> Iterator[list[str]]:
    """Yield the lines of each row, assuming that a row continues while a quote is open."""
    lines, size, quotes = list[str](), 0, 0
    for _, line in source.raw_lines():
        lines.append(line)
        size, quotes = size + len(line), quotes + line.count('"')
        if quotes % 2 == 0 or size > RECORD_SIZE:
            yield lines
            lines, size, quotes = [], 0, 0
    yield lines


def delimited_rows(source: Source, dialect: Dialect) -> Iterator[TableRow]:
    if dialect.quoted:
        return _quoted_rows(source, dialect)
    lines = islice(source.lines(), dialect.has_sep_line, None)
    return ((number, line.split(dialect.delimiter)) for number, line in lines)


def _quoted_rows(source: Source, dialect: Dialect) -> Iterator[TableRow]:
    feed = _LineFeed(islice(source.raw_lines(), dialect.has_sep_line, None))
    reader = csv.reader(feed, strict=True, **dialect.csv_options)
    strays = _StrayQuotes(source, dialect)
    while True:
        try:
            cells = next(reader, None)
        except csv.Error as error:
            reason = TOO_LARGE if feed.size > RECORD_SIZE else error
            where = source.where(feed.drop_first_line())
            source.reject(where, f"a quoted field is not closed properly ({reason}); {_HINT}")
            if feed.rereads > _MOST_REREADS:
                raise UserError(f"{where}: too many unclosed quotes to skip; {_HINT}") from None
            continue
        if cells is None:
            return
        lines = feed.take_record()
        first = lines[0][0]
        if len(lines) > 1 and len("".join(x for _, x in lines).rstrip("\r\n")) > RECORD_SIZE:
            raise UserError(f"{source.where(first)}: {TOO_LARGE}")
        if len(lines) > 1 and source.options.quoted is None:
            strays.check(lines, cells)
        try:
            source.check_text("".join(cells))
        except BadRow as error:
            source.reject(source.where(first), str(error))
        else:
            yield first, cells or [""]


class _LineFeed(Iterator[str]):
    """Gives lines to `csv`. After an unclosed quote, it can give the same lines again."""

    def __init__(self, lines: Iterator[NumberedLine]) -> None:
        self.lines = lines
        self.returned = deque[NumberedLine]()
        self.record: list[NumberedLine] = []
        self.size = 0
        self.furthest = 0  # The highest line number that was put back.
        self.rereads = 0  # How many lines were put back more than once.

    def __next__(self) -> str:
        if self.size > RECORD_SIZE:
            raise StopIteration
        number, line = self.returned.popleft() if self.returned else next(self.lines)
        self.record.append((number, line))
        self.size += len(line)
        return line

    def take_record(self) -> list[NumberedLine]:
        record, self.record, self.size = self.record, [], 0
        return record

    def drop_first_line(self) -> int:
        (number, _), *rest = self.take_record()
        self.rereads += sum(at <= self.furthest for at, _ in rest)
        self.furthest = max([self.furthest, *(at for at, _ in rest)])
        self.returned.extendleft(reversed(rest))
        return number


class _StrayQuotes:
    """Decides whether a quoted field of several lines is one text, or rows between stray quotes.

    Both are valid CSV. The lines are probably rows if their cells look like the table's.
    """

    def __init__(self, source: Source, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        # A comma with a space after it is prose, unless all of the file's delimiters have one.
        no_space = "" if dialect.padded or dialect.delimiter == "\t" else "(?! )"
        self.delimiter = re.compile(re.escape(dialect.delimiter) + no_space)
        self.has_warned = False

    def check(self, record: Sequence[NumberedLine], cells: list[str]) -> None:
        """Raise an error if the record's lines look like rows. Warn if they only might be rows."""
        if self._width == 1:  # Any line could be a row, so compare with the other records.
            may_be_rows = not self._often_breaks_lines
        else:
            rows = self._split([line for _, line in record])
            may_be_rows = self._have_the_width(rows)
            if tests := self._column_tests(cells, rows):
                look_like_rows = _most([self._fits(row, tests) for row in rows])
            else:
                look_like_rows = may_be_rows and not self._quotes_properly
            if look_like_rows:
                raise UserError(self._message(record, "look like"))
        if may_be_rows and not self.has_warned:
            self.has_warned = True
            self.source.warn(f"{self._message(record, 'may be')}.")

    def _message(self, record: Sequence[NumberedLine], verb: str) -> str:
        return (
            f"{self.source.where(record[0][0])}: a quoted field runs to line {record[-1][0]}, over "
            f"what {verb} whole rows; set --data.quoted false if quotes are plain text in this "
            "file, or true if it is one text"
        )

    def _split(self, lines: Sequence[str]) -> list[list[str]]:
        filled = [line for line in lines if line.strip()][:_CHECKED_LINES]
        return [[cell.strip('" \r\n') for cell in self.delimiter.split(line)] for line in filled]

    def _have_the_width(self, rows: list[list[str]]) -> bool:
        return _most([len(row) == self._width for row in rows])

    def _fits(self, row: list[str], tests: dict[int, CellTest]) -> bool:
        """Whether a line passes most tests. An extra delimiter shifts cells, so try both ends."""
        return len(row) >= self._width and _most(
            [bool(test(row[i]) or test(row[i - self._width])) for i, test in tests.items()]
        )

    def _column_tests(self, cells: list[str], rows: list[list[str]]) -> dict[int, CellTest]:
        """Make a test for each column of numbers or repeated values. Prose would fail it."""
        tests: dict[int, CellTest] = {}
        if len(cells) != self._width:
            return tests
        for index, (cell, (seen, are_numbers)) in enumerate(zip(cells, self._columns, strict=True)):
            if "\n" in cell or "\r" in cell:
                continue
            # The file may be sorted by label, or most of its rows may be between the quotes.
            within = Counter(
                value
                for row in set(map(tuple, rows))
                if len(row) >= self._width
                for value in {row[index], row[index - self._width]}
            )
            recurring = {value for value, count in within.items() if count > 2}
            if 0 < len(seen) * 2 <= seen.total() or cell.strip() in recurring:
                tests[index] = {*seen, *recurring, cell.strip()}.__contains__
            elif are_numbers:
                tests[index] = PLAIN_NUMBER.fullmatch
        return tests

    @cached_property
    def _head(self) -> list[tuple[list[str], list[str]]]:
        """The lines and the cells of each of the first records."""
        lines = io.StringIO(self.source.head(), newline="").readlines()[self.dialect.has_sep_line :]
        reader = csv.reader(lines, **self.dialect.csv_options)
        records, start = [], 0
        for cells in reader:
            if cells:
                records.append((lines[start : reader.line_num], cells))
            start = reader.line_num
        return records

    @cached_property
    def _width(self) -> int:
        return usual_width(cells for _, cells in self._head)

    @cached_property
    def _columns(self) -> list[tuple[Counter[str], bool]]:
        """For each column, its values below the first row, and whether they are all numbers."""
        body = [cells for _, cells in self._head if len(cells) == self._width][1:]
        columns = [Counter(cells[i].strip() for cells in body) for i in range(self._width)]
        return [(seen, bool(seen) and all(map(PLAIN_NUMBER.fullmatch, seen))) for seen in columns]

    @cached_property
    def _quotes_properly(self) -> bool:
        """Whether other records need their quotes. If so, a matching width may be chance."""
        needs = [
            not self._have_the_width(self._split(lines))
            if len(lines) > 1
            else '""' in lines[0] or any(self.dialect.delimiter in cell for cell in cells)
            for lines, cells in self._head
        ]
        return sum(needs) > 1

    @cached_property
    def _often_breaks_lines(self) -> bool:
        return sum(len(lines) > 1 for lines, _ in self._head) > 1


def _most(votes: Sequence[bool]) -> bool:
    return sum(votes) * 2 > len(votes)
