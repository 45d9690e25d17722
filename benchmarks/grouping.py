"""Makes the tuned baseline's batches: grouped by length, with as many tokens as ours."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from transformers.trainer_pt_utils import LengthGroupedSampler

from lit_bert.data.batch import Batch, Row, collate

Item = TypeVar("Item")


def grouped_like(wanted: Sequence[Row], epoch: Sequence[Row], size: int) -> list[Batch]:
    """Pick batches of `epoch`, made by transformers' sampler, with about the lengths of `wanted`.

    Grouping only the few timed sequences would leave far more padding than a real run has. So they
    are sorted into batches, and each is replaced by the sampler's batch that is nearest in tokens.
    """
    lengths = [len(row.ids) for row in epoch]
    random = torch.Generator().manual_seed(0)
    order = list(LengthGroupedSampler(size, lengths=lengths, generator=random))
    groups = [group for group in in_batches(order, size) if len(group) == size] or [order]
    chosen = [
        min(groups, key=lambda group: abs(sum(lengths[i] for i in group) - sum(like)))
        for like in in_batches(sorted((len(row.ids) for row in wanted), reverse=True), size)
    ]
    return [collate([epoch[index] for index in group], group) for group in chosen]


def in_batches(items: list[Item], size: int) -> list[list[Item]]:
    return [items[first : first + size] for first in range(0, len(items), size)]
