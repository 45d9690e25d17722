"""The masked-LM loss, computed one chunk of tokens at a time.

The kernel overwrites a chunk's logits with their gradient, which is backpropagated immediately. So
the gradients are ready when the forward pass ends, and no logit is stored or computed twice.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.ops.devices import is_gpu, kernels_for
from lit_bert.ops.native.layout import dense, empty_like, large_floats
from lit_bert.ops.native.matmul import add_product, product, right_operand
from lit_bert.ops.native.registration import Op
from lit_bert.packed import IGNORE

CHUNK_LOGITS = 2**23
GPU_CHUNK_LOGITS = 2**27

ScoreChunk = Callable[[Tensor, Tensor, float], None]


class Sums(NamedTuple):
    total: Tensor
    correct: Tensor
    grad_hidden: Tensor
    grad_weight: Tensor
    grad_bias: Tensor


def _allocate(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    label_smoothing: float,
    differentiate: bool,
    frozen_weight: bool = False,
) -> Sums:
    def floats(shape: tuple[int, ...]) -> Tensor:
        return hidden.new_empty(shape if differentiate else 0, dtype=torch.float32)

    total, correct = hidden.new_zeros((), dtype=torch.float32), labels.new_zeros(())
    grad_hidden, grad_bias = floats(hidden.shape).zero_(), floats(weight.shape[:1]).zero_()
    grad_weight = floats((0,) if frozen_weight else weight.shape)
    return Sums(total, correct, grad_hidden, grad_weight, grad_bias)


@Op
def mlm_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    label_smoothing: float,
    differentiate: bool,
    frozen_weight: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the summed loss, the number of correct predictions, and the loss's three gradients.

    That of a frozen weight is empty.
    """
    sums = _allocate(hidden, weight, bias, labels, label_smoothing, differentiate, frozen_weight)
    if differentiate and not frozen_weight:
        sums = sums._replace(grad_weight=large_floats(weight))
    add_chunks = _add_all_rows if is_gpu(hidden.device) else _add_labelled_rows
    with torch.autocast(hidden.device.type, enabled=False):
        score = partial(_score, sums, label_smoothing, differentiate)
        add_chunks(sums, score, hidden, weight, bias, labels, differentiate)
    return tuple(sums)  # type: ignore[return-value]


def _score(
    sums: Sums, smoothing: float, differentiate: bool, logits: Tensor, labels: Tensor, gain: float
) -> None:
    """Update `sums`. If `differentiate`, overwrite the logits with `gain` times their gradient."""
    losses, predictions = sums.total.new_empty(len(labels)), empty_like(labels)
    kernels_for(logits).cross_entropy(
        logits, dense(labels), losses, predictions, smoothing, gain, differentiate
    )
    sums.total.add_(losses.sum())
    sums.correct.add_((predictions == labels).sum())


def _add_labelled_rows(
    sums: Sums,
    score: ScoreChunk,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    differentiate: bool,
) -> None:
    labelled = (labels != IGNORE).nonzero()[:, 0]
    if len(labelled) == 0:
        sums.grad_weight.zero_()
        return
    weight = right_operand(weight, hidden)
    chunks = labelled.tensor_split(-(-len(labelled) // max(1, CHUNK_LOGITS // len(weight))))
    buffer = hidden.new_empty(len(chunks[0]), len(weight))  # Reusing it avoids heap fragmentation.
    for number, rows in enumerate(chunks):
        x = hidden[rows]
        logits = product(x, weight.T, bias, out=buffer[: len(rows)])
        score(logits, labels[rows], 1.0)
        if differentiate:
            sums.grad_hidden[rows] = add_product(sums.grad_hidden[rows], logits, weight)
            sums.grad_bias.add_(logits.sum(0))
        if sums.grad_weight.numel():
            add_product(sums.grad_weight, logits.T, x, first=number == 0)


def _add_all_rows(
    sums: Sums,
    score: ScoreChunk,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    differentiate: bool,
) -> None:
    """The GPU version. Finding the labelled tokens would need a synchronization."""
    hidden, vocabulary = hidden.masked_fill((labels == IGNORE)[:, None], 0), len(weight)
    weight, bias = weight.to(hidden.dtype), None if bias is None else bias.to(hidden.dtype)
    if spare := -vocabulary % 8:  # cuBLAS's fast kernels need aligned rows.
        weight = F.pad(weight, (0, 0, 0, spare))
        bias = None if bias is None else F.pad(bias, (0, spare))
    # These gradients are computed before loss scaling, and most would underflow in fp16.
    gain = 2.0**14 if hidden.dtype == torch.float16 else 1.0
    sums.grad_weight.zero_()
    step = max(1, GPU_CHUNK_LOGITS // len(weight))
    for rows in (slice(first, first + step) for first in range(0, len(hidden), step)):
        x = hidden[rows]
        logits = F.linear(x, weight, bias)
        score(logits[:, :vocabulary], labels[rows], gain)
        if differentiate:
            sums.grad_hidden[rows].add_(_float_product(logits, weight), alpha=1 / gain)
            sums.grad_bias.add_(logits.sum(0, dtype=torch.float32)[:vocabulary], alpha=1 / gain)
        if sums.grad_weight.numel():
            sums.grad_weight.add_(_float_product(logits.T, x)[:vocabulary], alpha=1 / gain)


def _float_product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b if a.dtype == torch.float32 else torch.mm(a, b, out_dtype=torch.float32)


@Op
def mlm_loss_backward(grad: Tensor, grad_total: Tensor) -> Tensor:
    """Scale a saved gradient. The result is a copy, so that backward can run again."""
    return torch.mul(grad, grad_total, out=large_floats(grad))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # This avoids a zero gradient as large as the weight.
    ctx.save_for_backward(*output[2:])


def _backward(ctx: Any, grad_total: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    grads = [
        mlm_loss_backward(grad, grad_total) if needed and grad_total is not None else None
        for grad, needed in zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
    ]
    return *grads, None, None, None, None


mlm_loss.register_fake(lambda *arguments: tuple(_allocate(*arguments)))
mlm_loss.register_autograd(_backward, setup_context=_save)
mlm_loss_backward.register_fake(lambda grad, _: empty_like(grad))
