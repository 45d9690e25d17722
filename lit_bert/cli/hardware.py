"""Defaults that depend on the machine."""

import torch

from lit_bert.ops import backend


def default_precision(accelerator: object) -> str:
    if accelerator in ("auto", "gpu"):
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    usable = accelerator == "cpu" or (accelerator == "cuda" and torch.cuda.is_available())
    return "bf16-mixed" if usable and backend.has_bf16(str(accelerator)) else "32-true"
