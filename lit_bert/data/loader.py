"""The one sampler and loader.

Each optimizer step has one global batch, which is cut among ranks and accumulated batches. Which
rows it holds, and their masks, follow from the seed and the position alone.
"""

import heapq
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from lit_bert.data.batch import Batch, Origin, Row, Rows, collate
from lit_bert.data.kept_columns import Cells
from lit_bert.signals import exit_only_when_parent_asks, stop_signals_blocked

log = logging.getLogger(__name__)

Example = TypeVar("Example")
Integers = NDArray[np.int64]

_CHUNK = 512  # This many examples are enough for the tokenizer to work in bulk.


@dataclass(frozen=True)
class Shard:
    """How a global batch is cut, and which rank's part is wanted."""

    batch_size: int
    ranks: int = 1
    rank: int = 0
    accumulation: int = 1
    batch_tokens: int | None = None  # In place of the batch size.

    @property
    def parts(self) -> int:
        return self.ranks * self.accumulation

    @property
    def global_size(self) -> int:
        return self.batch_size * self.parts

    def steps(self, rows: int) -> int:
        """The number of steps, when the batch size is in rows."""
        return -(-rows // self.global_size)


def collator(rows: Rows) -> Callable[[Sequence[Row], Sequence[int]], Batch]:
    """Rows whose batches hold more than a `Batch` does have a `collate` of their own."""
    return getattr(rows, "collate", collate)


def row_sizes(rows: Rows) -> Integers:
    """The tokens of each example, roughly. Unless the rows know them, each is drawn once."""
    if not hasattr(rows, "sizes"):
        random = np.random.default_rng(0)
        drawn = (rows.draw(index, random) for index in range(len(rows)))
        vars(rows)["sizes"] = np.array([sum(len(r.ids) for r in (x, *x.more)) for x in drawn])
    return np.asarray(rows.sizes, np.int64)  # type: ignore[attr-defined]


def steps_by_tokens(sizes: Integers, budget: int) -> int:
    return min(len(sizes), -(-int(sizes.sum()) // budget))


def ends_by_tokens(sizes: Integers, budget: int) -> Integers:
    """Where each step ends, at equal fractions of the tokens. So every order has as many steps."""
    steps, totals = steps_by_tokens(sizes, budget), np.cumsum(sizes)
    numbers = np.arange(1, steps + 1)
    ends = np.searchsorted(totals - sizes / 2, numbers * (totals[-1] / steps))
    # An example far over the budget must not leave the steps beside it empty.
    spare = np.maximum.accumulate((ends - numbers).clip(0, len(sizes) - steps))
    result: Integers = spare + numbers
    return result


def balanced_parts(sizes: Integers, parts: int, most_rows: int) -> list[list[int]]:
    """Indices into `sizes`. The longest row goes first, to the part with the fewest tokens."""
    members: list[list[int]] = [[] for _ in range(parts)]
    open_parts = [(0, part) for part in range(parts)]
    for place in np.argsort(-sizes, kind="stable").tolist():
        tokens, part = heapq.heappop(open_parts)
        members[part].append(place)
        if len(members[part]) < most_rows:
            heapq.heappush(open_parts, (tokens + int(sizes[place]), part))
    return [sorted(places) for places in members]


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    rows: int = 0  # Used so far in that epoch.


class Steps(Dataset[list[Batch]]):
    """What is left of an epoch. An item is this rank's batches for one optimizer step."""

    def __init__(self, loader: "Loader", start: Position) -> None:
        self.rows, self.shard, self.sizes = loader.rows, loader.shard, loader.sizes
        self.seed = loader.seed or 0
        self.copy = start.epoch % loader.copies if loader.copies else start.epoch
        self.order = np.arange(count := len(self.rows))
        if loader.seed is not None:
            np.random.default_rng([self.seed, start.epoch, 0]).shuffle(self.order)
        if self.shard.batch_tokens and self.sizes is not None:
            budget = self.shard.batch_tokens * self.shard.parts
            ends = ends_by_tokens(self.sizes[self.order], budget)
            self.bounds = np.append(start.rows, ends[ends > start.rows])
        else:
            self.bounds = np.append(np.arange(start.rows, count, self.shard.global_size), count)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, step: int) -> list[Batch]:
        first, end = self.bounds[step : step + 2].tolist()
        parts = self._parts(self.order[first:end])[self.shard.rank :: self.shard.ranks]
        batches = [self._collate(part.tolist()) for part in parts]
        counts = torch.stack([batch.step_counts for batch in batches]).sum(0)
        for batch in batches:
            batch.step_counts = counts
        batches[-1].rows_done = end
        return batches

    def row(self, index: int) -> Row:
        return self.rows.draw(index, np.random.default_rng([self.seed, self.copy, index + 1]))

    def _parts(self, indices: Integers) -> list[Integers]:
        shard = self.shard
        if self.sizes is None:
            return np.array_split(indices, shard.parts)
        most_rows = len(indices) if shard.batch_tokens else shard.batch_size
        return [indices[x] for x in balanced_parts(self.sizes[indices], shard.parts, most_rows)]

    def _collate(self, indices: list[int]) -> Batch:
        return collator(self.rows)([self.row(index) for index in indices], indices)


@dataclass
class Loader:
    """Every rank gets the same number of batches, some perhaps empty, and no row is repeated.

    It is not a `DataLoader`, so Lightning does not put its own sampler into it. With no seed the
    rows come in order, with the same masks every time.
    """

    rows: Rows
    shard: Shard
    workers: int = 0
    seed: int | None = None
    start: Callable[[], Position] = Position
    copies: int | None = None  # After this many epochs, the same masks are used again.
    examples: Sequence[Any] | None = None  # One for each row, if the batches will be decoded.
    kept: Sequence[Cells] = ()  # See `Batch.kept`.

    @cached_property
    def sizes(self) -> Integers | None:
        """The rows' lengths, if batches need them: for a token budget, or to balance the ranks."""
        wanted = self.shard.batch_tokens or (self.shard.ranks > 1 and self.seed is not None)
        return row_sizes(self.rows) if wanted else None

    @property
    def steps_per_epoch(self) -> int:
        if self.shard.batch_tokens and self.sizes is not None:
            return steps_by_tokens(self.sizes, self.shard.batch_tokens * self.shard.parts)
        return self.shard.steps(len(self.rows))

    def __len__(self) -> int:
        return self.steps_per_epoch * self.shard.accumulation

    def steps(self, start: Position | None = None) -> Steps:
        return Steps(self, start or self.start())

    # Lightning warns on resuming unless a loader has these. Its state is `start`, which is saved.
    def state_dict(self) -> dict[str, int]:
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:
        pass

    def __iter__(self) -> Iterator[Batch]:
        # A generator, so that the position is read at the first batch: Lightning may ask for the
        # iterator before it has restored a checkpoint.
        steps = self.steps()
        in_turn = (steps[step] for step in range(len(steps)))
        batches_by_step = _in_workers(steps, self.workers) if self.workers else in_turn
        for batch in chain.from_iterable(batches_by_step):
            if self.examples is not None:
                batch.origin = _origin(self.examples, self.kept, steps, batch.indices)
            yield batch


def _in_workers(steps: Steps, workers: int) -> Iterator[list[Batch]]:
    # Without its own generator, starting an epoch would advance the one that dropout uses.
    loader = DataLoader(
        steps,
        None,
        num_workers=workers,
        worker_init_fn=partial(exit_only_when_parent_asks, os.getpid()),
        generator=torch.Generator(),
    )
    with stop_signals_blocked():
        return iter(loader)


def _origin(
    examples: Sequence[Any], kept: Sequence[Cells], steps: Steps, indices: list[int]
) -> Origin:
    return Origin(
        lambda: [examples[i] for i in indices],
        lambda: [steps.row(i) for i in indices],
        [kept[i] for i in indices] if kept else (),
    )


@dataclass
class Stream(Generic[Example]):
    """Gives the same batches as a `Loader` over all the rows, in constant memory."""

    read: Callable[[], Iterator[Example]]
    count: int
    make_loader: Callable[[list[Example]], tuple[Loader, int]]  # And how many it truncated.
    truncation_advice: str
    shard: Shard = Shard(1)

    def __len__(self) -> int:
        return self.shard.steps(self.count)

    def __iter__(self) -> Iterator[Batch]:
        examples, first, truncated = self.read(), 0, 0
        while chunk := list(islice(examples, self.shard.steps(_CHUNK) * self.shard.global_size)):
            loader, cut = self.make_loader(chunk)
            truncated += cut
            if first + len(chunk) == self.count:  # Lightning does not read past the last batch.
                warn_of_truncation(truncated, self.truncation_advice)
            for batch in loader:
                batch.indices = [first + index for index in batch.indices]
                yield batch
            first += len(chunk)


def warn_of_truncation(inputs: int, advice: str) -> None:
    if inputs:
        count = f"{inputs:,}"
        log.warning("Warning: %s inputs were truncated to fit the model's rows; %s.", count, advice)
