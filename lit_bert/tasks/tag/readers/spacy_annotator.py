"""spaCy's training pairs, `[text, {"entities": [...]}]`, as the NER Annotator tool exports them.

They are in a list, on a line each, or in the `annotations` of one object that also has `classes`.
"""

from collections.abc import Iterator
from typing import Any

from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.records import json_values
from lit_bert.data.io.source import BadRow, Source
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.documents import Document
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.span_lists import mentions_in


def fits(file: TaggedFile) -> bool:
    if file.source.kind != "json":
        return False
    first = next(json_values(file.source), (0, None))[1]
    return _has_pair_on_each_line(file.source) or any(map(_is_pair, _items(first)))


def read(file: TaggedFile) -> Iterator[Annotated]:
    source = file.source
    place = f"{source}, text"  # The tool writes the whole export on one line.
    for number, item in enumerate(_all_items(source), 1):
        try:
            if item is None:  # The annotator skipped this text, and the export does not have it.
                continue
            if not _is_pair(item):
                raise BadRow('expected a pair such as ["a text", {"entities": []}]')
            text, spans = item[0], item[1]["entities"]
            source.set_row({"text": text} | item[1])
            if not file.labelled:
                yield Tagged(text)
            elif text.strip():
                yield Document(text, mentions_in(spans, text), place, number, from_browser=True)
        except BadRow as error:
            source.reject(f"{place} {number}", str(error))


def _has_pair_on_each_line(source: Source) -> bool:
    return _is_pair(parse_literal(source.head().lstrip().partition("\n")[0].strip()))


def _all_items(source: Source) -> Iterator[Any]:
    if _has_pair_on_each_line(source):
        return (parse_literal(line.strip()) or line for _, line in source.lines() if line.strip())
    return (item for _, value in json_values(source) for item in _items(value))


def _items(value: Any) -> list[Any]:
    annotations = value.get("annotations") if isinstance(value, dict) else None
    return annotations if isinstance(annotations, list) else [value]


def _is_pair(item: Any) -> bool:
    match item:
        case [str(), {"entities": _}]:
            return True
    return False
