"""One input of a tagging task: its options, and the samples from which its layout is detected."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeGuard, TypeVar, get_args

from lit_bert.config.groups import check_choice, check_range
from lit_bert.data.io.cells import TableRow, is_filled
from lit_bert.data.io.columns import TEXT_NAMES, plain_name
from lit_bert.data.io.delimited import HEADER_SEARCH
from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.records import Record, as_offset, read_records
from lit_bert.data.io.source import RECORD_SIZE, BadRow, Source
from lit_bert.data.io.spreadsheet import sheet_rows
from lit_bert.data.io.table import read_table
from lit_bert.data.offsets import Ends, OffsetUnit
from lit_bert.errors import UserError
from lit_bert.tasks.tag.readers.lines import column_rows, split_cells

Item = TypeVar("Item")
TagLayout = Literal[
    "columns",
    "word/tag",
    "segmented",
    "conllu",
    "char_position",
    "sentence_table",
    "uer",
    "word_spans",
    "json",
    "cells",
    "doccano",
    "label_studio",
    "brat",
    "spacy",
    "cmeee",
    "text",
]

# The names of fields and columns, in order of preference, in the form that `plain_name` returns.
WORD_NAMES = ("tokens", "words", "token", "word", "chars", "char", "字", "词", "詞", "字符", "词语")
TAG_NAMES = (
    *("tags", "nertags", "labels", "label", "tag", "nertag", "ner", "bio"),
    *("标签", "標籤", "标注", "標註"),
)
SPAN_NAMES = ("entities", "spans", "label", "labels", "实体", "實體")
TRIPLE_NAMES = ("spolist", "triplelist", "triples")

_OTHER_NAMES = ("annotations", "annotator", "annotationid", "data", "id", "pos", *TRIPLE_NAMES)
_SAMPLED_RECORDS = 100
_SAMPLED_LINES = 2000
_SAMPLED_WORDS = 200  # For each line.


@dataclass(frozen=True)
class TagOptions:
    """How to read a split's files. The fields that may be None are `--data.*` options."""

    layout: TagLayout | None = None
    text_column: str | None = None
    tag_column: int | str | None = None
    known_tags: Collection[str] = ()
    of_words: bool = False  # True for word segmentation, whose training text needs no tags.
    offsets: OffsetUnit | None = None
    ends: Ends | None = None
    paths: frozenset[Path] = frozenset()  # All the files of the split.

    def __post_init__(self) -> None:
        for name, choices in (("layout", TagLayout), ("offsets", OffsetUnit), ("ends", Ends)):
            check_choice(f"--data.{name}", getattr(self, name), (*get_args(choices), None))
        if isinstance(number := as_offset(self.tag_column), int):
            check_range("--data.tag_column", number, at_least=2)


@dataclass
class TaggedFile:
    source: Source
    labelled: bool
    options: TagOptions

    @property
    def tag_column(self) -> int | str | None:
        """A number or a name. The command line gives both as text."""
        return as_offset(self.options.tag_column) if self.labelled else None

    def unknown_layout(self, problem: str) -> UserError:
        layouts = ", ".join(name for name in get_args(TagLayout) if name != "text")
        return UserError(f"{self.source} {problem}; --data.layout can name its layout: {layouts}")

    # As lines of cells

    @cached_property
    def first_rows(self) -> list[TableRow]:
        rows = ((line, cells[:_SAMPLED_WORDS]) for line, cells in column_rows(self.source))
        return _sample(rows, _SAMPLED_LINES, lambda row: row[1])

    @cached_property
    def first_lines(self) -> list[list[str]]:
        """The first words of each of the first lines. A blank line has none."""
        lines = (" ".join(cells) for _, cells in self.first_rows)
        return [line.split(maxsplit=_SAMPLED_WORDS)[:_SAMPLED_WORDS] for line in lines]

    # As records with named fields

    def raw_records(self) -> Iterator[tuple[int, Record]]:
        """Yield the records, or the rows below a table's header."""
        self._check_tag_column()
        if self.source.has_records:
            return read_records(self.source)
        table = read_table(self.source, self._is_name, to_predict=not self.labelled)
        if table.header is None:
            raise self.unknown_layout("is neither JSON nor a table with a header of known names")
        header = [name.strip() for name in table.header]
        return ((n, dict(zip(header, cells, strict=True))) for n, cells in table.rows())

    def records(self) -> Iterator[tuple[int, Record]]:
        """Yield the records, with the lists that were saved as text parsed."""
        return self.source.parsed(self.raw_records(), lambda record, n: (n, _with_lists(record)))

    @cached_property
    def first_records(self) -> list[Record]:
        if self.source.has_records:
            found = (record for _, record in read_records(self.source))
            first = _sample(found, _SAMPLED_RECORDS, dict.values)
        else:
            first = self._first_table_rows
        records = []
        for record in first:
            with suppress(BadRow):  # It is reported when the file is read.
                records.append(_with_lists(record))
        return records

    def key(
        self, record: Record, names: Iterable[str], chosen: int | str | None = None
    ) -> str | None:
        """Return the key that an option chose by name or number, or the first of the usual ones."""
        keys = {plain_name(key): key for key, value in record.items() if value is not None}
        if not self.source.has_records:
            keys = {str(number): key for number, key in enumerate(record, 1)} | keys
        wanted = names if chosen is None else (plain_name(str(chosen)), *names)
        return next((keys[name] for name in wanted if name in keys), None)

    def field(self, record: Record, names: Iterable[str], chosen: int | str | None = None) -> Any:
        key = self.key(record, names, chosen)
        return None if key is None else record[key]

    @cached_property
    def span_names(self) -> tuple[str, ...]:
        """The usual names of spans, first the one that has any in this file.

        doccano writes its own `label` beside the fields that it was given, such as `entities`.
        """
        records = self.first_records
        filled = [x for x in SPAN_NAMES if any(_are_spans(self.field(r, [x])) for r in records)]
        if len(filled) > 1 and self.labelled and self.tag_column is None:
            self.source.warn(
                f"{self.source} has spans in {filled[0]!r} and in {filled[1]!r}. Only the first "
                "are read; --data.tag_column chooses."
            )
        return (*filled[:1], *SPAN_NAMES)

    @cached_property
    def has_triples(self) -> bool:
        return any(isinstance(self.field(x, TRIPLE_NAMES), list) for x in self.first_records)

    @property
    def has_relations(self) -> bool:
        """In any layout's fields, also those that `relate` cannot read."""
        names = (*TRIPLE_NAMES, "relations", "relationmentions")
        return any(_are_spans(self.field(x, [name])) for x in self.first_records for name in names)

    @property
    def has_only_a_header(self) -> bool:
        if self.source.has_records or sum(bool(cells) for _, cells in self.first_rows) != 1:
            return False
        tables = (rows for rows in self._possible_tables() if len(rows) == 1)
        return any(sum(map(self._is_name, rows[0])) > max(1, len(rows[0]) / 2) for rows in tables)

    def _check_tag_column(self) -> None:
        chosen, records = self.tag_column, self.first_records
        if chosen is None or not records or (self.source.has_records and isinstance(chosen, int)):
            return
        if not any(self.key(record, (), chosen) for record in records):
            raise UserError(
                f"--data.tag_column: {self.source} has no column {chosen!r} (it has "
                f"{', '.join(records[0])})"
            )

    def _is_name(self, cell: str) -> bool:
        chosen = (plain_name(str(x or "")) for x in (self.options.text_column, self.tag_column))
        usual = (*TEXT_NAMES, *WORD_NAMES, *TAG_NAMES, *SPAN_NAMES, *_OTHER_NAMES)
        name = plain_name(cell)
        return bool(name) and not name.isdigit() and name in (*usual, *chosen)

    @cached_property
    def _first_table_rows(self) -> list[Record]:
        """The rows below a header. Unlike `read_table`, this rejects no line of other layouts."""
        best: tuple[int, list[Record]] = 0, []
        for rows in self._possible_tables():
            for index, row in enumerate(rows[:HEADER_SEARCH]):
                header = [name.strip() for name in row]
                if (names := sum(map(self._is_name, header))) > best[0]:
                    body = rows[index + 1 :]
                    best = names, [dict(zip(header, cells, strict=False)) for cells in body]
        return best[1]

    def _possible_tables(self) -> Iterator[list[list[str]]]:
        if self.source.options.header is False:
            return
        if self.source.kind == "xlsx":
            sheet = (cells for _, cells in sheet_rows(self.source))
            yield list(islice(filter(is_filled, sheet), _SAMPLED_RECORDS))
            return
        head = self.source.head()
        chosen = self.source.options.delimiter
        for delimiter in [chosen] if chosen else "\t,;":
            rows = split_cells(io.StringIO(head, newline=""), delimiter)
            yield list(islice(filter(is_filled, rows), _SAMPLED_RECORDS))


def _sample(
    items: Iterable[Item], count: int, values: Callable[[Item], Iterable[Any]]
) -> list[Item]:
    """Return the first items, and fewer of them if their texts are long."""
    sample, size = [], 0
    for item in islice(items, count):
        sample.append(item)
        if (size := size + sum(len(x) for x in values(item) if isinstance(x, str))) > RECORD_SIZE:
            break
    return sample


def _with_lists(record: Record) -> Record:
    """Parse the lists that were saved as text. A text stays a text, unless its tags are a list."""
    texts = {key for key in record if plain_name(key) in (*TEXT_NAMES, "data", "word", "token")}
    parsed = {key: _parsed(value) for key, value in record.items() if key not in texts}
    tags = (value for key, value in parsed.items() if plain_name(key) in TAG_NAMES)
    if any(is_string_list(each) for each in tags):
        parsed |= {key: _parsed(record[key]) for key in texts}
    return record | parsed


def _parsed(value: Any) -> Any:
    literal = parse_literal(value) if isinstance(value, str) else None
    return value if literal is None else literal


def _are_spans(items: Any) -> bool:
    return isinstance(items, list) and any(isinstance(item, list | dict) for item in items)


def is_string_list(items: Any) -> TypeGuard[list[str]]:
    return isinstance(items, list) and bool(items) and all(isinstance(x, str) for x in items)
