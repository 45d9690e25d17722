"""A sentence on each line, whose words are written as `word/tag`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from lit_bert.data.io.source import BadRow
from lit_bert.tasks.tag.readers import segmented
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.sentences import Sentence

_WORD_AND_TAG = re.compile(r"(?:\[(?=[^/]))?(.+)/([A-Za-z$.,:`'()#-][^/\]]*)(?:\][a-z]+)?")


def fits(file: TaggedFile) -> bool:
    items = [item for line in file.first_lines for item in line]
    fraction = sum(bool(_WORD_AND_TAG.fullmatch(item)) for item in items) / max(1, len(items))
    if file.labelled:
        return fraction > 0.5
    return fraction > 0.9 and len(items) > sum(map(bool, file.first_lines))


def read(file: TaggedFile) -> Iterator[Sentence]:
    def parse(sentence: Sentence, line: int) -> Sentence:
        words, tags = [], []
        for item in sentence.words:
            if not (match := _WORD_AND_TAG.fullmatch(item)):
                raise BadRow(f"{item[:50]!r} is not of the form word/tag")
            words.append(match[1])
            tags.append(match[2])
        return replace(sentence, words=words, tags=tags if file.labelled else None)

    return file.source.parsed(segmented.numbered_sentences(file), parse)
