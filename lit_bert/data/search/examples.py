"""The four kinds of example that a search model learns from and is scored on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from lit_bert.data.statistics import ExampleSummary
from lit_bert.errors import UserError

SearchKind = Literal["queries", "scored", "classes", "texts"]

KIND_NAMES: dict[SearchKind, str] = {
    "queries": "queries with their documents",
    "scored": "scored pairs",
    "classes": "texts with classes",
    "texts": "bare texts",
}


@dataclass(frozen=True, slots=True)
class Query:
    kind: ClassVar[SearchKind] = "queries"
    text: str
    positives: tuple[str, ...]  # There is at least one.
    negatives: tuple[str, ...] = ()  # None of them is among the positives.
    where: str = ""

    @classmethod
    def of(
        cls, text: str, positives: Iterable[str], negatives: Iterable[str], where: str
    ) -> "Query":
        """Keeps each document once. One that is given as both counts as a positive."""
        wanted = dict.fromkeys(positives)
        unwanted = dict.fromkeys(each for each in negatives if each not in wanted)
        return cls(text, tuple(wanted), tuple(unwanted), where)

    @property
    def documents(self) -> tuple[str, ...]:
        return (*self.positives, *self.negatives)

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, *self.documents)


@dataclass(frozen=True, slots=True)
class ScoredPair:
    kind: ClassVar[SearchKind] = "scored"
    text: str
    other: str
    score: float  # On any scale. Higher is more alike.
    where: str = ""

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, self.other)


@dataclass(frozen=True, slots=True)
class ClassedText:
    kind: ClassVar[SearchKind] = "classes"
    text: str
    label: str
    where: str = ""

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text,)


@dataclass(frozen=True, slots=True)
class BareText:
    kind: ClassVar[SearchKind] = "texts"
    text: str
    where: str = ""

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text,)


SearchExample = Query | ScoredPair | ClassedText | BareText


def kind_of(examples: Sequence[SearchExample]) -> SearchKind:
    """The kind that all the examples of a split must share."""
    first = examples[0]
    if other := next((each for each in examples if each.kind != first.kind), None):
        raise UserError(
            f"the files hold two kinds of data: {KIND_NAMES[first.kind]} ({first.where}) and "
            f"{KIND_NAMES[other.kind]} ({other.where}); give files of one kind, or set --data.kind"
        )
    return first.kind


def summary_of(example: SearchExample) -> ExampleSummary:
    """All rows of one query form a group, so holding out keeps them on one side."""
    labels = [example.label] if isinstance(example, ClassedText) else []
    value = example.score if isinstance(example, ScoredPair) else None
    return ExampleSummary(example.texts, labels, value, passage=example.text)


def merge_queries(queries: Iterable[Query]) -> list[Query]:
    """One query for each distinct text, with the documents of all its rows."""
    rows: dict[str, list[Query]] = {}
    for query in queries:
        rows.setdefault(query.text, []).append(query)
    return [
        Query.of(
            text,
            (document for row in same for document in row.positives),
            (document for row in same for document in row.negatives),
            same[0].where,
        )
        for text, same in rows.items()
    ]
