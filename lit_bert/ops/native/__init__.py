"""The compiled kernels as `torch.ops.lit_bert.*`, with fake kernels and autograd formulas."""

from lit_bert.ops.native.activation import bias_activation
from lit_bert.ops.native.crf import crf_decode, crf_loss
from lit_bert.ops.native.fused_attention import attention
from lit_bert.ops.native.layer_norm import add_layer_norm
from lit_bert.ops.native.loss import mlm_loss
from lit_bert.ops.native.matmul import linear
from lit_bert.ops.native.pointer import pointer_decode, pointer_loss
from lit_bert.ops.native.rotary import rotate
from lit_bert.ops.native.softmax import masked_softmax

__all__ = [
    "add_layer_norm",
    "attention",
    "bias_activation",
    "crf_decode",
    "crf_loss",
    "linear",
    "masked_softmax",
    "mlm_loss",
    "pointer_decode",
    "pointer_loss",
    "rotate",
]
