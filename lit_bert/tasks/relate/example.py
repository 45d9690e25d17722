"""A text with its triples, which is what each layout of a file is read into."""

from collections.abc import Sequence
from dataclasses import dataclass

from lit_bert.data.tokenization.sentences import Span


@dataclass(frozen=True)
class Entity:
    text: str
    spans: tuple[Span, ...]  # A string without offsets may be in its text many times, or never.
    type: str | None = None


@dataclass(frozen=True)
class Triple:
    subject: Entity
    predicate: str
    object: Entity

    @property
    def is_located(self) -> bool:
        return bool(self.subject.spans and self.object.spans)

    def __str__(self) -> str:
        return f"({self.subject.text!r:.60}, {self.predicate!r:.60}, {self.object.text!r:.60})"


@dataclass(frozen=True)
class Related:
    text: str
    triples: Sequence[Triple] | None = None  # None if the text is unlabelled.
    has_offsets: bool = False  # Whether the file says where each entity is.
    where: str = ""
