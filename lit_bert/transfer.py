"""Copies the small tensors that a step makes on the host to its device."""

import torch
from torch import Tensor


def to_device(x: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copies a CPU tensor, which may be freed at once, without making the host wait for CUDA.

    CUDA has read the source when the call returns. Apple's MPS reads it later, when the memory
    may hold something else, so there the copy must block.
    """
    return x.to(device, dtype, non_blocking=device.type != "mps")
