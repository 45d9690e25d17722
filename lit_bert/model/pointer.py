"""GlobalPointer: a score for each type and each pair of tokens, on sequences without padding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_bert.model.layers import Linear
from lit_bert.ops import reference, rotary_table
from lit_bert.ops.checks import can_read_values, check_tensor
from lit_bert.ops.chunked import chunked_loss
from lit_bert.ops.linear import linear
from lit_bert.ops.pointer import pointer_decode, pointer_loss
from lit_bert.ops.pointer_reference import dense_scores, keep_best
from lit_bert.transfer import to_device

ROTARY_BASE = 10_000.0
CHUNK_VALUES = 2**22  # The most queries' and keys' values that the plain form holds at a time.


class Pair(NamedTuple):
    type: int
    start: int  # A token's index within its row.
    end: int  # Likewise, so a span includes this token.
    score: float  # A logit.


class GlobalPointer(nn.Module):
    """Scores a pair of tokens by the product of the start's query and the end's key.

    `loss` and `decode` take `hidden` as `[tokens, width]`, with the `lengths` of its rows. A row
    may be empty. `may_start` and `may_end` are bool `[tokens]`, and by default allow every token.

    Args:
        width: The size of the hidden states.
        types: The number of entity types or predicates.
        init_std: The standard deviation of the initial weights.
        head_size: The size of a query and of a key.
        efficient: Share one query and key among the types, and give each type only a bias for the
            start and one for the end.
        rotary: Turn queries and keys by their positions, so that a score depends on the distance.
        triangle: Allow only the pairs whose end is not before their start.
        max_span: The most tokens from one end of a pair to the other, counting both.
    """

    def __init__(
        self,
        width: int,
        types: int,
        init_std: float = 0.02,
        *,
        head_size: int = 64,
        efficient: bool = False,
        rotary: bool = True,
        triangle: bool = True,
        max_span: int | None = None,
    ) -> None:
        super().__init__()
        for name, number in (("types", types), ("head_size", head_size), ("max_span", max_span)):
            if number is not None and number < 1:
                raise ValueError(f"{name} must be positive, not {number}")
        if rotary and head_size % 2:
            raise ValueError(f"rotary positions need an even head_size, not {head_size}")
        self.types = types
        self.head_size = head_size
        self.rotary = rotary
        self.high = None if max_span is None else max_span - 1  # The bounds of `end - start`.
        self.low = 0 if triangle else None if self.high is None else -self.high
        self.query_key = Linear(width, (1 if efficient else types) * 2 * head_size, init_std)
        self.type_bias = Linear(2 * head_size, 2 * types, init_std) if efficient else None

    def loss(
        self,
        hidden: Tensor,
        lengths: Sequence[int],
        gold: Tensor,
        may_start: Tensor | None = None,
        may_end: Tensor | None = None,
    ) -> Tensor:
        """Return the loss, summed over the rows and the types.

        `gold` is int64 `[pairs, 4]`: the row, the type, and the start and the end within the row.
        A repeated pair counts once, and a pair that is not allowed does not count.
        """
        check_tensor("gold", gold, ("pairs", 4), torch.int64, hidden)
        types = gold[:, 1]
        if can_read_values(gold) and len(wrong := types[(types < 0) | (types >= self.types)]):
            raise ValueError(f"gold's types must be in [0, {self.types}), not {int(wrong[0])}")
        table = self._table(_positions(lengths, hidden.device))
        mask = _mask(hidden, may_start, may_end)

        def loss_of(projected: Tensor, first_column: int) -> Tensor:
            shifted = gold.clone()
            shifted[:, 1] -= self._type_at(first_column)
            operands = self._operands(projected, table, mask)
            return pointer_loss(*operands, lengths, shifted, self.low, self.high)

        weights = self.query_key.weight, self.query_key.bias
        return chunked_loss(loss_of, hidden, *weights, self._chunk_size(hidden))

    @torch.no_grad()
    def decode(
        self,
        hidden: Tensor,
        lengths: Sequence[int],
        may_start: Tensor | None = None,
        may_end: Tensor | None = None,
        *,
        threshold: float = 0.0,
        limit: int = 1000,
    ) -> list[list[Pair]]:
        """Return each row's pairs that score over `threshold`, in order of type, start and end.

        A row keeps only its `limit` best, because an untrained model accepts half of all pairs.
        """
        table = self._table(_positions(lengths, hidden.device))
        mask = _mask(hidden, may_start, may_end)
        size, max_len = self._chunk_size(hidden), max([1, *lengths])
        limit = min(limit, self.types * max_len**2)
        weight, bias = self.query_key.weight, self.query_key.bias

        def best_from(first: int) -> tuple[Tensor, Tensor]:
            projected = linear(hidden, weight[first : first + size], bias[first : first + size])
            operands = self._operands(projected, table, mask)
            scores, cells = pointer_decode(
                *operands, lengths, threshold, limit, self.low, self.high
            )
            return scores, cells + self._type_at(first) * max_len**2

        best = best_from(0)
        for first in range(size, len(weight), size):
            best = keep_best(best, best_from(first), limit)
        rows = zip(*(x.cpu() for x in best), strict=True)
        return [_pairs(scores, cells, max_len) for scores, cells in rows]

    def forward(
        self, hidden: Tensor, may_start: Tensor | None = None, may_end: Tensor | None = None
    ) -> Tensor:
        """Return all scores of a padded batch, for export: `[rows, types, starts, ends]`.

        `hidden` is `[rows, length, width]`, and the masks are `[rows, length]`. A pair that is
        not allowed has the lowest finite score.
        """
        qk, bias = self.by_token(hidden, may_start, may_end)
        return dense_scores(qk, bias, self.low, self.high).clamp(min=torch.finfo(bias.dtype).min)

    def by_token(
        self, hidden: Tensor, may_start: Tensor | None = None, may_end: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return what `forward` makes its scores of, for an export that would have too many.

        These are the `qk` and the `bias` of `lit_bert.ops.pointer`, with `[rows, length]` in place
        of the tokens.
        """
        rows, length, _ = hidden.shape
        hidden = hidden.flatten(0, 1)
        table = self._table(torch.arange(length, device=hidden.device).repeat(rows))
        mask = _mask(hidden, *(x if x is None else x.flatten() for x in (may_start, may_end)))
        qk, bias = self._operands(self.query_key(hidden), table, mask)
        return qk.reshape(rows, length, *qk.shape[1:]), bias.reshape(rows, length, self.types, 2)

    def _operands(
        self, projected: Tensor, table: Tensor | None, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Make the ops' `qk` and `bias` from the columns of `query_key` for some of the types."""
        qk = torch.unflatten(projected, 1, (-1, 2, self.head_size))
        if table is not None:
            qk = reference.rotate(qk.transpose(1, 2), table, True, True).transpose(1, 2)
        if self.type_bias is None:
            return qk, mask.expand(-1, qk.shape[1], -1)
        return qk, mask + self.type_bias(projected).unflatten(1, (self.types, 2)) / 2

    def _table(self, positions: Tensor) -> Tensor | None:
        return rotary_table(positions, self.head_size, ROTARY_BASE) if self.rotary else None

    def _chunk_size(self, hidden: Tensor) -> int:
        """The columns of `query_key` to compute at a time. A GPU needs more to stay busy."""
        values, per_type = CHUNK_VALUES * (1 if hidden.is_cpu else 16), 2 * self.head_size
        return per_type * max(1, values // (per_type * max(1, len(hidden))))

    def _type_at(self, column: int) -> int:
        return column // (2 * self.head_size)


def _positions(lengths: Sequence[int], device: torch.device) -> Tensor:
    positions = np.concatenate([np.arange(length) for length in (0, *lengths)])
    return to_device(torch.from_numpy(positions), device)


def _mask(hidden: Tensor, may_start: Tensor | None, may_end: Tensor | None) -> Tensor:
    """`[tokens, 1, 2]`: a bias of -inf for the tokens that cannot start a pair, or end one."""
    zeros = torch.zeros_like(hidden[:, 0], dtype=torch.promote_types(hidden.dtype, torch.float32))
    sides = [zeros if may is None else zeros.where(may, -math.inf) for may in (may_start, may_end)]
    return torch.stack(sides, 1)[:, None]


def _pairs(scores: Tensor, cells: Tensor, max_len: int) -> list[Pair]:
    is_found = scores > -math.inf
    found = sorted(zip(cells[is_found].tolist(), scores[is_found].tolist(), strict=True))
    return [
        Pair(cell // max_len**2, cell // max_len % max_len, cell % max_len, score)
        for cell, score in found
    ]
