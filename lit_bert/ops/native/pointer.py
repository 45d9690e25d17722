"""GlobalPointer's loss and decoding on the CPU. The backward pass computes the scores again."""

import math
from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import CPU
from lit_bert.ops.native.layout import dense, empty_like
from lit_bert.ops.native.registration import Op


def _inputs(qk: Tensor, bias: Tensor, cu_seqlens: Tensor, *band: int) -> tuple[object, ...]:
    return dense(qk), bias.permute(1, 2, 0).contiguous(), dense(cu_seqlens), *band


def _sorted_cells(gold: Tensor, cu_seqlens: Tensor, tokens: int) -> Tensor:
    row, kind, start, end = gold.T
    first = cu_seqlens[row]
    return torch.sort((kind * tokens + first + start) * tokens + first + end).values


def _allocate_terms(bias: Tensor, cu_seqlens: Tensor) -> Tensor:
    return bias.new_empty(cu_seqlens.shape[0] - 1, bias.shape[1], 2)


@Op
def pointer_loss(
    qk: Tensor, bias: Tensor, cu_seqlens: Tensor, gold: Tensor, low: int, high: int
) -> tuple[Tensor, Tensor]:
    """Return the summed loss, and its two terms for each row and type."""
    terms, cells = _allocate_terms(bias, cu_seqlens), _sorted_cells(gold, cu_seqlens, len(qk))
    CPU.pointer_loss(_inputs(qk, bias, cu_seqlens, low, high), cells, terms)
    return terms.sum(), terms


@pointer_loss.register_fake
def _(qk: Tensor, bias: Tensor, cu_seqlens: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return bias.new_empty(()), _allocate_terms(bias, cu_seqlens)


def _allocate_gradients(qk: Tensor, bias: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    """The bias has its tokens last, so that threads with different types share no cache line."""
    return empty_like(qk), bias.new_zeros(bias.shape[1], 2, bias.shape[0])


@Op
def pointer_loss_backward(
    qk: Tensor,
    bias: Tensor,
    cu_seqlens: Tensor,
    gold: Tensor,
    terms: Tensor,
    grad_total: Tensor,
    low: int,
    high: int,
) -> tuple[Tensor, Tensor]:
    grads, cells = _allocate_gradients(qk, bias), _sorted_cells(gold, cu_seqlens, len(qk))
    inputs = _inputs(qk, bias, cu_seqlens, low, high)
    CPU.pointer_backward(inputs, cells, dense(terms), float(grad_total), *grads)
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.band = inputs[4:]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:4], output[1])


def _backward(ctx: Any, grad_total: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    grad_qk, grad_bias = pointer_loss_backward(*ctx.saved_tensors, grad_total, *ctx.band)
    return grad_qk, grad_bias.permute(2, 0, 1), *[None] * 4


pointer_loss.register_autograd(_backward, setup_context=_save)
pointer_loss_backward.register_fake(_allocate_gradients)


def _allocate_best(
    qk: Tensor, bias: Tensor, cu_seqlens: Tensor, threshold: float, limit: int, *_: int
) -> tuple[Tensor, Tensor]:
    scores = bias.new_full((cu_seqlens.shape[0] - 1, limit), -math.inf)
    return scores, torch.zeros_like(scores, dtype=torch.int64)


@Op
def pointer_decode(
    qk: Tensor,
    bias: Tensor,
    cu_seqlens: Tensor,
    threshold: float,
    limit: int,
    low: int,
    high: int,
    max_len: int,
) -> tuple[Tensor, Tensor]:
    best = _allocate_best(qk, bias, cu_seqlens, threshold, limit)
    CPU.pointer_decode(_inputs(qk, bias, cu_seqlens, low, high), threshold, max_len, *best)
    return best


pointer_decode.register_fake(_allocate_best)
