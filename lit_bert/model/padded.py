"""Padded batches, for ONNX export. B is the batch size, and L is the padded length."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from lit_bert.ops import DistanceScores
from lit_bert.ops.mask import is_visible
from lit_bert.ops.reference import rescore
from lit_bert.packed import Packed


@dataclass(kw_only=True)
class Padded(Packed):
    """Treats all B * L positions as tokens, so only attention and pooling handle padding."""

    mask: Tensor  # [B, L] bool: the real tokens, with padding before or after them

    @classmethod
    def of(cls, ids: Tensor, segments: Tensor, mask: Tensor, prefix: Tensor | None = None) -> Self:
        rows, length = ids.shape
        positions = (mask.long().cumsum(1) - 1).clamp(min=0)
        bounds = torch.arange(rows + 1, device=ids.device) * length
        flat = ids.flatten(), segments.flatten(), positions.flatten()
        return cls(*flat, bounds, length, prefix, mask=mask)

    @property
    def starts(self) -> Tensor:
        return self.cu_seqlens[:-1] + self.mask.int().argmax(1)

    @property
    def ends(self) -> Tensor:
        return self.starts + self.lengths - 1

    @property
    def lengths(self) -> Tensor:
        """A sequence that is all padding counts as one token, so that its outputs are finite."""
        return self.mask.sum(1).clamp(min=1)

    @property
    def row_of_token(self) -> Tensor:
        return torch.arange(self.ids.shape[0], device=self.ids.device) // self.max_len

    def by_row(self, x: Tensor) -> Tensor:
        """Reshape `[B * L, ...]` to `[B, L, ...]`."""
        return x.reshape(*self.mask.shape, *x.shape[1:])

    def pool(self, hidden: Tensor, pooling: Literal["mean", "max"]) -> Tensor:
        hidden = self.by_row(hidden)
        real = self.mask[..., None]
        if pooling == "mean":
            return (hidden * real).sum(1) / self.lengths[:, None]
        return torch.where(real, hidden, _lowest(hidden)).amax(1)

    def attention(self, prefix: Tensor | None, relative: Tensor | None) -> Callable[..., Tensor]:
        """Return the equivalent of `ops.attention` for this padded batch, without dropout."""
        masks: dict[int | None, Tensor] = {}  # For each window.
        if relative is not None:
            reach = len(relative) // 2
            indices = torch.arange(self.max_len, device=relative.device)
            distances = (indices - indices[:, None]).clamp(-reach, reach)
            relative = relative[distances + reach]  # [queries, keys, dim]

        def attend(
            qkv: Tensor,
            queries: Tensor | None,
            window: int | None = None,
            by_distance: DistanceScores | None = None,
            **_: object,
        ) -> Tensor:
            if window not in masks:
                masks[window] = self._visible(prefix, window)
            q, k, v = self.by_row(qkv).permute(2, 0, 3, 1, 4).unbind()  # [B, heads, L, dim]
            scores = q @ k.mT
            if relative is not None:
                scores = scores + torch.einsum("bhqd,qkd->bhqk", q, relative)
            if by_distance is None:
                scores = scores / math.sqrt(q.shape[-1])
            else:
                scores = rescore(scores, q, k, by_distance)
            probs = torch.where(masks[window], scores, _lowest(scores)).softmax(-1)
            out: Tensor = probs @ v
            if relative is not None:
                out = out + torch.einsum("bhqk,qkd->bhqd", probs, relative)
            out = out.transpose(1, 2).flatten(0, 1)
            return out if queries is None else out[queries]

        return attend

    def _visible(self, prefix: Tensor | None, window: int | None) -> Tensor:
        """`[B, heads, queries, keys]`, once broadcast."""
        real = self.mask[:, None, None, :]
        if prefix is None and window is None:
            return real
        keys = self.by_row(self.positions)[:, None, None, :]
        prefix = (self.lengths if prefix is None else prefix)[:, None, None, None]
        return real & is_visible(keys.mT, keys, prefix, window)


def _lowest(x: Tensor) -> float:
    """The value of masked scores. With minus infinity, an all-padding sequence would give NaN."""
    return torch.finfo(x.dtype).min
