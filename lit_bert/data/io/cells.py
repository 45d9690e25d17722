"""The cells of a table. Every cell is a string, and subclasses mark the special values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from lit_bert.data.io.options import DecimalMark

TableRow = tuple[int, list[str]]  # The number of the row's first line, and its cells.

PLAIN_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d+)?\s*")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)*(?:[eE][+-]?\d+)?")
NUMBER_WITH = {
    "comma": re.compile(r"[+-]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][+-]?\d+)?"),
    "point": re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")


class NullCell(str):
    """A field whose value is null."""


class AbsentCell(NullCell):
    """A field that the record does not have."""


class NestedCell(str):
    """An object or a nested list, which cannot be used as a text or a label."""


class DecimalText(str):
    """A decimal number in JSON. It is kept as text, so that the label 1.50 does not become 1.5."""


class ListCell(str):
    """A list of plain values."""

    items: Sequence[str]

    @classmethod
    def of(cls, items: Sequence[str]) -> Self:
        cell = cls(", ".join(items))
        cell.items = items
        return cell


class Choices(ListCell):
    """The labels of a row, from a tool that writes a list even where a row can only have one."""


class NoChoices(Choices):
    """An empty list from such a tool. The row has none of the labels, or was not annotated."""


def as_cell(value: Any) -> str:
    if isinstance(value, str):
        return repair_text(value)
    if value is None or value != value:  # pandas writes a blank as NaN.
        return NullCell()
    if isinstance(value, int):  # This includes true and false.
        return str(value).lower()
    if isinstance(value, list):
        items = list(map(as_cell, value))
        return ListCell.of(items) if all(type(item) is str for item in items) else NestedCell()
    if isinstance(value, dict) and value.keys() == {"choices"}:  # As Label Studio writes them.
        inner = as_cell(value["choices"])
        return Choices.of(inner.items) if isinstance(inner, ListCell) else NestedCell()
    return NestedCell() if isinstance(value, Mapping | bytes) else str(value)


def with_numbers(value: Any) -> Any:
    """Return a record's value with its decimal numbers as floats."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_numbers, value))
    return float(value) if isinstance(value, DecimalText) else value


def repair_text(text: str) -> str:
    """Replace lone surrogates, such as half an emoji. They cannot be tokenized or written."""
    return _SURROGATE.sub("\ufffd", text)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def with_point(cell: str, decimal: DecimalMark | None) -> str:
    """Rewrite a number with a decimal point and no thousands marks. Keep any other text."""
    if decimal is None or not NUMBER_WITH[decimal].fullmatch(cell):
        return cell
    return cell.replace(".", "").replace(",", ".") if decimal == "comma" else cell.replace(",", "")


def is_filled(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def is_nested(cell: str) -> bool:
    return isinstance(cell, ListCell | NestedCell)
