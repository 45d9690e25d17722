"""Scores of an order: of the documents found for each query, or of pairs by their similarity."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lit_bert.metrics.scores import Mistake, Mistakes, Scores, mean

DEPTH = 10  # No score looks further down a ranking.

_SHOWN = 3  # Documents on each side of a mistake.
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Ranking:
    """What was found for one query. Documents go by their texts."""

    query: str
    found: Sequence[str]  # The best first.
    relevant: Collection[str]  # With none, the query is not scored.

    @classmethod
    def by_scores(
        cls,
        query: str,
        documents: Sequence[str],
        scores: Sequence[float],
        relevant: Collection[str],
    ) -> Self:
        """A relevant document loses a tie, so a model cannot gain from the order of the data."""
        pairs = sorted(zip(scores, documents, strict=True), key=lambda x: (-x[0], x[1] in relevant))
        return cls(query, [document for _, document in pairs], relevant)

    def scores(self) -> dict[str, float]:
        ranks = [rank for rank, x in enumerate(self.found[:DEPTH], 1) if x in self.relevant]
        ideal = range(1, min(len(self.relevant), DEPTH) + 1)
        return {
            "ndcg_at_10": _gain(ranks) / _gain(ideal),
            "mrr_at_10": 1 / ranks[0] if ranks else 0.0,
            "recall_at_1": (1 in ranks) / len(self.relevant),
            "recall_at_10": len(ranks) / len(self.relevant),
        }


def _gain(ranks: Sequence[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)


def ranking_scores(rankings: Sequence[Ranking]) -> Scores:
    """The means over the queries, and the queries with the lowest nDCG as mistakes."""
    scored = {index: each.scores() for index, each in enumerate(rankings) if each.relevant}
    names = ("ndcg_at_10", "mrr_at_10", "recall_at_1", "recall_at_10")
    means = {name: mean([each[name] for each in scored.values()]) for name in names}
    wrong = (
        _mistake(index, rankings[index], each["ndcg_at_10"])
        for index, each in scored.items()
        if each["ndcg_at_10"] < 1
    )
    return Scores(means, mistakes=Mistakes.among("ranking", len(rankings), wrong))


def _mistake(index: int, ranking: Ranking, ndcg: float) -> Mistake:
    """`predicted` has each text and whether it is relevant, and `gold` each text and its rank."""
    ranks = {document: rank for rank, document in enumerate(ranking.found[:DEPTH], 1)}
    found = [[_shortened(x), x in ranking.relevant] for x in ranking.found[:_SHOWN]]
    first = islice(ranking.relevant, _SHOWN)
    wanted = [[_shortened(text), ranks.get(text)] for text in first]
    return Mistake(index, found, wanted, 1 - ndcg, {"nDCG@10": ndcg}, texts=[ranking.query])


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def pair_scores(predicted: Sequence[float], gold: Sequence[float]) -> Scores:
    """Spearman's correlation. The worst pairs are those furthest from their place in the order."""
    ours, theirs = _places(predicted), _places(gold)
    is_varied = ours.std() > 0 and theirs.std() > 0  # A constant correlates with nothing.
    spearman = float(np.corrcoef(ours, theirs)[0, 1]) if is_varied else 0.0
    wrong = (
        Mistake(index, predicted[index], gold[index], distance)
        for index, distance in enumerate(np.abs(ours - theirs).tolist())
        if distance
    )
    return Scores({"spearman": spearman}, mistakes=Mistakes.among("value", len(gold), wrong))


def _places(values: Sequence[float]) -> NDArray[np.float64]:
    """The rank of each value. Equal values share the mean of their ranks."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    places: NDArray[np.float64] = (sizes.cumsum() - (sizes - 1) / 2)[groups]
    return places
