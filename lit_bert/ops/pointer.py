"""The loss and the decoding of GlobalPointer, which never hold all of a batch's scores.

A *pair* is a type, a start and an end, where the start and the end are tokens of the same row.
`qk` is `[tokens, heads, 2, dim]`, with a head for each type or one for all of them. `bias` is
`[tokens, types, 2]`. The score of type `t` from token `i` to token `j` is

    qk[i, t, 0] @ qk[j, t, 1] / sqrt(dim) + bias[i, t, 0] + bias[j, t, 1]

A pair is allowed if neither bias is -inf, and `low <= j - i <= high`. The scores are fp32 under
every precision, or fp64 if `qk` has it.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from lit_bert.ops import native, pointer_reference
from lit_bert.ops.backend import use_kernels
from lit_bert.ops.checks import can_read_values, check_tensor
from lit_bert.ops.devices import on_gpu
from lit_bert.transfer import to_device


def pointer_loss(
    qk: Tensor,
    bias: Tensor,
    lengths: Sequence[int],
    gold: Tensor,
    low: int | None = None,
    high: int | None = None,
) -> Tensor:
    """The sum over rows and types of `log(1 + sum(e^-gold scores)) + log(1 + sum(e^the others))`.

    `gold` is int64 `[pairs, 4]`: the row, the type, and the start and the end within the row. A
    repeated pair counts once. One that is not allowed, or is of another type, does not count.
    """
    inputs = _checked(qk, bias, lengths)
    check_tensor("gold", gold, ("pairs", 4), torch.int64, qk)
    if can_read_values(gold):
        _check_places(gold, lengths)
    max_len = max([0, *lengths])
    band = _band(low, high, max_len)
    if _is_fused(qk):
        return native.pointer_loss(*inputs, gold, *band)[0]  # type: ignore[no-any-return]
    return pointer_reference.pointer_loss(*inputs, gold, *band, max_len)


@torch.no_grad()
def pointer_decode(
    qk: Tensor,
    bias: Tensor,
    lengths: Sequence[int],
    threshold: float,
    limit: int,
    low: int | None = None,
    high: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each row's `limit` best pairs among those that score over `threshold`.

    Returns their scores and their cells, each `[rows, limit]` in no order. A cell is a flat index
    into `[types, max(lengths), max(lengths)]`. The places that are left over score -inf.
    """
    inputs = _checked(qk, bias, lengths)
    if limit < 1:
        raise ValueError(f"limit must be positive, not {limit}")
    max_len = max([0, *lengths])
    options = (threshold, limit, *_band(low, high, max_len), max_len)
    backend = native if _is_fused(qk) else pointer_reference
    return backend.pointer_decode(*inputs, *options)  # type: ignore[no-any-return]


def _is_fused(qk: Tensor) -> bool:
    """On a GPU the blocks of PyTorch's ops are the usual way, so they need no notice."""
    return not on_gpu(qk) and use_kernels(qk, "pointer")


def _checked(qk: Tensor, bias: Tensor, lengths: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the arguments as the backends take them, with `cu_seqlens` in place of the lengths."""
    check_tensor("qk", qk, ("tokens", "heads", 2, "dim"))
    tokens, heads, _, dim = qk.shape
    check_tensor("bias", bias, (tokens, "types" if heads == 1 else heads, 2), beside=qk)
    if not dim or not bias.shape[1]:
        raise ValueError("qk must have at least one column, and bias at least one type")
    if sum(lengths) != tokens or min([0, *lengths]) < 0:
        raise ValueError(f"lengths must add up to the {tokens} tokens, and none may be negative")
    bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device="cpu")
    return qk, bias.to(torch.promote_types(qk.dtype, torch.float32)), to_device(bounds, qk.device)


def _check_places(gold: Tensor, lengths: Sequence[int]) -> None:
    for row, kind, start, end in gold.tolist():
        length = lengths[row] if 0 <= row < len(lengths) else 0
        if not (0 <= start < length and 0 <= end < length):
            raise ValueError(f"gold has the pair {[row, kind, start, end]}, which is in no row")


def _band(low: int | None, high: int | None, max_len: int) -> tuple[int, int]:
    if low is not None and high is not None and low > high:
        raise ValueError(f"low must be at most high, but {low} is over {high}")
    low, high = -max_len if low is None else low, max_len if high is None else high
    return min(max(low, -max_len), max_len), min(max(high, -max_len), max_len)
