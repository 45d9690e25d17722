"""The int8 forms of the layers, and the function that puts them in a trained model.

One changed bit in an activation can change how it is rounded to int8, and every later layer
enlarges the difference. So the ops between the products run on the exact kernels.
"""

from typing import Any, NoReturn

from torch import Tensor, nn
from torch.compiler import is_compiling

from lit_bert.errors import UserError
from lit_bert.model.convolution import Convolution
from lit_bert.model.encoder import Encoder
from lit_bert.model.heads import OutputLayer, Transform
from lit_bert.model.layers import AddNorm, Linear
from lit_bert.model.lora import merge_adapters
from lit_bert.model.transformer import Block, Seeds, State
from lit_bert.ops.backend import use_kernels
from lit_bert.ops.devices import ExactKernels
from lit_bert.ops.int8 import int8_linear, quantize_linear
from lit_bert.ops.int8_reference import Int8Weight
from lit_bert.ops.native.int8 import after_attention


class Int8Linear(nn.Module):
    int8: Int8Weight  # Its tensors are not buffers, so that no cast of the model changes them.
    weight: Tensor  # Only in a head; see `quantize`.
    bias: Tensor | None

    def forward(self, x: Tensor) -> Tensor:
        return int8_linear(x, self.int8)

    def extra_repr(self) -> str:
        return f"in_features={self.int8.inputs}, out_features={self.int8.outputs}"

    def _refuse_weights(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(
            "an int8 model has dropped its fp32 weights, so it cannot be saved, exported or given "
            "other weights; load it again without quantize"
        )

    _save_to_state_dict = _load_from_state_dict = _refuse_weights


class _Exact(nn.Module):
    def forward(self, *arguments: Any, **options: Any) -> Any:
        with ExactKernels():
            return super().forward(*arguments, **options)


class ExactNorm(_Exact, AddNorm):
    pass


class ExactTransform(_Exact, Transform):
    pass


class Int8Convolution(Convolution):
    int8: Int8Weight

    def convolve(self, windows: Tensor) -> Tensor:
        return int8_linear(windows, self.int8)


class Int8Block(_Exact, Block):
    """Computes all that follows attention in one call, unless a layer in it must be called."""

    def after_attention(self, mixed: Tensor, residual: Tensor, seeds: Seeds) -> State:
        layers: dict[str, Any] = self._modules  # This is several times faster than an attribute.
        are_plain = all(
            type(layer) in (Int8Linear, ExactNorm)
            and not (layer._forward_hooks or layer._forward_pre_hooks)
            for layer in layers.values()
        )
        if self.training or is_compiling() or not (are_plain and use_kernels(mixed)):
            return super().after_attention(mixed, residual, seeds)
        first, second = layers["attention_norm"], layers["ffn_norm"]
        normed, total = after_attention(
            *(mixed, residual, layers["attention_out"].int8, (first.weight, first.bias, first.eps)),
            *(layers["ffn_in"].int8, self.activation, layers["ffn_out"].int8),
            (second.weight, second.bias, second.eps),
            adds_to_normed=self.order == "post",
        )
        return State(normed, total if self.order == "pre" else normed)


_INT8_FORMS: dict[type, type[nn.Module]] = {
    Linear: Int8Linear,
    OutputLayer: Int8Linear,
    Convolution: Int8Convolution,
    AddNorm: ExactNorm,
    Transform: ExactTransform,
    Block: Int8Block,
}


def quantize(model: nn.Module, encoder: Encoder) -> None:
    """Changes the class of our own layers, so that they keep their hooks. Others stay in fp32.

    The encoder drops its fp32 weights. A head's are few, and its code may read them.
    """
    merge_adapters(model)
    in_encoder = set(encoder.modules())
    layer: Any
    for layer in model.modules():
        layer.__class__ = _INT8_FORMS.get(type(layer), type(layer))
        if isinstance(layer, Int8Linear | Int8Convolution):
            layer.int8 = quantize_linear(layer.weight.flatten(1), layer.bias)
            if layer in in_encoder:
                del layer.weight, layer.bias
    model.requires_grad_(False)
    encoder.is_quantized = True
