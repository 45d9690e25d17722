"""A table whose cells hold the lists of the `json` layout, as pandas and `datasets` write them."""

from collections.abc import Iterator

from lit_bert.data.io.records import Record
from lit_bert.tasks.tag.readers import json_records
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.file import SPAN_NAMES, TAG_NAMES, TaggedFile


def fits(file: TaggedFile) -> bool:
    def has_lists(record: Record) -> bool:
        body = file.field(record, json_records.BODY_NAMES, file.options.text_column)
        answers = (file.field(record, names, file.tag_column) for names in (SPAN_NAMES, TAG_NAMES))
        has_answers = file.labelled and any(isinstance(each, list | dict) for each in answers)
        return isinstance(body, list) or (body is not None and has_answers)

    return any(map(has_lists, file.first_records))


def read(file: TaggedFile) -> Iterator[Annotated]:
    return json_records.parsed(file, file.records())
