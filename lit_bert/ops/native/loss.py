"""The masked-LM loss, over the labelled rows alone and a chunk of them at a time.

A chunk's logits become their own gradient and are multiplied out at once. So the gradients are
ready when the forward pass ends, and no logit is either kept or computed twice.
"""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.backend import extension
from lit_bert.ops.native.layout import empty_like, large_floats
from lit_bert.ops.native.matmul import add_product, product
from lit_bert.packed import IGNORE

CHUNK_LOGITS = 2**22

Outputs = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def _allocate(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    label_smoothing: float,
    differentiate: bool,
) -> Outputs:
    def floats(shape: tuple[int, ...]) -> Tensor:
        return hidden.new_empty(shape if differentiate else 0, dtype=torch.float32)

    total, correct = hidden.new_zeros((), dtype=torch.float32), labels.new_zeros(())
    grad_hidden, grad_bias = floats(hidden.shape).zero_(), floats(weight.shape[:1]).zero_()
    return total, correct, grad_hidden, floats(weight.shape), grad_bias


@torch.library.custom_op("lit_bert::mlm_loss", mutates_args=(), device_types="cpu")
def mlm_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    label_smoothing: float,
    differentiate: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The summed loss, the number of right predictions, and the sum's three gradients."""
    total, correct, grad_hidden, grad_weight, grad_bias = _allocate(
        hidden, weight, bias, labels, label_smoothing, differentiate
    )
    if differentiate:
        grad_weight = large_floats(weight.shape)
    outputs = total, correct, grad_hidden, grad_weight, grad_bias
    labelled = (labels != IGNORE).nonzero()[:, 0]
    if len(labelled) == 0:
        grad_weight.zero_()
        return outputs

    weight = weight.to(hidden.dtype)
    chunks = -(-len(labelled) // max(1, CHUNK_LOGITS // len(weight)))
    with torch.autocast("cpu", enabled=False):
        for number, rows in enumerate(labelled.tensor_split(chunks)):
            x, targets = hidden[rows], labels[rows]
            logits = product(x, weight.T, bias)
            losses, predictions = total.new_empty(len(rows)), torch.empty_like(targets)
            extension.cross_entropy(
                logits, targets, losses, predictions, label_smoothing, differentiate
            )
            total += losses.sum()
            correct += (predictions == targets).sum()
            if differentiate:
                grad_hidden[rows] = product(logits, weight).float()
                add_product(grad_weight, logits.T, x, first=number == 0)
                grad_bias += logits.sum(0)
    return outputs


@torch.library.custom_op("lit_bert::mlm_loss_backward", mutates_args=(), device_types="cpu")
def mlm_loss_backward(grad: Tensor, grad_total: Tensor) -> Tensor:
    """Scales one of the saved gradients, into a copy so that the graph can be run again."""
    return torch.mul(grad, grad_total, out=large_floats(grad.shape))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # Or autograd fills a tensor of zeros the size of the weight.
    ctx.save_for_backward(*output[2:])


def _backward(ctx: Any, grad_total: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    grads = [
        mlm_loss_backward(grad, grad_total) if needed and grad_total is not None else None
        for grad, needed in zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
    ]
    return *grads, None, None, None


mlm_loss.register_fake(_allocate)
mlm_loss.register_autograd(_backward, setup_context=_save)
mlm_loss_backward.register_fake(lambda grad, _: empty_like(grad))
