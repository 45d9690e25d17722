"""What a head reads: chosen layers or a learned mix of all, for each token or pooled over a row."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.encoder import Encoder
from lit_bert.model.overflow import refuse_overflow
from lit_bert.model.padded import Padded
from lit_bert.packed import Packed

Pooling = Literal["cls", "mean", "max", "last"]


def check_pooling(pooling: str, architecture: Architecture) -> None:
    if pooling == "cls" and architecture.causal:
        raise UserError(
            "--model.pooling cls reads the first token, which in a left-to-right model has seen "
            "nothing; choose last or mean"
        )
    if pooling in ("cls", "last") and architecture.encoder == "static":
        raise UserError(
            f"the pooling {pooling} reads one token, and a static vector knows nothing of the "
            "others; choose mean or max"
        )


def usual_pooling(architecture: Architecture) -> Pooling:
    """A transformer takes the token that has seen the whole row, and other encoders the mean."""
    if not architecture.is_transformer:
        return "mean"
    return "last" if architecture.causal else "cls"


class Features(nn.Module):
    """Layers are numbered from 0, the embeddings, up, or from -1 down. Several are concatenated."""

    def __init__(self, architecture: Architecture, layers: Sequence[int] | Literal["mix"]) -> None:
        super().__init__()
        self.depth = depth = architecture.layers
        self.mix: nn.Parameter | None = None
        if layers == "mix":  # ELMo's: a softmax over the layers, and one scale.
            self.mix, self.scale = nn.Parameter(torch.zeros(depth + 1)), nn.Parameter(torch.ones(1))
            layers = range(depth + 1)
        if not layers or not all(-depth - 1 <= int(layer) <= depth for layer in layers):
            raise UserError(
                f"--model.layers takes numbers from 0 (the embeddings) to {depth}, or from -1 "
                f"down, not {list(layers)}"
            )
        self.layers = [int(layer) % (depth + 1) for layer in layers]
        self.width = architecture.hidden_size * (len(self.layers) if self.mix is None else 1)

    @property
    def is_last_layer(self) -> bool:
        return self.layers == [self.depth]

    def forward(self, encoder: Encoder, rows: Packed, at: Tensor | None = None) -> Tensor:
        """Layers above the highest chosen one are not computed."""
        if self.is_last_layer:
            last: Tensor = encoder(rows, at)
            return last
        found, states = {}, encoder.hidden_states(rows, at, top=max(self.layers))
        for layer, hidden in enumerate(states):
            if layer in self.layers:
                found[layer] = hidden if at is None or layer == self.depth else hidden[at]
        refuse_overflow(hidden)  # An overflow in a lower layer has reached this one.
        chosen = [found[layer] for layer in self.layers]
        if self.mix is None:
            return torch.cat(chosen, -1) if len(chosen) > 1 else chosen[0]
        # Normalized first, as the layers of GPT-2 differ in scale a hundredfold.
        stacked = F.layer_norm(torch.stack(chosen).float(), [self.width])
        weights = self.scale.float() * self.mix.float().softmax(0)
        return (stacked * weights[:, None, None]).sum(0).to(chosen[-1].dtype)

    def pooled(self, encoder: Encoder, rows: Packed, pooling: Pooling) -> Tensor:
        """The mean and the maximum include special tokens too."""
        if pooling == "cls" or pooling == "last":
            vectors: Tensor = self(encoder, rows, rows.starts if pooling == "cls" else rows.ends)
            return vectors
        return pool_tokens(self(encoder, rows), rows, pooling)


def pool_tokens(hidden: Tensor, rows: Packed, pooling: Literal["mean", "max"]) -> Tensor:
    """From `[tokens, width]` to `[rows, width]`."""
    if isinstance(rows, Padded):
        return rows.pool(hidden, pooling)
    pooled = hidden.new_zeros(len(rows.starts), hidden.shape[1], dtype=torch.float32)
    if pooling == "mean":
        pooled = pooled.index_add(0, rows.row_of_token, hidden.float()) / rows.lengths[:, None]
    else:
        index = rows.row_of_token[:, None].expand_as(hidden)
        pooled = pooled.scatter_reduce(0, index, hidden.float(), "amax", include_self=False)
    return pooled.to(hidden.dtype)
