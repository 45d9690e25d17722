"""The rows of the pointer heads: overlapping windows, each with every span that lies in it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_bert.data.batch import Batch, Row, collate
from lit_bert.data.tokenization.sentences import Span
from lit_bert.tasks.tag.rows import TagRow, UnitRows
from lit_bert.tasks.tag.schemes import Chunk, Scheme
from lit_bert.tasks.tag.spans import SpanArray, units_under
from lit_bert.tasks.tag.windows import overlapping_windows, reach, window_row


class Window(NamedTuple):
    """A range of a text's units.

    Of the windows that hold a span, the one with the most context around it decides on it. That is
    the window whose `decides` has the sum of the span's start and end. So no span is found twice,
    and the part of an entity that an edge cuts off is judged by the window beyond that edge.
    """

    start: int
    end: int
    decides: range = range(0)


@dataclass(kw_only=True)
class PointerRow(Row):
    window: Window
    chunks: list[Chunk]  # They count units from the window's start.


@dataclass(kw_only=True)
class _FirstRow(TagRow, PointerRow):
    pass


@dataclass(kw_only=True)
class PointerBatch(Batch):
    unit_counts: list[int]  # Of each window.
    spans: Tensor  # [spans, 4]: the window, the type, and the first and the last unit in it


def windows_of(row: Any) -> list[PointerRow]:
    return [row, *row.more]


class PointerRows(UnitRows):
    """Each unit of a window is a target, and the gold spans lie beside the targets."""

    left_out_warning = (
        "Warning: %s spans lie in no window, so the model can neither learn nor find them; raise "
        "--data.max_length."
    )

    def add_windows(self, text: str, units: SpanArray, spans: list[Chunk]) -> int:
        """A span that the usual windows cut gets one more, if it fits a row."""
        offsets, chunks = self.token_offsets(text, units), _chunks(spans, units)
        ranges = overlapping_windows(offsets, self.room) if len(units) else []
        missed = _outside(chunks, ranges)
        further = list[Span]()
        for start, end, _ in missed:
            spare = self.room - (offsets[end] - offsets[start])
            if spare >= 0 and not (further and further[-1][0] <= start < end <= further[-1][1]):
                first = int(offsets.searchsorted(offsets[start] - spare // 2))
                further.append((first, reach(offsets, first, self.room)))
        self.extend(self._row(text, units, chunks, Window(*each)) for each in ranges + further)
        return len(_outside(missed, sorted(further)))

    def add_example(self, text: str, units: SpanArray, spans: list[Chunk]) -> int:
        chunks = _chunks(spans, units)
        ranges = overlapping_windows(self.token_offsets(text, units), self.room)
        sums = [before[1] + after[0] for before, after in pairwise(ranges)]
        decided = map(range, [0, *sums], [*sums, 2 * len(units)])
        windows = [Window(*each, own) for each, own in zip(ranges, decided, strict=True)]
        first, *others = self.sections(windows)
        further = partial(self._further_sections, text, units, others)
        row = self._section(text, units, chunks, first)
        self.append(_FirstRow(**vars(row), units=units, further_sections=further))
        return len(_outside(chunks, ranges))

    @staticmethod
    def chunks_in(row: Row, scheme: Scheme) -> list[Chunk]:
        return windows_of(row)[0].chunks

    def collate(self, examples: Sequence[Row], indices: Sequence[int]) -> PointerBatch:
        rows = [row for first in examples for row in windows_of(first)]
        spans = [
            (number, self.scheme.type_numbers[kind], start, end - 1)
            for number, row in enumerate(rows)
            for start, end, kind in row.chunks
        ]
        return PointerBatch(
            **vars(collate(examples, indices)),
            unit_counts=[len(row.targets) for row in rows],
            spans=torch.tensor(spans, dtype=torch.int64).reshape(-1, 4),
        )

    def _further_sections(
        self, text: str, units: SpanArray, sections: list[list[Window]]
    ) -> Iterator[tuple[int, Row]]:
        for windows in sections:
            yield windows[0].start, self._section(text, units, [], windows)

    def _section(
        self, text: str, units: SpanArray, chunks: list[Chunk], windows: list[Window]
    ) -> PointerRow:
        first, *others = (self._row(text, units, chunks, window) for window in windows)
        first.more = others
        return first

    def _row(self, text: str, units: SpanArray, chunks: list[Chunk], window: Window) -> PointerRow:
        start, end, _ = window
        near = chunks[bisect_left(chunks, (start,)) : bisect_left(chunks, (end,))]
        inside = [(a - start, b - start, kind) for a, b, kind in near if b <= end]
        row = window_row(self.tokenizer, list(self.encoder(text, units.between(start, end))))
        return PointerRow(**vars(row), window=window, chunks=inside)


def _chunks(spans: list[Chunk], units: SpanArray) -> list[Chunk]:
    return sorted({(*units_under(start, end, units), kind) for start, end, kind in spans})


def _outside(chunks: list[Chunk], windows: list[Span]) -> list[Chunk]:
    """The chunks that no window holds. The windows are in order."""

    def is_held(start: int, end: int) -> bool:
        after = bisect_right(windows, start, key=lambda window: window[0])
        return after > 0 and end <= windows[after - 1][1]

    return [chunk for chunk in chunks if not is_held(*chunk[:2])]
