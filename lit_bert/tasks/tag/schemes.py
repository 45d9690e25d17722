"""Converts between tags, one for each word or character, and the typed spans that they mark."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Chunk = tuple[int, int, str]  # Start, exclusive end, type.

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIMESLU])(?:[-_](.+))?")
_SAME_AS = {"M": "I", "L": "E", "U": "S"}


def has_prefixes(tags: Iterable[str]) -> bool:
    """Whether the tags are like `B-LOC`, rather than plain tags such as parts of speech."""
    return all(tag == OUTSIDE or _PREFIXED.fullmatch(tag) for tag in tags)


def _split(tag: str, prefixed: bool) -> tuple[str, str]:
    """Return the tag's role, which is O, B, I, E or S, and its type."""
    if tag == OUTSIDE:
        return OUTSIDE, ""
    if not (prefixed and (match := _PREFIXED.fullmatch(tag))):
        return "S", tag
    return _SAME_AS.get(match[1], match[1]), match[2] or ""


def chunks_of(tags: Sequence[str], prefixed: bool = True) -> list[Chunk]:
    """Find the chunks as conlleval does. A stray `I-` starts a chunk, so IOB1 works too."""
    chunks: list[Chunk] = []
    is_open = False
    for index, (role, kind) in enumerate(_split(tag, prefixed) for tag in tags):
        if is_open and role in "IE" and kind == chunks[-1][2]:
            chunks[-1] = (chunks[-1][0], index + 1, kind)
        elif role != OUTSIDE:
            chunks.append((index, index + 1, kind))
        is_open = role in "BI"
    return chunks


@dataclass(frozen=True)
class Scheme:
    """The tags that a model predicts, in the order of its outputs."""

    tags: tuple[str, ...]

    @classmethod
    def of(cls, types: Collection[str], prefixes: str, outside: bool = True) -> Self:
        """Combine each prefix with each type. Without prefixes, the tags are the types."""
        parts = ((prefix, kind) for kind in sorted(types) for prefix in prefixes or [""])
        tags = ["-".join(filter(None, each)) for each in parts]
        return cls((OUTSIDE, *tags) if outside else tuple(tags))

    @cached_property
    def prefixed(self) -> bool:
        return has_prefixes(self.tags)

    @cached_property
    def _numbers(self) -> dict[tuple[str, str], int]:
        return {_split(tag, self.prefixed): number for number, tag in enumerate(self.tags)}

    @cached_property
    def types(self) -> set[str]:
        return {kind for role, kind in self._numbers if role != OUTSIDE}

    @cached_property
    def type_numbers(self) -> dict[str, int]:
        """The order of the types, in a head that has outputs for types and not for tags."""
        return {kind: number for number, kind in enumerate(sorted(self.types))}

    @cached_property
    def joins(self) -> NDArray[np.bool_]:
        """`[before, after]`: whether the second tag continues the chunk of the first."""
        roles, kinds = np.array([_split(tag, self.prefixed) for tag in self.tags]).T
        is_open, continues = np.isin(roles, ["B", "I"]), np.isin(roles, ["I", "E"])
        joins: NDArray[np.bool_] = is_open[:, None] & continues & (kinds[:, None] == kinds)
        return joins

    def encode(self, chunks: Iterable[Chunk], length: int) -> list[int]:
        numbers = [self._numbers.get((OUTSIDE, ""), 0)] * length
        for start, end, kind in chunks:
            roles = ["SBI"] if end - start == 1 else ["BIS", *["IBS"] * (end - start - 2), "EIBS"]
            for index, choices in enumerate(roles, start):  # Take the first role in the scheme.
                keys = ((role, kind) for role in choices + "E")
                numbers[index] = next(self._numbers[key] for key in keys if key in self._numbers)
        return numbers

    def decode(self, numbers: Iterable[int]) -> list[Chunk]:
        return chunks_of([self.tags[number] for number in numbers], self.prefixed)

    def legal_steps(self, before: Sequence[str], after: Sequence[str]) -> NDArray[np.bool_]:
        """`[before, after]`: which tag may follow which. `O` stands for a text's start or end."""
        left, right = ([_split(tag, self.prefixed) for tag in tags] for tags in (before, after))
        known = self._numbers
        is_open = np.array([role in "BI" for role, _ in left])
        has_end = np.array([("E", kind) in known and ("S", kind) in known for _, kind in left])
        continues = np.array([role in "IE" and ("B", kind) in known for role, kind in right])
        same_kind = np.array([kind for _, kind in left])[:, None] == [kind for _, kind in right]
        may_stop = ~(is_open & has_end)[:, None]
        legal: NDArray[np.bool_] = np.where(continues, is_open[:, None] & same_kind, may_stop)
        return legal
