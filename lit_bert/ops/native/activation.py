"""Bias + activation."""

from typing import Any

from torch import Tensor

from lit_bert.ops.devices import kernels_for
from lit_bert.ops.native.layout import dense, empty_like, parameter, partial_sums
from lit_bert.ops.native.registration import Op


@Op
def bias_activation(x: Tensor, bias: Tensor, activation: str) -> Tensor:
    out = empty_like(x)
    kernels_for(x).activation_forward(dense(x), parameter(bias), out, activation)
    return out


@Op
def bias_activation_backward(
    x: Tensor, bias: Tensor, grad_out: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    grad_x, partials = empty_like(x), partial_sums(x, x.shape[1])
    inputs = dense(x), parameter(bias), dense(grad_out)
    kernels_for(x).activation_backward(*inputs, grad_x, partials, activation)
    return grad_x, partials.sum(0)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, bias, ctx.activation = inputs
    ctx.save_for_backward(x, bias)


def _backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return *bias_activation_backward(*ctx.saved_tensors, grad_out, ctx.activation), None


bias_activation.register_fake(lambda x, *_: empty_like(x))
bias_activation.register_autograd(_backward, setup_context=_save)
bias_activation_backward.register_fake(
    lambda x, bias, *_: (empty_like(x), empty_like(bias).float())
)
