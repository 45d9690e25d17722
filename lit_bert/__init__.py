"""Pretrain and fine-tune BERT with PyTorch Lightning, on fused kernels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_bert import ops
    from lit_bert.registry import load
    from lit_bert.training.fsdp import FSDP2Strategy

__version__ = "0.1.0"
__all__ = ["FSDP2Strategy", "__version__", "load", "ops"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the ops can be used without the seconds that Lightning takes to import.
    if name == "ops":
        return importlib.import_module("lit_bert.ops")
    if name == "load":
        return importlib.import_module("lit_bert.registry").load
    if name == "FSDP2Strategy":
        return importlib.import_module("lit_bert.training.fsdp").FSDP2Strategy
    raise AttributeError(f"module 'lit_bert' has no attribute {name!r}")
