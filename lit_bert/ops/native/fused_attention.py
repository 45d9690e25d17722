"""Attention over unpadded sequences."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import kernels_for, on_gpu
from lit_bert.ops.native.layout import dense, empty_like, in_chunks, seed_value
from lit_bert.ops.native.registration import Op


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
) -> tuple[Tensor, Tensor]:
    """Return the output, and each query's softmax statistics for the backward pass."""
    dim, kernels = qkv.shape[3], kernels_for(qkv)
    qkv = _kernel_layout(qkv)
    out, stats = _allocate(qkv, cu_seqlens, prefix, queries)
    scratch = _scratch(kernels, stats, relative, backward=False)
    tensors = (*_inputs(qkv, cu_seqlens, prefix, queries, relative), out, stats, scratch)
    kernels.attention_forward(tensors, dim**-0.5, window, dropout, seed_value(seed))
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
) -> Tensor:
    dim, kernels = qkv.shape[3], kernels_for(qkv)
    qkv, out, grad_out = map(_kernel_layout, (qkv, out, grad_out))
    grad_qkv = empty_like(qkv)
    grad_queries = None if queries is None else empty_like(out)
    scratch = _scratch(kernels, stats, relative, backward=True)
    tensors = (*_inputs(qkv, cu_seqlens, prefix, queries, relative), out, stats, scratch)
    grads = (grad_out, grad_queries, grad_qkv)
    kernels.attention_backward(tensors, dim**-0.5, window, dropout, seed_value(seed), *grads)
    if queries is not None and grad_queries is not None:
        grad_qkv[:, 0].zero_()[_in_range(queries, qkv)] = grad_queries
    return _without_padding(grad_qkv, dim)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.dropout, seed, ctx.window = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # This avoids a zero gradient for the statistics.
    ctx.save_for_backward(*tensors, seed, *output)


def _backward(ctx: Any, grad_out: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_out is None:
        return (None,) * 8
    return attention_backward(*ctx.saved_tensors, grad_out, ctx.dropout, ctx.window), *[None] * 7


attention.register_fake(_allocate)
attention.register_autograd(_backward, setup_context=_save)
attention_backward.register_fake(lambda qkv, *_: empty_like(qkv))
