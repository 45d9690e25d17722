"""Converts records and table rows to the user's dataclass, and checks their types.

pydantic's rules do not fit cells: it refuses `1,5` and a list written as JSON, and accepts NaN.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from lit_bert.data.io.cells import with_point
from lit_bert.data.io.columns import plain_name
from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.options import DecimalMark
from lit_bert.data.io.records import Record, as_offset, read_records
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.io.table import read_table
from lit_bert.errors import UserError

_WANTED = {str: "a text", int: "a whole number", float: "a number", bool: "true or false"}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class Fields:
    """The fields of a dataclass. Inputs have no default, and answers default to None."""

    def __init__(self, kind: type) -> None:
        if not is_dataclass(kind):
            raise UserError(f"example_class must be a dataclass, and {kind.__name__} is not")
        self.kind = kind
        hints = get_type_hints(kind)
        own = [each for each in fields(kind) if each.init]
        self.types = {f.name: _field_type(hints[f.name], f"{kind.__name__}.{f.name}") for f in own}
        self.inputs = [f.name for f in own if f.default is f.default_factory is MISSING]
        self.answers = [f.name for f in own if f.default is None]
        self._by_plain_name = {plain_name(name): name for name in self.types}

    def needed(self, labelled: bool) -> list[str]:
        return self.inputs + self.answers if labelled else self.inputs

    def read(self, source: Source, labelled: bool) -> Iterator[tuple[int, Any]]:
        """Yield each example with its line number."""
        records = read_records(source) if source.has_records else self._rows(source, labelled)
        decimal = source.options.decimal
        return source.parsed(records, lambda record, n: (n, self.make(record, labelled, decimal)))

    def make(self, record: Record, labelled: bool, decimal: DecimalMark | None) -> Any:
        """Make an example. Unless `labelled`, ignore the answers, so a test file works as input."""
        unread = () if labelled else self.answers
        return self.build(record, self.needed(labelled), unread, decimal)

    def build(
        self, record: Record, needed: list[str], unread: Sequence[str], decimal: DecimalMark | None
    ) -> Any:
        given = {self._field_of(key): value for key, value in record.items() if value is not None}
        for name in needed:
            if name not in given:
                raise BadRow(f"{name!r} is missing; the row has {', '.join(given) or 'nothing'}")
        read = [name for name in self.types if name in given and name not in unread]
        return self.kind(**{x: _converted(given[x], self.types[x], x, decimal) for x in read})

    def _field_of(self, key: str) -> str:
        return key if key in self.types else self._by_plain_name.get(plain_name(key), key)

    def _rows(self, source: Source, labelled: bool) -> Iterator[tuple[int, Record]]:
        table = read_table(source, lambda cell: self._field_of(cell) in self.types, not labelled)
        needed = self.needed(labelled)
        names = list(map(self._field_of, table.header or ()))
        if not names and table.width in (len(needed), len(self.needed(True))):
            names = self.needed(True)[: table.width]
        if any(names.count(name) != 1 for name in needed):
            found = ", ".join(table.header or ()) or f"{table.width} with no header"
            raise UserError(f"{source} needs the columns {', '.join(needed)}, and has {found}")
        is_text = {name: name in self.inputs and self.types[name] is str for name in names}
        for line, cells in table.rows():
            # Input texts are not stripped, because offsets count their characters.
            pairs = zip(names, cells, strict=True)
            yield line, {x: cell if is_text[x] else cell.strip() or None for x, cell in pairs}


@cache
def fields_of(kind: type) -> Fields:
    return Fields(kind)


def texts_in(value: Any) -> list[str]:
    if is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def _field_type(kind: Any, name: str) -> Any:
    """Return the type without its `| None`. Raise an error if a file cannot hold that type."""
    if get_origin(kind) in (Union, UnionType) and get_args(kind)[1:] == (NoneType,):
        kind = get_args(kind)[0]
    inner = kind
    while get_origin(inner) is list:
        (inner,) = get_args(inner)
    if inner not in _WANTED and not is_dataclass(inner):
        raise UserError(f"{name} must be str, int, float, bool, a dataclass or a list, not {kind}")
    return kind


def _converted(value: Any, kind: Any, name: str, decimal: DecimalMark | None) -> Any:
    is_list = get_origin(kind) is list
    if kind not in _WANTED and isinstance(value, str):
        value = value if (parsed := parse_literal(value)) is None else parsed
    if is_list and isinstance(value, list | tuple):
        return [_converted(item, get_args(kind)[0], f"{name}[]", decimal) for item in value]
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        return fields_of(kind).build(value, fields_of(kind).inputs, (), decimal)
    if kind in _WANTED and isinstance(value, str | int | float):
        with suppress(ValueError, KeyError):
            return _scalar(value, kind, decimal)
    wanted = _WANTED.get(kind, "a list" if is_list else "an object")
    raise BadRow(f"{name!r} must be {wanted}, not {value!r:.60}")


def _scalar(value: str | float, kind: type, decimal: DecimalMark | None) -> Any:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if kind is str:
        return text
    if kind is bool:
        return _FLAGS[text.lower()]
    if kind is int:
        return int(as_offset(text))
    if not math.isfinite(number := float(with_point(text, decimal))):
        raise ValueError(text)
    return number
