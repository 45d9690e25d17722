"""The key-value cache."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_bert.ops import dispatch
from lit_bert.ops.stock import Plans
from lit_bert.packed import Packed


class KeyValueCache:
    """Stores `capacity` slots for each sequence in each layer.

    Attention treats all slots as one full sequence, and the new tokens as its queries. The prefix
    mask hides the slots that are still empty, so decoding needs no kernel of its own.
    """

    def __init__(self, prefix: Tensor, capacity: int) -> None:
        self.prefix = prefix
        self.capacity = capacity
        self.layers: list[Tensor] = []  # Each is [sequences, capacity, 3, heads, dim].

    def attention(self, rows: Packed, relative: Tensor | None) -> Callable[..., Tensor]:
        """The attention of one forward pass. It stores a layer's new tokens, and attends to all."""
        count, capacity, prefix = len(self.prefix), self.capacity, self.prefix
        slots = rows.row_of_token * capacity + rows.positions
        starts = torch.arange(count + 1, dtype=torch.int32, device=slots.device) * capacity
        plans: Plans = {}

        def attend(qkv: Tensor, layer: int, queries: Tensor | None, **options: Any) -> Tensor:
            if layer == len(self.layers):
                self.layers.append(qkv.new_zeros(count, capacity, *qkv.shape[1:]))
            stored = self.layers[layer].flatten(0, 1)
            stored.index_copy_(0, slots, qkv)
            wanted = slots if queries is None else slots[queries]
            options |= {"queries": wanted, "relative": relative, "plans": plans}
            return dispatch.attention(stored, starts, capacity, prefix, **options)

        return attend

    def keep(self, rows: list[int]) -> None:
        """Keep the sequences with these indices, which may drop, repeat or reorder them."""
        if rows == list(range(len(self.prefix))):
            return
        self.prefix = self.prefix[rows]
        for layer, stored in enumerate(self.layers):
            self.layers[layer] = stored[rows]
