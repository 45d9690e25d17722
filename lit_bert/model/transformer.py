"""The transformer. T is the number of tokens in a batch, and H the hidden size."""

import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert import ops
from lit_bert.model.architecture import Architecture
from lit_bert.model.layers import ActivatedLinear, AddNorm, Linear, new_weight
from lit_bert.packed import Packed


class Embeddings(nn.Module):
    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.tokens = new_weight(vocab_size, architecture.hidden_size, architecture)
        self.positions = new_weight(architecture.positions, architecture.hidden_size, architecture)
        self.segments = new_weight(architecture.segments, architecture.hidden_size, architecture)
        self.norm = AddNorm(architecture)
        self.dropout = nn.Dropout(architecture.hidden_dropout)

    def forward(self, rows: Packed) -> Tensor:
        # A model with one segment reads both texts of a pair as that segment.
        segments = rows.segments.clamp(max=len(self.segments) - 1)
        x = F.embedding(rows.ids, self.tokens) + F.embedding(segments, self.segments)
        out: Tensor = self.dropout(self.norm(x + F.embedding(rows.positions, self.positions)))
        return out


class Block(nn.Module):
    """`h = LayerNorm(x + drop(attention(x)))`, then `LayerNorm(h + drop(ffn(h)))`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, ffn_size = architecture.hidden_size, architecture.ffn_size
        self.qkv_shape = (3, architecture.heads, width // architecture.heads)
        self.attention_dropout = architecture.attention_dropout
        self.qkv = Linear(width, 3 * width, architecture)
        self.attention_out = Linear(width, width, architecture)
        self.attention_norm = AddNorm(architecture, architecture.hidden_dropout)
        self.ffn_in = ActivatedLinear(width, ffn_size, architecture)
        self.ffn_out = Linear(ffn_size, width, architecture)
        self.ffn_norm = AddNorm(architecture, architecture.hidden_dropout)

    def forward(self, x: Tensor, rows: Packed, at: Tensor | None = None) -> Tensor:
        qkv = self.qkv(x).unflatten(1, self.qkv_shape)  # [T, 3, heads, H / heads]
        dropout = self.attention_dropout if self.training else 0.0
        mixed = ops.attention(qkv, rows.cu_seqlens, rows.max_len, rows.prefix, dropout, queries=at)
        residual = x if at is None else x[at]
        x = self.attention_norm(*self.attention_out.deferring_bias(mixed.flatten(1)), residual)
        out: Tensor = self.ffn_norm(*self.ffn_out.deferring_bias(self.ffn_in(x)), x)
        return out


class Transformer(nn.Module):
    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.embeddings = Embeddings(architecture, vocab_size)
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.layers))

    def forward(self, rows: Packed, at: Tensor | None = None) -> Tensor:
        """The last hidden states, `[T, H]`.

        Given `at`, rising token indices, it returns only theirs, which saves most of a block.
        """
        *lower, last = self.blocks
        x = self.embeddings(rows)
        for block in lower:
            x = block(x, rows)
        out: Tensor = last(x, rows, at)
        return out
