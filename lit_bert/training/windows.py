"""Runs a model on all windows of a batch in bounded memory, and pools each example's windows."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from lit_bert.data.batch import Batch, batch_of
from lit_bert.model.recompute import recomputed
from lit_bert.training.distributed import in_sharded_step

_FEWEST_TOKENS = 4096  # In a part. Smaller ones would be slow.
MOST_TOKENS = 16384  # In a part, in evaluation and prediction.


def in_parts(compute: Callable[[Batch], Tensor], batch: Batch, by_token: bool = False) -> Tensor:
    """`compute(batch)`, in at most the memory that one row for each example would take.

    Its result has an entry for each row, or for each token. In training, only the last part keeps
    its activations. The backward pass recomputes the others.
    """
    # An export's batch has no examples, and FSDP's ranks must all make as many passes.
    if not batch.row_counts or in_sharded_step.get():
        return compute(batch)
    most_tokens = max(_FEWEST_TOKENS, len(batch.row_counts) * batch.packed.max_len)
    if not torch.is_grad_enabled():
        most_tokens = min(most_tokens, MOST_TOKENS)
    if len(batch.packed.ids) <= most_tokens:
        return compute(batch)
    rows = batch.packed.parts(most_tokens, batch.host_bounds.tolist())
    *parts, last = (batch_of(each, batch.target_positions[:0]) for each in rows)
    run = partial(without_activations, compute) if torch.is_grad_enabled() else compute
    outputs = chain(map(run, parts), map(compute, [last]))
    return _concatenated(outputs, sum(batch.token_counts if by_token else batch.row_counts))


def _concatenated(parts: Iterator[Tensor], length: int) -> Tensor:
    """A list for `torch.cat` would lie scattered over the heap, and keep gigabytes from reuse."""
    first, end = next(parts), 0
    whole = first.new_empty(length, *first.shape[1:])
    for part in chain([first], parts):
        whole[end : end + len(part)] = part
        end += len(part)
    return whole


def without_activations(compute: Callable[[Batch], Tensor], part: Batch) -> Tensor:
    """`compute(part)`. The backward pass computes its activations again."""
    # Given no tensor, `checkpoint` would not restore a GPU's generator, and dropout would differ.
    outputs: Tensor = recomputed(lambda _: compute(part), (part.packed.ids,))
    return outputs


def pool_by_example(pool: Callable[[Tensor], Tensor], outputs: Tensor, batch: Batch) -> Tensor:
    """From `[rows, ...]` to `[examples, ...]`. `pool` gets the rows of one example."""
    if not batch.has_windows:
        return outputs
    return torch.stack(list(map(pool, torch.split(outputs.float(), batch.row_counts))))
