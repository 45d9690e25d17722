"""A sentence on each line, with spaces between its words."""

import re
from collections.abc import Iterator

from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.lines import text_lines
from lit_bert.tasks.tag.readers.sentences import Sentence

_PARAGRAPH_ID = re.compile(r"\d{8}-\d\d-\d{3}-\d{3}/m")  # Starts each line of People's Daily.


def fits(file: TaggedFile) -> bool:
    return file.labelled and file.options.of_words


def read(file: TaggedFile) -> Iterator[Sentence]:
    return (sentence for _, sentence in numbered_sentences(file))


def numbered_sentences(file: TaggedFile) -> Iterator[tuple[int, Sentence]]:
    for number, line in text_lines(file.source):
        words = [item for item in line.split() if not _PARAGRAPH_ID.fullmatch(item)]
        tags = ["S"] * len(words) if file.labelled else None
        if words or not file.labelled:
            yield number, Sentence(words, tags, [number] * len(words))
