"""Turns the examples of a validation or test set into queries and the documents to search."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lit_bert.data.search.examples import BareText, ClassedText, Query
from lit_bert.errors import UserError

_BREAK = re.compile(r"\s+|(?<=[，。；：！？、])")


@dataclass(frozen=True)
class SearchSet:
    queries: Sequence[str]  # One for each example.
    relevant: Sequence[Collection[str]]  # For each query. With none, it is not scored.
    documents: Sequence[str]  # Each text once.
    skips_itself: bool = False  # Whether a query is left out of its own results.


def search_set(examples: Sequence[Any], corpus: Sequence[BareText | ClassedText]) -> SearchSet:
    """The examples are of one kind, which is not scored pairs."""
    if isinstance(examples[0], ClassedText):
        return _of_classes(examples, corpus)
    queries = examples if isinstance(examples[0], Query) else list(map(_halves, examples))
    own = (document for query in queries for document in query.documents)
    documents = list(dict.fromkeys([*own, *(each.text for each in corpus)]))
    if len(documents) < 2:
        raise UserError("a search needs two or more different documents; see --data.corpus")
    relevant = [dict.fromkeys(query.positives) for query in queries]
    return SearchSet([query.text for query in queries], relevant, documents)


def _halves(example: BareText) -> Query:
    """The first half of a text should find its second half. A break near the middle parts them."""
    text, middle = example.text, len(example.text) // 2
    breaks = (match.end() for match in _BREAK.finditer(text))
    near = [at for at in breaks if abs(at - middle) <= middle / 2]
    cut = min(near, key=lambda at: abs(at - middle), default=middle)
    first, second = text[:cut].strip(), text[cut:]
    return Query(first, (second,)) if first else Query(text, ())


@dataclass(frozen=True)
class _Classmates(Collection[str]):
    """The other texts of a class. A set for each text would grow with the square of the class."""

    members: Collection[str]
    own: str

    def __contains__(self, text: object) -> bool:
        return text != self.own and text in self.members

    def __iter__(self) -> Iterator[str]:
        return (text for text in self.members if text != self.own)

    def __len__(self) -> int:
        return len(self.members) - 1


def _of_classes(
    examples: Sequence[ClassedText], corpus: Sequence[BareText | ClassedText]
) -> SearchSet:
    """Each text should find the others of its class."""
    everything = [*examples, *corpus]
    members: dict[str, dict[str, None]] = defaultdict(dict)
    for each in everything:
        if isinstance(each, ClassedText):
            members[each.label][each.text] = None
    relevant = [_Classmates(members[each.label], each.text) for each in examples]
    if not any(relevant):
        raise UserError(
            "no two texts share a class, so there is nothing to find; give more texts of these "
            "classes as --data.corpus"
        )
    documents = list(dict.fromkeys(each.text for each in everything))
    return SearchSet([each.text for each in examples], relevant, documents, skips_itself=True)
