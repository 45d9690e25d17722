"""The few numbers and choices that tell one model of the family from another."""

from dataclasses import dataclass

from lit_bert.errors import UserError
from lit_bert.ops.functional import Activation


@dataclass(frozen=True)
class Architecture:
    """The shape of a new model. The defaults are BERT-base.

    Args:
        layers: The number of blocks.
        hidden_size: The width of the hidden states.
        heads: The number of attention heads.
        ffn_size: The inner width of the feed-forward layers.
        positions: The size of the position table, and so the longest row.
        segments: The size of the segment table.
        activation: `gelu` is the exact, erf form.
        norm_eps: LayerNorm's epsilon.
        hidden_dropout: The rate on the embeddings, both sub-layers' outputs and the head.
        attention_dropout: The rate on attention probabilities.
        init_std: Of the normal distribution that new weights come from, cut at twice this.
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

    def __post_init__(self) -> None:
        sizes = ("layers", "hidden_size", "heads", "ffn_size", "positions", "segments")
        for name in (*sizes, "norm_eps", "init_std"):
            if not getattr(self, name) > 0:
                raise UserError(f"architecture.{name} must be positive, not {getattr(self, name)}")
        for name in ("hidden_dropout", "attention_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise UserError(f"architecture.{name} must be in [0, 1), not {getattr(self, name)}")
        if self.hidden_size % self.heads:
            raise UserError(
                f"architecture.hidden_size ({self.hidden_size}) must be a multiple of "
                f"architecture.heads ({self.heads})"
            )
