"""Defaults that depend on the machine."""

import ctypes
import platform

import torch

from lit_bert.ops import backend

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def default_precision(accelerator: object) -> str:
    if accelerator in ("auto", "gpu"):
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    usable = accelerator == "cpu" or (accelerator == "cuda" and torch.cuda.is_available())
    return "bf16-mixed" if usable and backend.has_bf16(str(accelerator)) else "32-true"


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. It would hand each back, and every step would fault them in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
