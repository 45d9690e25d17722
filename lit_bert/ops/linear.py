"""Matrix products, sent to whichever of PyTorch and the extension is faster on this processor."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.ops import backend, native
from lit_bert.ops.native.matmul import beats_torch, right_operand


def autocast(x: Tensor) -> Tensor:
    """`x` in the dtype that autocast, if it is on, gives to matrix products."""
    device = x.device.type
    if x.dtype != torch.float64 and torch.is_autocast_enabled(device):
        return x.to(torch.get_autocast_dtype(device))
    return x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for an `x` of `[rows, width]`."""
    x = autocast(x)
    if backend.requested() != "reference" and beats_torch(x):
        return native.linear(x, right_operand(weight, x), bias, x.dtype)  # type: ignore[no-any-return]
    return F.linear(x, weight, bias)
