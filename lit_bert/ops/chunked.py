"""A loss over the outputs of a wide linear layer, which holds only a chunk of them at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lit_bert.ops.linear import autocast, linear

LossOfChunk = Callable[[Tensor, int], Tensor]


def chunked_loss(
    loss_of: LossOfChunk, hidden: Tensor, weight: Tensor, bias: Tensor, size: int
) -> Tensor:
    """Sum `loss_of(outputs, first column)` over chunks of `size` columns of a linear layer.

    Each chunk is backpropagated at once, so chunking needs no further matrix multiplications.
    fp16 keeps its chunks instead, because its gradients need the loss scale, which comes later.
    """
    inputs = (hidden, weight, bias)
    differentiate = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    if differentiate and size < len(weight) and autocast(hidden[:0]).dtype != torch.float16:
        return _BackpropagatedEarly.apply(loss_of, size, *inputs)  # type: ignore[no-any-return,no-untyped-call]
    chunks = enumerate(zip(torch.split(weight, size), torch.split(bias, size), strict=True))
    return torch.stack([loss_of(linear(hidden, *chunk), i * size) for i, chunk in chunks]).sum()


class _BackpropagatedEarly(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, loss_of: LossOfChunk, size: int, hidden: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        total_dtype = torch.promote_types(hidden.dtype, torch.float32)
        grad_hidden = torch.zeros_like(hidden, dtype=total_dtype)
        grad_weight, grad_bias = torch.empty_like(weight), torch.empty_like(bias)
        hidden = autocast(hidden)
        losses = []
        for first in range(0, len(weight), size):
            chunk = slice(first, first + size)
            inputs = [x.detach().requires_grad_() for x in (hidden, weight[chunk], bias[chunk])]
            with torch.enable_grad():
                loss = loss_of(linear(*inputs), first)
            with torch.autocast(hidden.device.type, enabled=False):
                part, grad_weight[chunk], grad_bias[chunk] = torch.autograd.grad(loss, inputs)
            grad_hidden += part
            losses.append(loss.detach())
        ctx.save_for_backward(grad_hidden, grad_weight, grad_bias)
        return torch.stack(losses).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_total: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients are as large as the weights, so copy them only if backward may run again.
        is_kept = torch._C._autograd._get_current_graph_task_keep_graph()
        scale = Tensor.mul if is_kept else Tensor.mul_
        return None, None, *(scale(grad, grad_total) for grad in ctx.saved_tensors)
