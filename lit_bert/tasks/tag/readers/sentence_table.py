"""A table with a word in each row, and a column that numbers the sentences.

The number is in every row, or only in the first row of each sentence, as in Kaggle's NER corpus.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any

from lit_bert.data.io.cells import TableRow, as_cell
from lit_bert.data.io.columns import plain_name
from lit_bert.data.io.records import Record
from lit_bert.tasks.tag.readers import columns
from lit_bert.tasks.tag.readers.column_choice import are_entity_tags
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
    records = file.first_records
    header = dict.fromkeys((key for record in records for key in record), "")
    cells = {key: [_cell(record.get(key)) for record in records] for key in header}
    entity_tags = next((key for key in reversed(header) if _has_entity_tags(key, cells[key])), None)
    word_names = (*WORD_NAMES, "text") if entity_tags else WORD_NAMES
    word = file.key(header, word_names, file.options.text_column)
    if word is None or any(isinstance(record.get(word), list) for record in records):
        return None
    if file.source.has_records and not file.labelled and "text" in header and word != "text":
        return None  # To predict, a record with a "text" is that text, whatever else it has.
    tag = (
        file.key(header, TAG_NAMES, file.tag_column)
        or entity_tags
        or file.key(header, ("pos", "upos"))
    )
    if not _has_words(records, word) or (file.labelled and not (tag or file.options.of_words)):
        return None
    others = {key: column for key, column in cells.items() if key not in (word, tag)}
    sentence = _named_sentence_column(others)
    if sentence is None and entity_tags and not _has_blank_lines(file):
        sentence = _numbering_column(others)
    if sentence is None:
        return None
    documents = [key for key in others if _DOCUMENT_NAME.fullmatch(plain_name(key))]
    return [sentence, *documents], word, tag


def _has_entity_tags(name: str, column: list[str]) -> bool:
    """If the name is a tag too, the row that was taken for a header is data."""
    return are_entity_tags(set(column)) and not is_prefixed(name)


def _named_sentence_column(cells: dict[str, list[str]]) -> str | None:
    named = (
        key for name in _SENTENCE_NAMES for key in cells if re.fullmatch(name, plain_name(key))
    )
    return next((key for key in named if _repeats(cells[key])), None)


def _numbering_column(cells: dict[str, list[str]]) -> str | None:
    """Return the column with the most numbers, each of which fills one run of rows."""
    counts = {}
    for key, column in cells.items():
        runs = [cell for cell, _ in groupby(filter(None, column))]
        forms = {re.sub("[0-9]+", "0", cell) for cell in runs}
        are_numbers = len(forms) == 1 and "0" in forms.pop()
        if are_numbers and len(set(runs)) == len(runs) <= len(column) / 2 and _repeats(column):
            counts[key] = len(runs)
    return max(counts, key=counts.__getitem__, default=None)


def _has_blank_lines(file: TaggedFile) -> bool:
    rows = [] if file.source.has_records else file.first_rows
    return any(after and not before for (_, before), (_, after) in pairwise(rows))


def _repeats(cells: list[str]) -> bool:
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

    def cells_of(record: Record) -> list[str]:
        return [
            *(_cell(record.get(key)) for key in (*ids, word)),
            _cell(record.get(tag)) if tag else "S",
        ]

    rows = ((line, cells_of(x)) for line, x in file.raw_records() if any(map(_cell, x.values())))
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
    return repeats * 2 >= len(numbers) > 0 and not _has_blank_lines(file) and columns.fits(file)
