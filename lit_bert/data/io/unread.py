"""Warns of the columns that a guess leaves out, if they may be texts or labels."""

from collections.abc import Sequence

from lit_bert.data.io import columns
from lit_bert.data.io.cells import is_nested
from lit_bert.data.io.columns import TEXT_NAMES, describe, plain_name
from lit_bert.data.io.table import Table


def warn_of_unread_texts(table: Table, used: Sequence[int]) -> None:
    unread = [index for index in columns.content_columns(table) if index not in used]
    if table.header:  # A second column with a usual name has had its own warning.
        unread = [i for i in unread if plain_name(table.header[i]) not in TEXT_NAMES]
    elif ids := [index for index in unread if columns.are_codes(table.column(index))]:
        table.source.warn(
            f"{table.source}: taking {describe(table, ids)} for ids, which are not read; set "
            "--data.text_columns to choose the texts."
        )
    names = [describe(table, [index]) for index in unread if _may_be_texts(table.column(index))]
    names += [repr(name) for name in table.word_lists if name not in table.never_guessed]
    if names:
        table.source.warn(
            f"{table.source}: the model does not read the text in {' and '.join(names)}; set "
            "--data.text_columns to choose one or two columns."
        )


def warn_of_unread_flags(table: Table, label: int) -> None:
    flags = columns.flag_columns(table)
    if label in flags and (others := [index for index in flags if index != label]):
        table.source.warn(
            f"{table.source}: the label is {describe(table, [label])} alone, and the 0/1 values "
            f"in {describe(table, others)} are not read; {columns.flags_advice(table, flags)}."
        )


def _may_be_texts(column: list[str]) -> bool:
    """Whether the cells are words that vary, unlike a column of categories."""
    filled = [cell.strip() for cell in column if cell.strip()]
    if len(filled) * 4 < len(column) or not columns.has_words(filled):
        return False
    are_phrases = sum(is_nested(c) or " " in c or not c.isascii() for c in filled) * 2 > len(filled)
    return are_phrases and len(set(filled)) * 5 > len(filled) and len(set(filled)) > 1
