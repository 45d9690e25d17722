"""UER's table: a row has the words of a sentence and then their tags, each with spaces between."""

import re
from collections.abc import Iterator

from lit_bert.data.io.columns import TEXT_NAMES, plain_name
from lit_bert.data.io.records import Record
from lit_bert.data.io.source import BadRow
from lit_bert.tasks.tag.readers.file import TAG_NAMES, WORD_NAMES, TaggedFile
from lit_bert.tasks.tag.readers.json_records import words_for
from lit_bert.tasks.tag.readers.lines import column_rows
from lit_bert.tasks.tag.readers.sentences import Sentence, is_prefixed

_ITEM = re.compile("[^ \x02]+")  # PaddleNLP's copies have the control character 2 for a space.
_CHARACTERS = re.compile(r"(\S[ \x02])*\S ?")


def fits(file: TaggedFile) -> bool:
    if _is_bare(file):
        return True
    records = file.first_records
    if records and not file.labelled and list(map(plain_name, records[0])) == ["texta"]:
        texts = [str(text) for record in records for text in record.values()]
        return all(map(_CHARACTERS.fullmatch, texts)) and max(map(len, texts)) > 1
    # To predict, a record with a "text" is that text as it stands, whatever else it has.
    is_raw = file.source.has_records and not file.labelled
    return not is_raw and _are_tagged([_cells(file, record) for record in records])


def read(file: TaggedFile) -> Iterator[Sentence]:
    def parse(cells: list[str], line: int) -> Sentence:
        file.source.check_text("".join(cells))
        if len(cells) != 2 and file.labelled:
            raise BadRow(f"expected 2 columns, found {len(cells)}")
        words, tags = _ITEM.findall(cells[0]), _ITEM.findall(cells[1]) if cells[1:] else []
        if file.labelled:
            words = words_for(cells[0].replace("\x02", " "), tags)
        elif len(words) != len(tags) == len(cells[0]):
            words = list(cells[0])
        return Sentence(words, tags if file.labelled else None, [line] * len(words))

    if _is_bare(file) or not file.first_records:
        rows = ((line, cells) for line, cells in column_rows(file.source) if cells)
    else:
        rows = ((line, _cells(file, record)) for line, record in file.raw_records())
    return file.source.parsed(rows, parse)


def _is_bare(file: TaggedFile) -> bool:
    """Whether the file has these two columns and no header."""
    rows = [] if file.source.has_records else [cells for _, cells in file.first_rows if cells]
    has_header = bool(file.first_records) and any(_cells(file, file.first_records[0]))
    return not has_header and _are_tagged(rows)


def _cells(file: TaggedFile, record: Record) -> list[str]:
    text = file.field(record, (*WORD_NAMES, *TEXT_NAMES), file.options.text_column)
    tags = file.field(record, TAG_NAMES, file.tag_column)
    return [cell if isinstance(cell, str) else "" for cell in (text, tags)]


def _are_tagged(rows: list[list[str]]) -> bool:
    def is_tagged(text: str, cell: str) -> bool:
        tags = _ITEM.findall(cell)
        are_aligned = len(tags) == len(_ITEM.findall(text)) and "".join(tags).isascii()
        return len(tags) > 1 and (are_aligned or all(map(is_prefixed, tags)))

    return sum(len(cells) == 2 and is_tagged(*cells) for cells in rows) * 2 > len(rows)
