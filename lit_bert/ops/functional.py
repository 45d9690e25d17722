"""The public ops. Each checks its arguments, follows autocast, and picks a backend."""

from typing import Literal, overload

import torch
from torch import Tensor

from lit_bert.ops import checks, dispatch, native, reference
from lit_bert.ops.backend import fallback, use_kernels
from lit_bert.ops.checks import check_tensor
from lit_bert.ops.distance import DistanceScores
from lit_bert.ops.linear import autocast
from lit_bert.packed import IGNORE

Activation = Literal["gelu", "gelu_tanh", "relu", "silu"]


def attention(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_len: int,
    prefix: Tensor | None = None,
    dropout: float = 0.0,
    *,
    queries: Tensor | None = None,
    relative: Tensor | None = None,
    window: int | None = None,
    by_distance: DistanceScores | None = None,
) -> Tensor:
    """Self-attention within each sequence of a packed batch, which has no padding.

    Query `i` attends to key `j` of the same sequence when `j < max(prefix, i + 1)`.

    Args:
        qkv: `[tokens, 3, heads, dim]`.
        cu_seqlens: int32 `[sequences + 1]`: the start of each sequence, then the number of tokens.
        max_len: The length of the longest sequence, or more.
        prefix: int32 `[sequences]`. The default is each sequence's length, for full attention.
        dropout: The dropout probability for attention weights.
        queries: Increasing int64 token indices. If given, only their outputs are computed.
        relative: A fixed table `[2 * reach + 1, dim]`. Its row `clamp(j - i, -reach, reach) +
            reach` is added to key `j` and to value `j` for query `i`, as in NEZHA.
        window: If given, `abs(j - i) <= window` must hold too. ModernBERT's local layers have 64.
        by_distance: Learnt terms of the scores, as in MPNet and DeBERTa. They get gradients.

    Returns:
        `[tokens, heads, dim]`, or `[queries, heads, dim]`.
    """
    check_tensor("qkv", qkv, ("tokens", 3, "heads", "dim"))
    if qkv.shape[3] == 0:
        raise ValueError("qkv must have a head size of at least 1")
    checks.check_relative(relative, qkv)
    checks.check_by_distance(by_distance, qkv)
    checks.check_rate("dropout", dropout)
    checks.check_window(window)
    checks.check_rows(qkv, cu_seqlens, max_len, prefix, queries)
    inputs = (qkv, cu_seqlens, max_len, prefix, dropout, queries, relative)
    return dispatch.attention(*inputs, window=window, by_distance=by_distance)


def rotary_table(positions: Tensor, dim: int, base: float, stretch: float = 1.0) -> Tensor:
    """The table for `rotate`, in which pair `k` turns by `position * base^(-2k / dim) / stretch`.

    The angles are rounded to fp32 in transformers' order. At position 8,191 any other order, or
    more precision, moves an angle by up to 5e-4.
    """
    check_tensor("positions", positions, ("tokens",), torch.int64)
    if dim < 2 or dim % 2:
        raise ValueError(f"dim must be even and positive, not {dim}")
    for name, number in (("base", base), ("stretch", stretch)):
        if not number > 0:
            raise ValueError(f"{name} must be positive, not {number}")
    exponents = torch.arange(0, dim, 2, dtype=torch.float32, device=positions.device) / dim
    angles = positions[:, None].float() * (1 / base**exponents / stretch)
    return torch.stack([angles.cos(), angles.sin()], 1)


def rotate(qkv: Tensor, table: Tensor, *, adjacent: bool = False, values: bool = False) -> Tensor:
    """Rotary positions: turn each pair of columns of the queries and the keys by its angle.

    Args:
        qkv: `[tokens, 3, heads, dim]`.
        table: fp32 `[tokens, 2, dim / 2]`: each token's cosines and sines, from `rotary_table`.
        adjacent: Pair the columns `2k` and `2k + 1`, as RoFormer does, not `k` and `k + dim / 2`.
        values: Turn the values too.
    """
    check_tensor("qkv", qkv, ("tokens", 3, "heads", "dim"))
    tokens, _, _, dim = qkv.shape
    if dim == 0 or dim % 2:
        raise ValueError(f"qkv must have an even head size of at least 2, not {dim}")
    check_tensor("table", table, (tokens, 2, dim // 2), torch.float32, qkv)
    if table.requires_grad:
        raise ValueError("table is fixed, and must not require a gradient")
    return dispatch.rotate(qkv, table, adjacent, values)


def masked_softmax(scores: Tensor, mask: Tensor, scale: float = 1.0) -> Tensor:
    """`softmax(scale * scores)` over the last dimension, where `mask` is True.

    The mask broadcasts. Masked entries get 0, so a fully masked row is all zeros.
    """
    check_tensor("scores", scores)
    if not 1 <= scores.dim() <= 8:
        raise ValueError(f"scores must have 1 to 8 dimensions, not {scores.dim()}")
    checks.check_mask(mask, scores)
    backend = native if use_kernels(scores, "masked_softmax") else fallback(scores)
    return backend.masked_softmax(scores, mask, scale)  # type: ignore[no-any-return]


@overload
def mlm_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    *,
    label_smoothing: float = ...,
    return_accuracy: Literal[False] = ...,
) -> Tensor: ...


@overload
def mlm_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    *,
    label_smoothing: float = ...,
    return_accuracy: Literal[True],
) -> tuple[Tensor, Tensor]: ...


def mlm_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    *,
    label_smoothing: float = 0.0,
    return_accuracy: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The mean cross-entropy of `hidden @ weight.T + bias` over labels other than -100.

    If all labels are -100, the loss and its gradients are 0. On a GPU, pass only the labelled
    tokens: skipping the others there would need a synchronization, so they are computed too.

    Args:
        hidden: `[..., width]`.
        weight: `[vocabulary, width]`.
        bias: `[vocabulary]`, or None.
        labels: int64 `[...]`.
        label_smoothing: The fraction of each target that is spread over the whole vocabulary.
        return_accuracy: Also return the fraction of labels that have the largest logit.
    """
    check_tensor("weight", weight, ("vocabulary", "width"))
    if weight.numel() == 0:
        raise ValueError(f"weight must not be empty, but has shape {list(weight.shape)}")
    _check_last_dim("hidden", hidden)
    check_tensor("weight", weight, ("vocabulary", hidden.shape[-1]), beside=hidden)
    check_tensor("bias", bias, (len(weight),), beside=hidden, optional=True)
    check_tensor("labels", labels, tuple(hidden.shape[:-1]), torch.int64, hidden)
    checks.check_rate("label_smoothing", label_smoothing)
    checks.check_labels(labels, len(weight))
    is_usable = weight.dtype in (hidden.dtype, torch.float32)
    if not (is_usable or torch.is_autocast_enabled(hidden.device.type)):
        raise ValueError(f"weight must be {hidden.dtype} or torch.float32, not {weight.dtype}")

    hidden = autocast(dispatch.as_rows(hidden))
    inputs = (hidden, weight, bias, labels.reshape(-1), label_smoothing)
    if use_kernels(hidden, "mlm_loss"):
        needs_grad = any(x is not None and x.requires_grad for x in (hidden, weight, bias))
        differentiate = needs_grad and torch.is_grad_enabled()
        total, correct, *_ = native.mlm_loss(*inputs, differentiate, not weight.requires_grad)
    else:
        total, correct = fallback(hidden).mlm_loss(*inputs)
    count = (labels != IGNORE).sum().clamp(min=1)
    return (total / count, correct / count) if return_accuracy else total / count


def add_layer_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    gamma: Tensor,
    beta: Tensor | None,
    eps: float = 1e-12,
    dropout: float = 0.0,
) -> Tensor:
    """`LayerNorm(residual + dropout(x + bias))` over the last dimension."""
    _check_last_dim("x", x)
    check_tensor("residual", residual, tuple(x.shape), beside=x, optional=True)
    for name, parameter in (("bias", bias), ("gamma", gamma), ("beta", beta)):
        check_tensor(name, parameter, (x.shape[-1],), beside=x, optional=name != "gamma")
    checks.check_rate("dropout", dropout)
    if residual is not None and residual.dtype != x.dtype:
        check_tensor("residual", autocast(residual), dtype=autocast(x).dtype)
    return dispatch.add_layer_norm(x, bias, residual, gamma, beta, eps, dropout)[0]


def bias_activation(
    x: Tensor, bias: Tensor | None, activation: Activation = "gelu", *, gated: bool = False
) -> Tensor:
    """`activation(x + bias)`, where `gelu` is the exact, erf form.

    If `gated`, the result is half as wide: the activation of the first half, times the second half.
    """
    _check_last_dim("x", x)
    check_tensor("bias", bias, (x.shape[-1],), beside=x, optional=True)
    if gated and x.shape[-1] % 2:
        raise ValueError(f"x must have an even last dimension to be gated, not {x.shape[-1]}")
    if activation not in reference.ACTIVATIONS:
        known = ", ".join(reference.ACTIVATIONS)
        raise ValueError(f"activation must be one of {known}, not {activation!r}")
    return dispatch.bias_activation(x, bias, activation, gated)


def _check_last_dim(name: str, x: Tensor) -> None:
    check_tensor(name, x)
    if x.dim() == 0 or x.shape[-1] == 0:
        raise ValueError(f"{name} must have a last dimension of at least 1, not {list(x.shape)}")
