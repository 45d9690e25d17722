"""Ways to fit long texts into rows: by their start, by their two ends, or whole, in windows.

Each text of an example has a size: its number of tokens in a row, which `truncate` decides.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

LongTexts = Literal["start", "ends", "windows"]
Number = TypeVar("Number", bound=np.integer)

MOST_OVERLAP = 128  # Few sentences have more tokens, and more overlap would only cost time.


def keep_ends(text: NDArray[Number], size: int) -> NDArray[Number]:
    """Half of the tokens come from the start, and half from the end."""
    return np.concatenate([text[: size - size // 2], text[len(text) - size // 2 :]])


def windows_over(
    texts: Sequence[NDArray[Number]], sizes: Sequence[int]
) -> Iterator[list[NDArray[Number]]]:
    """Each window's part of each text. The windows are full, and spread evenly from end to end.

    Two texts advance in step, and one that fits is whole in every window.
    """
    steps = max(map(_steps, map(len, texts), sizes))
    for step in range(steps + 1):
        yield [
            text[(len(text) - size) * step // max(1, steps) :][:size]
            for text, size in zip(texts, sizes, strict=True)
        ]


def _steps(length: int, size: int) -> int:
    """How often a window must advance, if it is to overlap the one before by half."""
    stride = size - min(size // 2, MOST_OVERLAP)
    return -(-(length - size) // stride) if length > size else 0
