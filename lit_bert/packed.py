"""Rows of tokens laid end to end: what the data hands to the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

IGNORE = -100
"""The label of a position that is not in the loss."""


@dataclass
class Packed:
    """A batch with no padding."""

    ids: Tensor  # [tokens] int64
    segments: Tensor  # [tokens] int64
    positions: Tensor  # [tokens] int64, from 0 in each row
    cu_seqlens: Tensor  # [rows + 1] int32
    max_len: int
    prefix: Tensor | None = None  # [rows] int32; see `ops.attention`
    prompt_lengths: Tensor | None = None  # [rows] int64: the first tokens, which are not pooled

    @property
    def starts(self) -> Tensor:
        """The index of each row's first token."""
        return self.cu_seqlens[:-1].long()

    @property
    def ends(self) -> Tensor:
        """The index of each row's last token."""
        return self.cu_seqlens[1:].long() - 1

    @property
    def lengths(self) -> Tensor:
        return self.cu_seqlens.diff().long()

    def parts(self, most_tokens: int, host_bounds: Sequence[int] = ()) -> Iterator["Packed"]:
        """The same rows in smaller batches. Given a copy of `cu_seqlens`, it waits for no GPU."""
        step, edges = max(1, most_tokens // self.max_len), host_bounds or self.cu_seqlens.tolist()
        for first in range(0, len(edges) - 1, step):
            yield self.part(first, min(first + step, len(edges) - 1), edges)

    def part(self, first: int, end: int, host_bounds: Sequence[int]) -> "Packed":
        """The rows from `first` up to `end`."""
        bounds = self.cu_seqlens[first : end + 1]
        tokens = slice(host_bounds[first], host_bounds[end])
        by_token = self.ids[tokens], self.segments[tokens], self.positions[tokens]
        prefix, prompts = (
            x if x is None else x[first:end] for x in (self.prefix, self.prompt_lengths)
        )
        return Packed(*by_token, bounds - bounds[0], self.max_len, prefix, prompts)

    @property
    def row_of_token(self) -> Tensor:
        return torch.repeat_interleave(self.lengths, output_size=len(self.ids))
