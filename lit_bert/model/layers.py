"""The layers that the blocks and the heads are made of."""

from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.model.architecture import Architecture
from lit_bert.ops import dispatch
from lit_bert.ops.functional import Activation
from lit_bert.ops.linear import linear
from lit_bert.ops.reference import ACTIVATIONS
from lit_bert.packed import Packed

ACTIVATIONS_AND_TANH = {**ACTIVATIONS, "tanh": torch.tanh}


def initialized(weight: Tensor, std: float) -> Tensor:
    """Fills the weight in place from BERT's truncated normal distribution."""
    return weight if weight.is_meta else nn.init.trunc_normal_(weight, 0, std, -2 * std, 2 * std)


def new_weight(rows: int, cols: int, std: float) -> nn.Parameter:
    return nn.Parameter(initialized(torch.empty(rows, cols), std))


class Linear(nn.Linear):
    """`nn.Linear` with BERT's initialization and our matrix multiplication."""

    def __init__(self, inputs: int, outputs: int, init_std: float, bias: bool = True) -> None:
        self.init_std = init_std
        super().__init__(inputs, outputs, bias)

    def reset_parameters(self) -> None:
        initialized(self.weight, self.init_std)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, add_bias: bool = True, outputs: int | None = None) -> Tensor:
        bias = self.bias if add_bias else None
        if outputs is None:
            return linear(x, self.weight, bias)
        return linear(x, self.weight[:outputs], None if bias is None else bias[:outputs])


def with_bias_apart(layer: nn.Module, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """Calls a linear layer, and leaves its bias for the next fused op to add."""
    if _is_plain(layer):
        return layer(x, add_bias=False), layer.bias
    return layer(x), None


def first_outputs(layer: nn.Module, x: Tensor, count: int) -> Tensor:
    """The first `count` columns of a linear layer's output."""
    out: Tensor = layer(x, outputs=count) if _is_plain(layer) else layer(x)[:, :count]
    return out


def _is_plain(layer: nn.Module) -> TypeGuard[Linear]:
    """A layer that has a forward hook, or was wrapped or replaced, must give its whole output."""
    return type(layer) is Linear and not layer._forward_hooks


def activated(layer: nn.Module, x: Tensor, activation: Activation, gated: bool = False) -> Tensor:
    return dispatch.bias_activation(*with_bias_apart(layer, x), activation, gated)


class AddNorm(nn.Module):
    """`LayerNorm(residual + dropout(x + bias))`."""

    def __init__(
        self, architecture: Architecture, dropout: float = 0.0, width: int | None = None
    ) -> None:
        super().__init__()
        width = width or architecture.hidden_size
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width)) if architecture.norm_bias else None
        self.eps = architecture.norm_eps
        self.dropout = dropout

    def forward(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
        seed: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The result, and the sum before it was normalized."""
        dropout = self.dropout if self.training else 0.0
        return dispatch.add_layer_norm(
            x, bias, residual, self.weight, self.bias, self.eps, dropout, seed
        )


class Embeddings(nn.Module):
    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        width, rate = architecture.embedding_width, architecture.embedding_dropout
        self.position_offset = architecture.position_offset
        positions = architecture.positions + self.position_offset

        def table(rows: int) -> nn.Parameter | None:
            return new_weight(rows, width, architecture.init_std) if rows else None

        self.tokens = new_weight(vocab_size, width, architecture.init_std)
        self.positions = table(positions if architecture.learns_positions else 0)
        self.segments = table(architecture.segments)
        self.task_types = table(architecture.task_types)
        self.projects_first = architecture.projection_first
        normed = architecture.hidden_size if self.projects_first else width
        self.norm = AddNorm(architecture, width=normed) if architecture.embedding_norm else None
        self.dropout = nn.Dropout(architecture.hidden_dropout if rate is None else rate)
        self.projection: Linear | None = None
        if architecture.embedding_size:
            std, has_bias = architecture.init_std, not self.projects_first
            self.projection = Linear(width, architecture.hidden_size, std, has_bias)

    def look_up(self, rows: Packed) -> Tensor:
        """The sum of each token's entries in the tables."""
        x = F.embedding(rows.ids, self.tokens)
        if self.segments is not None:
            # A model with one segment reads both texts of a pair as that segment.
            x = x + F.embedding(rows.segments.clamp(max=len(self.segments) - 1), self.segments)
        if self.positions is not None:
            x = x + F.embedding(rows.positions + self.position_offset, self.positions)
        return x if self.task_types is None else x + self.task_types[0]

    def forward(self, rows: Packed) -> Tensor:
        x = self.look_up(rows)
        if self.projection and self.projects_first:
            x = self.projection(x)
        x = self.dropout(self.norm(x)[0] if self.norm else x)
        out: Tensor = self.projection(x) if self.projection and not self.projects_first else x
        return out
