"""Runs a linear layer in PyTorch or in the extension, whichever is faster on this processor."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.ops import backend, native
from lit_bert.ops.devices import on_gpu
from lit_bert.ops.native.matmul import beats_torch, right_operand

_casts: ContextVar[dict[Tensor, Tensor] | None] = ContextVar("casts", default=None)


def autocast(x: Tensor) -> Tensor:
    """If autocast is on, cast `x` to the dtype that it uses for matrix multiplications."""
    device = "cuda" if x.is_cuda else "cpu" if x.is_cpu else x.device.type  # `type` is slow.
    if not torch.is_autocast_enabled(device) or x.dtype == torch.float64:
        return x
    dtype = torch.get_autocast_dtype(device)
    return x if x.dtype == dtype else x.to(dtype)


@contextmanager
def keeping_casts(casts: dict[Tensor, Tensor]) -> Iterator[None]:
    """Cache the low-precision copy of each weight in `casts`. Discard it when a weight changes.

    Decoding spends most of its time reading the weights, and the copies are half as large.
    """
    token = _casts.set(casts)
    try:
        yield
    finally:
        _casts.reset(token)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for an `x` of `[rows, width]`."""
    casts = None if x.requires_grad or torch.compiler.is_compiling() else _casts.get()
    if casts is None and on_gpu(x):
        return F.linear(x, weight, bias)
    x = autocast(x)
    if casts is not None and x.dtype != weight.dtype:
        weight = _cached_cast(weight, casts)
    if beats_torch(x) and backend.requested() != "reference":
        return native.linear(x, right_operand(weight, x), bias, x.dtype)  # type: ignore[no-any-return]
    return F.linear(x, weight, bias)


def _cached_cast(weight: Tensor, casts: dict[Tensor, Tensor]) -> Tensor:
    if (cast := casts.get(weight)) is None:
        cast = casts[weight] = autocast(weight)
    return cast
