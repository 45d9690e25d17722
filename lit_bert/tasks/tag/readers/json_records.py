"""Records with a text and its spans, or with tokens and their tags."""

from collections.abc import Iterable, Iterator
from typing import Any

from lit_bert.data.io.columns import TEXT_NAMES
from lit_bert.data.io.records import Record, read_records
from lit_bert.data.io.source import BadRow
from lit_bert.data.offsets import Ends
from lit_bert.errors import UserError
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.documents import Document, Link
from lit_bert.tasks.tag.readers.file import (
    SPAN_NAMES,
    TAG_NAMES,
    WORD_NAMES,
    TaggedFile,
    is_string_list,
)
from lit_bert.tasks.tag.readers.sentences import Sentence
from lit_bert.tasks.tag.readers.span_lists import EXPECTED_SPANS, mentions_in

BODY_NAMES = ("tokens", "words", *TEXT_NAMES, *WORD_NAMES)


def fits(file: TaggedFile) -> bool:
    return file.source.has_records


def read(file: TaggedFile) -> Iterator[Annotated]:
    source = file.source
    if source.kind == "xlsx":
        raise UserError(f"--data.layout json cannot be used for {source}")
    return parsed(file, file.records() if source.has_records else read_records(source))


def parsed(file: TaggedFile, records: Iterable[tuple[int, Record]]) -> Iterator[Annotated]:
    _check_fields(file)
    return file.source.parsed(records, lambda record, line: _parse(file, record, line))


def _check_fields(file: TaggedFile) -> None:
    """If none of the first records has what is needed, the fault is not in one row."""
    records, column = file.first_records, file.options.text_column
    if not records or (not file.labelled and "text" in records[0]):
        return
    fields = f"has the fields {', '.join(records[0])[:200]}"
    if not any(file.key(record, BODY_NAMES, column) for record in records):
        raise file.unknown_layout(f'{fields}: expected a "text" or "tokens", or --data.text_column')
    answers = (file.field(each, (*SPAN_NAMES, *TAG_NAMES), file.tag_column) for each in records)
    has_answers = file.options.of_words or any(isinstance(each, list | dict) for each in answers)
    if file.labelled and not has_answers and file.has_triples:
        raise UserError(f"{file.source} has relations and no entities; task/relate learns them")
    if file.labelled and not has_answers:
        raise file.unknown_layout(f'{fields}: {EXPECTED_SPANS}, or a list of "tags"')


def _parse(file: TaggedFile, record: Record, line: int) -> Annotated:
    body = file.field(record, BODY_NAMES, file.options.text_column)
    if body == "" and not file.labelled:  # A blank cell gets its prediction too.
        return Tagged("")
    tags = file.field(record, TAG_NAMES, file.tag_column) if file.labelled else None
    spans = file.field(record, file.span_names, file.tag_column)
    # Prodigy's tokens are objects, and stand beside a text with spans.
    if isinstance(body, list) and not any(isinstance(token, dict) for token in body[:1]):
        return _sentence(file, _strings(body), tags, line)
    text = text_in(file, record, TEXT_NAMES)
    if is_string_list(tags) and spans in (None, tags):
        return _sentence(file, words_for(text, tags), tags, line)
    return document(file, record, text, spans, line)


def text_in(file: TaggedFile, record: Record, names: Iterable[str]) -> str:
    text = file.field(record, names, file.options.text_column)
    if text is None and not file.labelled and "text" in record:
        return ""
    if not isinstance(text, str):
        raise BadRow('expected a "text" or a list of "tokens"')
    return str(text)


def document(
    file: TaggedFile, record: Record, text: str, spans: Any, line: int, from_browser: bool = False
) -> Document | Tagged:
    if not file.labelled:
        return Tagged(text)
    ends: Ends | None = "inclusive" if isinstance(spans, dict) else None  # As in CLUENER.
    mentions, links = mentions_in(spans, text), _links(file.field(record, ["relations"]))
    return Document(text, mentions, file.source.place, line, ends, from_browser, links)


def _links(items: Any) -> list[Link]:
    """Return the relations, in doccano's form. Any other form gives a link with nothing in it."""
    if not isinstance(items, list):
        return [Link()] if items else []
    objects = (x if isinstance(x, dict) else {} for x in items)
    return [Link(x.get("from_id"), x.get("type"), x.get("to_id")) for x in objects]


def words_for(text: str, tags: list[str]) -> list[str]:
    """Split a text into as many words or characters as there are tags."""
    spaced = [word for word in text.split(" ") if word]
    for words in (spaced, text.split(), list(text)):
        if len(words) == len(tags):
            return words
    raise BadRow(f"{len(spaced)} words and {len(text)} characters, but {len(tags)} tags")


def _sentence(file: TaggedFile, words: list[str], given: Any, line: int) -> Sentence:
    tags = None
    if file.labelled:
        tags = (
            ["S"] * len(words)
            if file.options.of_words and not is_string_list(given)
            else _strings(given)
        )
        if len(tags) != len(words):
            raise BadRow(f"{len(words)} tokens, but {len(tags)} tags")
    return Sentence(words, tags, [line] * len(words))


def _strings(items: Any) -> list[str]:
    if isinstance(items, list) and all(isinstance(item, str) and item for item in items):
        return items
    has_numbers = isinstance(items, list) and any(isinstance(item, int) for item in items)
    hint = "; replace each tag's number with its name, such as B-LOC" if has_numbers else ""
    raise BadRow(f"tokens and tags must be lists of strings that are not empty{hint}")
