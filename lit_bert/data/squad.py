"""Walks SQuAD's JSON, which nests its questions in paragraphs, articles and `data`."""

from collections.abc import Iterator

from lit_bert.data.io.columns import plain_name
from lit_bert.data.io.records import Record
from lit_bert.data.io.source import Source

QUESTION_NAMES = ("question", "query", "问题", "問題")

_ITEM_NAMES = {"data": "article", "paragraphs": "paragraph", "qas": "question"}


def nested_key(record: Record) -> str | None:
    """The field that holds the record's questions, unless it is a question itself."""
    key = next((key for key in _ITEM_NAMES if key in record), None)
    return None if key is None or any(plain_name(x) in QUESTION_NAMES for x in record) else key


def flatten(source: Source, record: Record, where: str) -> Iterator[tuple[str, Record]]:
    """Yield one record for each question, with its location."""
    if (key := nested_key(record)) is None:
        source.set_row(record)
        yield where, record
    elif not isinstance(record[key], list) or not all(isinstance(x, dict) for x in record[key]):
        source.reject(where, f"{key!r} must be a list of objects")
    else:
        shared = {name: record[name] for name in ("title", "context") if name in record}
        for number, child in enumerate(record[key], 1):
            name = f"{_ITEM_NAMES[key]} {child.get('id', number)!r}"
            yield from flatten(source, shared | child, f"{where}, {name}")
