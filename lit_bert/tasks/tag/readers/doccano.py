"""doccano's exports. Its versions differ in the names of the text and of the spans."""

from collections.abc import Iterator
from typing import Any

from lit_bert.data.io.columns import TEXT_NAMES
from lit_bert.data.io.records import Record
from lit_bert.tasks.tag.readers import json_records
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.file import TaggedFile

_TEXT_NAMES = (*TEXT_NAMES, "data")


def fits(file: TaggedFile) -> bool:
    def is_export(record: Record) -> bool:
        key = file.key(record, _span_names(file))
        if not isinstance(spans := record.get(key or ""), list):
            return False
        has_triples = key in ("label", "labels") and any(isinstance(x, list) for x in spans)
        has_objects = any(isinstance(x, dict) and "start_offset" in x for x in spans)
        is_empty = not spans and (key == "annotations" or isinstance(record.get("data"), str))
        return has_triples or has_objects or is_empty

    records = file.first_records
    has_tokens = any(file.key(record, ("tokens", "words")) for record in records)
    return not has_tokens and any(map(is_export, records))


def read(file: TaggedFile) -> Iterator[Annotated]:
    def parse(record: Record, line: int) -> Annotated:
        text = json_records.text_in(file, record, _TEXT_NAMES)
        spans = file.field(record, _span_names(file), file.tag_column)
        if file.labelled and isinstance(spans, list):
            spans = [_with_label_name(file, span) for span in spans]
        return json_records.document(file, record, text, spans, line, from_browser=True)

    return file.source.parsed(file.records(), parse)


def _span_names(file: TaggedFile) -> tuple[str, ...]:
    return (*file.span_names, "annotations")


def _with_label_name(file: TaggedFile, span: Any) -> Any:
    if not (isinstance(span, dict) and isinstance(span.get("label"), int)):
        return span
    file.source.warn(
        f"{file.source} has the ids of its labels, so the entity types are numbers. doccano's "
        'export "JSONL (Text label)" has their names.'
    )
    return span | {"label": str(span["label"])}
