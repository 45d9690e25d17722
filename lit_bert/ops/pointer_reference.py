"""The pointer's ops in plain PyTorch, on padded blocks of a few rows and types at a time."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lit_bert.ops.reference import look_up

BLOCK_SCORES = 2**24  # A block is larger only if one type of one row is.


def dense_scores(qk: Tensor, bias: Tensor, low: int | None, high: int | None) -> Tensor:
    """`[rows, types, starts, ends]` from padded inputs, with -inf where a pair is not allowed."""
    with torch.autocast(qk.device.type, enabled=False):
        q, k = qk.to(bias.dtype).permute(3, 0, 2, 1, 4).unbind()  # Each [rows, heads, length, dim].
        products = (q / math.sqrt(qk.shape[-1])) @ k.mT
    of_start, of_end = bias.permute(3, 0, 2, 1).unbind()
    scores = products + of_start[..., None] + of_end[..., None, :]
    positions = torch.arange(qk.shape[1], device=qk.device)
    distances = positions - positions[:, None]
    if low is not None:
        scores = scores.masked_fill(distances < low, -math.inf)
    return scores if high is None else scores.masked_fill(distances > high, -math.inf)


def pointer_loss(
    qk: Tensor, bias: Tensor, cu_seqlens: Tensor, gold: Tensor, low: int, high: int, max_len: int
) -> Tensor:
    losses = []
    for row, kind, *block in _blocks(qk, bias, cu_seqlens, max_len):
        ours = torch.stack([gold[:, 0] - row, gold[:, 1] - kind, gold[:, 2], gold[:, 3]])
        # The backward pass computes each block's scores again, so that none has to be kept.
        losses.append(
            checkpoint(
                _loss, *block, ours, low, high, use_reentrant=False, preserve_rng_state=False
            )
        )
    return torch.stack(losses).sum()


def _loss(qk: Tensor, bias: Tensor, gold: Tensor, low: int, high: int) -> Tensor:
    scores = dense_scores(qk, bias, low, high).flatten(2)
    rows, length, types, _ = bias.shape
    row, kind, start, end = gold
    # Selecting this block's pairs would wait for a GPU, so the others go to a spare cell.
    is_ours = (row >= 0) & (row < rows) & (kind >= 0) & (kind < types)
    cells = (((row * types + kind) * length + start) * length + end).where(is_ours, scores.numel())
    marks = scores.new_zeros(scores.numel() + 1, dtype=torch.bool).index_fill_(0, cells, True)
    is_gold, is_allowed = marks[:-1].view_as(scores), scores != -math.inf
    negatives = _log_one_plus_sum_exp(scores, is_allowed & ~is_gold)
    return (negatives + _log_one_plus_sum_exp(-scores, is_allowed & is_gold)).sum()


def _log_one_plus_sum_exp(x: Tensor, mask: Tensor) -> Tensor:
    # If all of a row's terms were -inf, its gradient would be NaN.
    total = x.where(mask, torch.finfo(x.dtype).min).logsumexp(-1)
    return torch.logaddexp(total, torch.zeros_like(total))


def pointer_decode(
    qk: Tensor,
    bias: Tensor,
    cu_seqlens: Tensor,
    threshold: float,
    limit: int,
    low: int,
    high: int,
    max_len: int,
) -> tuple[Tensor, Tensor]:
    best = bias.new_full((len(cu_seqlens) - 1, limit), -math.inf)
    cells = torch.zeros_like(best, dtype=torch.int64)
    for row, kind, *block in _blocks(qk, bias, cu_seqlens, max_len):
        scores = dense_scores(block[0], block[1], low, high).flatten(1)
        scores = scores.where(scores > threshold, -math.inf)
        top, places = scores.topk(min(limit, scores.shape[1]))
        rows = slice(row, row + len(scores))
        found = top, places + kind * max_len**2
        best[rows], cells[rows] = keep_best((best[rows], cells[rows]), found, limit)
    return best, cells


def keep_best(
    first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], limit: int
) -> tuple[Tensor, Tensor]:
    """Merge two sets of scores and cells, keeping the `limit` highest scores of each row."""
    scores, places = torch.cat([first[0], second[0]], 1).topk(limit)
    return scores, torch.cat([first[1], second[1]], 1).gather(1, places)


def _blocks(
    qk: Tensor, bias: Tensor, cu_seqlens: Tensor, max_len: int
) -> Iterator[tuple[int, int, Tensor, Tensor]]:
    """Yield each block's first row, its first type, and its padded `qk` and `bias`."""
    tokens = cu_seqlens[:-1, None].long() + torch.arange(max_len, device=qk.device)
    is_padding = tokens >= cu_seqlens[1:, None]
    tokens = tokens.masked_fill(is_padding, 0)
    qk = look_up(qk, tokens)
    bias = look_up(bias, tokens).masked_fill(is_padding[..., None, None], -math.inf)

    squares = max(1, BLOCK_SCORES // max(1, max_len**2))
    rows = max(1, min(squares, len(tokens)))
    types = squares // rows
    for i, (some_qk, some_bias) in enumerate(
        zip(torch.split(qk, rows), torch.split(bias, rows), strict=True)
    ):
        biases = torch.split(some_bias, types, 2)
        heads = [some_qk] * len(biases) if qk.shape[2] == 1 else torch.split(some_qk, types, 2)
        for j, block in enumerate(zip(heads, biases, strict=True)):
            yield i * rows, j * types, *block
