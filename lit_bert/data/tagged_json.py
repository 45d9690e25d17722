"""Reads JSON records of a text with spans, or of tokens with tags."""

from pathlib import Path
from typing import Any

from lit_bert.data.records import as_offset, check_mention, json_records
from lit_bert.data.schemes import Chunk
from lit_bert.data.tagged import Sentence, Tagged, from_sentences
from lit_bert.errors import UserError


def read_json(path: Path, text: str, labelled: bool, of_words: bool) -> list[Tagged]:
    records, examples, split = json_records(path, text), {}, {}
    for index, (line, record) in enumerate(records):
        where = f"{path}, line {line}"
        words = _first(record, "tokens", "words", "text")
        if isinstance(words, list):
            tags = _first(record, "tags", "ner_tags", "labels", "label") if labelled else None
            if labelled and of_words and tags is None:
                tags = ["S"] * len(words)
            split[index] = Sentence(_strings(words, where), tags, [line] * len(words))
            if labelled and (count := len(_strings(tags, where))) != len(words):
                raise UserError(f"{where}: {len(words)} tokens, but {count} tags")
        elif isinstance(body := _first(record, "text", "sentence"), str):
            spans = _spans(record, body, where) if labelled else None
            examples[index] = Tagged(body, spans, path=path, lines=[line] * len(spans or ()))
        else:
            raise UserError(f'{where}: expected a "text" or a list of "tokens"')
    examples |= zip(split, from_sentences(path, list(split.values())), strict=True)
    return [examples[index] for index in range(len(records))]


def _first(record: dict[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if key in record), None)


def _strings(items: Any, where: str) -> list[str]:
    if not isinstance(items, list) or not all(isinstance(item, str) and item for item in items):
        raise UserError(f"{where}: tokens and tags must be lists of names, none empty or a number")
    return items


def _spans(record: dict[str, Any], text: str, where: str) -> list[Chunk]:
    items = _first(record, "entities", "spans", "label", "labels")
    try:
        if isinstance(items, dict):  # CLUENER's, whose ends are inclusive.
            items = [
                {"start": start, "end": last + 1, "type": kind, "text": mention}
                for kind, mentions in items.items()
                for mention, places in mentions.items()
                for start, last in places
            ]
        items = [
            dict(zip(("start", "end", "type"), x, strict=True)) if isinstance(x, list) else x
            for x in items
        ]
        return sorted({_span(item, text, where) for item in items})
    except UserError:
        raise
    except (TypeError, ValueError, AttributeError):
        raise UserError(
            f'{where}: expected "entities", each [start, end, type] or an object with those keys'
        ) from None


def _span(item: dict[str, Any], text: str, where: str) -> Chunk:
    start, end = (as_offset(_first(item, key, f"{key}_offset")) for key in ("start", "end"))
    kind, mention = _first(item, "type", "label"), text[start:end]
    if not (isinstance(kind, str) and kind):
        raise TypeError
    if not (0 <= start < end <= len(text) and mention.strip()):
        raise UserError(f"{where}: the span {start}-{end} holds none of the text, or runs past it")
    check_mention(item, text, start, end, where)
    return end - len(mention.lstrip()), start + len(mention.rstrip()), kind
