"""The extension's matrix multiplication, and the rule for when it replaces PyTorch's.

It computes in the precision of the left operand. The right operand and the result may still be
fp32, so mixed precision does not need to copy a weight or its gradient.
"""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import CPU, extension
from lit_bert.ops.native.layout import parameter
from lit_bert.ops.native.registration import Op


def _slow_dtypes() -> frozenset[torch.dtype]:
    """Return the dtypes for which PyTorch is slower than the extension on this processor.

    PyTorch sends fp32 to MKL, which is not tuned for AMD. For bf16 it uses scalar code on AVX2.
    Elsewhere it generates a kernel for each new number of rows, which pays off only with AMX.
    """
    if extension is None or "avx2" not in extension.instruction_sets():
        return frozenset()
    if extension.is_amd():
        return frozenset({torch.float32, torch.bfloat16})
    return frozenset(() if "avx512" in extension.instruction_sets() else {torch.bfloat16})


_SLOW_IN_TORCH = _slow_dtypes()


def beats_torch(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in _SLOW_IN_TORCH


def right_operand(b: Tensor, a: Tensor) -> Tensor:
    """Return `b` in a dtype that `a` can be multiplied by."""
    is_usable = b.dtype == a.dtype or (b.dtype == torch.float32 and beats_torch(a))
    return b if is_usable else b.to(a.dtype)


def _kernel_layout(x: Tensor) -> Tensor:
    return x if 1 in x.stride() else x.clone(memory_format=torch.contiguous_format)


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor, accumulate: bool) -> Tensor:
    if a.shape[1] == 0:
        total = out if accumulate else out.zero_()
        return total if bias is None else total.add_(bias)
    CPU.matmul(_kernel_layout(a), _kernel_layout(b), parameter(bias), out, accumulate)
    return out


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """`a @ b + bias`, without autograd."""
    out = a.new_empty(a.shape[0], b.shape[1]) if out is None else out
    if beats_torch(a):
        return _multiply(a, b, bias, out, accumulate=False)
    return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias.to(a.dtype), a, b, out=out)


def add_product(total: Tensor, a: Tensor, b: Tensor, first: bool = False) -> Tensor:
    """Compute `total += a @ b` for an fp32 total. With `first`, overwrite the total instead."""
    if beats_torch(a):
        return _multiply(a, b, None, total, accumulate=not first)
    if a.dtype == total.dtype:
        return total.addmm_(a, b, beta=0 if first else 1)
    return total.copy_(a @ b) if first else total.add_(a @ b)


def _allocate(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[0], dtype=dtype)


@Op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    return _multiply(x, weight.T, bias, _allocate(x, weight, bias, dtype), accumulate=False)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, *_ = inputs
    ctx.dtype = x.dtype
    # Only the weight's gradient reads x.
    ctx.save_for_backward(x if weight.requires_grad else None, weight)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    needs_x, needs_weight, needs_bias, _ = ctx.needs_input_grad
    ones = grad.new_ones(1, grad.shape[0])  # `sum` would first copy bf16 to fp32.
    return (
        linear(grad, weight.T, None, ctx.dtype) if needs_x else None,
        linear(grad.T, x.T, None, weight.dtype) if needs_weight else None,
        linear(ones, grad.T, None, torch.float32)[0] if needs_bias else None,
        None,
    )


linear.register_fake(_allocate)
linear.register_autograd(_backward, setup_context=_save)
