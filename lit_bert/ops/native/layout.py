"""Brings tensors into the layouts that the kernels read."""

import math
from functools import partial
from typing import overload

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.ops.devices import extension, on_gpu


@overload
def dense(x: Tensor) -> Tensor: ...
@overload
def dense(x: None) -> None: ...
def dense(x: Tensor | None) -> Tensor | None:
    """Return `x` with a last stride of 1. The kernels accept any other strides."""
    return x if x is None or x.is_contiguous() or x.stride(-1) == 1 else x.contiguous()


def in_chunks(x: Tensor) -> Tensor:
    """Return `x` with rows of whole, aligned 16-byte chunks. Copy and pad it if necessary."""
    width = 16 // x.element_size()
    if spare := -x.shape[-1] % width:
        return F.pad(x, (0, spare)).contiguous()
    *outer, last = x.stride()
    if last == 1 and x.data_ptr() % 16 == 0 and math.gcd(*outer) % width == 0:
        return x
    return x.clone(memory_format=torch.contiguous_format)


def parameter(x: Tensor | None) -> Tensor | None:
    if x is None or (x.dtype == torch.float32 and x.is_contiguous()):
        return x
    return x.float().contiguous()


empty_like = partial(torch.empty_like, memory_format=torch.contiguous_format)


def large_floats(like: Tensor) -> Tensor:
    """Allocate uninitialized fp32. NumPy asks Linux for huge pages, which saves page faults."""
    if on_gpu(like):
        return like.new_empty(like.shape, dtype=torch.float32)
    return torch.from_numpy(np.empty(like.shape, np.float32))


def partial_sums(x: Tensor, *shape: int) -> Tensor:
    """Allocate the partial sums of parameter gradients, one for each block of rows of `x`."""
    blocks = -(-x.shape[0] // extension.ROWS_PER_PARTIAL)
    return x.new_empty(size=(blocks, *shape), dtype=torch.float32)


def seed_value(seed: Tensor | None) -> int:
    """A seed travels as a tensor, so that a compiled graph draws a new one at each call."""
    return 0 if seed is None else seed.item()  # type: ignore[return-value]
