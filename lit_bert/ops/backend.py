"""Chooses, for each call, between the compiled kernels and plain PyTorch."""

import logging
import os
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from lit_bert.errors import UserError
from lit_bert.ops import devices, reference, self_check, stock
from lit_bert.ops.devices import extension, is_gpu, load_failure, on_gpu

log = logging.getLogger(__name__)

MAX_GPU_HEAD_SIZE = 128
BY_DISTANCE = "attention with scores by distance"  # An op that only the CPU has a kernel for.

# Every op asks for this variable, and `os.environ` raises two exceptions to find that it is unset.
_VARIABLE = os.environ.encodekey("LIT_BERT_BACKEND")
_ENVIRONMENT: dict[object, object] = vars(os.environ)["_data"]


def requested() -> str:
    """Return LIT_BERT_BACKEND: `native`, `reference`, or empty to use kernels where possible."""
    if _VARIABLE not in _ENVIRONMENT:
        return ""
    choice = os.environ["LIT_BERT_BACKEND"]
    if choice not in ("", "native", "reference"):
        raise UserError(f"LIT_BERT_BACKEND must be native, reference or empty, not {choice!r}")
    return choice


def use_kernels(x: Tensor, op: str = "") -> bool:
    """Return whether `op` on `x` runs a compiled kernel. If not, log each reason once."""
    choice = requested()
    if choice == "reference":
        return False
    obstacle = find_obstacle(x.device, x.dtype, op, int(x.shape[-1]) if op == "attention" else 0)
    if obstacle and choice == "native":
        raise UserError(f"LIT_BERT_BACKEND=native, but {obstacle}")
    if obstacle and not torch.compiler.is_compiling():
        _announce(obstacle)
    return not obstacle


def fallback(x: Tensor) -> ModuleType:
    """Return the module of PyTorch ops that replaces the kernels for `x`."""
    return stock if (on_gpu(x) or x.is_mps) and requested() != "reference" else reference


def find_obstacle(
    device: torch.device, dtype: torch.dtype, op: str = "", head_size: int = 0
) -> str:
    """Return why such a tensor has no kernel, or an empty string if it has one."""
    return _find_obstacle(device, dtype, op, head_size)


# torch.compile must run this function instead of tracing it. The public `assume_constant_result`
# sets the same flag, but it imports the compiler, which takes over a second.
find_obstacle._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _find_obstacle(device: torch.device, dtype: torch.dtype, op: str, head_size: int) -> str:
    if extension is None:
        return load_failure
    if is_gpu(device):
        return _find_gpu_obstacle(device, dtype, op, head_size)
    if device.type != "cpu":
        return f"there are no kernels for {device.type} devices"
    if dtype not in (torch.float32, torch.bfloat16):
        return f"there are no kernels for {dtype}"
    return ""


def _find_gpu_obstacle(device: torch.device, dtype: torch.dtype, op: str, head_size: int) -> str:
    if op == BY_DISTANCE:
        return f"there is no CUDA kernel for {op}, which MPNet and DeBERTa use"
    if devices.Gpu is None:
        return (
            "the CUDA kernels were not built; with nvcc on the PATH, install again with "
            "`LIT_BERT_CUDA=1 pip install .`"
        )
    try:
        with devices.made_current(device):
            architecture = devices.current_gpu(device).architecture()
    except RuntimeError as error:
        return (
            f"the CUDA kernels cannot run on this GPU ({error}); rebuild them for this GPU with an "
            "nvcc version that its driver supports"
        )
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return f"there are no kernels for {dtype}"
    if dtype == torch.bfloat16 and architecture < 80:
        return "the CUDA kernels for bf16 need compute capability 8.0; use fp16"
    if head_size > MAX_GPU_HEAD_SIZE:
        return f"there is no CUDA kernel for attention heads wider than {MAX_GPU_HEAD_SIZE}"
    if op and (fault := self_check.find_fault(op, device, dtype, head_size)):
        return (
            f"THE CUDA KERNEL FOR {op} FAILED ITS SELF-CHECK in {dtype} on {device} ({fault}). "
            "It is not used. Please report this, with the output of `lit-bert info`"
        )
    return ""


@cache
def _announce(obstacle: str) -> None:
    log.warning("Using the slower PyTorch ops: %s.", obstacle)


def describe() -> str:
    """Describe the kernels that are used for CPU tensors."""
    if requested() == "reference":
        return "reference (LIT_BERT_BACKEND=reference)"
    if extension is None:
        return f"reference ({load_failure})"
    available = ", ".join(extension.instruction_sets())
    built = ", ".join(extension.built_instruction_sets())
    return f"native, {extension.instruction_set()} (available: {available}; built: {built})"


def describe_gpu() -> str:
    """Describe the kernels that are used on the current GPU."""
    device = torch.device(devices.GPU_TYPE)
    if requested() == "reference":
        return describe()
    if obstacle := find_obstacle(device, torch.float16):
        return f"PyTorch's ({obstacle})"
    return f"native, compiled for sm_{devices.current_gpu(device).architecture()}"


def has_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    instruction_sets = () if extension is None else extension.instruction_sets()
    return device_type == "cpu" and "avx512_bf16" in instruction_sets
