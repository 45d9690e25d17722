"""Bias + dropout + residual + LayerNorm."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import kernels_for
from lit_bert.ops.native.layout import dense, empty_like, parameter, partial_sums, seed_value
from lit_bert.ops.native.registration import Op


def _allocate(x: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    return empty_like(x), empty_like(x), x.new_empty(size=(x.shape[0], 2), dtype=torch.float32)


@Op
def add_layer_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    gamma: Tensor,
    beta: Tensor | None,
    eps: float,
    dropout: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output, the sum before normalization, and the sum's statistics."""
    outputs = _allocate(x)
    inputs = (dense(x), parameter(bias), dense(residual), parameter(gamma), parameter(beta))
    kernels_for(x).layer_norm_forward(*inputs, *outputs, eps, dropout, seed_value(seed))
    return outputs


@Op
def add_layer_norm_backward(
    total: Tensor,
    stats: Tensor,
    gamma: Tensor,
    seed: Tensor | None,
    grad_out: Tensor,
    grad_total: Tensor | None,
    dropout: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of x and the residual, and those of bias, gamma and beta stacked."""
    grad_x, grad_residual = empty_like(total), empty_like(total)
    partials = partial_sums(total, 3, total.shape[1])
    inputs = (dense(grad_out), dense(grad_total), total, stats, parameter(gamma))
    outputs = (grad_x, grad_residual, partials)
    kernels_for(total).layer_norm_backward(*inputs, *outputs, dropout, seed_value(seed))
    return grad_x, grad_residual, partials.sum(0)


@add_layer_norm_backward.register_fake
def _(total: Tensor, stats: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    return empty_like(total), empty_like(total), stats.new_empty(3, total.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    _, _, _, gamma, _, _, ctx.dropout, seed = inputs
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)  # This avoids a zero gradient for the sum.
    ctx.save_for_backward(*output[1:], gamma, seed)


def _backward(
    ctx: Any, grad_out: Tensor | None, grad_total: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    if grad_out is None:
        grad_out = torch.zeros_like(saved[0])
    grad_x, grad_residual, sums = add_layer_norm_backward(*saved, grad_out, grad_total, ctx.dropout)
    grad_bias, grad_gamma, grad_beta = sums.unbind()
    # An input that is None takes no gradient.
    _, has_bias, has_residual, _, has_beta = ctx.needs_input_grad[:5]
    optional = (grad_bias if has_bias else None, grad_residual if has_residual else None)
    return grad_x, *optional, grad_gamma, grad_beta if has_beta else None, None, None, None


add_layer_norm.register_fake(_allocate)
add_layer_norm.register_autograd(_backward, setup_context=_save)
