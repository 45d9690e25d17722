"""The rows of relation extraction: a text's windows, each with the triples that lie inside it.

As in tagging, the head reads each unit (a word or a character) at its first token.
"""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_bert.data.batch import Batch, FixedRows, Row, collate
from lit_bert.data.splits import Split
from lit_bert.data.tokenization.alignment import UnitEncoder
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.units import Units
from lit_bert.errors import UserError
from lit_bert.storage import from_stored
from lit_bert.tasks.relate.details import RelateDetails
from lit_bert.tasks.relate.example import Entity, Related, Triple
from lit_bert.tasks.tag.spans import SpanArray, units_under
from lit_bert.tasks.tag.windows import overlapping_windows, window_row
from lit_bert.training.spec import Spec
from lit_bert.training.windows import MOST_TOKENS

log = logging.getLogger(__name__)

ROW_LABELS = ("no triple", "has triples")

_UNLOCATED = "have a string that is not in their text"
_UNKNOWN = "have a predicate that the model lacks"
_TOO_FAR = "fit in no window (--data.max_length)"
_INEXACT = "start or end inside a word or character that the model reads whole"


class Placed(NamedTuple):
    """A triple in a window. Its subject and its object are each a first and a last unit."""

    subject: Span
    predicate: int
    object: Span
    types: tuple[int, int] | None = None


@dataclass(kw_only=True)
class RelateRow(Row):
    """One window. The head reads the units from `first_unit` on, at `target_positions`."""

    units: SpanArray  # Those of the whole text.
    first_unit: int
    edges: NDArray[np.int64]  # The first token of each of those units, and the token after them.
    triples: Sequence[Placed]
    # In `predict`, the rest of a very long text. Each section is a row with `more`.
    further_sections: Callable[[], Iterable["RelateRow"]] = tuple

    def in_characters(self, triple: Placed) -> Placed:
        """The same triple, with the offsets of its entities in the whole text."""
        subject, target = (
            self.units.characters(self.first_unit + first, self.first_unit + last + 1)
            for first, last in (triple.subject, triple.object)
        )
        return triple._replace(subject=subject, object=target)


@dataclass(kw_only=True)
class RelateBatch(Batch):
    unit_counts: list[int]  # Of each window.
    # The gold of the three pointers, each [pairs, 4]: a window, a type, and two of its units.
    entities: Tensor
    start_links: Tensor
    end_links: Tensor
    entity_types: Tensor  # [entities, 3]: the first and the last unit in the batch, and the type


def windows_of(examples: Sequence[Row]) -> list[RelateRow]:
    return [row for first in examples for row in (first, *first.more) if isinstance(row, RelateRow)]


def collate_windows(examples: Sequence[Row], indices: Sequence[int]) -> RelateBatch:
    rows = windows_of(examples)
    counts = [len(row.target_positions) for row in rows]
    entities, starts, ends, types = (set[tuple[int, ...]]() for _ in range(4))
    for number, (row, before) in enumerate(zip(rows, accumulate([0, *counts]), strict=False)):
        for subject, predicate, target, kinds in row.triples:
            entities |= {(number, 0, *subject), (number, 1, *target)}
            starts.add((number, predicate, subject[0], target[0]))
            ends.add((number, predicate, subject[1], target[1]))
            for (first, last), kind in zip((subject, target), kinds or (), strict=False):
                types.add((before + first, before + last, kind))
    return RelateBatch(
        **vars(collate(examples, indices)),
        unit_counts=counts,
        entities=_table(entities, 4),
        start_links=_table(starts, 4),
        end_links=_table(ends, 4),
        entity_types=_table(types, 3),
    )


class _Window(NamedTuple):
    tokenized: Span  # The units that the encoder reads.
    scored: Span  # A unit at a cut may be half an entity, so it is left to the next window.
    triples: list[Placed]


class RelateRows(FixedRows):
    """In training each window is a row. Otherwise a row is an example with all of its windows.

    Windows overlap by half, so any triple that is shorter than half a window lies in one.
    """

    collate = staticmethod(collate_windows)

    def __init__(self, examples: Sequence[Related], spec: Spec, split: Split) -> None:
        details = RelateDetails.of(spec)
        self.tokenizer = spec.tokenizer
        self.room = spec.tokenizer.room(spec.max_length, 1)
        self.encoder = UnitEncoder(from_stored(Units, details.units), spec.tokenizer, self.room)
        self.predicates = {name: index for index, name in enumerate(spec.labels)}
        self.types = {name: index for index, name in enumerate(details.types)}
        self.lost = defaultdict[str, list[tuple[Related, Triple]]](list)  # By the reason.
        for example in examples:
            units = SpanArray(self.encoder.units.spans(example.text))
            windows = self._windows(example.text, units)
            self._place(example, units, windows)
            section = partial(self._section, example.text, units)
            if split == "train":
                self.extend(section([window]) for window in windows if len(units))
                continue
            step = MOST_TOKENS // self.room + 1 if split == "predict" else len(windows)
            first, *others = (windows[at : at + step] for at in range(0, len(windows), step))
            self.append(row := section(first))
            row.further_sections = partial(map, section, others)
        self._warn_of_lost(sum(len(example.triples or ()) for example in examples), split)
        if split == "train" and not any(row.label for row in self):
            raise UserError("none of its triples can be learned")

    def _windows(self, text: str, units: SpanArray) -> list[_Window]:
        lengths = np.fromiter(chain([0], map(len, self.encoder(text, units))), np.int32)
        return [
            _Window((start, end), (start + (start > 0), end - (end < len(units))), [])
            for start, end in overlapping_windows(lengths.cumsum(), self.room, parts=2)
        ]

    def _place(self, example: Related, units: SpanArray, windows: list[_Window]) -> None:
        """Gives each window its triples, and notes those that the model cannot find."""
        for triple in example.triples or ():
            if reason := self._place_triple(triple, units, windows):
                self.lost[reason].append((example, triple))

    def _place_triple(self, triple: Triple, units: SpanArray, windows: list[_Window]) -> str | None:
        """A file without offsets does not say which mentions it means, so all pairs are gold."""
        subjects, objects = _mentions(triple.subject, units), _mentions(triple.object, units)
        if not (subjects and objects):
            return _UNLOCATED
        if (predicate := self.predicates.get(triple.predicate)) is None:
            return _UNKNOWN
        first, second = (self.types.get(x.type or "") for x in (triple.subject, triple.object))
        kinds = None if first is None or second is None else (first, second)
        fits = False
        for window in windows:
            if some := _inside(subjects, window.scored):
                pairs = [(a, b) for b in _inside(objects, window.scored) for a in some]
                window.triples.extend(Placed(a, predicate, b, kinds) for a, b in pairs)
                fits = fits or bool(pairs)
        if not fits:
            return _TOO_FAR
        for entity, mentions in ((triple.subject, subjects), (triple.object, objects)):
            if {units.characters(a, b + 1) for a, b in mentions}.isdisjoint(entity.spans):
                return _INEXACT
        return None

    def _section(self, text: str, units: SpanArray, windows: list[_Window]) -> RelateRow:
        """The first window's row, with the others in `more`."""
        rows = []
        for (start, end), (first, after), triples in windows:
            pieces = list(self.encoder(text, units.between(start, end)))
            row = window_row(self.tokenizer, pieces)
            last = row.target_positions[-1:] + sum(map(len, pieces[-1:]))
            edges = np.append(row.target_positions, last)[first - start : after - start + 1]
            row.target_positions = edges[:-1]
            row.targets = row.targets[: len(row.target_positions)]
            row.label = int(bool(triples))
            rows.append(
                RelateRow(**vars(row), units=units, first_unit=first, edges=edges, triples=triples)
            )
        rows[0].more = rows[1:]
        return rows[0]

    def _warn_of_lost(self, total: int, split: Split) -> None:
        for reason, lost in self.lost.items():
            example, triple = lost[0]
            result = "cannot be learned" if split == "train" else "count as missed"
            log.warning(
                "Warning: --data.%s: %s of %s triples %s, so they %s. The first: %s in %s.",
                *(split, f"{len(lost):,}", f"{total:,}", reason, result, triple, example.where),
            )


def _mentions(entity: Entity, units: SpanArray) -> list[Span]:
    """The first and the last unit of each, in order."""
    found = (units_under(start, end, units) for start, end in entity.spans)
    return [(first, after - 1) for first, after in found if first < after]


def _inside(mentions: list[Span], scored: Span) -> list[Span]:
    """Those that lie in a range of units, counted from its start."""
    start, end = scored
    near = mentions[bisect_left(mentions, (start,)) : bisect_left(mentions, (end,))]
    return [(first - start, last - start) for first, last in near if last < end]


def _table(rows: set[tuple[int, ...]], columns: int) -> Tensor:
    return torch.tensor(sorted(rows), dtype=torch.int64).reshape(-1, columns)
