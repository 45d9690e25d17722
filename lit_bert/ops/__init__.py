"""Fused operations, each with a compiled kernel and a plain PyTorch reference."""

from lit_bert.ops.distance import DistanceScores
from lit_bert.ops.functional import (
    add_layer_norm,
    attention,
    bias_activation,
    masked_softmax,
    mlm_loss,
    rotary_table,
    rotate,
)

__all__ = [
    "DistanceScores",
    "add_layer_norm",
    "attention",
    "bias_activation",
    "masked_softmax",
    "mlm_loss",
    "rotary_table",
    "rotate",
]
