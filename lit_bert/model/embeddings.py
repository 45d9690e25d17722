"""What turns ids and positions into vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.model.architecture import Architecture
from lit_bert.model.layers import AddNorm, Linear, new_weight
from lit_bert.packed import Packed


class Embeddings(nn.Module):
    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        width, rate = architecture.embedding_width, architecture.embedding_dropout
        self.position_offset = architecture.position_offset
        positions = architecture.positions + self.position_offset

        def table(rows: int) -> nn.Parameter | None:
            return new_weight(rows, width, architecture) if rows else None

        self.tokens = new_weight(vocab_size, width, architecture)
        self.positions = table(0 if architecture.relative_positions else positions)
        self.segments = table(architecture.segments)
        self.task_types = table(architecture.task_types)
        self.norm = AddNorm(architecture, width=width) if architecture.embedding_norm else None
        self.dropout = nn.Dropout(architecture.hidden_dropout if rate is None else rate)
        self.projection = (
            Linear(width, architecture.hidden_size, architecture)
            if architecture.embedding_size
            else None
        )

    def forward(self, rows: Packed) -> Tensor:
        x = F.embedding(rows.ids, self.tokens)
        if self.segments is not None:
            # A model with one segment reads both texts of a pair as that segment.
            x = x + F.embedding(rows.segments.clamp(max=len(self.segments) - 1), self.segments)
        if self.positions is not None:
            x = x + F.embedding(rows.positions + self.position_offset, self.positions)
        if self.task_types is not None:
            x = x + self.task_types[0]
        x = self.dropout(self.norm(x) if self.norm else x)
        out: Tensor = self.projection(x) if self.projection else x
        return out


def relative_table(reach: int, dim: int, device: torch.device) -> Tensor:
    """NEZHA's sines and cosines, interleaved, for the distances from `-reach` to `reach`.

    The angle is that of the row's number, not of the distance: the released weights need this.
    """
    columns = torch.arange(dim, device=device)
    angles = torch.arange(2 * reach + 1, device=device)[:, None] / 10000 ** (columns // 2 * 2 / dim)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())
