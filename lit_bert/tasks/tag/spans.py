"""Converts spans of characters to spans of units, which are a text's words or characters."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from lit_bert.data.tokenization.sentences import Span
from lit_bert.tasks.tag.schemes import Chunk

ScoredChunk = tuple[int, int, str, float]  # A chunk and its probability.


class SpanArray:
    """Spans that take 8 bytes each, where a list of tuples takes over 100."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._edges = array("i", chain.from_iterable(spans))

    def __len__(self) -> int:
        return len(self._edges) // 2

    def __getitem__(self, index: int) -> Span:
        return self._edges[2 * index], self._edges[2 * index + 1]

    def __iter__(self) -> Iterator[Span]:
        return self.between(0, len(self))

    def between(self, start: int, end: int) -> Iterator[Span]:
        return map(self.__getitem__, range(start, end))

    def characters(self, first: int, after: int) -> Span:
        """The offsets of a run of units."""
        return self._edges[2 * first], self._edges[2 * after - 1]


def units_under(start: int, end: int, units: Sequence[Span] | SpanArray) -> Span:
    """The run of units that a span of characters touches. It is empty if there are none."""
    first = bisect_right(units, start, key=lambda unit: unit[1])
    return first, bisect_left(units, end, key=lambda unit: unit[0])


def chunks_over(spans: Sequence[Chunk], units: Sequence[Span] | SpanArray) -> list[Chunk]:
    """Spans of characters as spans of units. Of those that overlap, the first and longest stays."""
    chunks = list[Chunk]()
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
        first, after = units_under(start, end, units)
        if first < after and (not chunks or first >= chunks[-1][1]):
            chunks.append((first, after, kind))
    return chunks
