"""The small layers that the blocks and heads are made of, each over one fused op."""

import torch
from torch import Tensor, nn

from lit_bert import ops
from lit_bert.model.architecture import Architecture
from lit_bert.ops.functional import add_layer_norm_and_sum
from lit_bert.ops.linear import linear


def new_weight(rows: int, cols: int, architecture: Architecture, gain: float = 1.0) -> nn.Parameter:
    std = architecture.init_std * gain
    weight = torch.empty(rows, cols)
    if not weight.is_meta:
        nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std)
    return nn.Parameter(weight)


class Linear(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, architecture: Architecture, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.weight = new_weight(outputs, inputs, architecture, gain)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

    def deferring_bias(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The product and the bias apart, for a fused op that adds them on its own pass."""
        return linear(x, self.weight), self.bias


class UnbiasedLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int, architecture: Architecture) -> None:
        super().__init__()
        self.weight = new_weight(outputs, inputs, architecture)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)


class ActivatedLinear(Linear):
    def __init__(self, inputs: int, outputs: int, architecture: Architecture) -> None:
        super().__init__(inputs, outputs, architecture)
        self.activation = architecture.activation

    def forward(self, x: Tensor) -> Tensor:
        return ops.bias_activation(*self.deferring_bias(x), self.activation)


class AddNorm(nn.Module):
    """`LayerNorm(residual + dropout(x + bias))`."""

    def __init__(
        self, architecture: Architecture, dropout: float = 0.0, width: int | None = None
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width or architecture.hidden_size))
        self.bias = nn.Parameter(torch.zeros(width or architecture.hidden_size))
        self.eps = architecture.norm_eps
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        return self.and_sum(x, None, None)[0]

    def and_sum(
        self, x: Tensor, bias: Tensor | None, residual: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The result, and the sum before it was normalised."""
        dropout = self.dropout if self.training else 0.0
        return add_layer_norm_and_sum(x, bias, residual, self.weight, self.bias, self.eps, dropout)
