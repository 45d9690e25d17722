"""A table with a word in each row, and a column that numbers the sentences.

The number is in every row, or only in the first row of each sentence, as in Kaggle's NER corpus.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from lit_bert.data.io.cells import TableRow, as_cell
from lit_bert.data.io.columns import plain_name
from lit_bert.data.io.records import Record
from lit_bert.tasks.tag.readers import columns
from lit_bert.tasks.tag.readers.file import TAG_NAMES, WORD_NAMES, TaggedFile
from lit_bert.tasks.tag.readers.lines import blocks, column_rows
from lit_bert.tasks.tag.readers.sentences import Sentence, is_prefixed

_NUMBER = "(id|idx|index|no|nr|num|number)?"
_SENTENCE_NAMES = (f"(sent|sentence|text){_NUMBER}|句子?(编号|編號|序号|序號|号|號|id)?", "s?id")
_DOCUMENT_NAME = re.compile(f"(doc|document){_NUMBER}")


def fits(file: TaggedFile) -> bool:
    return _find_keys(file) is not None or _is_numbered_without_header(file)


def read(file: TaggedFile) -> Iterator[Sentence]:
    if keys := _find_keys(file):
        return _read_named(file, *keys)
    if file.source.has_records or not file.first_rows or not all(_numbers(file)):
        raise file.unknown_layout("needs columns such as sentence_id, word and tag")
    rows = ((line, cells) for line, cells in column_rows(file.source) if cells)
    return columns.sentences_in(file, _with_breaks(rows, 1))


def _find_keys(file: TaggedFile) -> tuple[list[str], str, str | None] | None:
    """Return the names of the columns that tell sentences apart, of the words, and of the tags."""
    if not (records := file.first_records):
        return None
    first = dict.fromkeys((key for record in records for key in record), "")
    word = file.key(first, WORD_NAMES, file.options.text_column)
    tag = file.key(first, (*TAG_NAMES, "pos", "upos"), file.tag_column)
    if word is None or isinstance(records[0].get(word), list):
        return None
    for pattern in _SENTENCE_NAMES:
        for key in first:
            if key != word and re.fullmatch(pattern, plain_name(key)) and _repeats(records, key):
                documents = [each for each in first if _DOCUMENT_NAME.fullmatch(plain_name(each))]
                is_table = _has_words(records, word) and (
                    tag or file.options.of_words or not file.labelled
                )
                return ([key, *documents], word, tag) if is_table else None
    return None


def _repeats(records: list[Record], key: str) -> bool:
    cells = [_cell(record.get(key)) for record in records]
    return bool(cells[0]) and any(cell in ("", before) for before, cell in pairwise(cells))


def _has_words(records: list[Record], key: str) -> bool:
    """--data.text_column may also name a column of whole texts, which is no sentence table."""
    return plain_name(key) in WORD_NAMES or any(
        is_prefixed(_cell(value)) for value in records[0].values()
    )


def _cell(value: Any) -> str:
    return as_cell(value).strip()


def _read_named(file: TaggedFile, ids: list[str], word: str, tag: str | None) -> Iterator[Sentence]:
    source = file.source
    rows = (
        (
            line,
            [
                *(_cell(record.get(key)) for key in (*ids, word)),
                _cell(record.get(tag)) if tag else "S",
            ],
        )
        for line, record in file.raw_records()
        if any(map(_cell, record.values()))
    )
    for block in blocks(source, _with_breaks(rows, len(ids))):
        lines, words = [line for line, _ in block], [cells[-2] or " " for _, cells in block]
        tags = [cells[-1] for _, cells in block] if file.labelled else None
        if tags and "" in tags:
            source.reject(source.where(lines[tags.index("")]), "the tag is empty")
            continue
        source.set_row(dict(zip(ids, block[0][1], strict=False)))
        yield Sentence(words, tags, lines)


def _with_breaks(rows: Iterable[TableRow], ids: int) -> Iterator[TableRow]:
    """Put an empty row wherever the first `ids` cells change. A blank one repeats the one above."""
    current: dict[int, str] = {}
    for line, cells in rows:
        given = current | {index: cell for index, cell in enumerate(cells[:ids]) if cell}
        if given != current:
            yield line, []
        current = given
        yield line, cells


def _numbers(file: TaggedFile) -> list[str]:
    """The sentence number of each of the first rows, or "" for a row that has none."""
    rows = [cells for _, cells in file.first_rows if cells]
    return [cells[0] if len(cells) > 2 and cells[0].isdecimal() else "" for cells in rows]


def _is_numbered_without_header(file: TaggedFile) -> bool:
    if file.source.has_records or not all(numbers := _numbers(file)):
        return False
    repeats = sum(a == b for a, b in pairwise(numbers))
    has_blank_lines = any(b and not a for (_, a), (_, b) in pairwise(file.first_rows))
    return repeats * 2 >= len(numbers) > 0 and not has_blank_lines and columns.fits(file)
