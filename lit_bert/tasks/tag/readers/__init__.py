"""Reads tagged text. Each layout is a module with two functions, and has a line in `LAYOUTS`."""

from collections.abc import Iterator
from typing import Protocol

from lit_bert.data.io.source import Source
from lit_bert.errors import UserError
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers import (
    brat,
    cells,
    char_position,
    cmeee,
    columns,
    conllu,
    doccano,
    json_records,
    label_studio,
    raw_text,
    segmented,
    sentence_table,
    spacy_annotator,
    uer,
    word_spans,
    word_tag,
)
from lit_bert.tasks.tag.readers.conversion import Annotated, examples_of
from lit_bert.tasks.tag.readers.file import TaggedFile, TagLayout, TagOptions

__all__ = ["LAYOUTS", "TagLayout", "TaggedReader"]


class LayoutReader(Protocol):
    def fits(self, file: TaggedFile) -> bool:
        """Whether the file has this layout, given that it has none of the earlier ones."""

    def read(self, file: TaggedFile) -> Iterator[Annotated]:
        """Yield the file's texts, with their tags or spans as the file gives them."""


# A file has the first layout that fits it.
LAYOUTS: dict[TagLayout, LayoutReader] = {
    "brat": brat,
    "spacy": spacy_annotator,
    "label_studio": label_studio,
    "cmeee": cmeee,
    "doccano": doccano,
    "sentence_table": sentence_table,
    "uer": uer,
    "word_spans": word_spans,
    "json": json_records,
    "cells": cells,
    "conllu": conllu,
    "char_position": char_position,
    "columns": columns,
    "word/tag": word_tag,
    "segmented": segmented,
    "text": raw_text,
}


class TaggedReader(TagOptions):
    def stream(self, source: Source, labelled: bool) -> Iterator[Tagged]:
        file = TaggedFile(source, labelled, self)
        layout = self.layout or _detect(file)
        if labelled and layout != "brat" and file.has_only_a_header:
            raise UserError(f"{source} has a header and no rows")
        count = 0
        has_fields = source.has_records and layout != "spacy"  # Its pairs are not records.
        for example in examples_of(file, LAYOUTS[layout].read, has_fields):
            count += 1
            yield example
        if count and layout != "text":
            source.note(f"{source}: {count:,} sentences, as {layout}.")


def _detect(file: TaggedFile) -> TagLayout:
    if file.source.options.format == "lines" and not file.labelled:
        return "text"
    return next(name for name, reader in LAYOUTS.items() if reader.fits(file))
