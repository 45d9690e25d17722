"""CoNLL columns: a word and its tags on each line, and a blank line after each sentence."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from lit_bert.data.io.cells import TableRow
from lit_bert.data.io.source import BadRow
from lit_bert.data.tokenization.chinese import HAN_CHARACTER
from lit_bert.errors import UserError
from lit_bert.tasks.tag.readers import word_tag
from lit_bert.tasks.tag.readers.column_choice import (
    choose_columns,
    has_tags_first,
    inner_tag_column,
)
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.lines import blocks, column_rows
from lit_bert.tasks.tag.readers.sentences import Sentence, is_prefixed

_LONG_WORD = 10  # If the first cells average more characters, the file is texts with classes.


def fits(file: TaggedFile) -> bool:
    if inner_tag_column([cells for _, cells in file.first_rows if cells]) is not None:
        return True
    rows = list(filter(None, file.first_lines))
    word, tag = (-1, 0) if has_tags_first(rows) else (0, -1)
    tags = [cells[tag] for cells in rows]
    widths = [len(cells) for cells in rows]
    regular = (
        len(rows) >= (1 if file.labelled else 2)
        and widths[0] > 1
        and widths.count(widths[0]) > 0.9 * len(rows)
        and sum(len(cells[word]) for cells in rows) <= _LONG_WORD * len(rows)
    )
    are_tags = sum(is_prefixed(each) or each in file.options.known_tags for each in tags)
    if regular and (are_tags > 0.9 * len(rows) or file.tag_column):
        return True
    if word_tag.fits(file):
        return False
    if file.labelled:
        tags_recur = "".join(tags).isascii() and len(set(tags)) * 4 <= len(tags)
        return regular and (tags_recur or not file.options.of_words)
    # Unlike prose, a list of words has one word on each line and blank lines between sentences.
    are_words = all(len(cells[0]) == 1 or not HAN_CHARACTER.search(cells[0]) for cells in rows)
    sentences = sum(filled for filled, _ in groupby(file.first_lines, bool))
    return are_words and set(widths) == {1} and len(rows) > 2 * sentences > 2


def read(file: TaggedFile) -> Iterator[Sentence]:
    return sentences_in(file, column_rows(file.source))


def sentences_in(file: TaggedFile, rows: Iterable[TableRow]) -> Iterator[Sentence]:
    source, labelled = file.source, file.labelled
    if isinstance(file.tag_column, str):
        raise UserError(f"--data.tag_column must be a number for {source}, not {file.tag_column!r}")
    choice = choose_columns(file)
    word, tag, width = choice.word, choice.tag, choice.width
    if labelled and choice.has_remarks and not file.tag_column:
        source.warn(
            f"{source}: the tags are taken from column {tag + 1} (--data.tag_column), and the "
            "cells after it are not read."
        )

    for block in blocks(source, rows):
        try:
            for number, cells in block:
                where = source.where(number)
                source.check_text("".join(cells))
                if len(cells) < width or (len(cells) > width and not choice.has_remarks):
                    raise BadRow(f"expected {width} columns, found {len(cells)}")
                if labelled and not cells[tag].strip():
                    raise BadRow("the tag is empty")
        except BadRow as error:  # Skip the whole sentence, because a missing word would change it.
            source.reject(where, str(error))
            continue
        tags = [cells[tag].strip() for _, cells in block] if labelled else None
        yield Sentence([cells[word] or " " for _, cells in block], tags, [n for n, _ in block])
