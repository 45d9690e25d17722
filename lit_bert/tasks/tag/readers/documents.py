"""Converts a text whose spans are as its file gives them to one whose offsets count characters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lit_bert.data.io.source import Source
from lit_bert.data.offsets import (
    Counting,
    Ends,
    Mention,
    MentionFinder,
    Misfit,
    OffsetUnit,
    located,
)
from lit_bert.data.tokenization.sentences import Span
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.schemes import Chunk


@dataclass(frozen=True)
class Link:
    """A relation as its file gives it. Tagging does not need it, so `relate` is what checks it."""

    subject: Any = None  # The `id` of a mention.
    predicate: Any = None
    object: Any = None
    line: int | None = None  # Its line number, if that is not the line of its text.


@dataclass(frozen=True)
class Document:
    text: str
    mentions: list[Mention]
    place: str  # See `Source.place`.
    line: int
    ends: Ends | None = None  # It is set if the layout fixes it.
    from_browser: bool = False  # Whether the tool that wrote it is known to count UTF-16 units.
    links: Sequence[Link] = ()

    @property
    def where(self) -> str:
        return f"{self.place} {self.line}"

    @property
    def has_own_texts(self) -> bool:
        return any(mention.text is not None for mention in self.mentions)


class SpanLocator:
    """Follows the spans' own texts where a document has them, and otherwise the file's counting."""

    def __init__(
        self, source: Source, counting: Counting, unit: OffsetUnit | None, ends: Ends | None
    ) -> None:
        self.source = source
        self.counting = counting
        self.finders = {
            fixed: MentionFinder(unit, ends or fixed) for fixed in (None, "exclusive", "inclusive")
        }
        self.reported = set[Counting]()

    def example(self, document: Document) -> Tagged | None:
        """Return None if the document is skipped."""
        if (found := self.parts(document)) is None:
            return None
        lines: dict[Chunk, int] = {}
        for mention, parts in zip(document.mentions, found, strict=True):
            lines |= {(*part, mention.kind): mention.line or document.line for part in parts}
            if len(parts) > 1:
                self.source.warn(f"{self.source}: each part of a discontinuous span is an entity.")
        spans = sorted(lines)
        return Tagged(document.text, spans, place=document.place, lines=[lines[x] for x in spans])

    def parts(self, document: Document) -> list[list[Span]] | None:
        """Return each mention's parts, or None if one does not fit, and the document is skipped."""
        try:
            return [_merged(document.text, each) for each in self._fragments(document)]
        except Misfit as error:
            where = f"{document.place} {error.mention.line or document.line}"
            self.source.reject(where, f"{error} (--data.offsets, --data.ends)")
            return None

    def _fragments(self, document: Document) -> list[list[Span]]:
        if not document.has_own_texts:
            return located(document.text, document.mentions, self.counting)
        finder = self.finders[document.ends]
        found = finder.find(document.text, document.mentions)
        if finder.last != finder.usual and finder.last not in self.reported:
            self.reported.add(finder.last)
            self.source.note(f"{document.where}: the spans' texts show that offsets {finder.last}.")
        return found


def _merged(text: str, fragments: list[Span]) -> list[Span]:
    """Join the fragments with only white space between them. brat cuts a span at a line break."""
    parts: list[Span] = []
    for start, end in sorted(fragments):
        if parts and not text[parts[-1][1] : start].strip():
            parts[-1] = parts[-1][0], max(end, parts[-1][1])
        else:
            parts.append((start, end))
    return parts
