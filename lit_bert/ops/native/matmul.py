"""The extension's matrix product, and where it is used in place of PyTorch's."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import extension
from lit_bert.ops.native.layout import parameter
from lit_bert.ops.native.registration import Op


def _slow_dtypes() -> frozenset[torch.dtype]:
    """PyTorch sends fp32 to MKL, which is not tuned for AMD, and bf16 to scalar code on AVX2."""
    if extension is None or "avx2" not in extension.instruction_sets():
        return frozenset()
    slow = {
        torch.float32: extension.is_amd(),
        torch.bfloat16: "avx512" not in extension.instruction_sets(),
    }
    return frozenset(dtype for dtype in slow if slow[dtype])


_SLOW_IN_TORCH = _slow_dtypes()


def beats_torch(x: Tensor) -> bool:
    return x.device.type == "cpu" and x.dtype in _SLOW_IN_TORCH


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, accumulate: bool) -> Tensor:
    if a.shape[1] == 0:
        return out if accumulate else out.zero_()
    a, b = (
        x if 1 in x.stride() else x.clone(memory_format=torch.contiguous_format) for x in (a, b)
    )
    extension.Cpu().matmul(a, b, parameter(bias), out, accumulate)
    return out


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias`, without autograd."""
    if not beats_torch(a):
        return a @ b if bias is None else torch.addmm(bias.to(a.dtype), a, b)
    out = a.new_empty(len(a), b.shape[1], dtype=torch.float32)
    return _multiply(a, b, bias, out, accumulate=False).to(a.dtype)


def add_product(total: Tensor, a: Tensor, b: Tensor, first: bool) -> None:
    """`total += a @ b` for an fp32 total, which is overwritten if this is its `first` term."""
    if beats_torch(a):
        _multiply(a, b, None, total, accumulate=not first)
    elif a.dtype == total.dtype:
        total.addmm_(a, b, beta=0 if first else 1)
    elif first:
        total.copy_(a @ b)
    else:
        total.add_(a @ b)


@Op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out = x.new_empty(len(x), len(weight), dtype=torch.float32)
    return _multiply(x, weight.T, bias, out, accumulate=False).to(x.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    needs_x, needs_weight, needs_bias = ctx.needs_input_grad
    return (
        linear(grad, weight.T, None) if needs_x else None,
        linear(grad.T, x.T, None) if needs_weight else None,
        grad.sum(0, dtype=torch.float32) if needs_bias else None,
    )


linear.register_fake(lambda x, weight, _: x.new_empty(x.shape[0], weight.shape[0]))
linear.register_autograd(_backward, setup_context=_save)
