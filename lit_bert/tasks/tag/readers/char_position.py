"""Weibo NER's columns, in which each character is followed by its position in its word: `京1`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from lit_bert.data.io.source import BadRow
from lit_bert.tasks.tag.readers import columns
from lit_bert.tasks.tag.readers.column_choice import has_tags_first
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.sentences import Sentence

_CHARACTER_AND_POSITION = re.compile(r"(.[^0-9]*)([0-9]+)")


def fits(file: TaggedFile) -> bool:
    """Each position must be 0, or follow the one before it."""
    rows = [cells for _, cells in file.first_rows if cells]
    column = 1 if has_tags_first(rows) else 0
    words = [cells[column] for cells in rows]
    in_order, previous = 0, -1
    for word in words:
        position = int(word[1:]) if re.fullmatch(r".[0-9]{1,3}", word) else -1
        in_order += position == 0 or 0 < position == previous + 1
        previous = position
    return in_order > max(1, 0.9 * len(words)) and not "".join(words).isascii()


def read(file: TaggedFile) -> Iterator[Sentence]:
    def parse(sentence: Sentence, line: int) -> Sentence:
        characters, roles = [], []
        for word in sentence.words:
            if not (match := _CHARACTER_AND_POSITION.fullmatch(word)):
                raise BadRow(f"{word[:50]!r} in this sentence is not a character and its position")
            characters.append(match[1])
            roles.append("B" if match[2] == "0" else "I")
        tags = roles if file.options.of_words and file.labelled else sentence.tags
        return replace(sentence, words=characters, tags=tags)

    return file.source.parsed(((each.lines[0], each) for each in columns.read(file)), parse)
