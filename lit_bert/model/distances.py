"""The table by distance that all layers of MPNet or DeBERTa share."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.model.architecture import Architecture
from lit_bert.model.layers import AddNorm, first_outputs, new_weight
from lit_bert.ops import DistanceScores
from lit_bert.transfer import to_device


class DistanceRows(NamedTuple):
    """The rows of the table that one batch can reach."""

    buckets: Tensor  # The row of each distance; see `DistanceScores`.
    table: Tensor
    heads: int | None = None  # For DeBERTa's table, which is projected. MPNet's is used as it is.
    dropout: float = 0.0

    def scores(self, qkv: nn.Module, training: bool) -> DistanceScores:
        """DeBERTa turns the table into queries and keys with each block's own `qkv` layer."""
        if self.heads is None:
            return DistanceScores(self.buckets, bias=self.table)
        table, width = F.dropout(self.table, self.dropout, training), self.table.shape[1]
        projected = first_outputs(qkv, table, 2 * width)
        queries, keys = projected.view(-1, 2, self.heads, width // self.heads).unbind(1)
        return DistanceScores(self.buckets, key_table=keys, query_table=queries)


class Distances(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        count, reach = architecture.position_buckets, architecture.max_distance
        distances = torch.arange(-reach, reach + 1, device="cpu")  # From the query to the key.
        self.norm: AddNorm | None = None
        if architecture.is_disentangled:
            buckets = _deberta_buckets(distances, count, reach)
            shape = 2 * (count or reach), architecture.hidden_size
            if architecture.distance_norm:
                self.norm = AddNorm(architecture)
        else:
            buckets = _mpnet_buckets(distances, count, reach)
            shape = count, architecture.heads
        self.table = new_weight(*shape, architecture.init_std)
        # As constants. Another device or runtime could round a logarithm into the next bucket.
        self.buckets: list[int] = buckets.tolist()

    def forward(self, length: int) -> DistanceRows:
        """Each of DeBERTa's layers projects the table, so short rows get only their part of it."""
        shape, buckets, table = self.architecture, self.buckets, self.table
        if not torch.compiler.is_compiling():  # One graph serves every length.
            beyond = max(shape.max_distance - max(length - 1, 0), 0)
            buckets = buckets[beyond : len(buckets) - beyond]
        first, last = min(buckets), max(buckets)
        rows = table[first : last + 1]
        indices = to_device(torch.tensor(buckets, dtype=torch.int32) - first, table.device)
        if not shape.is_disentangled:
            return DistanceRows(indices, rows)
        rows = self.norm(rows)[0] if self.norm else rows
        return DistanceRows(indices, rows, shape.heads, shape.hidden_dropout)


# The two rules work in fp32 and in transformers' order, which decides the edges of the buckets.


def _mpnet_buckets(distances: Tensor, count: int, reach: int) -> Tensor:
    """Each side has half of the buckets, and half of those hold one distance each."""
    side, exact, size = count // 2, count // 4, distances.abs()
    steps = (size.clamp(min=exact).float() / exact).log() / math.log(reach / exact) * (side - exact)
    far = (exact + steps.long()).clamp(max=side - 1)
    return torch.where(size < exact, size, far) + side * (distances > 0)


def _deberta_buckets(distances: Tensor, count: int, reach: int) -> Tensor:
    """Each side has `count` buckets, and half of them hold one distance each."""
    exact, size, side = count // 2, distances.abs(), count or reach
    if count:
        span = torch.tensor((reach - 1) / exact, dtype=torch.float32, device="cpu").log()
        steps = (size.clamp(min=exact).float() / exact).log() / span * (exact - 1)
        size = torch.where(size <= exact, size, exact + steps.ceil().long())
    return (side - size * distances.sign()).clamp(0, 2 * side - 1)
