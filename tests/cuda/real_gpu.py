"""Runs the kernels on a real GPU for tests that are written with CPU tensors."""

from contextlib import contextmanager

import pytest
import torch

from lit_bert.ops import backend, crf, dispatch, functional, native, reference


def moved(x, device):
    """Keeps the strides and the alignment. The dropout seed, a scalar, stays on the CPU."""
    if not isinstance(x, torch.Tensor) or (x.dim() == 0 and x.dtype == torch.int64):
        return x
    return _Move.apply(x, device)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, device):
        memory = x.new_empty(0).set_(x.untyped_storage()).to(device, copy=True)
        return memory.as_strided(x.shape, x.stride(), x.storage_offset())

    @staticmethod
    def backward(ctx, grad):
        return grad.cpu(), None


class _Relay:
    """Stands in for a module of ops."""

    def __init__(self, ops, device):
        self.ops, self.device = ops, device

    def __getattr__(self, name):
        def relay(*arguments):
            results = getattr(self.ops, name)(*(moved(x, self.device) for x in arguments))
            return results.cpu() if torch.is_tensor(results) else [x.cpu() for x in results]

        return relay


@contextmanager
def relaying_to(device):
    def fallback(x):  # A kernel's error is compared with PyTorch's error on the same device.
        return reference if x.dtype == torch.float64 else _Relay(reference, device)

    with pytest.MonkeyPatch.context() as patch:
        for module in (functional, dispatch):
            patch.setattr(module, "fallback", fallback)
        for module in (functional, dispatch, crf):
            patch.setattr(module, "native", _Relay(native, device))
            patch.setattr(module, "use_kernels", lambda *_: backend.requested() == "native")
        yield
