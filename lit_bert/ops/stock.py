"""PyTorch's own fused ops, which a GPU runs when our kernels are not available.

Unlike the reference ops, they store no attention scores and never synchronize with the GPU. They
use PyTorch's dropout instead of ours.
"""

import logging
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lit_bert.ops import reference, stock_check
from lit_bert.ops.devices import on_gpu
from lit_bert.ops.distance import DistanceScores
from lit_bert.ops.reference import bias_activation, masked_softmax, rotate
from lit_bert.ops.stock_attention import (
    ALIGNMENT,
    FUSED_PLANS,
    AttentionPlan,
    PaddedPlan,
    plans_for,
)
from lit_bert.packed import IGNORE

__all__ = ["add_layer_norm", "attention", "bias_activation", "masked_softmax", "mlm_loss", "rotate"]

log = logging.getLogger(__name__)

# The attention plans of one batch. Each layer passes the same dictionary, which starts empty.
Plans = dict[object, AttentionPlan]

_MOST_SEQUENCES = 65535 // 3  # A launch has 65,535 segments at most, and a sequence takes three.


def attention(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_len: int,
    prefix: Tensor | None,
    queries: Tensor | None,
    relative: Tensor | None,
    dropout: float,
    seed: Tensor | None,
    window: int | None = None,
    plans: Plans | None = None,
    by_distance: DistanceScores | None = None,
) -> Tensor:
    inputs = (qkv, cu_seqlens, max_len, prefix, queries, relative, dropout, None, window)
    if by_distance is not None:
        return _attention_by_distance(*inputs, by_distance)
    is_empty = 0 in (qkv if queries is None else queries).shape
    # PyTorch cannot add the table to the values, and on MPS it drops only if it differentiates.
    cannot_drop = dropout and qkv.is_mps and not (qkv.requires_grad and torch.is_grad_enabled())
    if relative is not None or is_empty or cannot_drop:
        return reference.attention(*inputs)
    qkv, is_compiling = qkv.contiguous(), torch.compiler.is_compiling()
    if not is_compiling and qkv.storage_offset() % ALIGNMENT:  # The compiler aligns its inputs.
        qkv = qkv.clone()
    kind = _choose_plan(
        qkv, cu_seqlens, prefix is not None, queries is not None, window is not None, dropout
    )
    if plans is None or is_compiling:  # The compiler merges repeated work itself.
        return kind(qkv, cu_seqlens, max_len, prefix, queries, window)(qkv, dropout)
    # The plan keeps `queries` alive, and so its id unique.
    key = (kind, qkv.dtype, window, id(queries))
    if key not in plans:
        plans[key] = kind(qkv, cu_seqlens, max_len, prefix, queries, window)
    return plans[key](qkv, dropout)


def _attention_by_distance(*inputs: Any) -> Tensor:
    """The reference, computed again in the backward pass, so one layer's scores exist at a time."""
    # On MPS, `checkpoint` would not restore the generator, and dropout would differ between passes.
    if not (torch.is_grad_enabled() and on_gpu(inputs[0])):
        return reference.attention(*inputs)
    out: Tensor = checkpoint(reference.attention, *inputs, use_reentrant=False)
    return out


def _choose_plan(
    qkv: Tensor,
    cu_seqlens: Tensor,
    has_prefix: bool,
    has_queries: bool,
    has_window: bool,
    dropout: float,
) -> type[AttentionPlan]:
    if cu_seqlens.shape[0] > _MOST_SEQUENCES:
        return PaddedPlan
    trains = dropout > 0 or (qkv.requires_grad and torch.is_grad_enabled())
    for plan in FUSED_PLANS:
        serves = plan.serves(has_prefix, has_queries, trains, has_window)
        if serves and is_usable(plan.name, qkv.device, qkv.dtype, int(qkv.shape[-1])):
            return plan
    return PaddedPlan


def is_usable(name: str, device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """Whether PyTorch has the kernel of this plan, and it passes the self-check."""
    return _is_usable(name, device, dtype, head_size)


# torch.compile must run this function instead of tracing it, as with `backend.find_obstacle`.
is_usable._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _is_usable(name: str, device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    available = plans_for(device, dtype, head_size)
    plan = next((each for each in available if each.name == name), None)
    if plan and (fault := stock_check.find_fault(plan, device, dtype, head_size)):
        log.warning(
            "PyTorch's %s attention FAILED ITS SELF-CHECK in %s on %s (%s). It is not used. "
            "Please report this, with the output of `lit-bert info`.",
            *(name, dtype, device, fault),
        )
        return False
    return plan is not None


def mlm_loss(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, label_smoothing: float
) -> tuple[Tensor, Tensor]:
    hidden = hidden.masked_fill((labels == IGNORE)[:, None], 0)
    return reference.dense_loss(hidden, weight, bias, labels, label_smoothing)


def add_layer_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    gamma: Tensor,
    beta: Tensor | None,
    eps: float,
    dropout: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Without a seed, the reference uses PyTorch's dropout."""
    return reference.add_layer_norm(x, bias, residual, gamma, beta, eps, dropout, None)
