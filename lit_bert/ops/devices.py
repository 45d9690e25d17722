"""The compiled extension, and its kernels for each device."""

import importlib
from typing import Any

import torch  # Before the extension, which must find torch's OpenMP runtime already loaded.
from torch import Tensor

extension: Any = None
load_failure = ""
try:
    extension = importlib.import_module("lit_bert._C")
except ImportError as error:
    load_failure = f"the extension did not load ({error}); rebuild it with `pip install .`"

CPU: Any = extension and extension.Cpu()

# The tests' emulator takes the place of these two.
GPU_TYPE = "cuda"
Gpu: Any = getattr(extension, "Gpu", None)


def is_gpu(device: torch.device) -> bool:
    return device.type == GPU_TYPE


def kernels_for(x: Tensor) -> Any:
    """An object whose methods are the kernels: on a GPU, for its current stream."""
    return current_gpu(x.device) if is_gpu(x.device) else CPU


def made_current(device: torch.device) -> torch.cuda.device:
    """The extension has a guard too, but only torch's leaves the GPU before it untouched."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def current_gpu(device: torch.device) -> Any:
    stream = torch.cuda.current_stream(device)
    return Gpu(stream.device_index, stream.cuda_stream)
