"""A CRF's loss and best path. The loss's gradients are ready when its forward pass ends."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import kernels_for
from lit_bert.ops.native.layout import dense, empty_like
from lit_bert.ops.native.registration import Op


def _allocate_gradients(
    emissions: Tensor, cu_seqlens: Tensor, differentiate: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the emissions, of each sequence's start and end, and of `transitions.T`."""
    (tokens, tags), rows = emissions.shape, cu_seqlens.shape[0] - 1
    return (
        emissions.new_empty((tokens, tags) if differentiate else 0),
        emissions.new_zeros((rows, 2, tags) if differentiate else 0),
        emissions.new_zeros((tags, tags) if differentiate else 0),
    )


@Op
def crf_loss(
    emissions: Tensor,
    cu_seqlens: Tensor,
    start: Tensor,
    transitions: Tensor,
    end: Tensor,
    tags: Tensor,
    differentiate: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the summed loss and its three gradients."""
    inputs = tuple(map(dense, (emissions, cu_seqlens, start, transitions, end)))
    scratch = emissions.new_empty(len(tags), 3, len(start))
    losses = emissions.new_empty(len(cu_seqlens) - 1)
    grads = _allocate_gradients(emissions, cu_seqlens, differentiate)
    kernels_for(emissions).crf_loss(
        inputs, dense(tags), dense(transitions.T), scratch, losses, *grads, differentiate
    )
    return losses.sum(), *grads


@crf_loss.register_fake
def _(emissions: Tensor, cu_seqlens: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return emissions.new_empty(()), *_allocate_gradients(emissions, cu_seqlens, rest[-1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, grad_total: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad_total is None:
        return (None,) * 7
    emissions, edges, incoming = (grad * grad_total for grad in ctx.saved_tensors)
    start, end = edges.sum(0)
    return emissions, None, start, incoming.T, end, None, None


crf_loss.register_autograd(_backward, setup_context=_save)


def _allocate_path(emissions: Tensor, *_: object) -> Tensor:
    return emissions.new_empty(emissions.shape[0], dtype=torch.int64)


@Op
def crf_decode(
    emissions: Tensor, cu_seqlens: Tensor, start: Tensor, transitions: Tensor, end: Tensor
) -> Tensor:
    inputs = tuple(map(dense, (emissions, cu_seqlens, start, transitions, end)))
    path = _allocate_path(emissions)
    kernels_for(emissions).crf_decode(inputs, empty_like(emissions), path)
    return path


crf_decode.register_fake(_allocate_path)
