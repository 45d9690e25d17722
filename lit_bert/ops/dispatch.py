"""Follows autocast and picks a backend, for the ops that every layer of the model calls.

The model calls these directly, because its own tensors need none of the public ops' checks. On a
GPU, a step waits for this Python code more than for the kernels, so it does as little as it can.
"""

from torch import Tensor

from lit_bert.ops import native, stock
from lit_bert.ops.backend import BY_DISTANCE, fallback, use_kernels
from lit_bert.ops.distance import DistanceScores
from lit_bert.ops.linear import autocast
from lit_bert.ops.reference import draw_seeds


def attention(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_len: int,
    prefix: Tensor | None,
    dropout: float,
    queries: Tensor | None,
    relative: Tensor | None,
    plans: stock.Plans | None = None,
    seed: Tensor | None = None,
    window: int | None = None,
    by_distance: DistanceScores | None = None,
) -> Tensor:
    """Layers that pass the same batch and the same `plans` share the indices that are built."""
    qkv = autocast(qkv)
    relative = None if relative is None else relative.to(qkv.dtype)
    seed = draw_seeds() if dropout and seed is None else seed
    options = (prefix, queries, relative, dropout, seed, window)
    if by_distance is not None:
        by_distance = by_distance.with_tables_in(qkv.dtype)
    if use_kernels(qkv, "attention" if by_distance is None else BY_DISTANCE):
        return native.attention(qkv, cu_seqlens, *options, *(by_distance or ()))[0]  # type: ignore[no-any-return]
    if (backend := fallback(qkv)) is stock:
        return stock.attention(qkv, cu_seqlens, max_len, *options, plans, by_distance)
    return backend.attention(qkv, cu_seqlens, max_len, *options, by_distance)  # type: ignore[no-any-return]


def rotate(qkv: Tensor, table: Tensor, adjacent: bool = False, values: bool = False) -> Tensor:
    qkv = autocast(qkv)
    if use_kernels(qkv, "rotate"):
        return native.rotate(qkv, table, adjacent, values, False)  # type: ignore[no-any-return]
    return fallback(qkv).rotate(qkv, table, adjacent, values)  # type: ignore[no-any-return]


def add_layer_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    gamma: Tensor,
    beta: Tensor | None,
    eps: float,
    dropout: float,
    seed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the output, and the sum before normalization, which is GPT-2's next residual."""
    if x.dim() != 2:
        residual = None if residual is None else as_rows(residual)
        out, total = add_layer_norm(as_rows(x), bias, residual, gamma, beta, eps, dropout, seed)
        return out.view(x.shape), total.view(x.shape)
    x = autocast(x)
    if residual is not None and residual.dtype != x.dtype:
        residual = autocast(residual)
    backend = native if use_kernels(x, "add_layer_norm") else fallback(x)
    seed = draw_seeds() if dropout and seed is None else seed
    return backend.add_layer_norm(x, bias, residual, gamma, beta, eps, dropout, seed)[:2]  # type: ignore[no-any-return]


def bias_activation(x: Tensor, bias: Tensor | None, activation: str, gated: bool = False) -> Tensor:
    if x.dim() != 2:
        out = bias_activation(as_rows(x), bias, activation, gated)
        return out.view(*x.shape[:-1], out.shape[1])
    x = autocast(x)
    backend = native if use_kernels(x, "bias_activation") else fallback(x)
    return backend.bias_activation(x, bias, activation, gated)  # type: ignore[no-any-return]


def as_rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(-1, x.shape[-1])
