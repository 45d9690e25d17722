"""Low-rank adapters (arXiv 2106.09685). A frozen weight W acts as `W + alpha / rank * B A`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_bert.model.layers import Linear, with_bias_apart
from lit_bert.model.transformer import Block
from lit_bert.ops import dispatch
from lit_bert.ops.linear import linear


class Adapter(NamedTuple):
    """One layer's entries in a state dict. They are enough to merge it."""

    lora_a: Tensor  # [rank, inputs]
    lora_b: Tensor  # [outputs, rank]
    lora_alpha: Tensor

    def added_to(self, weight: Tensor) -> Tensor:
        """In fp64 on the CPU, so that the same adapter gives the same weight wherever it merges."""
        a, b, alpha, base = (x.detach().cpu().double() for x in (*self, weight))
        return torch.addmm(base, b, a, alpha=float(alpha) / len(a)).to(weight)


class LoraLinear(Linear):
    """A layer that fuses several matrices, such as `qkv`, has one A for all of them."""

    lora_a: nn.Parameter
    lora_b: nn.Parameter
    lora_alpha: Tensor

    def forward(
        self,
        x: Tensor,
        add_bias: bool = True,
        outputs: int | None = None,
        narrow: Tensor | None = None,
    ) -> Tensor:
        """`narrow` is the product of `x` and A, if the caller has computed it."""
        narrow = linear(x, self.lora_a) if narrow is None else narrow
        b = self.lora_b if outputs is None else self.lora_b[:outputs]
        update = linear(narrow * (self.lora_alpha / len(self.lora_a)), b)
        return super().forward(x, add_bias, outputs).add_(update)


class _ProductOfActivated(torch.autograd.Function):
    """`linear(inner, a)`, which computes `inner` again for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        inner: Tensor,
        a: Tensor,
        x: Tensor,
        bias: Tensor | None,
        options: tuple[str, bool],
    ) -> Tensor:
        ctx.save_for_backward(a, x, bias)
        ctx.options = options
        return linear(inner, a)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, x, bias = ctx.saved_tensors
        grad_a = linear(grad.T, dispatch.bias_activation(x, bias, *ctx.options).T)
        return linear(grad, a.T.to(grad.dtype)), grad_a, None, None, None


class LoraBlock(Block):
    """Does not keep the input of `ffn_out`, which is a quarter of a block's activations.

    Only its adapter would need it, and the activation before it keeps its own input anyway.
    """

    def feed_forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        last = self.ffn_out
        may_change_inner = self.ffn_dropout or last._forward_pre_hooks
        if may_change_inner or not (isinstance(last, LoraLinear) and torch.is_grad_enabled()):
            return super().feed_forward(x)
        inputs, options = with_bias_apart(self.ffn_in, x), (self.activation, self.gated)
        inner = dispatch.bias_activation(*inputs, *options)
        narrow = _ProductOfActivated.apply(inner, last.lora_a, *inputs, options)  # type: ignore[no-untyped-call]
        return last(inner, narrow=narrow), None


def change_blocks(model: nn.Module, old: type[Block], new: type[Block]) -> None:
    for block in model.modules():
        if type(block) is old:
            block.__class__ = new


def add_adapter(layer: Linear, rank: int, alpha: float) -> None:
    """The layer stays the same object, so that its hooks and other references to it still work."""
    bound = layer.in_features**-0.5  # As in peft. B starts at 0, so the outputs do not change.
    a = torch.empty(rank, layer.in_features).uniform_(-bound, bound)
    layer.__class__ = LoraLinear
    layer.lora_a = nn.Parameter(a.to(layer.weight))
    layer.lora_b = nn.Parameter(layer.weight.new_zeros(layer.out_features, rank))
    layer.register_buffer("lora_alpha", layer.weight.new_tensor(alpha))


def adapted_layers(model: nn.Module) -> dict[str, LoraLinear]:
    return {name: x for name, x in model.named_modules() if isinstance(x, LoraLinear)}


def merge_adapters(model: nn.Module) -> None:
    """Makes each adapted layer a plain one that computes the same. Its weight stays frozen."""
    for layer in adapted_layers(model).values():
        adapter = Adapter(layer.lora_a, layer.lora_b, layer.lora_alpha)
        layer.weight.data = adapter.added_to(layer.weight)
        del layer.lora_a, layer.lora_b, layer.lora_alpha
        layer.__class__ = Linear  # type: ignore[assignment]
    change_blocks(model, LoraBlock, Block)


def is_adapter_tensor(name: str) -> bool:
    return name.startswith("encoder.blocks.") and name.rpartition(".")[2] in Adapter._fields


def adapters_in(weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Adapter]]:
    """Each adapter of a state dict, after the name of its layer."""
    for layer in [x.removesuffix(".lora_alpha") for x in weights if x.endswith(".lora_alpha")]:
        if all(f"{layer}.{part}" in weights for part in Adapter._fields):
            yield layer, Adapter(*(weights[f"{layer}.{part}"] for part in Adapter._fields))


def merged(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict of a model that has no adapters, and computes the same."""
    plain = dict(weights)
    _merge_in_place(plain)
    return plain


def _merge_in_place(weights: dict[str, Tensor]) -> None:
    for layer, adapter in adapters_in(weights):
        weights[f"{layer}.weight"] = adapter.added_to(weights[f"{layer}.weight"])
        for part in Adapter._fields:
            del weights[f"{layer}.{part}"]


def merge_on_loading(model: nn.Module, weights: dict[str, Tensor], *_: Any) -> None:
    """A hook of `load_state_dict`, with which a model without adapters takes merged weights."""
    if not adapted_layers(model):
        _merge_in_place(weights)
