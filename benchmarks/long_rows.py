"""Times attention over one sequence of 8,192 tokens, in ModernBERT's two kinds of layer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.kernels import attention_inputs
from benchmarks.table import NAMES, Fraction, Quartiles, Result, Speedup
from benchmarks.timing import take_turns
from lit_bert import ops

SHORT, LONG, WINDOW = 1024, 8192, 64


def local_layer(length: int, dtype: torch.dtype, backward: bool) -> Callable[[], object]:
    qkv, cu_seqlens, grad = attention_inputs("cpu", 1, length, dtype)
    qkv.requires_grad_(backward)
    forward = partial(ops.attention, qkv, cu_seqlens, length, window=WINDOW)
    return (lambda: torch.autograd.grad(forward(), qkv, grad)) if backward else forward


def local_attention(dtype: torch.dtype, backward: bool) -> Fraction:
    """The time should grow like the length. Without a window, it grows like its square."""
    long, short = take_turns([local_layer(n, dtype, backward) for n in (LONG, SHORT)], rounds=11)
    passes = "forward and backward" if backward else "forward"
    return Fraction(
        f"Attention with a window of {WINDOW}, {passes}, {NAMES[dtype]}",
        f"Time at 1 x {LONG}, of the time at 1 x {SHORT}",
        long,
        short,
        notes=f"{Quartiles.of(long, short).middle:.1f}x the time for {LONG // SHORT}x the tokens",
    )


def global_attention(dtype: torch.dtype) -> Speedup:
    qkv, cu_seqlens, _ = attention_inputs("cpu", 1, LONG, dtype)
    q, k, v = qkv.requires_grad_(False).permute(1, 2, 0, 3).contiguous()[:, None]
    ours = partial(ops.attention, qkv, cu_seqlens, LONG)
    our_times, times = take_turns([ours, partial(F.scaled_dot_product_attention, q, k, v)], 3)
    return Speedup.of(f"Attention, forward, 1 x {LONG}, {NAMES[dtype]}", "SDPA", our_times, times)


def long_rows(dtypes: Sequence[torch.dtype]) -> Iterator[Result]:
    for dtype in dtypes:
        yield from (local_attention(dtype, backward) for backward in (False, True))
        yield global_attention(dtype)
