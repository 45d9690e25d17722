"""The precision that suits a device."""

import torch

from lit_bert.ops.backend import has_bf16


def default_precision(accelerator: object) -> str:
    """Returns Lightning's name for the precision that suits an accelerator on this machine."""
    if accelerator in ("auto", "gpu"):
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    usable = accelerator == "cpu" or (accelerator == "cuda" and torch.cuda.is_available())
    return "bf16-mixed" if usable and has_bf16(str(accelerator)) else "32-true"
