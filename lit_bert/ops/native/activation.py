"""Bias + activation + gate."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import kernels_for
from lit_bert.ops.native.layout import dense, empty_like, parameter, partial_sums
from lit_bert.ops.native.registration import Op


def _allocate(x: Tensor, bias: Tensor | None, activation: str, gated: bool = False) -> Tensor:
    return x.new_empty(size=(x.shape[0], x.shape[1] // 2)) if gated else empty_like(x)


@Op
def bias_activation(x: Tensor, bias: Tensor | None, activation: str, gated: bool = False) -> Tensor:
    out = _allocate(x, bias, activation, gated)
    kernels_for(x).activation_forward(dense(x), parameter(bias), out, activation, gated)
    return out


@Op
def bias_activation_backward(
    x: Tensor, bias: Tensor | None, grad_out: Tensor, activation: str, gated: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the gradients of x and the bias. Without a bias, the second is empty."""
    grad_x, partials = empty_like(x), None if bias is None else partial_sums(x, x.shape[1])
    inputs = dense(x), parameter(bias), dense(grad_out)
    kernels_for(x).activation_backward(*inputs, grad_x, partials, activation, gated)
    return grad_x, x.new_empty(0, dtype=torch.float32) if partials is None else partials.sum(0)


@bias_activation_backward.register_fake
def _(x: Tensor, bias: Tensor | None, *_: object) -> tuple[Tensor, Tensor]:
    return empty_like(x), x.new_empty(0 if bias is None else x.shape[1], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, bias, *ctx.options = inputs
    ctx.save_for_backward(x, bias)


def _backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    x, bias = ctx.saved_tensors
    grad_x, grad_bias = bias_activation_backward(x, bias, grad_out, *ctx.options)
    return grad_x, None if bias is None else grad_bias, None, None


bias_activation.register_fake(_allocate)
bias_activation.register_autograd(_backward, setup_context=_save)
