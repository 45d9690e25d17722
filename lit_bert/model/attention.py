"""How each layer attends: which keys it sees, and how it knows their positions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lit_bert import ops
from lit_bert.model.architecture import Architecture
from lit_bert.model.cache import KeyValueCache
from lit_bert.model.padded import Padded
from lit_bert.ops import checks, dispatch
from lit_bert.packed import Packed

# It takes `qkv`, and by name `queries`, `dropout`, `seed` and `by_distance`.
Attend = Callable[..., Tensor]


def attention_by_layer(
    architecture: Architecture, rows: Packed, at: Tensor | None, cache: KeyValueCache | None
) -> list[Attend]:
    """The attention of one forward pass. Layers of one kind share their tables."""
    attend, layers = _masked(architecture, rows, at, cache), range(architecture.layers)
    by_layer = [_rotated(attend, architecture, rows, architecture.rotary_base)] * len(layers)
    if architecture.window:
        in_window = partial(attend, window=architecture.window)
        local = _rotated(in_window, architecture, rows, architecture.local_base)
        by_layer = [local if architecture.is_local(n) else by_layer[n] for n in layers]
    return [partial(by_layer[n], layer=n) for n in layers] if cache else by_layer


def _masked(
    architecture: Architecture, rows: Packed, at: Tensor | None, cache: KeyValueCache | None
) -> Attend:
    relative = None
    if reach := architecture.relative_positions:
        relative = relative_table(reach, architecture.head_size, rows.ids.device)
    if cache:
        return cache.attention(rows, relative)
    prefix = rows.prefix
    if prefix is None and architecture.causal:
        prefix = torch.zeros_like(rows.cu_seqlens[1:])
    if isinstance(rows, Padded):
        return rows.attention(prefix, relative)
    checks.check_rows(rows.ids, rows.cu_seqlens, rows.max_len, prefix, at)
    return partial(
        dispatch.attention,
        cu_seqlens=rows.cu_seqlens,
        max_len=rows.max_len,
        prefix=prefix,
        relative=relative,
        plans={},
    )


def _rotated(attend: Attend, architecture: Architecture, rows: Packed, base: float) -> Attend:
    if architecture.rotary == "none":
        return attend
    dim, stretch = architecture.head_size, architecture.rotary_stretch
    table = ops.rotary_table(rows.positions, dim, base, stretch)
    adjacent, values = architecture.rotary == "adjacent", architecture.rotary_values

    def attend_rotated(qkv: Tensor, **options: Any) -> Tensor:
        return attend(dispatch.rotate(qkv, table, adjacent, values), **options)

    return attend_rotated


def relative_table(reach: int, dim: int, device: torch.device) -> Tensor:
    """NEZHA's sines and cosines, interleaved, for the distances from `-reach` to `reach`.

    The angle is that of the row's number, not of the distance: the released weights need this.
    """
    columns = torch.arange(dim, device=device)
    angles = torch.arange(2 * reach + 1, device=device)[:, None] / 10000 ** (columns // 2 * 2 / dim)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())
