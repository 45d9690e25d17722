"""The rows of tagging. Each unit (a word or a character) is read at its first token."""

import logging
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from lit_bert.data.batch import FixedRows, Row
from lit_bert.data.tokenization.alignment import UnitEncoder
from lit_bert.data.tokenization.scripts import MARK
from lit_bert.data.tokenization.tokenizer import Ids
from lit_bert.errors import UserError
from lit_bert.tasks.tag.details import CodePointUnits, cut, units_of
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.schemes import Chunk, Scheme
from lit_bert.tasks.tag.spans import SpanArray, chunks_over, units_under
from lit_bert.tasks.tag.windows import overlapping_windows, reach, window_row
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)

Window = TypeVar("Window")

_SECTION = 16_384  # Tokens. A longer text is predicted section by section, in bounded memory.
_SHARED = 256  # Sections overlap by this many tokens, over which their best paths come to agree.


@dataclass(kw_only=True)
class TagRow(Row):
    """The first window of an example that will be decoded."""

    units: SpanArray  # The offsets of the example's words or characters.
    further_sections: Callable[[], Iterator[tuple[int, Row]]]  # Each with its first target's unit.


class UnitRows(FixedRows, ABC):
    """In training each window is a row. Otherwise a row is an example with all of its windows,
    which overlap, so that each unit is read with context on both sides.
    """

    left_out_warning: ClassVar[str]  # It takes the number of spans that the rows cannot hold.

    def __init__(
        self, examples: Sequence[Tagged], spec: Spec, training: bool, in_sections: bool = False
    ) -> None:
        self.tokenizer = spec.tokenizer
        self.scheme = Scheme(spec.labels)
        self.room = spec.tokenizer.room(spec.max_length, 1)
        self.encoder = UnitEncoder(rules := units_of(spec), spec.tokenizer, self.room)
        self.in_sections = in_sections
        add = self.add_windows if training else self.add_example
        left_out = inexact = 0
        for example in examples:
            units = SpanArray(cut(example, rules, training))
            under = {span: units_under(*span[:2], units) for span in example.spans or ()}
            spans = [span for span, (first, after) in under.items() if first < after]
            exact = sum(units.characters(*under[span]) == span[:2] for span in spans)
            inexact += len(under) - exact
            left_out += add(example.text, units, spans)
        if left_out:
            log.warning(self.left_out_warning, left_out)
        if inexact:
            log.warning(
                "Warning: %s spans start or end inside a word or character that the model tags "
                "whole, so it cannot find them exactly.",
                inexact,
            )
        is_cut_at_marks = isinstance(rules, CodePointUnits) and not rules.by_character
        if is_cut_at_marks and any(x.words is None and MARK.search(x.text) for x in examples):
            log.warning(
                "Warning: this model is from an earlier release, and cuts raw text at combining "
                "marks. If it was trained on words, give it words, or train it again."
            )
        if training and not self:
            raise UserError("every text is empty")

    @abstractmethod
    def add_windows(self, text: str, units: SpanArray, spans: list[Chunk]) -> int:
        """Adds a text's training rows, and returns the number of spans that they leave out."""

    @abstractmethod
    def add_example(self, text: str, units: SpanArray, spans: list[Chunk]) -> int:
        """Adds a text's `TagRow`, and returns the number of spans that it leaves out."""

    @staticmethod
    @abstractmethod
    def chunks_in(row: Row, scheme: Scheme) -> list[Chunk]:
        """The gold spans of one window, as runs of its targets."""

    def token_offsets(self, text: str, units: SpanArray) -> Ids:
        return np.fromiter(chain([0], map(len, self.encoder(text, units))), np.int32).cumsum()

    def sections(self, windows: list[Window], shared_tokens: int = 0) -> list[list[Window]]:
        shared = -(-shared_tokens // self.room)
        step = _SECTION // self.room + 1 if self.in_sections else len(windows)
        starts = range(0, max(1, len(windows) - shared), step)
        return [windows[start : start + step + shared] for start in starts]


class _TaggedWindow(NamedTuple):
    """A range of units, and the range within it that takes its tags from this window."""

    start: int
    end: int
    first_tagged: int
    after_tagged: int


class TagRows(UnitRows):
    """Each unit's target is its tag."""

    left_out_warning = (
        "Warning: %s spans overlap others, and are left out of the tags. A model that is trained "
        "with -c head/pointer learns and finds such spans."
    )

    def add_windows(self, text: str, units: SpanArray, spans: list[Chunk]) -> int:
        """Windows end between spans where they can. A span that is cut becomes two whole ones."""
        pieces, chunks = list(self.encoder(text, units)), chunks_over(spans, units)
        offsets, start = np.cumsum([0, *map(len, pieces)]), 0
        while start < len(pieces):
            end = reach(offsets, start, self.room)
            near = chunks[max(0, bisect_left(chunks, (start,)) - 1) : bisect_left(chunks, (end,))]
            if near and start < near[-1][0] < end < near[-1][1]:
                end = near[-1][0]
            near = [(a, b, kind) for a, b, kind in near if a < end and b > start]
            inside = [(max(a, start) - start, min(b, end) - start, kind) for a, b, kind in near]
            self.append(self._row(pieces[start:end], 0, self.scheme.encode(inside, end - start)))
            start = end
        return len(spans) - len(chunks)

    def add_example(self, text: str, units: SpanArray, spans: list[Chunk]) -> int:
        chunks = chunks_over(spans, units)
        tags = np.array(self.scheme.encode(chunks, len(units)), np.int32)
        ranges = overlapping_windows(self.token_offsets(text, units), self.room)
        middles = [(before[1] + after[0]) // 2 for before, after in pairwise(ranges)]
        tagged = pairwise([0, *middles, len(units)])
        windows = [_TaggedWindow(*each, *own) for each, own in zip(ranges, tagged, strict=True)]
        first, *others = self.sections(windows, _SHARED)
        further = partial(self._further_sections, text, units, tags, others)
        row = self._section(text, units, tags, first)
        self.append(TagRow(**vars(row), units=units, further_sections=further))
        return len(spans) - len(chunks)

    @staticmethod
    def chunks_in(row: Row, scheme: Scheme) -> list[Chunk]:
        return scheme.decode(row.targets)

    def _further_sections(
        self, text: str, units: SpanArray, tags: Ids, sections: list[list[_TaggedWindow]]
    ) -> Iterator[tuple[int, Row]]:
        for windows in sections:
            yield windows[0].first_tagged, self._section(text, units, tags, windows)

    def _section(self, text: str, units: SpanArray, tags: Ids, windows: list[_TaggedWindow]) -> Row:
        """The first window's row, with the others in `more`."""
        rows = []
        for start, end, own, after in windows:
            pieces = list(self.encoder(text, units.between(start, end)))
            rows.append(self._row(pieces, own - start, tags[own:after].tolist()))
        rows[0].more = rows[1:]
        return rows[0]

    def _row(self, pieces: list[Ids], first_tagged: int, tags: list[int]) -> Row:
        row = window_row(self.tokenizer, pieces)
        row.target_positions = row.target_positions[first_tagged : first_tagged + len(tags)]
        row.targets = np.array(tags, np.int32)
        return row
