"""Which layers a model has: those that `--model.keep_layers` picks, up to the highest one read."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from lit_bert.config.optimizer import OptimizerOptions
from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.features import Features
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)

UNCUT_DEPTH = "uncut_depth"  # In the spec's details, if unread layers were cut off.


def _can_lose_layers(architecture: Architecture) -> bool:
    """With several groups of shared weights, the depth decides which layer uses which."""
    return architecture.blocks in (1, architecture.layers)


def _with_depth(architecture: Architecture, depth: int) -> Architecture:
    groups = architecture.layer_groups
    return replace(architecture, layers=depth, layer_groups=groups and min(groups, depth))


class KeptLayers:
    """Some of a pretrained model's layers, which are numbered from 1."""

    def __init__(self, whole: Architecture, choice: int | Sequence[int] | None) -> None:
        self.whole = whole
        every = list(range(1, whole.layers + 1))
        self.numbers = every if choice is None else _numbers(choice, whole.layers)
        self.architecture = _with_depth(whole, len(self.numbers))
        if len(self.numbers) == whole.layers:
            return
        if not _can_lose_layers(whole):
            raise UserError("--model.keep_layers cannot split several groups of shared layers")
        log.info("Keeping the layers %s of %s.", self.numbers, whole.layers)
        if any(whole.is_local(i) != whole.is_local(n - 1) for i, n in enumerate(self.numbers)):
            log.warning(
                "Warning: layers 1, %s and so on attend globally and the others locally, so some "
                "of the kept layers change their kind.",
                1 + whole.global_every,
            )

    def renumbered(self, notes: dict[str, Any]) -> dict[str, Any]:
        """A folder's notes. A head that names the last layer by its number reads the new last."""
        options = notes.get("options", {})
        if len(self.numbers) == self.whole.layers or options.get("layers") != [self.whole.layers]:
            return notes
        return notes | {"options": options | {"layers": [-1]}}

    def source_of(self, name: str) -> str:
        """What the whole encoder calls one of the smaller encoder's tensors."""
        _, part, *rest = name.split(".")
        if self.whole.blocks < self.whole.layers:
            return name
        if part == "first_norm" and self.numbers[0] > 1:
            return ".".join([f"encoder.blocks.{self.numbers[0] - 2}.ffn_norm", *rest])
        if part != "blocks":
            return name
        index, *rest = rest
        number = self.numbers[int(index)]
        if rest[0] == "ffn_norm" and self.whole.block_order == "pre":  # It opens the next layer.
            number = [*self.numbers, self.whole.layers + 1][int(index) + 1] - 1
        return ".".join([f"encoder.blocks.{number - 1}", *rest])


def _numbers(choice: int | Sequence[int], depth: int) -> list[int]:
    if isinstance(choice, int) and 1 <= choice <= depth:
        return [round(number) for number in np.linspace(1, depth, choice).tolist()]
    rises = not isinstance(choice, int) and all(a < b for a, b in pairwise([0, *choice, depth + 1]))
    if isinstance(choice, int) or not (choice and rises):
        raise UserError(
            f"--model.keep_layers takes a count or a rising list of numbers from 1 to {depth}, "
            f"not {choice}"
        )
    return list(choice)


def without_unread_layers(spec: Spec) -> Spec:
    """Cuts off the layers above the highest that the head reads."""
    whole = spec.architecture
    read = Features(whole, spec.head.get("layers", [-1])).layers
    depth = max(*read, 1)
    if depth >= whole.layers or not _can_lose_layers(whole):
        return spec
    log.info("The model has the lowest %s of %s layers, as it reads no more.", depth, whole.layers)
    details = {**spec.details, UNCUT_DEPTH: whole.layers}
    cut = replace(spec, architecture=_with_depth(whole, depth), details=details)
    return cut.with_head(layers=read)


# The options that a model was trained with still count the layers that were cut off.


def layers_after_cut(given: Any, stored: Any, details: Mapping[str, Any]) -> Any:
    """The stored layers if `given` chose them, perhaps by counting from the former top."""
    if UNCUT_DEPTH not in details or not isinstance(given, list):
        return given
    numbers = [layer + details[UNCUT_DEPTH] + 1 if layer < 0 else layer for layer in given]
    return stored if numbers == stored else given


def options_after_cut(
    given: Mapping[str, Any], stored: Mapping[str, Any], details: Mapping[str, Any]
) -> Mapping[str, Any]:
    """The same for a head's options."""
    if "layers" not in given:
        return given
    return {**given, "layers": layers_after_cut(given["layers"], stored.get("layers"), details)}


def freezing_after_cut(options: OptimizerOptions, spec: Spec) -> OptimizerOptions:
    count, depth = options.freeze, spec.details.get(UNCUT_DEPTH, 0)
    reaches_cut = isinstance(count, int) and spec.architecture.layers < count <= depth
    return replace(options, freeze="all") if reaches_cut else options
