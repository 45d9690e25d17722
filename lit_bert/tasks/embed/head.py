"""The head of an embedder: pooling, dense layers and normalization."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.errors import UserError
from lit_bert.model.features import pool_tokens
from lit_bert.model.heads import Head
from lit_bert.model.layers import Linear
from lit_bert.packed import Packed
from lit_bert.tasks.embed.settings import EmbedSettings, pooling_of
from lit_bert.tasks.embed.text_rows import prompt_size, unpooled_length
from lit_bert.training.spec import Spec

ACTIVATIONS: dict[str, type[nn.Module]] = {
    kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)
}


class EmbedHead(Head):
    def __init__(self, token_width: int, spec: Spec) -> None:
        super().__init__()
        settings = EmbedSettings.of(spec)
        self.pooling = pooling_of(spec)
        self.keeps_tokens = self.pooling == ["tokens"]
        self.dense, self.activations = nn.ModuleList(), nn.ModuleList()
        width = token_width * len(self.pooling)
        for layer in settings.dense:
            self.dense.append(Linear(width, layer.width, spec.architecture.init_std, layer.bias))
            self.activations.append(ACTIVATIONS[layer.activation]())
            width = layer.width
        self.normalize = settings.normalize
        self.width = min(width, settings.truncate_dim or width)
        self.has_unit_length = self.normalize and self.width == width
        # The tokens of the model's own prompt. Each row of a batch has its own number.
        self.prompt_size = prompt_size(spec, settings.prompt)
        self.unpooled = unpooled_length(spec, settings.prompt)
        self.takes_maximum = self.pooling == ["max"] and not settings.dense

    def forward(self, read: Callable[[Tensor | None], Tensor], rows: Packed) -> Tensor:
        """`[rows, width]`. `read` gives the vectors of the tokens at some indices, or of all."""
        if self.pooling in (["cls"], ["last"]):  # The last block then computes only that token.
            x = read(_index_of(self.pooling[0], rows))
        else:
            hidden = read(None)
            x = torch.cat([_pooled(hidden, rows, pooling) for pooling in self.pooling], -1)
        for dense, activation in zip(self.dense, self.activations, strict=True):
            x = activation(dense(x))
        return (_normalized(x) if self.normalize else x)[:, : self.width]

    def pool_windows(self, vectors: Tensor) -> Tensor:
        """One vector from those of a text's windows."""
        vector = vectors.amax(0) if self.takes_maximum else vectors.mean(0)
        return _normalized(vector) if self.has_unit_length else vector

    def shortened(self, vectors: Tensor, dimensions: int) -> Tensor:
        if dimensions > self.width:
            raise UserError(f"--model.dimensions is {dimensions}, but a vector has {self.width}")
        vectors = vectors[:, :dimensions]
        return _normalized(vectors) if self.normalize else vectors


def _normalized(x: Tensor) -> Tensor:
    return F.normalize(x.to(torch.promote_types(x.dtype, torch.float32)), dim=-1)


def _skipped(rows: Packed) -> Tensor:
    """The number of tokens that each row leaves out of the pooling. At least one stays in."""
    if rows.prompt_lengths is None:
        return torch.zeros_like(rows.starts)
    return torch.minimum(rows.prompt_lengths, rows.lengths - 1)


def _index_of(pooling: str, rows: Packed) -> Tensor:
    return rows.starts + _skipped(rows) if pooling == "cls" else rows.ends


def _pooled(hidden: Tensor, rows: Packed, pooling: str) -> Tensor:
    if pooling in ("cls", "last"):
        return hidden[_index_of(pooling, rows)]
    if (pooling == "mean" or pooling == "max") and rows.prompt_lengths is None:
        return pool_tokens(hidden, rows, "mean" if pooling == "mean" else "max")
    skipped = _skipped(rows)
    is_pooled = (rows.positions >= skipped[rows.row_of_token])[:, None]
    if pooling == "max":
        lowest = torch.finfo(hidden.dtype).min
        return pool_tokens(torch.where(is_pooled, hidden, lowest), rows, "max")
    weights = is_pooled.float()
    if pooling == "weighted_mean":  # A token weighs its position, counted from 1.
        weights = weights * (rows.positions[:, None] + 1)
    mean_weight = pool_tokens(weights, rows, "mean").clamp(min=1e-9)
    mean = pool_tokens(hidden * weights, rows, "mean") / mean_weight
    if pooling == "mean_sqrt_len":  # The sum, divided by the root of the number of tokens.
        mean = mean * (rows.lengths - skipped).float().sqrt()[:, None]
    return mean.to(hidden.dtype)
