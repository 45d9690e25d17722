"""Rows, which are sequences of token ids with their targets, and unpadded batches of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lit_bert.data.tokenization.tokenizer import Ids
from lit_bert.errors import UserError
from lit_bert.packed import IGNORE, Packed


@dataclass
class Row:
    ids: Ids
    segments: Ids
    label: int = IGNORE  # Of the whole row.
    target_positions: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    targets: Ids = field(default_factory=lambda: np.empty(0, np.int32))  # Of those positions.
    shift: int = 0  # 1 if each target is predicted at the position before its own.
    prefix: int | None = None  # See `ops.attention`; by default as the architecture has it.
    values: NDArray[np.float64] | None = None  # A label that is numbers rather than a class.
    sources: NDArray[np.int64] | None = None  # Which token of a longer text each token is.
    more: Sequence["Row"] = ()  # The example's further windows, which must be in the same batch.
    prompt_length: int = field(default=0, kw_only=True)  # An embedder pools only the later tokens.
    right_to_left: bool = field(default=False, kw_only=True)  # It needs a prefix of 0.
    # [targets, width]: the numbers that an objective needs for each target, such as random draws.
    target_values: NDArray[np.float64] | None = field(default=None, kw_only=True)
    # For `inspect`:
    unmasked: Ids | None = None
    marks: NDArray[np.uint8] | None = None  # Of each target; see `Unit`.


class Rows(Protocol):
    """A data set. Everything random about a row comes from the generator that is passed in."""

    def __len__(self) -> int: ...

    def draw(self, index: int, random: np.random.Generator) -> Row: ...


class FixedRows(list[Row]):
    truncated = 0  # The number of examples that had to be cut.

    def draw(self, index: int, random: np.random.Generator) -> Row:
        return self[index]


class Origin:
    """The examples and rows of a batch. Lightning would look inside a dataclass or a list."""

    def __init__(
        self,
        examples: Callable[[], list[Any]],
        rows: Callable[[], list[Row]],
        kept: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.examples = examples
        self.rows = rows
        self.kept = kept


@dataclass
class Batch:
    packed: Packed
    indices: list[int]  # The index of each example, which has one row or one for each window.
    token_counts: list[int]  # Of each example.
    target_counts: list[int]
    labels: Tensor  # [examples]
    values: NDArray[np.float64]  # [examples, width], or empty. Casting a batch leaves it alone.
    sources: Tensor  # [tokens], or empty
    target_positions: Tensor  # [targets], rising indices of the tokens that predict them
    targets: Tensor  # [targets]
    step_counts: Tensor  # Labelled rows, targets, tokens and examples, in this rank's whole step.
    rows_done: int | None = None  # In a step's last batch: the epoch's rows used by all ranks.
    # A step can read these without waiting for a GPU.
    host_labels: list[int] = field(default_factory=list)
    row_counts: list[int] = field(default_factory=list)  # Of each example.
    origin: Origin | None = None  # Training batches have none.
    # A copy of `packed.cu_seqlens` that stays on the host.
    host_bounds: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    target_values: NDArray[np.float64] | None = None  # Those of the rows. They stay on the host.

    @property
    def has_windows(self) -> bool:
        """Whether some example has several rows."""
        return sum(self.row_counts) > len(self.row_counts)

    @property
    def examples(self) -> list[Any]:
        return self._origin().examples()

    @property
    def rows(self) -> list[Row]:
        """The first row of each example. Its other windows are in `more`."""
        return self._origin().rows()

    @property
    def kept(self) -> Sequence[Mapping[str, Any]]:
        """Each example's cells in `--data.keep_columns`. It is empty without that option."""
        return self.origin.kept if self.origin else ()

    def _origin(self) -> Origin:
        if self.origin is None:
            raise UserError("a training batch does not keep its examples, so it cannot be decoded")
        return self.origin

    def split_by_example(self, outputs: Tensor | Mapping[str, Tensor]) -> list[Any]:
        """Each example's part of the outputs, on the CPU, so that reading a value never waits."""
        if isinstance(outputs, Mapping):
            parts = zip(*map(self.split_by_example, outputs.values()), strict=True)
            return [dict(zip(outputs, part, strict=True)) for part in parts]
        for counts in (self.token_counts, self.row_counts, [1] * len(self.indices)):
            if outputs.shape[:1] == (sum(counts),):
                return list(torch.split(outputs.float().cpu(), counts))
        raise UserError(
            f"forward gave the shape {list(outputs.shape)} for {sum(self.token_counts)} tokens in "
            f"{sum(self.row_counts)} rows; it must start with tokens, rows or examples"
        )


def collate(examples: Sequence[Row], indices: Sequence[int]) -> Batch:
    """An empty batch is valid, because a rank with no rows must still take the step."""
    windows = [[first, *first.more] for first in examples]
    rows = [_in_reading_order(row) for each in windows for row in each]
    lengths = [len(row.ids) for row in rows]
    starts = np.cumsum([0, *lengths])
    targets = _concatenate(row.targets for row in rows)
    packed = Packed(
        ids=_concatenate(row.ids for row in rows),
        segments=_concatenate(row.segments for row in rows),
        positions=_concatenate(map(_positions, rows)),
        cu_seqlens=torch.from_numpy(starts).int(),
        max_len=max(lengths, default=0),
    )
    if any(row.prefix is not None for row in rows):
        prefixes = [len(row.ids) if row.prefix is None else row.prefix for row in rows]
        packed.prefix = torch.tensor(prefixes, dtype=torch.int32)
    if any(row.prompt_length for row in rows):
        packed.prompt_lengths = torch.tensor([row.prompt_length for row in rows])
    target_values = [row.target_values for row in rows if row.target_values is not None]
    labelled = sum(row.label != IGNORE for row in examples)
    return Batch(
        packed=packed,
        indices=list(indices),
        token_counts=[sum(len(row.ids) for row in each) for each in windows],
        target_counts=[sum(len(row.targets) for row in each) for each in windows],
        labels=torch.tensor([row.label for row in examples], dtype=torch.int64),
        values=np.array([row.values for row in examples if row.values is not None]),
        sources=_concatenate(row.sources for row in rows if row.sources is not None),
        target_positions=_concatenate(
            row.target_positions + (start - row.shift)
            for row, start in zip(rows, starts[:-1], strict=True)
        ),
        targets=targets,
        step_counts=torch.tensor([labelled, len(targets), len(packed.ids), len(examples)]),
        host_labels=[row.label for row in examples],
        row_counts=[len(each) for each in windows],
        host_bounds=starts,
        target_values=np.concatenate(target_values) if target_values else None,
    )


def _in_reading_order(row: Row) -> Row:
    """Attention looks back along a batch, so a right-to-left row lies in it reversed."""
    if not row.right_to_left:
        return row
    places = len(row.ids) - 1 - row.target_positions[::-1]
    ids, segments, targets = row.ids[::-1], row.segments[::-1], row.targets[::-1]
    return replace(row, ids=ids, segments=segments, target_positions=places, targets=targets)


def _positions(row: Row) -> NDArray[np.int64]:
    """A token keeps its position in the text, wherever it lies in the batch."""
    return np.arange(len(row.ids))[:: -1 if row.right_to_left else 1]


def batch_of(rows: Packed, target_positions: Tensor) -> Batch:
    """A batch for export or generation. It has no examples, so its Python lists are empty."""
    nothing = rows.ids.new_zeros(0)
    return Batch(
        packed=rows,
        indices=[],
        token_counts=[],
        target_counts=[],
        labels=torch.full_like(rows.starts, IGNORE),
        values=np.empty(0),
        sources=nothing,
        target_positions=target_positions,
        targets=torch.zeros_like(target_positions),
        step_counts=nothing,
    )


def _concatenate(arrays: Iterable[ArrayLike]) -> Tensor:
    empty: NDArray[Any] = np.empty(0, np.int64)
    return torch.from_numpy(np.concatenate([empty, *arrays]))
