"""Stops an overflow in fp16 from becoming a prediction."""

import torch
from torch import Tensor

from lit_bert.errors import UserError


def refuse_overflow(hidden: Tensor) -> Tensor:
    """Return the hidden states if they are finite. From NaN, a head would pick its first label.

    The check waits for the GPU, so it is left out of training, which watches its loss.
    """
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not _ran_in_fp16(hidden):
        return hidden
    if not hidden.isfinite().all():
        raise UserError("the model overflows in fp16; use --trainer.precision 32-true")
    return hidden


def _ran_in_fp16(hidden: Tensor) -> bool:
    """The dtype alone does not tell, because on a GPU autocast runs PyTorch's LayerNorm in fp32."""
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else hidden.dtype
    return dtype == torch.float16
