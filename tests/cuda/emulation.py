"""Makes the ops treat CPU tensors as CUDA tensors, and run the emulator's kernels on them."""

import importlib.util
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import pytest
import torch

from lit_bert.ops import backend, devices
from tests.helpers import ROOT

BUILD = ROOT / "build/emulator"


@cache
def load(variant):
    path = BUILD / variant / "emulator.so"
    if not path.exists():
        pytest.exit(f"{path} is not built; run `make test-cuda`", returncode=2)
    spec = importlib.util.spec_from_file_location(f"{variant}.emulator", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@torch.library.register_kernel("aten::mm.dtype", "cpu")
def _product_in_another_dtype(a, b, out_dtype):
    """PyTorch implements this op only for CUDA."""
    return a.to(out_dtype) @ b.to(out_dtype)


@contextmanager
def posing_as_gpu(gpu_class, device_type="cpu"):
    stream = SimpleNamespace(device_index=0, cuda_stream=0)
    backend._find_obstacle.cache_clear()
    backend._announce.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "GPU_TYPE", device_type)
        patch.setattr(devices, "Gpu", gpu_class)
        patch.setattr(torch.cuda, "current_stream", lambda device=None: stream)
        patch.setattr(
            devices, "current_stream", lambda x: (stream.device_index, stream.cuda_stream)
        )
        yield stream
    backend._find_obstacle.cache_clear()


@contextmanager
def emulating(variant):
    emulator, deterministic = load(variant), torch.are_deterministic_algorithms_enabled()
    emulator.use_order(emulator.Order.shuffled)
    emulator.take_launches()
    torch.use_deterministic_algorithms(True)  # So that `empty` gives NaN, not an earlier result.
    try:
        with posing_as_gpu(emulator.Gpu):
            yield emulator
    finally:
        torch.use_deterministic_algorithms(deterministic)
