"""The rows of tagging. Each unit (a word or a character) is tagged at its first token."""

import logging
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from lit_bert.data.batch import FixedRows, Row
from lit_bert.data.tokenization.alignment import UnitEncoder
from lit_bert.data.tokenization.scripts import MARK
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.tokenizer import Ids
from lit_bert.errors import UserError
from lit_bert.tasks.tag.details import CodePointUnits, cut, units_of
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.schemes import Chunk, Scheme
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)

_SECTION = 16_384  # Tokens. A longer text is predicted section by section, in bounded memory.
_SHARED = 256  # Sections overlap by this many tokens, over which their best paths come to agree.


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


def chunks_over(spans: Sequence[Chunk], units: Sequence[Span] | SpanArray) -> list[Chunk]:
    """Spans of characters as spans of units. Of those that overlap, the first and longest stays."""
    chunks = list[Chunk]()
    for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
        first = bisect_right(units, start, key=lambda unit: unit[1])
        after = bisect_left(units, end, key=lambda unit: unit[0])
        if first < after and (not chunks or first >= chunks[-1][1]):
            chunks.append((first, after, kind))
    return chunks


@dataclass(kw_only=True)
class TagRow(Row):
    units: SpanArray  # The offsets of the words or characters that the example's tags belong to.
    further_sections: Callable[[], Iterator[tuple[int, Row]]]  # Each with its first tagged unit.


class _Window(NamedTuple):
    """A range of units, and the range within it that takes its tags from this window."""

    start: int
    end: int
    first_tagged: int
    after_tagged: int


class TagRows(FixedRows):
    """In training each window is a row. Otherwise a row is an example with all of its windows,
    which overlap, so that each unit is tagged with context on both sides.
    """

    def __init__(
        self, examples: Sequence[Tagged], spec: Spec, training: bool, in_sections: bool = False
    ) -> None:
        self.tokenizer = spec.tokenizer
        self.scheme = Scheme(spec.labels)
        self.room = spec.tokenizer.room(spec.max_length, 1)
        self.encoder = UnitEncoder(rules := units_of(spec), spec.tokenizer, self.room)
        lost = widened = 0
        for example in examples:
            text, spans = example.text, example.spans or []
            units = SpanArray(cut(example, rules, training))
            chunks = chunks_over(spans, units)
            lost += len(spans) - len(chunks)
            widened += len({(units[a][0], units[b - 1][1], x) for a, b, x in chunks} - {*spans})
            if training:
                self.extend(self._separate_windows(list(self.encoder(text, units)), chunks))
            else:
                self.append(self._whole_example(text, units, chunks, in_sections))
        if lost:
            log.warning("Warning: %s spans overlap others, and are left out of the tags.", lost)
        if widened:
            log.warning(
                "Warning: %s spans start or end inside a word or character that the model tags "
                "whole, so it cannot find them exactly.",
                widened,
            )
        is_cut_at_marks = isinstance(rules, CodePointUnits) and not rules.by_character
        if is_cut_at_marks and any(x.words is None and MARK.search(x.text) for x in examples):
            log.warning(
                "Warning: this model is from an earlier release, and cuts raw text at combining "
                "marks. If it was trained on words, give it words, or train it again."
            )
        if training and not self:
            raise UserError("every text is empty")

    def _separate_windows(self, pieces: list[Ids], chunks: list[Chunk]) -> list[Row]:
        """Windows end between spans where they can. A span that is cut becomes two whole ones."""
        offsets, rows, start = np.cumsum([0, *map(len, pieces)]), [], 0
        while start < len(pieces):
            end = self._reach(offsets, start)
            near = chunks[max(0, bisect_left(chunks, (start,)) - 1) : bisect_left(chunks, (end,))]
            if near and start < near[-1][0] < end < near[-1][1]:
                end = near[-1][0]
            near = [(a, b, kind) for a, b, kind in near if a < end and b > start]
            inside = [(max(a, start) - start, min(b, end) - start, kind) for a, b, kind in near]
            rows.append(self._row(pieces[start:end], 0, self.scheme.encode(inside, end - start)))
            start = end
        return rows

    def _whole_example(
        self, text: str, units: SpanArray, chunks: list[Chunk], in_sections: bool
    ) -> TagRow:
        lengths = np.fromiter(chain([0], map(len, self.encoder(text, units))), np.int32)
        windows = self._overlapping_windows(lengths.cumsum())
        tags = np.array(self.scheme.encode(chunks, len(units)), np.int32)
        shared = -(-_SHARED // self.room)
        step = _SECTION // self.room + 1 if in_sections else len(windows)
        starts = range(0, max(1, len(windows) - shared), step)
        first, *others = (windows[start : start + step + shared] for start in starts)
        further = partial(self._sections, text, units, tags, others)
        row = self._section(text, units, tags, first)
        return TagRow(**vars(row), units=units, further_sections=further)

    def _overlapping_windows(self, offsets: Ids) -> list[_Window]:
        windows, count = [(0, self._reach(offsets, 0))], len(offsets) - 1
        while (end := windows[-1][1]) < count:
            start = end - (end - windows[-1][0]) // 4
            start = start if self._reach(offsets, start) > end else end
            windows.append((start, self._reach(offsets, start)))
        middles = [(before[1] + after[0]) // 2 for before, after in pairwise(windows)]
        tagged = pairwise([0, *middles, count])
        return [_Window(*window, *own) for window, own in zip(windows, tagged, strict=True)]

    def _sections(
        self, text: str, units: SpanArray, tags: Ids, sections: list[list[_Window]]
    ) -> Iterator[tuple[int, Row]]:
        for windows in sections:
            yield windows[0].first_tagged, self._section(text, units, tags, windows)

    def _section(self, text: str, units: SpanArray, tags: Ids, windows: list[_Window]) -> Row:
        """The first window's row, with the others in `more`."""
        rows = []
        for start, end, own, after in windows:
            pieces = list(self.encoder(text, units.between(start, end)))
            rows.append(self._row(pieces, own - start, tags[own:after].tolist()))
        rows[0].more = rows[1:]
        return rows[0]

    def _reach(self, offsets: Ids, start: int) -> int:
        return int(np.searchsorted(offsets, offsets[start] + self.room, "right")) - 1

    def _row(self, pieces: list[Ids], first_tagged: int, tags: list[int]) -> Row:
        ids, segments, text = self.tokenizer.join(np.concatenate([np.empty(0, np.int32), *pieces]))
        firsts = np.cumsum([0, *map(len, pieces)])[first_tagged : first_tagged + len(tags)]
        return Row(ids, segments, target_positions=text[firsts], targets=np.array(tags, np.int32))
