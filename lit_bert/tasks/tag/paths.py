"""What a head finds in one example: a path of tags, or else spans."""

import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

from lit_bert.tasks.tag.schemes import Chunk, Scheme
from lit_bert.tasks.tag.spans import ScoredChunk

_DECODED_AT_ONCE = 50_000  # Tags. A list of all the spans of a book would take much memory.


class Found(Protocol):
    @property
    def tags(self) -> list[int] | None:
        """The tag of each unit, from a head that predicts tags."""

    def entities(self) -> Iterable[ScoredChunk]:
        """Runs of units, in order of their starts, and then with the longest first."""


@dataclass
class FoundSpans:
    spans: list[ScoredChunk]
    tags: None = None

    def entities(self) -> list[ScoredChunk]:
        return sorted(self.spans, key=lambda span: (span[0], -span[1], -span[3]))


@dataclass
class TagPath:
    scheme: Scheme
    tags: list[int]
    factors: "array[float]"  # See `unit_factors`. It is empty if no scores are wanted.

    def extend(self, start: int, section: Self) -> None:
        """Changes over to a section's tags where both agree, nearest the middle of the overlap."""
        middle = (start + len(self.tags)) // 2
        overlap = range(start, len(self.tags))
        agreed = (at for at in overlap if self.tags[at] == section.tags[at - start])
        change = min(agreed, key=lambda at: abs(at - middle), default=middle)
        self.tags[change:] = section.tags[change - start :]
        self.factors[change:] = section.factors[change - start :]

    def chunks(self) -> Iterator[Chunk]:
        done, size = 0, _DECODED_AT_ONCE
        while done < len(self.tags):
            chunks, step = self.scheme.decode(self.tags[done : done + size]), size
            if chunks and chunks[-1][1] == size < len(self.tags) - done:
                step = chunks.pop()[0]  # It may go on, so it is decoded again.
            yield from ((done + start, done + end, kind) for start, end, kind in chunks)
            done += step
            size = _DECODED_AT_ONCE if step else size * 2

    def entities(self) -> Iterator[ScoredChunk]:
        return ((a, b, kind, math.prod(self.factors[a:b])) for a, b, kind in self.chunks())
