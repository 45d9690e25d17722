"""Attention over unpadded rows."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.backend import extension
from lit_bert.ops.native.layout import dense, empty_like


def _allocate(
    qkv: Tensor, cu_seqlens: Tensor, prefix: Tensor | None, queries: Tensor | None, *_: object
) -> tuple[Tensor, Tensor]:
    count, (heads, dim) = (qkv if queries is None else queries).shape[0], qkv.shape[2:]
    return qkv.new_empty(count, heads, dim), qkv.new_empty(count, heads, 2, dtype=torch.float32)


def _inputs(
    qkv: Tensor,
    cu_seqlens: Tensor,
    prefix: Tensor | None,
    queries: Tensor | None,
    relative: Tensor | None,
) -> tuple[Tensor | None, ...]:
    q, k, v = dense(qkv).unbind(1)
    q = q if queries is None else q[queries].contiguous()
    return q, k, v, dense(cu_seqlens), dense(prefix), dense(queries), dense(relative)


@torch.library.custom_op("lit_bert::attention", mutates_args=(), device_types="cpu")
def attention(
    qkv: Tensor,
    cu_seqlens: Tensor,
    prefix: Tensor | None,
    queries: Tensor | None,
    relative: Tensor | None,
    dropout: float,
    seed: Tensor,
) -> tuple[Tensor, Tensor]:
    """The output, and each query's softmax statistics for the backward pass."""
    inputs = _inputs(qkv, cu_seqlens, prefix, queries, relative)
    out, stats = _allocate(qkv, cu_seqlens, prefix, queries)
    extension.attention_forward(*inputs, out, stats, dropout, int(seed))
    return out, stats


@torch.library.custom_op("lit_bert::attention_backward", mutates_args=(), device_types="cpu")
def attention_backward(
    qkv: Tensor,
    cu_seqlens: Tensor,
    prefix: Tensor | None,
    queries: Tensor | None,
    relative: Tensor | None,
    seed: Tensor,
    out: Tensor,
    stats: Tensor,
    grad_out: Tensor,
    dropout: float,
) -> Tensor:
    grad_qkv = empty_like(qkv)
    grad_q, grad_k, grad_v = grad_qkv.unbind(1)
    grad_queries = grad_q if queries is None else empty_like(out)
    forward = (*_inputs(qkv, cu_seqlens, prefix, queries, relative), out, stats, dropout, int(seed))
    extension.attention_backward(*forward, dense(grad_out), grad_queries, grad_k, grad_v)
    if queries is not None:
        grad_q.zero_()[queries] = grad_queries
    return grad_qkv


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.dropout, seed = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*tensors, seed, *output)


def _backward(ctx: Any, grad_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return attention_backward(*ctx.saved_tensors, grad_out, ctx.dropout), *[None] * 6


attention.register_fake(_allocate)
attention.register_autograd(_backward, setup_context=_save)
attention_backward.register_fake(lambda qkv, *_: empty_like(qkv))
