"""Reads labelled texts from the rows of a table."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from lit_bert.data.io import columns, unread
from lit_bert.data.io.cells import ListCell, is_number
from lit_bert.data.io.columns import Columns, find_column, text_in
from lit_bert.data.io.delimited import delimiter_advice
from lit_bert.data.io.labels import LabelColumn, Splitter
from lit_bert.data.io.source import Source
from lit_bert.data.io.table import Table, read_table
from lit_bert.data.io.totals import TotalRows
from lit_bert.errors import UserError

_OPTIONS = "--data.text_columns and --data.label_column"


@dataclass(frozen=True, slots=True)
class LabelledText:
    texts: tuple[str, ...]
    label: str | None = None
    where: str = ""


def stream_examples(
    source: Source,
    chosen: Columns,
    known_labels: Collection[str],
    labelled: bool,
    problem: str | None = None,
) -> Iterator[LabelledText]:
    """Return the examples. Unless `labelled`, labels are ignored and plain lines are accepted."""
    table = read_table(source, chosen.is_name, to_predict=not labelled)
    return examples_in(table, chosen, known_labels, labelled, problem)


def examples_in(
    table: Table,
    chosen: Columns,
    known_labels: Collection[str],
    labelled: bool,
    problem: str | None = None,
    split_choices: Splitter | None = None,
) -> Iterator[LabelledText]:
    source = table.source
    if labelled and table.width < 2:
        raise UserError(
            f"{source} needs a text and a label in each row, separated by a tab, a comma or "
            f"--data.delimiter{delimiter_advice(source)}"
        )
    texts, index = columns.find_texts_and_label(table, chosen, known_labels, labelled)
    flags = [find_column(table, name, "--data.label_column") for name in chosen.flags if labelled]
    labels = None
    if index is not None:
        labels = LabelColumn(table, index, flags, set(known_labels), problem, split_choices)
    if index in texts:
        raise UserError(f"{source}: the label column is also a text column; set {_OPTIONS}")
    columns.refuse_blank_columns(table, texts if labelled else [])
    if index is not None and not chosen.texts:
        unread.warn_of_unread_texts(table, [*texts, index, *flags])
    if index is not None and not chosen.label:
        unread.warn_of_unread_labels(table, index, texts)

    blanks: list[str] = []
    totals = TotalRows(source)

    def text(cells: list[str], index: int) -> str:
        cell = cells[index]
        if type(cell) is str or (chosen.texts and isinstance(cell, ListCell)):  # Such as keywords.
            return str(cell)
        return text_in(table, cells, index, labelled)

    def parse(cells: list[str], line: int) -> LabelledText:
        label = labels.of(cells) if labels else None
        found = tuple([text(cells, i) for i in texts])
        if label is not None:
            totals.check(cells, found, label, line)
        if labelled and not all(map(str.strip, found)):
            blanks.append(source.where(line))
        return LabelledText(found, label, source.where(line))

    counts = Counter[str | None]()
    first = None
    for example in source.parsed(table.rows(), parse):
        first = first or example
        counts[None if table.header else example.label] += 1
        yield example
    if first and labels and not (table.header or flags or source.options.header is not None):
        _refuse_unknown_header(first, counts, known_labels)
    totals.warn()
    if blanks:  # These may be rows of units.
        source.warn(f"{len(blanks):,} rows have a blank text. The first: {blanks[0]}.")
    label_columns = flags or [labels.index] if labels else []
    columns.log_columns(table, counts.total(), text=texts, label=label_columns)


def _refuse_unknown_header(
    first: LabelledText, counts: Counter[str | None], known: Collection[str]
) -> None:
    """Raise an error if the first row may be a header. It would become a class of one example."""
    alone = [label for label, count in counts.items() if count == 1]
    is_unique = first.label in alone and len(alone) <= max(1, min(3, len(counts) // 2))
    could_be_name = first.label not in known and not is_number(str(first.label))
    if is_unique and could_be_name and counts.total() >= 10:
        raise UserError(
            f"{first.where}: no other row has the label {first.label!r}. Set --data.header true "
            "if this line is a header, or false if it is data"
        )
