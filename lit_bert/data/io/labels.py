"""Reads the label of a table's row: a name, a number, a list, or several 0/1 columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from lit_bert.data.io.cells import (
    NUMBER_WITH,
    Choices,
    ListCell,
    NestedCell,
    NoChoices,
    as_cell,
    is_number,
    with_point,
)
from lit_bert.data.io.columns import COLUMN_FLAGS, FLAGS, describe
from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.options import DecimalMark
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.io.table import Table
from lit_bert.errors import UserError

Splitter = Callable[[str], list[str]]

FASTTEXT_PREFIX = "__label__"

_REMEMBERED = 1000
_FASTTEXT_LABELS = re.compile(rf"(?:{FASTTEXT_PREFIX}[^\s,]++[\s,]*+)++")
_BRACKETED = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_RANGE = re.compile(r"\(-?[\d.]+, ?-?[\d.]+\)")
_BARE_FLAGS = re.compile(r"[01](?:[, ] ?[01]){2,}")
_QUOTED_LIST = re.compile(r"""\[\s*['"]""")


def split_at_hashes(cell: str) -> list[str]:
    """Split `a#b`, as doccano joins labels. A name may end in the mark, as C# does."""
    return re.split("(?<=.)#(?=[^#])", cell) if cell else []


def fasttext_labels(tokens: Iterable[str], known: Collection[str]) -> Choices:
    """Remove the prefix of each label, unless the model's own labels have it."""
    return Choices.of([x if x in known else x.removeprefix(FASTTEXT_PREFIX) for x in tokens])


@dataclass
class LabelColumn:
    table: Table
    index: int
    flags: list[int]
    known: set[str]
    problem: str | None
    split_choices: Splitter | None = None  # How the labelling tool joins a row's choices.

    def __post_init__(self) -> None:
        self._read: dict[str, str] = {}  # Most files repeat a few labels, so parse each once.

    def of(self, cells: list[str]) -> str:
        cell = cells[self.index]
        if self.flags or type(cell) is not str:
            return self._label(cells)
        if (label := self._read.get(cell)) is None:
            label = self._label(cells)
            if len(self._read) < _REMEMBERED:
                self._read[cell] = label
        return label

    def _label(self, cells: list[str]) -> str:
        label = self._flagged(cells) if self.flags else self._parsed(cells[self.index])
        if isinstance(label, NestedCell):
            raise BadRow(f"{describe(self.table, [self.index])} must be a single value")
        if not isinstance(label, ListCell):
            return self._from_text(label)
        if not self.flags and set(label.items) <= FLAGS.keys() and self._is_one_hot:
            return ListCell.of([str(i) for i, item in enumerate(label.items) if FLAGS[item]])
        if self.split_choices and not isinstance(label, Choices):
            return (Choices if label.items else NoChoices).of(label.items)
        return label

    def _parsed(self, cell: str) -> str:
        """Strip a label, or parse it if it is a list such as `['a', 'b']`."""
        if isinstance(cell, ListCell | NestedCell):
            return cell
        if (text := cell.strip()) in self.known:
            return text
        if _BARE_FLAGS.fullmatch(text) and self._has_bare_flags:
            return ListCell.of(re.findall("[01]", text))
        if (value := parse_literal(text)) is None or (_RANGE.fullmatch(text) and self._has_ranges):
            return text
        return as_cell(value)

    def _from_text(self, label: str) -> str:
        if label in self.known:
            return Choices.of([label]) if self.split_choices else label
        if self.split_choices:
            return Choices.of(self.split_choices(label))
        if not label and self.problem != "multi_label":
            raise BadRow("the label is empty")
        if _QUOTED_LIST.match(label):
            raise BadRow(f"the label {label!r:.60} starts like a list, but is not a whole one")
        if _FASTTEXT_LABELS.fullmatch(label):
            return fasttext_labels(label.replace(",", " ").split(), self.known)
        if self.problem in (None, "multi_label"):
            if _BRACKETED.fullmatch(label) and self._has_bare_lists:
                return ListCell.of(_bare_items(label))
            if "#" in label and self._is_joined(names := split_at_hashes(label)):
                return ListCell.of(names)
        decimal = self.table.source.options.decimal
        if decimal is None and "," in label and is_number(label) and self.problem != "multi_label":
            decimal = self._decimal
        # macOS writes an accent as a separate character.
        return unicodedata.normalize("NFC", with_point(label, decimal))

    def _flagged(self, cells: list[str]) -> ListCell:
        values = {flag: COLUMN_FLAGS.get(cells[flag].strip().lower()) for flag in self.flags}
        if wrong := [flag for flag in self.flags if values[flag] is None]:
            raise BadRow(f"{describe(self.table, wrong[:1])} must be 0 or 1")
        names = self.table.header or [str(number + 1) for number in range(self.table.width)]
        return ListCell.of([names[flag] for flag in self.flags if values[flag]])

    def _is_joined(self, names: list[str]) -> bool:
        """Whether `a#b` is two labels, rather than one name such as FOOD#QUALITY."""
        if len(names) < 2:
            return False
        if self.known:
            return self.known.issuperset(names)
        free, joined = self._names_around_hashes
        # The sample of a long file may have no such cell.
        return len(joined & free) * 2 >= len(joined) if joined else free.issuperset(names)

    @cached_property
    def _sample(self) -> set[str]:
        return {cell if type(cell) is not str else cell.strip() for cell in self._column}

    @property
    def _column(self) -> list[str]:
        return self.table.column(self.index)

    @cached_property
    def _names_around_hashes(self) -> tuple[set[str], set[str]]:
        """The names that occur alone or on both sides of a `#`, and all that occur beside one."""
        lists = [names for cell in self._sample if len(names := split_at_hashes(cell)) > 1]
        before = {name for names in lists for name in names[:-1]}
        after = {name for names in lists for name in names[1:]}
        return self._sample | (before & after), before | after

    @cached_property
    def _has_bare_lists(self) -> bool:
        """Whether the cells are lists without quotes, as Spark and PostgreSQL write them."""
        cells = self._sample - {""}
        lists = [_bare_items(cell) for cell in cells]
        counts = Counter(name for names in lists for name in names)
        has_several = any(counts[name] > 1 for names in lists if names[1:] for name in names)
        is_multi_label = has_several or self.problem == "multi_label"
        return is_multi_label and all(map(_BRACKETED.fullmatch, cells))

    @cached_property
    def _has_bare_flags(self) -> bool:
        """Whether the cells are 0/1 lists of one length without brackets, such as `0,1,1`."""
        are_alike = len(set(map(len, self._sample))) == 1 and self.problem != "single_label"
        return are_alike and all(map(_BARE_FLAGS.fullmatch, self._sample))

    @cached_property
    def _has_ranges(self) -> bool:
        """Whether each cell is a class such as `(10, 20)`, rather than a tuple of two labels."""
        return self.problem != "multi_label" and all(map(_RANGE.fullmatch, self._sample))

    @cached_property
    def _is_one_hot(self) -> bool:
        """Whether all labels are 0/1 lists of one length. The positions of the ones are labels."""
        labels = [self._parsed(cell) for cell in self._column if "..." not in cell]
        lists = [label.items for label in labels if isinstance(label, ListCell)]
        sizes = set(map(len, lists))
        values = {item for items in lists for item in items}
        are_alike = len(lists) >= sum(map(bool, labels)) and len(sizes) == 1 and min(sizes) > 1
        return are_alike and values <= FLAGS.keys()

    @cached_property
    def _decimal(self) -> DecimalMark | None:
        source = self.table.source
        if found := _find_decimal(source, self._column, self.problem == "regression"):
            source.note(f"{source}: the decimal mark is a {found} (--data.decimal overrides this).")
        return found


def _bare_items(cell: str) -> list[str]:
    return [name.strip(' "') for name in cell[1:-1].split(",")]


def _find_decimal(source: Source, column: list[str], is_regression: bool) -> DecimalMark | None:
    """Return the column's decimal mark, or None if its commas separate labels."""
    cells = {cell.strip() for cell in column} - {""}
    with_commas = sorted(cell for cell in cells if "," in cell and is_number(cell))
    if not with_commas or (not is_regression and sum(map(is_number, cells)) < 0.9 * len(cells)):
        return None
    if not is_regression and _are_lists([cell.split(",") for cell in with_commas], cells):
        return None
    fitting: list[DecimalMark] = [
        mark for mark in ("comma", "point") if all(map(NUMBER_WITH[mark].fullmatch, with_commas))
    ]
    if len(fitting) == 2:
        raise UserError(
            f"{source}: the comma in {with_commas[0]} may mark decimals or thousands; set "
            "--data.decimal comma or point"
        )
    return fitting[0] if fitting else None


def _are_lists(lists: list[list[str]], cells: set[str]) -> bool:
    """Whether cells such as `1,2` are lists of labels rather than decimal numbers.

    A label also occurs in other cells, and never twice in one. Ratings all end in `,0` or `,5`.
    """
    ends = {names[-1] for names in lists}
    elsewhere = cells | {name for names in lists for name in names[:-1]}
    has_repeats = any(len(set(names)) < len(names) for names in lists)
    return not (has_repeats or ends <= {"0", "5"}) and len(ends & elsewhere) * 2 >= len(ends)
