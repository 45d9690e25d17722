"""The settings that distinguish one model of the BERT family from another."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, get_args

from lit_bert.config.groups import check_choice, check_choices, check_range
from lit_bert.errors import UserError
from lit_bert.ops.functional import Activation

HeadDropout = Literal["classifier_dropout", "tagger_dropout", "span_dropout"]
HEAD_DROPOUTS = get_args(HeadDropout)

# The settings that apply to an encoder that is not a transformer, and what it has in place of some.
_OF_ANY_ENCODER = (
    *("encoder", "layers", "hidden_size", "init_std"),
    *("hidden_dropout", "embedding_dropout", *HEAD_DROPOUTS),
)
_WITHOUT_TRANSFORMER = {
    "heads": 1,
    "segments": 0,
    "position_embeddings": False,
    "embedding_norm": False,
    "classifier_pooling": "mean",
}


@dataclass(frozen=True)
class Architecture:
    """The architecture of a new model. The defaults are those of BERT-base.

    Args:
        layers: The number of transformer layers.
        hidden_size: The size of the hidden states.
        heads: The number of attention heads.
        ffn_size: The inner size of the feed-forward layers.
        positions: The maximum sequence length. It applies only with position embeddings or rotary
            positions.
        segments: The number of segment (token type) embeddings, or 0 for none.
        activation: The activation function. `gelu` is the exact form, which uses erf.
        norm_eps: The epsilon of LayerNorm.
        hidden_dropout: The dropout probability after each sub-layer.
        attention_dropout: The dropout probability for attention weights.
        init_std: The standard deviation of new weights. Their normal distribution is truncated
            at twice this value.
        embedding_dropout: The dropout probability for embeddings. By default `hidden_dropout`.
        embedding_size: If set, embeddings have this size and are projected to `hidden_size`.
        embedding_norm: Whether a LayerNorm follows the sum of the embeddings.
        position_offset: The index of the first token's position embedding. RoBERTa uses 2.
        relative_positions: The maximum distance of NEZHA's relative positions. With 0, the model
            has learned position embeddings instead.
        task_types: The number of ERNIE 3 task embeddings, or 0 for none. Only the first is used.
        layer_groups: The number of weight sets that the layers share, as in ALBERT. By default
            each layer has its own weights.
        block_order: Where LayerNorm is applied: as in BERT (post), GPT-2 (pre) or GPT2-ML.
        causal: Whether a token attends only to itself and earlier tokens, unless the task sets
            its own attention mask.
        lm_transform: Whether the language-model head has BERT's dense layer, LayerNorm and bias.
        pooler_activation: The activation of the pooler, which is the layer that reads `[CLS]`.
        model_type: The Hugging Face model type to save as, if it can represent this architecture.
        classifier_dropout: The dropout probability in the head of `classify` and of a custom
            task. By default `hidden_dropout`.
        tagger_dropout: The dropout probability in the head of `tag` and `segment`. By default
            `hidden_dropout`.
        span_dropout: The dropout probability in the head of `span`. By default `hidden_dropout`.
        tie_word_embeddings: Whether the language-model head projects onto the token embeddings.
            If not, it has a table of its own.
        rotary: Rotary positions, in place of position embeddings. They turn pairs of a head's
            columns, from its two `halves` as in ModernBERT, or `adjacent` ones as in RoFormer.
        rotary_base: The base of their wavelengths.
        rotary_stretch: Divides their angles, to stretch a model over longer sequences.
        rotary_values: Whether they turn the values too, and not only the queries and keys.
        window: If set, a token in a local layer sees only this many tokens to each side.
        global_every: With a window, the layers 0, this number, twice this number and so on are
            global, and the others are local.
        local_rotary_base: The base in the local layers. By default `rotary_base`.
        gated: Whether the feed-forward layer multiplies its activation by a second projection.
        first_norm: Whether the first layer starts with a LayerNorm too, if `block_order` is `pre`.
        attention_bias: Whether the linear layers of attention have biases.
        ffn_in_bias: Whether the first linear layer of a feed-forward layer has a bias.
        ffn_out_bias: Whether the second has one.
        norm_bias: Whether LayerNorms have biases.
        dropout_places: In `bert`, `hidden_dropout` follows each sub-layer. `gte` also has it inside
            the feed-forward layer. `modernbert` has it only there, and `attention_dropout` follows
            the attention sub-layer too.
        head_transform: Whether the heads of `classify`, `tag` and `span` start as the
            language-model head does, with a dense layer and a LayerNorm. It replaces the pooler.
        transform_activation: The activation after that dense layer, in any head. By default
            `activation`.
        transform_bias: Whether that dense layer has a bias.
        classifier_pooling: The default pooling of `classify`, unless the model is left-to-right.
        position_scores: What the distance between two tokens adds to their attention score: MPNet's
            learned `bias`, or DeBERTa's two `disentangled` terms. All layers share one table.
        position_buckets: The number of buckets that distances are grouped into: in total for
            `bias`, and on each side for `disentangled`, where 0 gives each distance its own.
        max_distance: Distances from this one on share the last bucket.
        distance_norm: Whether the table of `disentangled` goes through a LayerNorm.
        position_embeddings: Whether to add position embeddings, unless `rotary` or
            `relative_positions` replaces them.
        projection_first: Whether embeddings of `embedding_size` are projected before their
            LayerNorm and without a bias, as in DeBERTa.
        convolution: The kernel size of DeBERTa-v2's convolution over the embeddings, which is added
            to the first layer's output, or 0 for none.
        convolution_activation: The activation of that convolution.
        pooler_dropout: The dropout probability before the pooler.
        encoder: A `transformer`, `static` vectors with no layers, or ELMo's two-way `lstm`. Of the
            other settings, the last two have only the depth, the width and the dropout.
    """

    layers: int = 12
    hidden_size: int = 768
    heads: int = 12
    ffn_size: int = 3072
    positions: int = 512
    segments: int = 2
    activation: Activation = "gelu"
    norm_eps: float = 1e-12
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    init_std: float = 0.02
    embedding_dropout: float | None = None
    embedding_size: int | None = None
    embedding_norm: bool = True
    position_offset: int = 0
    relative_positions: int = 0
    task_types: int = 0
    layer_groups: int | None = None
    block_order: Literal["post", "pre", "gpt2_ml"] = "post"
    causal: bool = False
    lm_transform: bool = True
    pooler_activation: Literal["tanh", Activation] = "tanh"
    model_type: str = "bert"
    classifier_dropout: float | None = None
    tagger_dropout: float | None = None
    span_dropout: float | None = None
    tie_word_embeddings: bool = True
    rotary: Literal["none", "halves", "adjacent"] = "none"
    rotary_base: float = 10000.0
    rotary_stretch: float = 1.0
    rotary_values: bool = False
    window: int | None = None
    global_every: int = 3
    local_rotary_base: float | None = None
    gated: bool = False
    first_norm: bool = True
    attention_bias: bool = True
    ffn_in_bias: bool = True
    ffn_out_bias: bool = True
    norm_bias: bool = True
    dropout_places: Literal["bert", "gte", "modernbert"] = "bert"
    head_transform: bool = False
    transform_activation: Activation | None = None
    transform_bias: bool = True
    classifier_pooling: Literal["cls", "mean"] = "cls"
    position_scores: Literal["none", "bias", "disentangled"] = "none"
    position_buckets: int = 32
    max_distance: int = 128
    distance_norm: bool = True
    position_embeddings: bool = True
    projection_first: bool = False
    convolution: int = 0
    convolution_activation: Literal["tanh", Activation] = "tanh"
    pooler_dropout: float = 0.0
    encoder: Literal["transformer", "static", "lstm"] = "transformer"

    def __post_init__(self) -> None:
        check_choices(self, "architecture")
        if not self.is_transformer:
            self._drop_transformer_settings()
        if self.encoder != "static":
            check_range("architecture.layers", self.layers, above=0)
        activations = (*get_args(Activation), None)
        check_choice("architecture.transform_activation", self.transform_activation, activations)
        sizes = ("hidden_size", "heads", "ffn_size", "positions", "embedding_size")
        scales = ("norm_eps", "init_std", "rotary_base", "local_rotary_base", "rotary_stretch")
        for name in (*sizes, *scales, "layer_groups", "window", "global_every", "max_distance"):
            check_range(f"architecture.{name}", getattr(self, name), above=0)
        counts = ("segments", "task_types", "position_buckets", "convolution")
        for name in (*counts, "position_offset", "relative_positions"):
            check_range(f"architecture.{name}", getattr(self, name), at_least=0)
        dropouts = ("hidden_dropout", "attention_dropout", "embedding_dropout", "pooler_dropout")
        for name in (*dropouts, *HEAD_DROPOUTS):
            check_range(f"architecture.{name}", getattr(self, name), at_least=0, below=1)
        if self.hidden_size % self.heads:
            raise UserError(
                f"architecture.hidden_size ({self.hidden_size}) must be a multiple of "
                f"architecture.heads ({self.heads})"
            )
        if self.blocks > self.layers:
            raise UserError(
                f"architecture.layer_groups ({self.layer_groups}) must be at most "
                f"architecture.layers ({self.layers})"
            )
        self._check_positions()
        if self.convolution:
            self._check_convolution()

    def _drop_transformer_settings(self) -> None:
        """A size's file sets them, and it may come before or after the variant's."""
        unused = {x.name: x.default for x in fields(self) if x.name not in _OF_ANY_ENCODER}
        depth = {"layers": 0} if self.encoder == "static" else {}
        for name, value in (unused | _WITHOUT_TRANSFORMER | depth).items():
            object.__setattr__(self, name, value)
        if self.encoder == "lstm" and self.hidden_size % 2:
            raise UserError(
                "each direction of the LSTM has half of architecture.hidden_size, so it must be "
                f"even, not {self.hidden_size}"
            )

    def _check_positions(self) -> None:
        kinds = [name for name in ("rotary", "position_scores") if getattr(self, name) != "none"]
        if self.relative_positions:
            kinds.append("relative_positions")
        if len(kinds) > 1:
            raise UserError(f"architecture.{kinds[0]} cannot be combined with {kinds[1]}")
        if self.rotary != "none" and self.head_size % 2:
            raise UserError(
                "architecture.rotary turns pairs of columns, so hidden_size / heads must be even, "
                f"not {self.head_size}"
            )
        buckets = self.position_buckets
        if self.position_scores == "none" or (self.is_disentangled and not buckets):
            return
        if buckets < 4 or buckets % 2 or buckets // 2 >= self.max_distance - 1:
            raise UserError(
                f"architecture.position_buckets must be an even number from 4 to "
                f"{2 * self.max_distance - 4} with a max_distance of {self.max_distance}, "
                f"not {buckets}"
            )

    def _check_convolution(self) -> None:
        if self.convolution % 2 == 0:
            raise UserError(f"architecture.convolution must be odd, not {self.convolution}")
        if self.block_order != "post":
            raise UserError("architecture.convolution needs the block_order post")
        if self.causal:
            raise UserError(
                "this model's convolution (architecture.convolution) shows each token the next "
                "one, so it cannot read from left to right"
            )

    @property
    def is_transformer(self) -> bool:
        return self.encoder == "transformer"

    @property
    def usual_layers(self) -> list[int] | Literal["mix"]:
        """The layers that a new head reads, unless the user chooses."""
        return "mix" if self.encoder == "lstm" else [-1]

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads

    @property
    def blocks(self) -> int:
        """The number of blocks that have weights of their own."""
        return self.layer_groups or self.layers

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def longest_row(self) -> float:
        return self.positions if self.learns_positions or self.rotary != "none" else math.inf

    @property
    def learns_positions(self) -> bool:
        return self.position_embeddings and self.rotary == "none" and not self.relative_positions

    @property
    def is_disentangled(self) -> bool:
        return self.position_scores == "disentangled"

    @property
    def local_base(self) -> float:
        return self.local_rotary_base or self.rotary_base

    def is_local(self, layer: int) -> bool:
        return self.window is not None and layer % self.global_every > 0

    @property
    def block_dropouts(self) -> tuple[float, float, float]:
        """The rates after attention, inside the feed-forward layer, and after it."""
        rate = self.hidden_dropout
        if self.dropout_places == "modernbert":
            return self.attention_dropout, rate, 0.0
        return rate, rate if self.dropout_places == "gte" else 0.0, rate

    def head_dropout(self, setting: HeadDropout) -> float:
        rate: float | None = getattr(self, setting)
        return self.hidden_dropout if rate is None else rate

    def with_dropout(self, rate: float) -> Self:
        derived: dict[str, Any] = dict.fromkeys(("embedding_dropout", *HEAD_DROPOUTS))
        derived["pooler_dropout"] = rate if self.pooler_dropout else 0.0
        return replace(self, hidden_dropout=rate, attention_dropout=rate, **derived)
