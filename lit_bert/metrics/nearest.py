"""Exact search for the documents nearest to each query, in bounded memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_QUERIES_AT_ONCE = 1024
_DOCUMENTS_AT_ONCE = 4096  # So a block of scores takes 16 MB.


@dataclass(frozen=True)
class Hits:
    """Each query's best documents, the best first. Of equal scores, the lower number is first."""

    scores: Tensor  # [queries, hits]
    documents: Tensor  # [queries, hits], the documents' numbers

    @classmethod
    def best_of(cls, parts: Sequence["Hits"], count: int) -> Self:
        """Merges the hits of the same queries among different documents."""
        documents, order = torch.cat([part.documents for part in parts], 1).sort()
        scores = torch.cat([part.scores for part in parts], 1).gather(1, order)
        scores, order = scores.sort(descending=True, stable=True)
        return cls(scores[:, :count], documents.gather(1, order[:, :count]))


def nearest(queries: Tensor, documents: Tensor | Iterable[Tensor], count: int) -> Hits:
    """The `count` documents with the largest dot product, or all if there are fewer.

    The documents may come in blocks of any size, and are numbered in the order in which they
    come. Only one block is held at a time. For the cosine, normalize both sides.
    """
    queries = queries.float()
    nothing = queries.new_empty(len(queries), 0)
    hits, first = Hits(nothing, nothing.long()), 0
    for given in [documents] if isinstance(documents, Tensor) else documents:
        for block in torch.split(given.to(queries), _DOCUMENTS_AT_ONCE):
            found = [_best(part, block, count) for part in torch.split(queries, _QUERIES_AT_ONCE)]
            scores, places = map(torch.cat, zip(*found, strict=True))
            hits = Hits.best_of([hits, Hits(scores, places + first)], count)
            first += len(block)
    return hits


def _best(queries: Tensor, documents: Tensor, count: int) -> tuple[Tensor, Tensor]:
    with torch.autocast(queries.device.type, enabled=False):  # In bf16, most scores would tie.
        scores = queries @ documents.T
    if len(documents) <= count:
        return scores, torch.arange(len(documents), device=scores.device).expand_as(scores)
    best, places = scores.topk(count + 1)
    # `topk` picks any of the documents that tie for the last place.
    tied = best[:, -1] == best[:, -2]
    places[tied] = scores[tied].argsort(descending=True, stable=True)[:, : count + 1]
    return best[:, :count], places[:, :count]
