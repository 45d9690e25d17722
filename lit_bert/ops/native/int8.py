"""The int8 kernels. They run only on the CPU, and have no gradients."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.ops.devices import EXACT_CPU, extension
from lit_bert.ops.int8_reference import RUN, Int8Weight
from lit_bert.ops.native.layout import dense, empty_like
from lit_bert.ops.native.registration import Op

NormWeights = tuple[Tensor, Tensor | None, float]  # Gamma, beta and eps.


def quantize_weights(weight: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    words = weight.new_empty(len(weight), len(factors) // RUN, RUN // 4, dtype=torch.int32)
    steps = weight.new_empty(len(weight))
    EXACT_CPU.quantize_weights(dense(weight), factors, words, steps)
    return words, steps


@Op
def int8_linear(
    x: Tensor,
    packed: Tensor,
    steps: Tensor,
    bias: Tensor,
    factors: Tensor,
    inputs: int,
    outputs: int,
) -> Tensor:
    out = x.new_empty(size=(x.shape[0], outputs))
    EXACT_CPU.int8_linear(dense(x), (packed, steps, bias, factors, inputs, outputs), out)
    return out


@int8_linear.register_fake
def _(x: Tensor, *weight: Any) -> Tensor:
    return x.new_empty(x.shape[0], weight[-1])


def after_attention(
    mixed: Tensor,
    residual: Tensor,
    attention_out: Int8Weight,
    attention_norm: NormWeights,
    ffn_in: Int8Weight,
    activation: str,
    ffn_out: Int8Weight,
    ffn_norm: NormWeights,
    adds_to_normed: bool,
) -> tuple[Tensor, Tensor]:
    """The rest of a block in one call, with the same bits as its layers give one by one.

    Returns the last LayerNorm's output, and the sum that it normalized. The feed-forward layer is
    gated if `ffn_in` has twice as many outputs as `ffn_out` has inputs.
    """
    outputs = empty_like(mixed), empty_like(mixed)
    feed_forward = ffn_in, getattr(extension.ActivationKind, activation), ffn_out, ffn_norm
    attended = dense(mixed), dense(residual), attention_out, attention_norm
    EXACT_CPU.int8_after_attention(*attended, *feed_forward, adds_to_normed, *outputs)
    return outputs
