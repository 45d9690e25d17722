"""Gathers each query's documents, and draws negatives for the queries that have none."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_bert.data.search.copies import essence
from lit_bert.data.search.examples import KIND_NAMES, Query, ScoredPair, kind_of
from lit_bert.errors import UserError


@dataclass(frozen=True, slots=True)
class Candidates:
    """A query and the documents to rank for it."""

    text: str
    grades: Mapping[str, float]  # Of each document. Above 0 is relevant, and 1 is the best.
    is_scored: bool  # Whether they were given as scored pairs.
    where: str = ""
    drawn: Sequence[str] = ()  # Random documents, which count as grade 0.

    @property
    def documents(self) -> list[str]:
        return [*self.grades, *self.drawn]

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, *self.grades)

    @property
    def relevant(self) -> list[str]:
        return [document for document, grade in self.grades.items() if grade > 0]

    @property
    def has_order(self) -> bool:
        return len(set(self.grades.values())) > 1

    @property
    def lacks_negatives(self) -> bool:
        return bool(self.relevant) and not self.has_order


def grades_of(pairs: Sequence[ScoredPair]) -> list[float]:
    """The scores, on a scale from 0 for the lowest to 1 for the highest."""
    scores = np.array([pair.score for pair in pairs])
    grades: list[float] = ((scores - scores.min()) / (np.ptp(scores) or 1)).tolist()
    return grades


def by_query(examples: Sequence[Any]) -> list[Candidates] | None:
    """Merges the rows of each query. It is None for scored pairs that mostly stand alone."""
    if (kind := kind_of(examples)) == "queries":
        return _merged(examples, map(_grades_in, examples), is_scored=False)
    if kind != "scored":
        raise UserError(
            "a reranker needs queries with their documents, or scored pairs, but found "
            f"{KIND_NAMES[kind]} ({examples[0].where}); see --data.kind and --data.query_column"
        )
    each = zip(examples, grades_of(examples), strict=True)
    lists = _merged(examples, ({pair.other: grade} for pair, grade in each), is_scored=True)
    in_order = sum(len(x.grades) for x in lists if x.has_order)
    return lists if in_order * 2 > sum(len(x.grades) for x in lists) else None


def are_graded(lists: Sequence[Candidates]) -> bool:
    """Whether there are grades between relevant and not."""
    return any(0 < grade < 1 for each in lists for grade in each.grades.values())


def _grades_in(query: Query) -> dict[str, float]:
    return dict.fromkeys(query.positives, 1.0) | dict.fromkeys(query.negatives, 0.0)


def _merged(
    rows: Sequence[Query | ScoredPair], grades: Iterable[Mapping[str, float]], is_scored: bool
) -> list[Candidates]:
    """A document keeps its highest grade, so a positive in one row is no negative in another."""
    found: dict[str, dict[str, float]] = {}
    wheres: dict[str, str] = {}
    for row, of_row in zip(rows, grades, strict=True):
        wheres.setdefault(row.text, row.where)
        known = found.setdefault(row.text, {})
        for document, grade in of_row.items():
            known[document] = max(grade, known.get(document, 0.0))
    return [Candidates(text, each, is_scored, wheres[text]) for text, each in found.items()]


class NegativePool:
    """Documents to draw from. None is drawn for a query if it copies the query or a positive."""

    def __init__(self, lists: Sequence[Candidates], others: Iterable[str]) -> None:
        own = (document for each in lists for document in each.grades)
        distinct = {essence(document): document for document in (*own, *others)}
        numbers = {key: number for number, key in enumerate(distinct)}
        self.documents = list(distinct.values())
        self._barred: dict[str, set[int]] = defaultdict(set)
        for each in lists:
            keys = map(essence, (each.text, *each.relevant))
            self._barred[essence(each.text)] |= {numbers[key] for key in keys if key in numbers}

    def count_for(self, query: str) -> int:
        return len(self.documents) - len(self._barred[essence(query)])

    def draw(self, query: str, count: int, random: np.random.Generator) -> list[str]:
        barred, size = self._barred[essence(query)], len(self.documents)
        numbers = random.choice(size, min(size, count + len(barred)), replace=False).tolist()
        return [self.documents[number] for number in numbers if number not in barred][:count]
