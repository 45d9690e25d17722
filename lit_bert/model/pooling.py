"""One vector for each row, from the hidden states of chosen layers."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.transformer import Transformer
from lit_bert.packed import Packed

Pooling = Literal["cls", "mean", "max", "last"]


def check_pooling(pooling: str, architecture: Architecture) -> None:
    if pooling == "cls" and architecture.causal:
        raise UserError(
            "--model.pooling cls reads the first token, which in a left-to-right model has seen "
            "nothing; choose last or mean"
        )


def number_layers(layers: Sequence[int], architecture: Architecture) -> list[int]:
    """From 0, the embeddings, up. Negative numbers count from the top."""
    depth = architecture.layers
    if not layers or not all(-depth - 1 <= layer <= depth for layer in layers):
        raise UserError(
            f"--model.layers takes numbers from 0 (the embeddings) to {depth}, or from -1 down, "
            f"not {list(layers)}"
        )
    return [layer % (depth + 1) for layer in layers]


def read_layers(
    encoder: Transformer, rows: Packed, layers: Sequence[int], at: Tensor | None = None
) -> Tensor:
    """Their hidden states side by side. No layer above the highest is computed."""
    wanted, found = number_layers(layers, encoder.architecture), {}
    for layer, hidden in zip(range(max(wanted) + 1), encoder.hidden_states(rows, at), strict=False):
        if layer in wanted:
            is_last = layer == encoder.architecture.layers
            found[layer] = hidden if at is None or is_last else hidden[at]
    return torch.cat([found[layer] for layer in wanted], -1)


def read_pooled(
    encoder: Transformer, rows: Packed, pooling: Pooling, layers: Sequence[int] = (-1,)
) -> Tensor:
    """The mean and the maximum take in special tokens too."""
    if pooling in ("cls", "last"):
        return read_layers(encoder, rows, layers, rows.starts if pooling == "cls" else rows.ends)
    hidden = read_layers(encoder, rows, layers)
    pooled = hidden.new_zeros(len(rows.starts), hidden.shape[1], dtype=torch.float32)
    if pooling == "mean":
        pooled = pooled.index_add(0, rows.row_of_token, hidden.float()) / rows.lengths[:, None]
    else:
        index = rows.row_of_token[:, None].expand_as(hidden)
        pooled = pooled.scatter_reduce(0, index, hidden.float(), "amax", include_self=False)
    return pooled.to(hidden.dtype)
