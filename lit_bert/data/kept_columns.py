"""`--data.keep_columns`: the columns of the input that go into each prediction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from lit_bert.data.io.source import Source
from lit_bert.errors import UserError

Example = TypeVar("Example")
Cells = Mapping[str, Any]  # One row of the input, by column name.
ColumnChoice = str | int | list[str | int] | None


def with_cells(source: Source, examples: Iterable[Example]) -> Iterator[tuple[Example, Cells]]:
    """Pairs each example with the row that its reader took last."""
    first, rows_differ, examples_differ = None, False, False
    for example in examples:
        if (cells := source.current_row) is None:
            raise UserError(
                f"--data.keep_columns: {source} is read as text with no columns. If it is a table, "
                "give the option that names its column of text. If each file is one text to "
                "classify, set --data.layout folders"
            )
        first = first or (repr(example), repr(cells))
        if not rows_differ:
            rows_differ = repr(cells) != first[1]
            examples_differ = examples_differ or repr(example) != first[0]
        yield example, cells
    if examples_differ and not rows_differ:
        raise UserError(
            f"--data.keep_columns cannot tell which row of {source} an example comes from; "
            "`read` must yield each example before it takes the next row"
        )


def names_in(wanted: ColumnChoice) -> list[str]:
    """The columns that the user chose by name, and not by number."""
    items = wanted if isinstance(wanted, list | tuple) else str(wanted).split(",")
    names = (str(item).strip() for item in items)
    return [] if wanted == "all" else [name for name in names if name and not name.isdecimal()]


def choose_columns(wanted: ColumnChoice, present: Sequence[str]) -> list[str]:
    """The names of the wanted columns. `present` are those that any row has."""
    if wanted == "all":
        return list(present)
    if isinstance(wanted, str) and wanted not in present:
        wanted = [name.strip() for name in wanted.split(",")]
    known = {str(number): name for number, name in enumerate(present, 1)}
    known |= {name.strip(): name for name in present} | {name: name for name in present}
    names = [str(name) for name in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    for name in names:
        if name not in known:
            raise UserError(
                f"--data.keep_columns: there is no column {name!r}; the input has "
                f"{', '.join(present) or 'no columns'}"
            )
    return [known[name] for name in names]


def beside(kept: Cells, record: Mapping[str, Any], taken: Iterable[str] = ()) -> dict[str, Any]:
    """The kept cells, and then the record. A name that the record uses gets `input_` before it."""
    used, renamed = {*record, *taken}, {}
    for name, value in kept.items():
        free = name
        while free in used or (free != name and free in kept):
            free = f"input_{free}"
        used.add(free)
        renamed[free] = value
    return {**renamed, **record}


def json_value(value: Any) -> Any:
    """What JSON holds of an array, or of a kept cell such as a date."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
