"""Writes LoRA's adapters in peft's format, for the transformers class that `model/` names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from lit_bert.hub.families import Family
from lit_bert.hub.weights import WeightMap
from lit_bert.model.lora import adapters_in

# Not in `model/` itself, where transformers would add the adapter to the merged weights.
_FOLDER = "adapter"
_PREFIX = "base_model.model."
_TASK_TYPES = {
    "base": "FEATURE_EXTRACTION",
    "classify": "SEQ_CLS",
    "tag": "TOKEN_CLS",
    "span": "QUESTION_ANS",
    "lm": "CAUSAL_LM",
}
_PREDICTING_TOKENS = ("pretrain", "masked_lm", "lm")
_OUTPUT_LAYERS = ("classifier", "qa_outputs")  # They have the same names in transformers.


@dataclass(frozen=True)
class PeftFormat:
    family: Family
    blocks: int
    use: str  # See `Family.classes`.

    @property
    def _is_bare(self) -> bool:
        return self.family.hub_class(self.use) == self.family.hub_class("base")

    @property
    def _names(self) -> WeightMap:
        """peft goes by the modules of the loaded model, and not by the names in its files."""
        family, renamed = self.family, self.family.renamed_on_loading
        prefixes = ("",) if self._is_bare else family.prefixes
        body, heads = {**family.body, **renamed}, {**family.heads, **renamed}
        loaded = replace(family, prefixes=prefixes, body=body, heads=heads)
        return WeightMap(loaded, self.blocks, self.use)

    def holds(self, name: str) -> bool:
        """Whether the class has a place for this tensor of the task."""
        layer = name.partition(".")[0]
        if layer == "encoder" or self._is_bare:
            return layer == "encoder"
        if layer == "mlm":
            return self.use in _PREDICTING_TOKENS
        is_known = layer in _OUTPUT_LAYERS or self._names.hub_names(name) != [name]
        return is_known and self.use in self.family.classes

    def files(
        self,
        weights: Mapping[str, Tensor],
        whole: Mapping[str, Tensor],
        base: str,
        revision: str | None,
    ) -> dict[str, Any]:
        """What each file holds, by its path. `whole` has the tensors that were trained in full."""
        names, targets = self._names, []
        held = {name: tensor for name, tensor in whole.items() if self.holds(name)}
        tensors = names.write(held)
        for layer, adapter in adapters_in(weights):
            modules = _parents(names.hub_names(f"{layer}.weight"))
            for module, b in zip(modules, adapter.lora_b.chunk(len(modules)), strict=True):
                for part, matrix in (("lora_A", adapter.lora_a), ("lora_B", b)):
                    tensors[f"{module}.{part}.weight"] = matrix.detach().to("cpu", copy=True)
            targets += modules
        # peft copies the modules that it saves, which would untie the token table from its head.
        # It loads those two in place.
        head = (names.hub_names(x)[0] for x in held if not x.startswith(("encoder.", "mlm.")))
        # It always saves `classifier` as a whole, and in RoBERTa that has two layers.
        saved = {"classifier" if x.startswith("classifier.") else x for x in _parents(head)}
        config = {
            "peft_type": "LORA",
            "task_type": _TASK_TYPES.get("base" if self._is_bare else self.use),
            "base_model_name_or_path": base,
            "revision": revision,
            "r": len(adapter.lora_a),
            "lora_alpha": float(adapter.lora_alpha),
            "fan_in_fan_out": self.family.transposed,
            "target_modules": targets,
            "modules_to_save": sorted(saved) or None,
            "inference_mode": True,
        }
        stored = {_PREFIX + name: tensor for name, tensor in tensors.items()}
        return {
            f"{_FOLDER}/adapter_config.json": config,
            f"{_FOLDER}/adapter_model.safetensors": stored,
        }


def _parents(names: Iterable[str]) -> list[str]:
    return [name.rpartition(".")[0] for name in names]
