"""Reads a corpus: a sentence a line with blank lines between documents, JSON or `<doc>`."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any

from lit_bert.data.files import read_text
from lit_bert.data.records import as_offset, check_mention, json_records, looks_like_json
from lit_bert.errors import UserError

Span = tuple[int, int]
Document = list[str]


class Annotated(str):
    """A sentence whose entities or phrases the corpus gives. None is for "does not say"."""

    entities: list[Span] | None = None
    phrases: list[Span] | None = None


def read_documents(path: Path, encoding: str | None = None) -> list[Document]:
    text = read_text(path, encoding)
    if looks_like_json(text):
        documents = [_parse(record, f"{path}, line {n}") for n, record in json_records(path, text)]
    elif text.lstrip().startswith("<doc "):  # WikiExtractor's, with blank lines inside articles.
        articles = re.split(r"(?m)^</?doc\b.*>\s*$", text)
        documents = [
            [line.strip() for line in each.split("\n") if line.strip()] for each in articles
        ]
    else:
        lines = (line.strip() for line in text.split("\n"))
        documents = [
            list(sentences) for has_text, sentences in groupby(lines, key=bool) if has_text
        ]
    return [document for document in documents if document]


def _parse(record: dict[str, Any], where: str) -> Document:
    """A record is a document, and each line of its text a sentence."""
    if not isinstance(text := record.get("text"), str):
        raise UserError(f'{where}: expected an object with a "text"')
    entities = _spans(record.get("entities", record.get("spans")), text, where)
    phrases = _spans(record.get("phrases"), text, where)
    document: Document = []
    for match in re.finditer(r"\S(?:[^\r\n]*\S)?", text):
        sentence = Annotated(match[0])
        sentence.entities, sentence.phrases = (
            _within(s, match.span()) for s in (entities, phrases)
        )
        document.append(sentence)
    return document


def _spans(items: Any, text: str, where: str) -> list[Span] | None:
    if items is not None and not isinstance(items, list):
        raise UserError(f"{where}: spans must come in a list, not as {items!r}")
    return None if items is None else [_span(item, text, where) for item in items]


def _span(item: Any, text: str, where: str) -> Span:
    edges = [item.get("start"), item.get("end")] if isinstance(item, dict) else item
    match list(map(as_offset, edges)) if isinstance(edges, list) else None:
        case [int(start), int(end), *_]:
            if not 0 <= start < end <= len(text):
                raise UserError(f"{where}: the span {start}-{end} is not within the text")
        case _:
            raise UserError(
                f'{where}: a span is [start, end] or has "start" and "end", not {item!r}'
            )
    if isinstance(item, dict):
        check_mention(item, text, start, end, where)
    return start, end


def _within(spans: list[Span] | None, sentence: Span) -> list[Span] | None:
    first, last = sentence
    return spans and [
        (max(start, first) - first, min(end, last) - first)
        for start, end in spans
        if start < last and end > first
    ]
