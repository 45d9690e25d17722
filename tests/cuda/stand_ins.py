"""CPU versions of the two attention kernels that PyTorch has only for CUDA.

They sit behind the real ATen schemas and autograd formulas. They check what the real kernels
check, and give NaN where those leave memory unwritten.
"""

from contextlib import contextmanager
from functools import cache
from itertools import pairwise

import pytest
import torch

from lit_bert.ops import stock
from tests.cuda.emulation import posing_as_gpu

HALF = (torch.float16, torch.bfloat16)
T4, A100 = (7, 5), (8, 0)
calls = []  # The name and the dropout rate of each forward call.


@contextmanager
def posing_as(capability, device_type="cpu"):
    """A GPU without our kernels."""

    def has_flash(example):
        return capability >= A100 and example.query.dtype in HALF and example.query.shape[-1] <= 256

    def has_efficient(example):
        return example.query.dtype in (torch.float32, *HALF[: 1 + (capability >= A100)])

    calls.clear()
    with pytest.MonkeyPatch.context() as patch, posing_as_gpu(None, device_type):
        patch.setattr(torch.backends.cuda, "can_use_flash_attention", has_flash)
        patch.setattr(torch.backends.cuda, "can_use_efficient_attention", has_efficient)
        patch.setattr(stock, "_is_usable", cache(stock._is_usable.__wrapped__))
        yield


def check_inputs(q, k, v):
    assert q.dtype == k.dtype == v.dtype and k.shape == v.shape and q.shape[-1] % 8 == 0
    for x in (q, k, v):
        steps = [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1]
        assert x.stride(-1) == 1 and all(n % 8 == 0 for n in (x.storage_offset(), *steps[:-1]))


def segments(q, k, starts_q, starts_k, most_q, most_k):
    """The queries and the keys of each segment. A token in none would get a wrong gradient."""
    slices = []
    for x, starts, most in ((q, starts_q, most_q), (k, starts_k, most_k)):
        assert starts.dtype == torch.int32 and starts.is_contiguous() and 1 < len(starts) <= 65536
        assert (starts[0], starts[-1]) == (0, len(x)) and 0 < most <= len(x)
        assert starts.diff().min() >= 0 and starts.diff().max() <= most
        slices.append([slice(*ends) for ends in pairwise(starts.tolist())])
    return list(zip(*slices, strict=True))


def attend(q, k, v, bias, band, rate, seed, grad=None):
    """One segment's output, or with `grad` its gradients. Tensors are [tokens, heads, dim]."""
    q, k, v = (x.float().transpose(0, 1) for x in (q, k, v))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.mT * scale + bias
    if band:  # The last query is at the last key.
        ahead = (
            torch.arange(k.shape[1]) - torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
        )
        scores = scores.masked_fill((ahead < -band[0]) | (ahead > band[1]), -torch.inf)
    probs = scores.softmax(-1)
    draws = torch.rand(probs.shape, generator=torch.Generator().manual_seed(seed))
    kept = (draws >= rate) / (1 - rate)
    if grad is None:
        return (probs * kept @ v).transpose(0, 1)
    grad = grad.float().transpose(0, 1)
    of_probs = grad @ v.mT * kept
    of_scores = probs * (of_probs - (of_probs * probs).sum(-1, keepdim=True)) * scale
    return [x.transpose(0, 1) for x in (of_scores @ k, of_scores.mT @ q, (probs * kept).mT @ grad)]


def forward(q, k, v, parts, biases, band, rate, seed):
    out = torch.full(q.shape, torch.nan, dtype=q.dtype)
    for number, ((rows, keys), bias) in enumerate(zip(parts, biases, strict=True)):
        out[rows] = attend(q[rows], k[keys], v[keys], bias, band, rate, seed(number))
    return out


def backward(grad, q, k, v, parts, biases, band, rate, seed):
    dq, dk, dv = (torch.full(x.shape, torch.nan, dtype=x.dtype) for x in (q, k, v))
    for number, ((rows, keys), bias) in enumerate(zip(parts, biases, strict=True)):
        inputs = (q[rows], k[keys], v[keys], bias, band, rate, seed(number), grad[rows])
        dq[rows], dk[keys], dv[keys] = attend(*inputs)
    return dq, dk, dv


def band_of(causal, window_size_left=None, window_size_right=None):
    """How far a query sees to the left and to the right."""
    left, right = (torch.inf if n is None else n for n in (window_size_left, window_size_right))
    return left, 0 if causal else right


def draw_seed(rate):
    return torch.randint(2**31, ()) if rate else torch.tensor(0)


@torch.library.register_kernel("aten::_flash_attention_forward", "cpu")
def flash_forward(q, k, v, starts_q, starts_k, most_q, most_k, rate, causal, debug, **window):
    check_inputs(q, k, v)
    assert q.dtype in HALF and q.dim() == 3 and q.shape[-1] <= 256
    calls.append(("flash", rate))
    parts, seed = segments(q, k, starts_q, starts_k, most_q, most_k), draw_seed(rate)
    band = band_of(causal, **window)
    out = forward(q, k, v, parts, [0] * len(parts), band, rate, int(seed).__add__)
    return out, torch.empty(q.shape[1], len(q)), seed, torch.empty(()), q.new_empty(0)


@torch.library.register_kernel("aten::_flash_attention_backward", "cpu")
def flash_backward(grad, q, k, v, out, sums, starts_q, starts_k, most_q, most_k, *more, **window):
    rate, causal, seed, _ = more
    band = band_of(causal, **window)
    parts = segments(q, k, starts_q, starts_k, most_q, most_k)
    return backward(grad, q, k, v, parts, [0] * len(parts), band, rate, int(seed).__add__)


def efficient_parts(q, k, bias, starts_q, starts_k, most_q, most_k):
    if starts_q is not None:
        assert len(q) == 1 and bias is None
        parts = segments(q[0], k[0], starts_q, starts_k, most_q, most_k)
        assert all(keys.stop > keys.start or rows.stop == rows.start for rows, keys in parts)
        return parts, [0] * len(parts)
    assert bias.shape == (len(q), q.shape[2], q.shape[1], k.shape[1]) and bias.dtype == q.dtype
    assert bias.stride(3) == 1 and all(step % 8 == 0 for step in bias.stride()[:3])
    starts = [torch.arange(len(x) + 1).int() * x.shape[1] for x in (q, k)]
    return segments(q.flatten(0, 1), k.flatten(0, 1), *starts, q.shape[1], k.shape[1]), bias


@torch.library.register_kernel("aten::_efficient_attention_forward", "cpu")
def efficient_forward(q, k, v, bias, starts_q, starts_k, most_q, most_k, rate, mask, sums=False):
    check_inputs(q, k, v)
    assert q.dim() == 4 and q.dtype != torch.float64 and mask == 0
    calls.append(("padded efficient" if starts_q is None else "efficient", rate))
    parts = efficient_parts(q, k, bias, starts_q, starts_k, most_q, most_k)
    seed = draw_seed(rate)
    # With `starts_q`, the real forward pass takes the longest keys for 0. So it starts each
    # segment's random numbers at one offset, which the backward pass does not.
    seeds = int(seed).__add__ if starts_q is None else lambda _: int(seed)
    out = forward(*(x.flatten(0, 1) for x in (q, k, v)), *parts, None, rate, seeds)
    longest = (most_q or q.shape[1], most_k or k.shape[1])
    return out.view(q.shape), torch.empty(int(sums)), seed, torch.tensor(0), *longest


@torch.library.register_kernel("aten::_efficient_attention_backward", "cpu")
def efficient_backward(grad, q, k, v, bias, out, starts_q, starts_k, most_q, most_k, sums, *more):
    rate, seed, *_ = more
    assert len(sums), "the forward pass kept no log-sum-exp"
    parts = efficient_parts(q, k, bias, starts_q, starts_k, most_q, most_k)
    inputs = (x.flatten(0, 1) for x in (grad, q, k, v))
    dq, dk, dv = backward(*inputs, *parts, None, rate, int(seed).__add__)
    return dq.view(q.shape), dk.view(k.shape), dv.view(v.shape), None
