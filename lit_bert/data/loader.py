"""The one sampler and loader.

Each optimiser step has one global batch, which is cut among ranks and accumulated batches. Which
rows it holds, and their masks, follow from the seed and the position alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lit_bert.data.batch import Batch, Row, Rows, collate


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    rows: int = 0  # Used so far in that epoch.


@dataclass(frozen=True)
class Split:
    """How a global batch is cut, and which rank's share is wanted."""

    batch_size: int
    ranks: int = 1
    rank: int = 0
    accumulation: int = 1

    @property
    def global_size(self) -> int:
        return self.batch_size * self.ranks * self.accumulation

    def steps(self, rows: int) -> int:
        return -(-rows // self.global_size)


class Steps(Dataset[list[Batch]]):
    """What is left of an epoch. An item is this rank's batches for one optimiser step."""

    def __init__(
        self, rows: Rows, split: Split, start: Position, seed: int | None, copies: int | None = None
    ) -> None:
        self.rows, self.split, self.start, self.seed = rows, split, start, seed or 0
        self.copy = start.epoch % copies if copies else start.epoch
        self.order = np.arange(len(rows))
        if seed is not None:
            np.random.default_rng([seed, start.epoch, 0]).shuffle(self.order)

    def __len__(self) -> int:
        return self.split.steps(len(self.rows) - self.start.rows)

    def __getitem__(self, step: int) -> list[Batch]:
        split = self.split
        first = self.start.rows + step * split.global_size
        indices = self.order[first : first + split.global_size]
        shares = np.array_split(indices, split.ranks * split.accumulation)
        batches = [self._collate(share.tolist()) for share in shares[split.rank :: split.ranks]]
        counts = torch.stack([batch.step_counts for batch in batches]).sum(0)
        for batch in batches:
            batch.step_counts = counts
        batches[-1].rows_done = first + len(indices)
        return batches

    def row(self, index: int) -> Row:
        return self.rows.draw(index, np.random.default_rng([self.seed, self.copy, index + 1]))

    def _collate(self, indices: list[int]) -> Batch:
        return collate([self.row(index) for index in indices], indices)


@dataclass
class Loader:
    """Every rank gets the same number of batches, some perhaps empty, and no row is repeated.

    It is not a `DataLoader`, so Lightning does not put its own sampler into it. With no seed the
    rows come in order, with the same masks every time.
    """

    rows: Rows
    split: Split
    workers: int = 0
    seed: int | None = None
    start: Callable[[], Position] = Position
    copies: int | None = None  # After this many epochs the same draws come round again.

    def __len__(self) -> int:
        return self.split.steps(len(self.rows)) * self.split.accumulation

    def steps(self) -> Steps:
        return Steps(self.rows, self.split, self.start(), self.seed, self.copies)

    # Lightning warns on resuming unless a loader has these. Its state is `start`, which is saved.
    def state_dict(self) -> dict[str, int]:
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:
        pass

    def __iter__(self) -> Iterator[Batch]:
        # A generator, so that the position is read at the first batch: Lightning may ask for the
        # iterator before it has restored a checkpoint.
        steps = self.steps()
        # Its own generator, or starting an epoch would advance the one that dropout draws from.
        loader = DataLoader(steps, None, num_workers=self.workers, generator=torch.Generator())
        yield from chain.from_iterable(loader)
