"""Int8 linear layers in plain PyTorch. The kernels give the same bits, and sum in this order.

A token and an output's weights are both rotated before they are rounded. That leaves their product
as it is, but spreads a few large channels over many, so the rest are not rounded to nothing.

Each row's step then keeps the integers within three limits, which make AVX2's products exact:

- No value exceeds 127.
- No group of 32 values is longer than 181, so the product of two groups fits an int16. The limit
  before rounding is 178, because rounding adds at most sqrt(32) / 2.
- No two weights that one instruction adds exceed 128 together, so it does not saturate.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# csrc/cpu/int8_kernels.h describes the layout.
RUN, GROUP, CHUNK = 64, 32, 16
PANEL, PADDED_OUTPUTS = 16, 64
_SMALLEST_STEP = 2.0**-50  # A value whose square underflows is rounded to zero.


class Int8Weight(NamedTuple):
    packed: Tensor  # int32 words of four weights
    steps: Tensor  # [padded outputs]
    bias: Tensor  # [padded outputs]
    factors: Tensor  # [padded inputs]; they multiply a token before it is rotated
    inputs: int
    outputs: int


def padded(x: Tensor, multiple: int) -> Tensor:
    """Pads the last dimension with zeros."""
    return F.pad(x, (0, -x.shape[-1] % multiple))


def rotated_together(width: int) -> int:
    """How many channels of a padded row are mixed. The rotation multiplies products by this."""
    return math.gcd(width, CHUNK * CHUNK)


def _rotate(x: Tensor) -> Tensor:
    """A Hadamard transform within each chunk, and then across equal parts of the row."""
    width = x.shape[1]
    parts = rotated_together(width) // CHUNK
    for distance in (1, 2, 4, 8, *(width // parts * n for n in (1, 2, 4, 8) if n < parts)):
        a, b = torch.unflatten(x, 1, (-1, 2, distance)).unbind(2)
        x = torch.stack([a + b, a - b], 2).flatten(1)
    return x


def _add_halves(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return first + second


def quantize(x: Tensor, factors: Tensor, is_weight: bool) -> tuple[Tensor, Tensor]:
    """Returns the integers, still as fp32, and the step of each row."""
    x = _rotate(padded(x, RUN) * factors)
    groups = torch.unflatten(x, 1, (-1, GROUP))
    peak = x.abs().amax(1)
    if is_weight:
        peak = peak.maximum(_add_halves(groups).abs().amax((1, 2)))
    squares = groups * groups
    while squares.shape[-1] > 1:
        squares = _add_halves(squares)
    length = squares.amax((1, 2)).double().sqrt().float()  # In fp32 it may be rounded wrongly.
    steps = (peak * (1 / 127)).maximum(length * (1 / 178)).clamp(min=_SMALLEST_STEP)
    return (x * steps.reciprocal()[:, None]).round(), steps


def quantize_weights(weight: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """Returns int32 words of shape `[outputs, runs, RUN / 4]`, and the step of each output."""
    values, steps = quantize(weight, factors, is_weight=True)
    by_word = torch.unflatten(values.to(torch.int8), 1, (-1, 4, RUN // 4)).mT.contiguous()
    return by_word.view(torch.int32)[..., 0], steps


def pack(words: Tensor) -> Tensor:
    """Arranges the words in panels, each run after the sums of its two groups."""
    words = F.pad(words, (0, 0, 0, 0, 0, -len(words) % PADDED_OUTPUTS))
    columns = torch.unflatten(words.view(torch.int8), 2, (-1, 4)).to(torch.int16)
    while columns.shape[2] > 1:
        columns = torch.unflatten(_add_halves(columns.flatten(2)), 2, (-1, 4))
    sums = (columns[..., ::2] + columns[..., 1::2]).contiguous().view(torch.int32)[..., 0]
    lines = torch.cat([sums, words], 2)
    return torch.unflatten(lines, 0, (-1, PANEL)).permute(0, 2, 3, 1).flatten()


def unpack(weight: Int8Weight) -> Tensor:
    """The int8 weights, as `[padded outputs, padded inputs]`."""
    runs = len(weight.factors) // RUN
    lines = weight.packed.view(torch.int8).view(-1, runs, 1 + RUN // 4, PANEL, 4)
    return lines[:, :, 1:].permute(0, 3, 1, 4, 2).reshape(len(weight.steps), -1)


def int8_linear(x: Tensor, weight: Int8Weight) -> Tensor:
    values, steps = quantize(x, weight.factors, is_weight=False)
    # Each group adds less than 2^15, so fp32 sums 512 groups exactly.
    dtype = torch.float32 if weight.inputs <= 512 * GROUP else torch.float64
    with torch.autocast("cpu", enabled=False):
        sums = F.linear(values.to(dtype), unpack(weight).to(dtype)).float()
    return (sums * steps[:, None] * weight.steps + weight.bias)[:, : weight.outputs].contiguous()
