"""Low-rank adapters (arXiv 2106.09685). A frozen weight W acts as `W + alpha / rank * B A`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_bert.model.layers import Linear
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

    def forward(self, x: Tensor, add_bias: bool = True, outputs: int | None = None) -> Tensor:
        narrow = linear(x, self.lora_a) * (self.lora_alpha / len(self.lora_a))
        update = linear(narrow, self.lora_b if outputs is None else self.lora_b[:outputs])
        return super().forward(x, add_bias, outputs) + update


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
