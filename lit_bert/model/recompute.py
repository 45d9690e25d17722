"""Activation checkpointing that drops the same elements in both passes, on every device."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint, noop_context_fn


class _SameDrawsOnMps:
    """PyTorch rewinds the generators of the CPU and of CUDA, but not that of Apple's MPS."""

    def __init__(self) -> None:
        self.first_pass = torch.mps.get_rng_state()

    def __enter__(self) -> None:
        self.current = torch.mps.get_rng_state()
        torch.mps.set_rng_state(self.first_pass)

    def __exit__(self, *_: object) -> None:
        torch.mps.set_rng_state(self.current)


def recomputed(block: Callable[..., Any], state: tuple[Tensor, ...] | Tensor, *others: Any) -> Any:
    """Calls the block without storing its activations. The backward pass calls it again."""
    contexts = (lambda: (nullcontext(), _SameDrawsOnMps())) if state[0].is_mps else noop_context_fn
    return checkpoint(block, state, *others, use_reentrant=False, context_fn=contexts)
