"""Finds which of a file's columns has the words, and which has the tags."""

from collections.abc import Collection
from dataclasses import dataclass

from lit_bert.data.io.delimited import usual_width
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.sentences import is_prefixed
from lit_bert.tasks.tag.schemes import OUTSIDE

_NO_REMARK = ("", "-", "_")


@dataclass(frozen=True)
class ColumnChoice:
    word: int
    tag: int
    width: int  # The number of cells in a row.
    has_remarks: bool = False  # Whether any number of further cells may follow.


def choose_columns(file: TaggedFile) -> ColumnChoice:
    """Usually the first column has the words and the last one has the tags."""
    rows = [cells for _, cells in file.first_rows if cells]
    chosen = file.options.text_column or ""
    if not (chosen or file.tag_column) and has_tags_first(rows):
        return ColumnChoice(word=1, tag=0, width=2)
    word = int(chosen) - 1 if chosen.isdecimal() and int(chosen) else _first_unnumbered(rows)
    if not file.labelled:
        return ColumnChoice(word, tag=-1, width=word + 1, has_remarks=True)
    inner = inner_tag_column(rows)
    tag = file.tag_column - 1 if isinstance(file.tag_column, int) else None
    if inner is not None and tag in (None, inner) and _are_remarks(rows, inner + 1):
        return ColumnChoice(word, inner, max(word, inner) + 1, has_remarks=True)
    width = max(usual_width(rows), (tag or 0) + 1, word + 2)
    if inner is not None and tag is None:
        file.source.warn(
            f"{file.source}: the tags are taken from the last column, but column {inner + 1} has "
            f"those of entities; set --data.tag_column {inner + 1} or {width}."
        )
    return ColumnChoice(word, -1 if tag is None else tag, width)


def are_entity_tags(cells: Collection[str]) -> bool:
    return all(map(is_prefixed, cells)) and any(cell.startswith(("B-", "B_")) for cell in cells)


def has_tags_first(rows: list[list[str]]) -> bool:
    """Whether each line is a tag and then its word, as in MIT's movie and restaurant corpora."""
    if any(len(cells) != 2 for cells in rows):
        return False
    first, second = ({cells[index] for cells in rows} for index in (0, 1))
    return are_entity_tags(first) and not all(map(is_prefixed, second))


def inner_tag_column(rows: list[list[str]]) -> int | None:
    """Return the last column with tags such as `B-LOC`, if cells of another kind follow it."""
    for index in reversed(range(1, min(map(len, rows), default=0))):
        tags = {cells[index].strip() for cells in rows}
        if OUTSIDE in tags and are_entity_tags(tags):  # Prose has words such as B-52.
            last_cells = {cells[-1].strip() for cells in rows if len(cells) > index + 1}
            return None if all(map(is_prefixed, last_cells)) else index
    return None


def _are_remarks(rows: list[list[str]], start: int) -> bool:
    """Unlike a column of tags, remarks are often left out, or are the same in every row."""
    last_cells = [cells[-1].strip() if len(cells) > start else "" for cells in rows]
    are_rare = sum(cell in _NO_REMARK for cell in last_cells) * 2 > len(rows)
    return are_rare or len(set(last_cells)) == 1


def _first_unnumbered(rows: list[list[str]]) -> int:
    """Skip the columns that number the sentences and the words."""
    index = 0
    while rows and all(len(cells) > index + 2 and cells[index][:1].isdigit() for cells in rows):
        index += 1
    return index
