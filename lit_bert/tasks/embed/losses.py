"""The losses of an embedder. Each takes unit vectors, and gives a sum over the examples."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.errors import UserError
from lit_bert.model.recompute import recomputed
from lit_bert.tasks.embed.comparisons import Comparisons, ContrastBatch, LossName, take
from lit_bert.training.terms import Term
from lit_bert.transfer import to_device

Loss = Callable[[Tensor, Tensor, Comparisons, float], Tensor]

_BLOCK = 256  # The scores of this many queries take about as much memory as the documents do.


def blocks_of(queries: int) -> list[slice]:
    return [slice(first, first + _BLOCK) for first in range(0, queries, _BLOCK)]


def info_nce(
    queries: Tensor, documents: Tensor, comparisons: Comparisons, temperature: float
) -> Tensor:
    """The cross-entropy with which each query picks its positive among all the documents."""
    positives = to_device(torch.from_numpy(comparisons.positives), queries.device)

    def of_block(vectors: tuple[Tensor, Tensor], block: slice) -> Tensor:
        scores = (vectors[0][block] / temperature) @ vectors[1].T
        scores = scores.masked_fill(comparisons.false_negatives(block, scores.device), -torch.inf)
        return F.cross_entropy(scores, positives[block], reduction="sum")

    blocks = blocks_of(len(queries))
    run = partial(recomputed, of_block) if len(blocks) > 1 else of_block
    return torch.stack([run((queries, documents), block) for block in blocks]).sum()


def cosent(
    queries: Tensor, documents: Tensor, comparisons: Comparisons, temperature: float
) -> Tensor:
    """`log(1 + sum of exp((cos a - cos b) / temperature))`, over pairs a that score below pairs b.

    With the pairs in order of score, a running sum takes the place of a matrix of all a and b.
    """
    order = np.argsort(comparisons.scores, kind="stable")
    scores = comparisons.scores[order]
    below = np.searchsorted(scores, scores)  # For each pair, the number that score lower.
    lowest = np.count_nonzero(below == 0)
    products = take(queries, comparisons.owners[order]) * take(documents, order)
    logits = products.sum(-1, keepdim=True) / temperature
    terms = take(logits.logcumsumexp(0), below[lowest:] - 1) - logits[lowest:]
    return F.pad(terms.flatten(), (1, 0)).logsumexp(0) * len(comparisons)


# SimCSE differs only in its rows, where a text's positive is the same text under other dropout.
LOSSES: dict[LossName, Loss] = {"infonce": info_nce, "cosent": cosent, "simcse": info_nce}


def trained_widths(vectors: Tensor, prefixes: Sequence[int]) -> list[int]:
    """That of the whole vectors, and those of their Matryoshka prefixes."""
    if max(prefixes, default=0) > vectors.shape[1]:
        raise UserError(
            f"--model.matryoshka has {max(prefixes)}, but the vectors have only "
            f"{vectors.shape[1]} dimensions"
        )
    return list(dict.fromkeys([vectors.shape[1], *prefixes]))


def loss_terms(
    vectors: Tensor, batch: ContrastBatch, temperature: float, prefixes: Sequence[int]
) -> dict[str, Term]:
    """The loss of the whole vectors, and of each of their Matryoshka prefixes."""
    loss, comparisons = LOSSES[batch.loss], batch.comparisons
    both = comparisons.split(vectors.float())
    whole, *shorter = trained_widths(vectors, prefixes)
    widths = {"loss": whole} | {f"loss_{width}": width for width in shorter}
    terms = {}
    # A low temperature would magnify the rounding of cosines in half precision.
    with torch.autocast(vectors.device.type, enabled=False):
        for name, width in widths.items():
            queries, documents = (F.normalize(each[:, :width]) for each in both)
            terms[name] = Term(loss(queries, documents, comparisons, temperature), per="rows")
    return terms
