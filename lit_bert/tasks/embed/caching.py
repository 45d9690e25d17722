"""Gives the loss the vectors of a whole global batch, in the memory that one chunk of it takes.

This is gradient caching (arXiv 2101.06983), built from activation checkpointing. A chunk is encoded
without keeping its activations. The step's one backward pass finds the gradient of every vector,
and then encodes each chunk again, with the same dropout. So DDP and a gradient scaler see an
ordinary backward pass.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, chain

import torch
import torch.nn.functional as F
from lightning import Trainer
from torch import Tensor

from lit_bert.data.batch import Batch
from lit_bert.errors import UserError
from lit_bert.lightning_internals import is_accumulating
from lit_bert.tasks.embed.comparisons import Comparisons, ContrastBatch
from lit_bert.training.distributed import gather_from_ranks, in_sharded_step, sum_over_ranks
from lit_bert.training.windows import without_activations

log = logging.getLogger(__name__)


class GradientCache:
    """Collects the batches of one optimizer step."""

    def __init__(self, chunk_size: int | None) -> None:
        self.chunk_size = chunk_size
        self.batches: list[ContrastBatch] = []
        self.vectors: list[Tensor] = []

    def add(
        self, encode: Callable[[Batch], Tensor], batch: ContrastBatch, index: int, trainer: Trainer
    ) -> tuple[Tensor, ContrastBatch] | None:
        """At the step's last batch, returns the vectors and the comparisons of the global batch."""
        if in_sharded_step.get() and (self.chunk_size or trainer.accumulate_grad_batches > 1):
            raise UserError(
                "under trainer/fsdp an embedder takes neither --model.chunk_size nor "
                "--trainer.accumulate_grad_batches; leave them out, or use -c trainer/ddp"
            )
        if index % trainer.accumulate_grad_batches == 0:  # An earlier run may have stopped midway.
            self.batches, self.vectors = [], []
        ends_step = not is_accumulating(trainer)
        chunks = list(_chunks(batch, self.chunk_size)) if self.chunk_size else [batch]
        self.batches.append(batch)
        for chunk in chunks:
            is_last = ends_step and chunk is chunks[-1]  # The backward pass starts with this one.
            self.vectors.append(encode(chunk) if is_last else without_activations(encode, chunk))
        if not ends_step:
            return None
        batches, vectors = self.batches, torch.cat(self.vectors).float()
        self.batches, self.vectors = [], []
        vectors, whole = _global_batch(vectors, batches, trainer.global_rank)
        if trainer.global_step == 0 and len(whole.comparisons.documents) == 1:
            log.warning("Warning: a batch of one has no negatives; raise --data.batch_size.")
        return vectors, whole


def _chunks(batch: ContrastBatch, size: int) -> Iterator[ContrastBatch]:
    """Each has `size` texts, with all of their windows."""
    first_rows, bounds = [0, *accumulate(batch.row_counts)], batch.host_bounds
    edges = bounds.tolist()
    for first in range(0, len(batch.row_counts), size):
        texts = slice(first, first + size)
        start, end = first_rows[first], first_rows[min(first + size, len(batch.row_counts))]
        yield replace(
            batch,
            packed=batch.packed.part(start, end, edges),
            labels=batch.labels[texts],
            texts=batch.texts[texts],
            token_counts=batch.token_counts[texts],
            row_counts=batch.row_counts[texts],
            host_bounds=bounds[start : end + 1] - bounds[start],
        )


def _global_batch(
    vectors: Tensor, batches: list[ContrastBatch], rank: int
) -> tuple[Tensor, ContrastBatch]:
    own = [(batch.comparisons, len(batch.row_counts), batch.indices) for batch in batches]
    by_rank = gather_from_ranks(own)
    if len(by_rank) > 1:
        counts = [sum(texts for _, texts, _ in each) for each in by_rank]
        vectors = _from_all_ranks(vectors, counts, rank)
    parts, texts, indices = zip(*chain.from_iterable(by_rank), strict=True)
    vectors, comparisons = Comparisons.joined(parts, texts).spread(vectors)
    return vectors, replace(batches[-1], comparisons=comparisons, indices=list(chain(*indices)))


def _from_all_ranks(vectors: Tensor, counts: list[int], rank: int) -> Tensor:
    """Every rank computes the whole loss, and passes on the gradient of its own vectors."""
    own = F.pad(vectors, (0, 0, sum(counts[:rank]), sum(counts[rank + 1 :])))
    # DDP averages over the ranks, but these parts of the gradient must add up.
    return sum_over_ranks(own.detach()) + (own - own.detach()) * len(counts)
