"""The self-check for PyTorch's attention kernels, which are called by private names."""

from functools import partial
from itertools import product

import torch
from torch import Tensor

from lit_bert.ops import reference
from lit_bert.ops.self_check import Trial, judge, largest_error
from lit_bert.ops.stock_attention import AttentionPlan

# One sequence is empty, and one has no queries. The prefixes are whole, partial and empty.
_ROWS, _LONGEST = [0, 5, 5, 140, 143], 135
_PREFIX = [5, 0, 70, 0]
_QUERIES = [*range(0, 140, 2)]
_WINDOW = 9


def find_fault(
    kind: type[AttentionPlan], device: torch.device, dtype: torch.dtype, head_size: int
) -> str:
    """Return what is wrong with the plan's kernel, or an empty string if it passes."""
    return judge(partial(_measure_error, kind, device, dtype, head_size), device, dtype)


def _measure_error(
    kind: type[AttentionPlan], device: torch.device, dtype: torch.dtype, head_size: int
) -> float:
    trial = Trial(reference, device, dtype)
    trains = kind.serves(False, False, trains=True)
    pairs: list[tuple[Tensor, Tensor]] = []
    for has_prefix, has_queries, window in product((False, True), (False, True), (None, _WINDOW)):
        if not kind.serves(has_prefix, has_queries, trains, window is not None):
            continue
        qkv = trial.random(_ROWS[-1], 3, 2, head_size).requires_grad_(trains)
        rows = trial.given(_ROWS, torch.int32)
        prefix = trial.given(_PREFIX, torch.int32) if has_prefix else None
        queries = trial.given(_QUERIES) if has_queries else None
        plan = kind(qkv, rows, _LONGEST, prefix, queries, window)
        out = plan(qkv, 0.0)

        exact = qkv.detach().cpu().double().requires_grad_()
        prefix, queries = (None if x is None else x.cpu() for x in (prefix, queries))
        expected = reference.attention(
            exact, rows.cpu(), _LONGEST, prefix, queries, None, 0.0, None, window
        )
        pairs.append((out, expected))
        if trains:
            weights = trial.random(*out.shape)
            pairs.append((_grad(out, qkv, weights), _grad(expected, exact, weights)))
            pairs.append(_sums_with_dropout(plan, qkv, weights))
    return largest_error([(ours.detach().cpu().double(), x.detach().cpu()) for ours, x in pairs])


def _sums_with_dropout(plan: AttentionPlan, qkv: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The output is linear in the values, so the sums agree if both passes drop alike."""
    gpus = [qkv.device] if qkv.is_cuda else []
    with torch.random.fork_rng(gpus, device_type="cuda"):  # The run's own draws must not shift.
        out = plan(qkv, 0.2)
    values, their_grad = qkv[:, 2].double(), _grad(out, qkv, weights)[:, 2]
    return (values * their_grad).sum(0), (out.double() * weights).sum(0)


def _grad(out: Tensor, qkv: Tensor, weights: Tensor) -> Tensor:
    return torch.autograd.grad(out, qkv, weights.to(out))[0]
