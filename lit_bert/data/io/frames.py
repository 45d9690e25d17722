"""Turns a pandas DataFrame or a dict of columns into records. It does not import pandas."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lit_bert.errors import UserError


def has_columns(inputs: Any) -> bool:
    return isinstance(inputs, Mapping) or hasattr(type(inputs), "itertuples")


def is_missing(value: Any) -> bool:
    """Whether a value is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


class ColumnRecords:
    """The rows of named columns, by position. A DataFrame's index is not a column."""

    def __init__(self, table: Any, option: str) -> None:
        items = [(str(name), column) for name, column in table.items()]
        self.columns = dict(items)
        for name, count in Counter(name for name, _ in items).items():
            if count > 1:
                raise UserError(f"{option} has {count} columns named {name!r}")
        for name, column in items:
            _check_column(name, column, option)
        if len({len(column) for _, column in items}) > 1:
            lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in items)
            raise UserError(f"{option}: the columns must have the same number of rows; {lengths}")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for values in zip(*map(_values, self.columns.values()), strict=True):
            yield dict(zip(self.columns, values, strict=True))


def _check_column(name: str, column: Any, option: str) -> None:
    if hasattr(type(column), "features"):
        raise UserError(
            f"{option} takes one split of a datasets.Dataset, such as dataset[{name!r}], not all"
        )
    is_list = isinstance(column, Sequence) and not isinstance(column, str | bytes)
    if not (is_list or getattr(column, "ndim", 0) > 0):
        raise UserError(
            f"{option}: each value of a dict must be a column, such as a list, but {name!r} is "
            f"of type {type(column).__name__}. Put a single record in a list."
        )


def _values(column: Any) -> Sequence[Any]:
    if isinstance(column, Sequence):
        return column
    values: list[Any] = column.tolist()
    kind = str(column.dtype).lower()
    if kind.startswith("datetime64"):  # NumPy's `tolist` gives nanoseconds as a number.
        return [None if str(value) == "NaT" else str(value) for value in column]
    if not kind.startswith("float") or column.ndim > 1:
        return values
    present = [value for value in values if not is_missing(value)]
    # pandas stores whole numbers as floats if one of them is missing.
    if len(present) < len(values) and all(value.is_integer() for value in present):
        return [None if is_missing(value) else int(value) for value in values]
    if kind == "float32":  # Without rounding, 0.1 would become 0.10000000149.
        return [None if is_missing(value) else float(f"{value:.7g}") for value in values]
    return values
