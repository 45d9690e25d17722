"""Learnt terms of the attention scores that depend on the distance from the query to the key."""

from typing import NamedTuple

import torch
from torch import Tensor


class DistanceScores(NamedTuple):
    """MPNet's bias, and DeBERTa's disentangled scores. Each of the three tables is optional.

    Query `i` and key `j` have the bucket `b = buckets[clamp(j - i, -reach, reach) + reach]`.
    In each head, their score is

        (q[i] @ k[j] + q[i] @ key_table[b] + k[j] @ query_table[b]) / sqrt(products * dim) + bias[b]
    """

    buckets: Tensor  # int32 [2 * reach + 1]
    bias: Tensor | None = None  # [buckets, heads]
    key_table: Tensor | None = None  # [buckets, heads, dim]
    query_table: Tensor | None = None  # [buckets, heads, dim]

    @property
    def products(self) -> int:
        """The number of dot products in a score."""
        return 1 + (self.key_table is not None) + (self.query_table is not None)

    def with_tables_in(self, dtype: torch.dtype) -> "DistanceScores":
        """Cast the two tables that are multiplied. The bias keeps its precision."""
        tables = (None if x is None else x.to(dtype) for x in (self.key_table, self.query_table))
        return DistanceScores(self.buckets, self.bias, *tables)
