"""The precision that suits a device."""

import torch

from lit_bert.ops.backend import has_bf16

_FIRST_WITH_TENSOR_CORES = (7, 0)  # On older GPUs, fp16 gains too little to pay for its casts.
_MIXED = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def default_precision(accelerator: object) -> str:
    """Returns Lightning's name for the precision that suits an accelerator on this machine."""
    if accelerator in ("auto", "gpu"):
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    if accelerator == "cpu" or (accelerator == "cuda" and torch.cuda.is_available()):
        return next((name for name in _MIXED if _is_fast(name, str(accelerator))), "32-true")
    return "32-true"


def autocast_as_trained(precision: str | None, device_type: str) -> torch.autocast:
    """Repeats a run's mixed precision if this device is fast in it, and otherwise uses fp32."""
    if precision in _MIXED and _is_fast(precision, device_type):
        return torch.autocast(device_type, _MIXED[precision])
    return torch.autocast(device_type, torch.bfloat16, enabled=False)


def _is_fast(precision: str, device_type: str) -> bool:
    if precision == "bf16-mixed":
        return has_bf16(device_type)
    return device_type == "cuda" and torch.cuda.get_device_capability() >= _FIRST_WITH_TENSOR_CORES
