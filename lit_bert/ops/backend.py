"""Decides, call by call, between the compiled kernels and the reference."""

import importlib
import logging
import os
from functools import cache
from typing import Any

import torch  # Before the extension, which must find torch's OpenMP runtime already loaded.
from torch import Tensor

from lit_bert.errors import UserError

log = logging.getLogger(__name__)

extension: Any = None
_load_failure = ""
try:
    extension = importlib.import_module("lit_bert._C")
except ImportError as error:
    _load_failure = f"the extension did not load ({error}); rebuild it with `pip install .`"


def requested() -> str:
    """LIT_BERT_BACKEND: `native`, `reference`, or empty for the kernels wherever they apply."""
    choice = os.environ.get("LIT_BERT_BACKEND", "")
    if choice not in ("", "native", "reference"):
        raise UserError(f"LIT_BERT_BACKEND must be native, reference or empty, not {choice!r}")
    return choice


def use_kernels(x: Tensor) -> bool:
    """Whether an op on `x` runs a compiled kernel. Says so, once for each reason, if it cannot."""
    choice = requested()
    if choice == "reference":
        return False
    obstacle = find_obstacle(x.device, x.dtype)
    if obstacle and choice == "native":
        raise UserError(f"LIT_BERT_BACKEND=native, but {obstacle}")
    if obstacle and not torch.compiler.is_compiling():
        _announce(obstacle)
    return not obstacle


def find_obstacle(device: torch.device, dtype: torch.dtype) -> str:
    """Why there is no kernel for such a tensor, or nothing if there is one."""
    if extension is None:
        return _load_failure
    if device.type != "cpu":
        return f"there are no kernels for {device.type} devices"
    if dtype not in (torch.float32, torch.bfloat16):
        return f"there are no kernels for {dtype}"
    return ""


@cache
def _announce(obstacle: str) -> None:
    log.warning("Using the slower PyTorch reference ops: %s.", obstacle)


def describe() -> str:
    """The kernels that CPU tensors get, for people to read."""
    if requested() == "reference":
        return "reference (LIT_BERT_BACKEND=reference)"
    if extension is None:
        return f"reference ({_load_failure})"
    available = ", ".join(extension.instruction_sets())
    return f"native, {extension.instruction_set()} (available: {available})"


def has_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return (
        device_type == "cpu"
        and extension is not None
        and "avx512_bf16" in extension.instruction_sets()
    )
