"""Quantizes a linear layer to int8, and runs it. `int8_reference.py` explains the method."""

import torch
from torch import Tensor

from lit_bert.errors import UserError
from lit_bert.ops import int8_reference
from lit_bert.ops.backend import use_kernels
from lit_bert.ops.int8_reference import PADDED_OUTPUTS, RUN, Int8Weight, padded, rotated_together
from lit_bert.ops.native import int8 as kernels


def require_cpu(device: torch.device) -> None:
    if device.type != "cpu":
        raise UserError(
            f"--model.quantize int8 is for CPUs, but the model is on {device.type}; set "
            "--trainer.accelerator cpu, or leave the option out"
        )


@torch.no_grad()
def quantize_linear(weight: Tensor, bias: Tensor | None) -> Int8Weight:
    """The result shares no memory with the arguments."""
    require_cpu(weight.device)
    weight, (outputs, inputs) = weight.float(), weight.shape
    factors = _input_factors(weight)
    backend = kernels if use_kernels(weight) else int8_reference
    words, steps = backend.quantize_weights(weight, factors.reciprocal())
    steps = padded(steps / rotated_together(len(factors)), PADDED_OUTPUTS)
    bias = torch.zeros_like(steps) if bias is None else padded(bias.float(), PADDED_OUTPUTS)
    return Int8Weight(int8_reference.pack(words), steps, bias, factors, inputs, outputs)


def _input_factors(weight: Tensor) -> Tensor:
    """Each input is multiplied by its factor, and its weights are divided by it.

    A channel with large activations tends to have small weights, so the square root of their length
    evens out both. The scattered signs keep a row's mean from being rotated into one channel.
    """
    squares = padded(weight.square().sum(0, dtype=torch.float64), RUN)
    # The order of that sum depends on the machine, and rounding to bf16 hides it.
    sizes = squares.clamp(min=1e-24).sqrt().sqrt().bfloat16().float()
    channels = torch.arange(1, len(sizes) + 1)
    is_negative = channels * channels % 65537 * channels % 65537 % 2 == 1
    return torch.where(is_negative, -sizes, sizes)


def int8_linear(x: Tensor, weight: Int8Weight) -> Tensor:
    """`F.linear` in int8. The result is fp32, and each row's depends on that row alone."""
    if x.dim() != 2:
        return int8_linear(x.reshape(-1, x.shape[-1]), weight).view(*x.shape[:-1], weight.outputs)
    if not x.is_cpu:
        require_cpu(x.device)
    x = x.float()
    if use_kernels(x):
        return kernels.int8_linear(x, *weight)  # type: ignore[no-any-return]
    return int8_reference.int8_linear(x, weight)
