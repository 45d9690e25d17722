"""Warns of the columns that a guess leaves out, if they may be texts or labels."""

import re
from collections.abc import Sequence

from lit_bert.data.io import columns
from lit_bert.data.io.cells import is_nested
from lit_bert.data.io.columns import TEXT_NAMES, describe, plain_name
from lit_bert.data.io.table import Table

_PHRASE = re.compile(r"[ ,;|]|[^\0-\x7f]")
_MOST_CLASSES = 12


def warn_of_unread_texts(table: Table, used: Sequence[int]) -> None:
    unread = {i: table.first_values(i) for i in columns.content_columns(table) if i not in used}
    if table.header:  # A second column with a usual name has had its own warning.
        unread = {i: unread[i] for i in unread if plain_name(table.header[i]) not in TEXT_NAMES}
    elif ids := [index for index, column in unread.items() if _may_be_ids(column)]:
        table.source.warn(
            f"{table.source}: taking {describe(table, ids)} for ids, which are not read; set "
            "--data.text_columns to choose the texts."
        )
    names = [describe(table, [index]) for index, column in unread.items() if may_be_texts(column)]
    names += [repr(name) for name in table.word_lists if name not in table.never_guessed]
    if names:
        table.source.warn(
            f"{table.source}: the model does not read the text in {' and '.join(names)}; set "
            "--data.text_columns to choose one or two columns."
        )


def warn_of_unread_labels(table: Table, label: int, texts: Sequence[int]) -> None:
    """Warn of the columns that have the same kind of values as the label."""
    others = [index for index in columns.content_columns(table) if index not in (label, *texts)]
    if not others:
        return
    if columns.has_flags(table, label):
        alike = [index for index in others if columns.has_flags(table, index)]
        kind, advice = "0/1 values", columns.flags_advice(table, sorted([label, *alike]))
    else:
        classes = set(table.first_values(label))
        values = {index: set(table.first_values(index)) for index in others}
        alike = [i for i in others if values[i] <= classes and 1 < len(values[i]) <= _MOST_CLASSES]
        kind, advice = "similar values", "set --data.label_column to choose"
    if alike and not _is_only_a_note(table, label, alike):
        table.source.warn(
            f"{table.source}: the label is {describe(table, [label])} alone, and the {kind} in "
            f"{describe(table, alike)} are not read; {advice}."
        )


def _is_only_a_note(table: Table, label: int, alike: list[int]) -> bool:
    """Whether a single column, such as `verified`, stands beside one that is named `label`."""
    if not table.header or len(alike) > 1:
        return False
    name, other = (plain_name(table.header[index]) for index in (label, alike[0]))
    return name in ("label", "标签", "標籤") and name not in other


def _may_be_ids(column: list[str]) -> bool:
    return len(set(column)) * 2 > len(column) and columns.are_codes(column)


def may_be_texts(column: list[str]) -> bool:
    """Whether the cells are words that vary, unlike a column of categories."""
    filled = [cell.strip() for cell in column if cell.strip()]
    if len(filled) * 4 < len(column) or not columns.has_words(filled):
        return False
    are_phrases = sum(is_nested(c) or bool(_PHRASE.search(c)) for c in filled) * 2 > len(filled)
    return are_phrases and len(set(filled)) * 5 > len(filled) and len(set(filled)) > 1
