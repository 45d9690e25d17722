"""Times the ops that work on one token at a time, forward and backward, beside PyTorch's.

The baselines add no bias, because PyTorch adds it in the preceding matrix multiplication. They
do compute the bias's gradient.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.settings import DIM, HEADS
from benchmarks.table import NAMES, Speedup
from benchmarks.timing import take_turns
from lit_bert import ops

WIDTH, FFN = HEADS * DIM, 4 * HEADS * DIM


def _leaf(device: str, dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(*shape, dtype=dtype, device=device, requires_grad=True)


def _compare(
    work: str,
    ours: Callable[[], Tensor],
    theirs: Callable[[], Tensor],
    inputs: Sequence[Tensor],
    bias: Tensor | None = None,
) -> Iterator[Speedup]:
    grad = torch.randn_like(ours())

    def with_kernel() -> None:
        torch.autograd.grad(ours(), [*inputs, *([] if bias is None else [bias])], grad)

    def with_pytorch() -> None:
        grads = torch.autograd.grad(theirs(), inputs, grad)
        if bias is not None:
            grads[0].sum(0)

    our_times, times = take_turns([with_kernel, with_pytorch], rounds=11)
    yield Speedup.of(f"{work}, {NAMES[grad.dtype]}", "PyTorch's ops", our_times, times)


def layer_norm(device: str, dtype: torch.dtype, tokens: int) -> Iterator[Speedup]:
    """The baseline stays in `dtype`, which is faster than the fp32 that autocast would use."""
    x, residual = (_leaf(device, dtype, tokens, WIDTH) for _ in range(2))
    bias, gamma, beta = (_leaf(device, torch.float32, WIDTH) for _ in range(3))
    yield from _compare(
        f"Dropout, residual and LayerNorm, {tokens} x {WIDTH}",
        partial(ops.add_layer_norm, x, bias, residual, gamma, beta, dropout=0.1),
        lambda: F.layer_norm(F.dropout(x, 0.1) + residual, [WIDTH], gamma.to(x), beta.to(x)),
        (x, residual, gamma, beta),
        bias,
    )


def gelu(device: str, dtype: torch.dtype, tokens: int) -> Iterator[Speedup]:
    x, bias = _leaf(device, dtype, tokens, FFN), _leaf(device, torch.float32, FFN)
    ours = partial(ops.bias_activation, x, bias)
    yield from _compare(f"Bias and GELU, {tokens} x {FFN}", ours, partial(F.gelu, x), [x], bias)


def gated_gelu(device: str, dtype: torch.dtype, tokens: int) -> Iterator[Speedup]:
    x = _leaf(device, dtype, tokens, FFN)

    def theirs() -> Tensor:
        activated, factor = x.chunk(2, -1)
        return F.gelu(activated) * factor

    ours = partial(ops.bias_activation, x, None, gated=True)
    yield from _compare(f"Gated GELU, {tokens} x {FFN}", ours, theirs, [x])


def rotary(device: str, dtype: torch.dtype, tokens: int) -> Iterator[Speedup]:
    """The baseline turns only the queries and keys, and stays in `dtype`."""
    qkv = _leaf(device, dtype, tokens, 3, HEADS, DIM)
    table = ops.rotary_table(torch.arange(tokens, device=device) % 512, DIM, 10000.0)
    cos, sin = table.repeat(1, 1, 2).to(dtype)[:, :, None].unbind(1)

    def turned(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    apart = [_leaf(device, dtype, tokens, HEADS, DIM) for _ in "qk"]
    grad, grads = torch.randn_like(qkv), [torch.randn_like(x) for x in apart]
    our_times, times = take_turns(
        [
            lambda: torch.autograd.grad(ops.rotate(qkv, table), qkv, grad),
            lambda: torch.autograd.grad([turned(x) for x in apart], apart, grads),
        ],
        rounds=11,
    )
    work = f"Rotary positions, {tokens} x {WIDTH}, {NAMES[dtype]}"
    yield Speedup.of(work, "PyTorch's ops", our_times, times)


def masked_softmax(device: str, dtype: torch.dtype, tokens: int) -> Iterator[Speedup]:
    length = min(tokens, 512)
    scores = _leaf(device, dtype, tokens // length, HEADS, length, length)
    mask = torch.rand(tokens // length, 1, 1, length, device=device) < 0.9
    added = torch.where(mask, 0, torch.finfo(dtype).min).to(dtype)
    yield from _compare(
        f"Masked softmax, {tokens // length} x {length}",
        partial(ops.masked_softmax, scores, mask),
        lambda: (scores + added).softmax(-1),
        [scores],
    )


CASES = (layer_norm, gelu, gated_gelu, rotary, masked_softmax)
