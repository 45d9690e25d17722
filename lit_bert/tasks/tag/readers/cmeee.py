"""CBLUE's CMeEE. Its first version has inclusive ends, and each entity's own text shows which."""

from collections.abc import Iterator
from typing import Any

from lit_bert.data.io.columns import TEXT_NAMES
from lit_bert.data.io.records import Record
from lit_bert.tasks.tag.readers import json_records
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.file import TaggedFile


def fits(file: TaggedFile) -> bool:
    lists = (record.get("entities") for record in file.first_records)
    return any(isinstance(items, list) and any(map(_is_entity, items)) for items in lists)


def read(file: TaggedFile) -> Iterator[Annotated]:
    def parse(record: Record, line: int) -> Annotated:
        spans = record.get("entities")
        if isinstance(spans, list):
            spans = [x | {"text": x["entity"]} if _is_entity(x) else x for x in spans]
        text = json_records.text_in(file, record, TEXT_NAMES)
        return json_records.document(file, record, text, spans, line)

    return file.source.parsed(file.records(), parse)


def _is_entity(item: Any) -> bool:
    return isinstance(item, dict) and {"start_idx", "end_idx", "type", "entity"} <= item.keys()
