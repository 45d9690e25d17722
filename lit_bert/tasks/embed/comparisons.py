"""A training batch of an embedder: its texts, and which of them the loss compares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lit_bert.data.batch import Batch
from lit_bert.data.loader import Integers
from lit_bert.transfer import to_device

LossName = Literal["infonce", "cosent", "simcse"]
SidedText = tuple[str, str]  # A text, and `query` or `document` if its prompt depends on that.


def take(vectors: Tensor, indices: Integers) -> Tensor:
    """`vectors[indices]`, whose gradient would add up a repeated index in no fixed order."""
    return F.embedding(to_device(torch.from_numpy(indices), vectors.device), vectors)


@dataclass
class Comparisons:
    """Each example is a query and its documents: a positive and then any negatives, or the second
    text of a scored pair. A student's bare text is its own document, with a score of NaN. The
    arrays stay on the host.
    """

    queries: Integers  # [examples], indices into the batch's vectors
    documents: Integers  # [documents], likewise
    owners: Integers  # [documents], rising: the example that each belongs to
    scores: NDArray[np.float64]  # [documents]: 1 for a positive, 0 for a negative, or the pair's
    groups: Integers  # [documents]: equal texts are in one group, and so are those of one class
    related: Sequence[Integers]  # [examples]: the groups that are no negatives of each query

    def __len__(self) -> int:
        return len(self.queries)

    @property
    def positives(self) -> Integers:
        """Where each example's first document is among the documents."""
        return np.searchsorted(self.owners, np.arange(len(self)))

    @property
    def are_bare(self) -> NDArray[np.bool_]:
        return np.isnan(self.scores[self.positives])

    def without_bare_texts(self) -> Self:
        examples = ~self.are_bare
        documents = examples[self.owners]
        return type(self)(
            queries=self.queries[examples],
            documents=self.documents[documents],
            owners=(examples.cumsum() - 1)[self.owners[documents]],
            scores=self.scores[documents],
            groups=self.groups[documents],
            related=list(compress(self.related, examples)),
        )

    def split(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors of the queries, and those of the documents."""
        return take(vectors, self.queries), take(vectors, self.documents)

    def false_negatives(self, examples: slice, device: torch.device) -> Tensor:
        """`[examples, documents]`: true for what matches a query but is not its own positive."""
        groups, columns = np.unique(self.groups, return_inverse=True)
        related = self.related[examples]
        rows = np.repeat(np.arange(len(related)), list(map(len, related)))
        wanted = np.concatenate(related)
        is_here = np.isin(wanted, groups)
        by_group = np.zeros((len(related), len(groups)), bool)
        by_group[rows[is_here], np.searchsorted(groups, wanted[is_here])] = True
        mask = by_group.take(columns, axis=1)
        mask[np.arange(len(related)), self.positives[examples]] = False
        return to_device(torch.from_numpy(mask), device)

    @classmethod
    def joined(cls, parts: Sequence[Self], vectors: Sequence[int]) -> Self:
        """Those of several batches, which have these numbers of vectors, laid end to end."""
        by_vector = list(zip(parts, np.cumsum([0, *vectors]), strict=False))
        by_example = zip(parts, np.cumsum([0, *map(len, parts)]), strict=False)
        return cls(
            queries=np.concatenate([part.queries + first for part, first in by_vector]),
            documents=np.concatenate([part.documents + first for part, first in by_vector]),
            owners=np.concatenate([part.owners + first for part, first in by_example]),
            scores=np.concatenate([part.scores for part in parts]),
            groups=np.concatenate([part.groups for part in parts]),
            related=list(chain.from_iterable(part.related for part in parts)),
        )

    def spread(self, vectors: Tensor) -> tuple[Tensor, Self]:
        """One vector for each query and then for each document, however often a text recurs."""
        places = np.arange(len(self) + len(self.documents))
        in_order = replace(self, queries=places[: len(self)], documents=places[len(self) :])
        return take(vectors, np.concatenate([self.queries, self.documents])), in_order


@dataclass(kw_only=True)
class ContrastBatch(Batch):
    """`indices` has an entry for each example, and the other lists have one for each text."""

    loss: LossName
    comparisons: Comparisons
    texts: list[SidedText]  # For a teacher that makes its own rows.
