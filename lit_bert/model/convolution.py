"""DeBERTa-v2's convolution over the embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.layers import ACTIVATIONS_AND_TANH, AddNorm, initialized
from lit_bert.ops.linear import linear
from lit_bert.packed import Packed


class Convolution(nn.Module):
    """`LayerNorm(hidden + activation(dropout(conv(embeddings))))`, after the first layer."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.reach = architecture.hidden_size, architecture.convolution // 2
        weight = torch.empty(width, width, architecture.convolution)  # As in `nn.Conv1d`.
        self.weight = nn.Parameter(initialized(weight, architecture.init_std))
        self.bias = nn.Parameter(torch.zeros(width))
        self.dropout = nn.Dropout(architecture.hidden_dropout)
        self.activation = architecture.convolution_activation
        self.norm = AddNorm(architecture)

    def forward(
        self, embeddings: Tensor, hidden: Tensor, rows: Packed, at: Tensor | None
    ) -> Tensor:
        """`hidden` has the tokens `at`, or all of them."""
        if rows.prefix is not None:
            raise UserError(
                "this model's convolution (architecture.convolution) shows each token the next "
                "one, so it cannot generate text, as in seq2seq, UniLM or MASS"
            )
        tokens = embeddings.shape[0]
        centres = torch.arange(tokens, device=hidden.device) if at is None else at
        offsets = torch.arange(-self.reach, self.reach + 1, device=hidden.device)
        neighbours = (centres[:, None] + offsets).clamp(0, tokens - 1)  # [T, kernel size]
        # The positions do not go on counting in padding or in another row.
        is_in_row = rows.positions[neighbours] == rows.positions[centres][:, None] + offsets
        windows = F.embedding(neighbours, embeddings) * is_in_row[..., None]
        mixed = self.convolve(windows.mT.flatten(1))
        update = ACTIVATIONS_AND_TANH[self.activation](self.dropout(mixed))
        normed: Tensor = self.norm(update, residual=hidden)[0]
        return normed

    def convolve(self, windows: Tensor) -> Tensor:
        return linear(windows, self.weight.flatten(1), self.bias)
