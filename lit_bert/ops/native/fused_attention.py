"""Attention over unpadded sequences."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import kernels_for, on_gpu
from lit_bert.ops.distance import DistanceScores
from lit_bert.ops.native.layout import dense, empty_like, in_chunks, parameter, seed_value
from lit_bert.ops.native.registration import Op

# Each group of sequences has its own partial sums of the tables' gradients. More groups give more
# threads work, but each is as large as the tables.
_TOKENS_PER_GROUP, _MOST_GROUPS = 512, 16


def _allocate(
    qkv: Tensor, cu_seqlens: Tensor, prefix: Tensor | None, queries: Tensor | None, *options: object
) -> tuple[Tensor, Tensor]:
    count, _, heads, dim = qkv.shape
    count = count if queries is None else queries.shape[0]
    stats = qkv.new_empty(size=(count, heads, 2), dtype=torch.float32)
    return qkv.new_empty(size=(count, heads, dim)), stats


def _kernel_layout(x: Tensor) -> Tensor:
    """Return `x` in a layout that the kernel can read. On a GPU this may pad the heads."""
    return in_chunks(x) if on_gpu(x) else dense(x)


def _without_padding(x: Tensor, dim: int) -> Tensor:
    return x if x.shape[-1] == dim else x[..., :dim].clone(memory_format=torch.contiguous_format)


def _in_range(queries: Tensor, qkv: Tensor) -> Tensor:
    """Clamp the indices on a GPU, where they are unchecked and a bad one is a fatal CUDA error."""
    return queries.clamp(0, len(qkv) - 1) if on_gpu(qkv) else queries


def _inputs(
    qkv: Tensor,
    cu_seqlens: Tensor,
    prefix: Tensor | None,
    queries: Tensor | None,
    relative: Tensor | None,
) -> tuple[Tensor | None, ...]:
    q = None if queries is None else qkv[:, 0].index_select(0, _in_range(queries, qkv))
    table = None if relative is None else _kernel_layout(relative)
    return qkv, q, dense(cu_seqlens), dense(prefix), dense(queries), table


def _scratch(kernels: Any, stats: Tensor, relative: Tensor | None, backward: bool) -> Tensor | None:
    floats = kernels.attention_scratch(0 if relative is None else len(relative), backward)
    return stats.new_empty(size=(*stats.shape[:2], floats)) if floats else None


def _terms(
    buckets: Tensor | None,
    bias: Tensor | None,
    key_table: Tensor | None,
    query_table: Tensor | None,
    dim: int,
) -> tuple[Tensor | None, tuple[Tensor | None, ...], float]:
    """Return the buckets, the tables and the scale, as the kernels take them."""
    if buckets is None:
        return None, (None, None, None), dim**-0.5
    products = DistanceScores(buckets, bias, key_table, query_table).products
    tables = parameter(bias), dense(key_table), dense(query_table)
    return dense(buckets), tables, (products * dim) ** -0.5


@Op
def attention(
    qkv: Tensor,
    cu_seqlens: Tensor,
    prefix: Tensor | None,
    queries: Tensor | None,
    relative: Tensor | None,
    dropout: float,
    seed: Tensor | None,
    window: int | None = None,
    buckets: Tensor | None = None,
    bias: Tensor | None = None,
    key_table: Tensor | None = None,
    query_table: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the output, and each query's softmax statistics for the backward pass."""
    dim, kernels = qkv.shape[3], kernels_for(qkv)
    qkv = _kernel_layout(qkv)
    out, stats = _allocate(qkv, cu_seqlens, prefix, queries)
    scratch = _scratch(kernels, stats, relative, backward=False)
    tensors = (*_inputs(qkv, cu_seqlens, prefix, queries, relative), out, stats, scratch)
    terms = _terms(buckets, bias, key_table, query_table, dim)
    kernels.attention_forward(tensors, *terms, window, dropout, seed_value(seed))
    return _without_padding(out, dim), stats


@Op
def attention_backward(
    qkv: Tensor,
    cu_seqlens: Tensor,
    prefix: Tensor | None,
    queries: Tensor | None,
    relative: Tensor | None,
    seed: Tensor | None,
    out: Tensor,
    stats: Tensor,
    grad_out: Tensor,
    dropout: float,
    window: int | None = None,
    buckets: Tensor | None = None,
    bias: Tensor | None = None,
    key_table: Tensor | None = None,
    query_table: Tensor | None = None,
) -> list[Tensor]:
    """Return the gradients of `qkv`, and of the tables that were given."""
    dim, kernels = qkv.shape[3], kernels_for(qkv)
    qkv, out, grad_out = map(_kernel_layout, (qkv, out, grad_out))
    grad_qkv = empty_like(qkv)
    grad_queries = None if queries is None else empty_like(out)
    scratch = _scratch(kernels, stats, relative, backward=True)
    tensors = (*_inputs(qkv, cu_seqlens, prefix, queries, relative), out, stats, scratch)
    tables = (bias, key_table, query_table)
    groups = max(1, min(cu_seqlens.shape[0] - 1, qkv.shape[0] // _TOKENS_PER_GROUP, _MOST_GROUPS))
    partials = [None if x is None else stats.new_zeros(groups, *x.shape) for x in tables]
    grads = (partials, groups, grad_out, grad_queries, grad_qkv)
    terms = _terms(buckets, *tables, dim)
    kernels.attention_backward(tensors, *terms, window, dropout, seed_value(seed), *grads)
    if queries is not None and grad_queries is not None:
        grad_qkv[:, 0].zero_()[_in_range(queries, qkv)] = grad_queries
    pairs = zip(partials, tables, strict=True)
    grad_tables = [
        sums.sum(0).to(x.dtype) for sums, x in pairs if sums is not None and x is not None
    ]
    return [_without_padding(grad_qkv, dim), *grad_tables]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.dropout, seed, ctx.window = inputs[:8]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # This avoids a zero gradient for the statistics.
    ctx.save_for_backward(*tensors, seed, *output, *inputs[8:])


def _backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_out is None:
        return (None,) * 12
    saved = ctx.saved_tensors
    inputs, terms = saved[:8], saved[8:]
    grads = iter(attention_backward(*inputs, grad_out, ctx.dropout, ctx.window, *terms))
    return next(grads), *[None] * 8, *(None if x is None else next(grads) for x in terms[1:])


def _allocate_grads(qkv: Tensor, *arguments: Any) -> list[Tensor]:
    return [empty_like(x) for x in (qkv, *arguments[11:]) if x is not None]


attention.register_fake(_allocate)
attention.register_autograd(_backward, setup_context=_save)
attention_backward.register_fake(_allocate_grads)
