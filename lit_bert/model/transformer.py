"""The transformer. T is the number of tokens in a batch, and H the hidden size."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.model.architecture import Architecture
from lit_bert.model.attention import Attend, attention_by_layer
from lit_bert.model.cache import KeyValueCache
from lit_bert.model.convolution import Convolution
from lit_bert.model.distances import DistanceRows, Distances
from lit_bert.model.encoder import Encoder
from lit_bert.model.layers import AddNorm, Embeddings, Linear, activated, with_bias_apart
from lit_bert.model.recompute import recomputed
from lit_bert.ops.reference import draw_seeds
from lit_bert.packed import Packed


class State(NamedTuple):
    """What one sub-layer hands to the next. In BERT the two are the same tensor."""

    normed: Tensor  # Its input.
    residual: Tensor  # What its output is added to.


class Seeds(NamedTuple):
    """The seeds of a block's three dropouts. An op that gets none draws its own."""

    attention: Tensor | None = None
    attention_out: Tensor | None = None
    ffn_out: Tensor | None = None


class Block(nn.Module):
    """Attention, then a feed-forward layer, each followed by `sum = residual + drop(output)` and
    `normed = LayerNorm(sum)`. The block orders differ only in which becomes the next residual:

                 after attention   after the feed-forward layer
        post     normed            normed
        gpt2_ml  sum               normed
        pre      sum               sum

    So the LayerNorm that opens a GPT-2 block is here the end of the block before, where it is fused
    with the addition.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, ffn_size = architecture.hidden_size, architecture.ffn_size
        self.order = architecture.block_order
        self.activation, self.gated = architecture.activation, architecture.gated
        self.attention_dropout = architecture.attention_dropout
        after_attention, self.ffn_dropout, after_ffn = architecture.block_dropouts
        self.qkv_shape = (3, architecture.heads, architecture.head_size)
        # GPT-2 never normalizes its residual, so it starts the layers that add to it smaller.
        std = architecture.init_std
        gain = (2 * architecture.layers) ** -0.5 if self.order == "pre" else 1.0
        self.qkv = Linear(width, 3 * width, std, architecture.attention_bias)
        self.attention_out = Linear(width, width, std * gain, architecture.attention_bias)
        self.attention_norm = AddNorm(architecture, after_attention)
        self.ffn_in = Linear(width, ffn_size * (1 + self.gated), std, architecture.ffn_in_bias)
        self.ffn_out = Linear(ffn_size, width, std * gain, architecture.ffn_out_bias)
        self.ffn_norm = AddNorm(architecture, after_ffn)

    def forward(
        self,
        state: State,
        attend: Attend,
        at: Tensor | None,
        seeds: Seeds,
        distances: DistanceRows | None = None,
    ) -> State:
        dropout = self.attention_dropout if self.training else 0.0
        qkv = self.qkv(state.normed).view(-1, *self.qkv_shape)  # [T, 3, heads, H / heads]
        terms = distances.scores(self.qkv, self.training) if distances else None
        mixed = attend(qkv, queries=at, dropout=dropout, seed=seeds.attention, by_distance=terms)
        residual = state.residual if at is None else state.residual[at]
        return self.after_attention(mixed.flatten(1), residual, seeds)

    def after_attention(self, mixed: Tensor, residual: Tensor, seeds: Seeds) -> State:
        """From here on, each token is computed alone."""
        update = with_bias_apart(self.attention_out, mixed)
        normed, total = self.attention_norm(*update, residual, seeds.attention_out)

        update = self.feed_forward(normed)
        residual = normed if self.order == "post" else total
        normed, total = self.ffn_norm(*update, residual, seeds.ffn_out)
        return State(normed, total if self.order == "pre" else normed)

    def feed_forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The output, and any bias that is still to be added."""
        inner = activated(self.ffn_in, x, self.activation, self.gated)
        if self.ffn_dropout and self.training:
            inner = F.dropout(inner, self.ffn_dropout)
        return with_bias_apart(self.ffn_out, inner)


class Transformer(Encoder):
    def __init__(self, architecture: Architecture, vocab_size: int) -> None:
        super().__init__(architecture)
        self.embeddings = Embeddings(architecture, vocab_size)
        has_first_norm = architecture.block_order == "pre" and architecture.first_norm
        self.first_norm = AddNorm(architecture) if has_first_norm else None
        self.blocks = nn.ModuleList(Block(architecture) for _ in range(architecture.blocks))
        self.distances = Distances(architecture) if architecture.position_scores != "none" else None
        self.convolution = Convolution(architecture) if architecture.convolution else None

    def parts_of_first_layer(self) -> list[nn.Module]:
        """The higher layers read the table of distances too."""
        parts = (self.first_norm, self.distances, self.convolution)
        return [part for part in parts if part is not None]

    def hidden_states(
        self,
        rows: Packed,
        at: Tensor | None = None,
        cache: KeyValueCache | None = None,
        top: int | None = None,
    ) -> Iterator[Tensor]:
        """The embeddings and each layer's output up to `top`, as transformers numbers them."""
        layers, own = self.architecture.layers, list(self.blocks)
        blocks = [own[layer * len(own) // layers] for layer in range(layers)][:top]
        attend = attention_by_layer(self.architecture, rows, at, cache)
        x = self.embeddings(rows)
        distances = self.distances and self.distances(cache.capacity if cache else rows.max_len)
        state = State(self.first_norm(x)[0] if self.first_norm else x, x)
        for layer, seeds in enumerate(self._seeds(blocks)):
            yield state.residual
            block: Callable[..., State] = blocks[layer]
            if self.recomputes_blocks:
                block = partial(recomputed, block)
            wanted = at if layer == layers - 1 else None
            state = block(state, attend[layer], wanted, seeds, distances)
            if self.convolution and layer == 0:
                mixed = self.convolution(x, state.normed, rows, wanted)
                state = State(mixed, mixed)
        yield state.normed if len(blocks) == layers else state.residual

    def _seeds(self, blocks: list[nn.Module]) -> list[Seeds]:
        """The dropout seeds of each block. Drawing them all at once is faster than one by one.

        A dropout that does not run takes none, or it would shift every later random number.
        """
        after_attention, _, after_ffn = self.architecture.block_dropouts
        rates = (self.architecture.attention_dropout, after_attention, after_ffn)
        count = sum(block.training for block in blocks) * sum(map(bool, rates))
        if not count:
            return [Seeds()] * len(blocks)
        drawn = iter(draw_seeds(count).unbind())
        return [
            Seeds(*[next(drawn) if rate and block.training else None for rate in rates])
            for block in blocks
        ]
