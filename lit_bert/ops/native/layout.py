"""Brings tensors into the layouts that the kernels read."""

from typing import overload

import numpy as np
import torch
from torch import Tensor

from lit_bert.ops.backend import extension


@overload
def dense(x: Tensor) -> Tensor: ...
@overload
def dense(x: None) -> None: ...
def dense(x: Tensor | None) -> Tensor | None:
    """`x` with a last stride of 1. The kernels follow all the other strides."""
    return x if x is None or x.stride(-1) == 1 else x.contiguous()


def parameter(x: Tensor | None) -> Tensor | None:
    return None if x is None else dense(x.float())


def empty_like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def large_floats(shape: tuple[int, ...]) -> Tensor:
    """Uninitialised fp32. NumPy asks Linux for huge pages, which are far cheaper to first touch."""
    return torch.from_numpy(np.empty(shape, np.float32))


def partial_sums(x: Tensor, *shape: int) -> Tensor:
    """Zeros, into which a kernel sums parameter gradients for each block of the rows of `x`."""
    blocks = -(-len(x) // extension.ROWS_PER_PARTIAL)
    return x.new_zeros((blocks, *shape), dtype=torch.float32)
