"""Spreads spans that overlap over several copies of their text, to show them."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def in_layers(items: Iterable[Item], span: Callable[[Item], tuple[int, int]]) -> list[list[Item]]:
    """No spans overlap within a layer. The outer ones come first. There is at least one layer."""
    layers: list[list[Item]] = [[]]
    for item in sorted(items, key=lambda each: (span(each)[0], -span(each)[1])):
        free = (layer for layer in layers if not layer or span(layer[-1])[1] <= span(item)[0])
        if (layer := next(free, None)) is None:
            layers.append([item])
        else:
            layer.append(item)
    return layers
