"""Reads doccano's exports of a classification project, as JSON, JSON Lines or CSV."""

from collections.abc import Iterator
from dataclasses import replace

from lit_bert.data.io.columns import plain_name
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.labels import split_at_hashes
from lit_bert.data.io.records import Record, first_record, read_records
from lit_bert.data.io.source import Source
from lit_bert.data.io.table import header_words, read_table, table_of_records
from lit_bert.tasks.classify.readers.request import ReadRequest

_NOT_CONTENT = ("Comments", "annotation_approver")


def fits(source: Source, request: ReadRequest) -> bool:
    """Any table may have `id`, `text` and `label`, so look for a field of doccano's own too."""
    if source.kind == "text":
        names = header_words(source)
        has_text = "data" in names or ("text" in names and "Comments" in source.head())
        return {"id", "label", "comments"} <= names and has_text
    record = first_record(source) if source.kind == "json" else {}
    has_text = any(isinstance(record.get(key), str) for key in ("text", "data"))
    has_list = isinstance(record.get("label"), list) or _is_early_export(record)
    has_own_field = "text" not in record or any(key in record for key in _NOT_CONTENT)
    return "id" in record and has_text and has_list and has_own_field


def read(source: Source, request: ReadRequest) -> Iterator[LabelledText]:
    chosen = request.columns
    if source.has_records:
        table = table_of_records(source, chosen.is_name, lambda: _records(source))
    else:
        table = read_table(source, chosen.is_name, to_predict=not request.labelled)
    header = list(map(plain_name, table.header or []))
    if "data" in header and "text" not in header and not chosen.texts:
        request = replace(request, columns=replace(chosen, texts=["data"]))
    return request.examples_in(replace(table, never_guessed=_NOT_CONTENT), split_at_hashes)


def _is_early_export(record: Record) -> bool:
    return "annotation_approver" in record and "label" not in record


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    """doccano 1.0 lists the labels' names in `labels`, or their numbers in `annotations`."""
    for line, record in read_records(source):
        notes = record.get("annotations")
        if _is_early_export(record) and isinstance(notes, list):
            labels = [note.get("label") if isinstance(note, dict) else None for note in notes]
            record = {**record, "label": labels}
        yield line, record
