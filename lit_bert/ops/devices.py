"""The compiled extension, and its kernels for each device."""

import importlib
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import torch  # The extension needs torch's OpenMP runtime to be loaded first.
from torch import Tensor

extension: Any = None
load_failure = ""
try:
    extension = importlib.import_module("lit_bert._C")
except ImportError as error:
    load_failure = f"the extension did not load ({error}); rebuild it with `pip install .`"

CPU: Any = extension and extension.Cpu()
EXACT_CPU: Any = extension and extension.ExactCpu()
_cpu = ContextVar("cpu", default=CPU)

# The tests' emulator replaces these two names.
GPU_TYPE = "cuda"
Gpu: Any = getattr(extension, "Gpu", None)


def is_gpu(device: torch.device) -> bool:
    return device.type == GPU_TYPE


def on_gpu(x: Tensor) -> bool:
    """The same as `is_gpu(x.device)`, but several times faster, because it makes no objects."""
    return getattr(x, "is_" + GPU_TYPE)  # type: ignore[no-any-return]


def kernels_for(x: Tensor) -> Any:
    """Return an object whose methods are the kernels. On a GPU they use the current stream."""
    return _kernels_on(Gpu, current_stream(x)) if on_gpu(x) else _cpu.get()


class ExactKernels:
    """In this context, the CPU's forward passes give the same bits with every instruction set.

    They run in fp32, so it turns autocast off. `torch.autocast` would take as long as a small op.
    """

    def __enter__(self) -> None:
        self.token = _cpu.set(EXACT_CPU)
        self.had_autocast = torch.is_autocast_enabled("cpu")
        torch.set_autocast_enabled("cpu", False)

    def __exit__(self, *_: object) -> None:
        torch.set_autocast_enabled("cpu", self.had_autocast)
        _cpu.reset(self.token)


def current_stream(x: Tensor) -> tuple[int, int]:
    """Return the index of the tensor's GPU, and the address of its current stream."""
    index = x.get_device()
    # torch.compile's generated code makes this call too. The public one builds a Stream object.
    return index, torch._C._cuda_getCurrentRawStream(index)


@lru_cache
def _kernels_on(kind: Any, stream: tuple[int, int]) -> Any:
    return kind(*stream)


def made_current(device: torch.device) -> torch.cuda.device:
    """A device guard. The extension has one too, but only torch's never touches the old device."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def current_gpu(device: torch.device) -> Any:
    return kernels_for(torch.empty(0, device=device))
