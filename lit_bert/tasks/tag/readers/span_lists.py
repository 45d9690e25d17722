"""Parses the spans of one record, in the forms that JSON files have them."""

from typing import Any

from lit_bert.data.io.records import Record, as_offset, first_field
from lit_bert.data.io.source import BadRow
from lit_bert.data.offsets import Mention

EXPECTED_SPANS = 'expected "entities", each [start, end, type] or an object with those keys'

_SUFFIXES = ("", "_offset", "_idx", "_index", "_pos", "_char")


def mentions_in(items: Any, text: str) -> list[Mention]:
    try:
        if isinstance(items, dict):  # CLUENER maps each type to its texts, and those to offsets.
            items = [
                {"start": start, "end": end, "type": kind, "text": mention}
                for kind, mentions in items.items()
                for mention, places in mentions.items()
                for start, end in places
            ]
        if not isinstance(items, list):
            raise TypeError
        return [_mention(_as_object(item), text) for item in items]
    except (TypeError, ValueError, AttributeError):
        raise BadRow(EXPECTED_SPANS) from None


def _as_object(item: Any) -> Any:
    if not isinstance(item, list):
        return item
    start, end, kind, *more = item
    return {"start": start, "end": end, "type": kind, "mention": next(iter(more), None)}


def _mention(item: Record, text: str) -> Mention:
    start, end = (
        as_offset(first_field(item, *(edge + suffix for suffix in _SUFFIXES)))
        for edge in ("start", "end")
    )
    kind = first_field(item, "type", "label", "entity_type", "entity_group", "tag")
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(kind, str) and kind):
        raise TypeError
    return Mention(((start, end),), kind, _own_text(item, text, end - start), id=item.get("id"))


def _own_text(item: Record, text: str, length: int) -> str | None:
    if (given := item.get("text")) is not None:
        return str(given)
    # These keys may also hold something else, such as the name of a linked article.
    other = first_field(item, "entity", "mention", "word")
    could_be = isinstance(other, str) and len(other) in (length, length + 1) and other in text
    return other if could_be else None
