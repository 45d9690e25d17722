"""Communication between ranks. With one process, each function returns what it was given."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch.distributed as dist
from torch import Tensor

# Under FSDP the ranks gather each block together, so they must run the encoder equally often.
in_sharded_step = ContextVar("in_sharded_step", default=False)


def gather_from_ranks(value: Any) -> list[Any]:
    """Each rank's value, in rank order."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def sum_over_ranks(x: Tensor) -> Tensor:
    """Lightning's `reduce` begins with a barrier, which would wait for the GPU."""
    total = x.clone()
    if dist.is_available() and dist.is_initialized():
        dist.all_reduce(total)
    return total


def is_sharded(x: Tensor) -> bool:
    """Whether FSDP has spread its rows over the ranks. Importing `DTensor` would slow the start."""
    return hasattr(x, "to_local")


def own_shard(x: Any) -> Tensor:
    shard: Tensor = x.to_local() if is_sharded(x) else x
    return shard


def own_parts(shard: Tensor, weight: Tensor, parts: int) -> Sequence[Tensor]:
    """What a shard holds of each of the equal parts of `weight`'s rows, which may be nothing."""
    if not is_sharded(weight):
        return shard.view(parts, -1).unbind()
    first_row = dist.get_rank() * math.ceil(len(weight) / dist.get_world_size())
    ends = (part * len(weight) // parts - first_row for part in range(1, parts))
    return shard.tensor_split([max(end, 0) for end in ends])
