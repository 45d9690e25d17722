"""Each op in plain PyTorch. These are the specification, the fallback and the tests' baseline."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.ops.distance import DistanceScores
from lit_bert.ops.mask import is_visible
from lit_bert.packed import IGNORE

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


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
    by_distance: DistanceScores | None = None,
) -> Tensor:
    tokens, _, heads, dim = qkv.shape
    starts, lengths = cu_seqlens[:-1].long(), cu_seqlens.diff().long()
    positions = torch.arange(max_len if tokens else 0, device=qkv.device)
    padded = (starts[:, None] + positions).clamp(max=tokens - 1)  # [rows, max_len]
    q, k, v = qkv[padded].permute(2, 0, 3, 1, 4)  # Each [rows, heads, max_len, dim].

    prefix = (lengths if prefix is None else prefix)[:, None, None, None]
    visible = is_visible(positions[:, None], positions, prefix, window)  # [rows, 1, queries, keys]
    scores = q @ k.mT
    if relative is not None:
        table_rows = _rows_by_distance(relative, q.shape[2]).expand_as(scores)
        scores = scores + (q @ relative.T).gather(-1, table_rows)
    scores = scores / math.sqrt(dim) if by_distance is None else rescore(scores, q, k, by_distance)
    scores = scores.masked_fill(~visible, -math.inf)
    dropout_rows = padded[:, None] * heads + torch.arange(heads, device=qkv.device)[:, None]
    probs = drop(scores.softmax(-1), dropout, seed, dropout_rows)
    out: Tensor = probs.to(v.dtype) @ v
    if relative is not None:
        # Hundreds of small terms go into the end rows, and half precision would lose them.
        probs = probs.to(torch.promote_types(probs.dtype, torch.float32))
        sums = probs.new_zeros(*probs.shape[:-1], len(relative)).scatter_add(-1, table_rows, probs)
        out = out + sums.to(v.dtype) @ relative

    wanted = torch.arange(tokens, device=qkv.device) if queries is None else queries
    rows = torch.searchsorted(starts, wanted.contiguous(), right=True) - 1
    return out[rows, :, wanted - starts[rows]]


def rescore(scores: Tensor, q: Tensor, k: Tensor, by_distance: DistanceScores) -> Tensor:
    """Turn `q @ k.mT` into the scaled scores. `q` and `k` are `[rows, heads, length, dim]`."""
    buckets, bias, key_table, query_table = by_distance
    buckets = buckets.long()[_rows_by_distance(buckets, q.shape[2])]  # [queries, keys]
    # A bucket's gradient is a sum of many small terms, and half precision would lose them.
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if key_table is not None:
        products = (q @ key_table.permute(1, 2, 0)).to(scores.dtype)
        scores = scores + products.gather(3, buckets.expand_as(scores))
    if query_table is not None:
        products = (query_table.transpose(0, 1) @ k.mT).to(scores.dtype)
        scores = scores + products.gather(2, buckets.expand_as(scores))
    scores = scores / math.sqrt(by_distance.products * q.shape[3])
    if bias is None:
        return scores
    return scores + look_up(bias.to(scores.dtype), buckets).permute(2, 0, 1)


def _rows_by_distance(table: Tensor, length: int) -> Tensor:
    """For each query and key, their row in a table of the distances from `-reach` to `reach`."""
    reach, positions = table.shape[0] // 2, torch.arange(length, device=table.device)
    return (positions - positions[:, None]).clamp(-reach, reach) + reach


def rotate(qkv: Tensor, table: Tensor, adjacent: bool, values: bool) -> Tensor:
    turned = 3 if values else 2
    x = qkv[:, :turned].to(torch.promote_types(qkv.dtype, torch.float32))
    cos, sin = table[:, None, None].unbind(3)  # Each [tokens, 1, 1, dim / 2].
    a, b = (x[..., 0::2], x[..., 1::2]) if adjacent else x.chunk(2, -1)
    pairs = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if adjacent else -2)
    out = pairs.flatten(-2).to(qkv.dtype)
    return out if values else torch.cat([out, qkv[:, turned:]], 1)


def masked_softmax(scores: Tensor, mask: Tensor, scale: float) -> Tensor:
    all_masked = ~mask.any(-1, keepdim=True)
    logits = (scores * scale).masked_fill(~mask, -math.inf).masked_fill(all_masked, 0)
    return logits.softmax(-1).masked_fill(~mask, 0)


def mlm_loss(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, label_smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return the summed loss and the number of correct predictions."""
    labelled = labels != IGNORE
    return dense_loss(hidden[labelled], weight, bias, labels[labelled], label_smoothing)


def dense_loss(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, label_smoothing: float
) -> tuple[Tensor, Tensor]:
    """Like `mlm_loss`, but compute the logits of every token."""
    bias = None if bias is None else bias.to(hidden.dtype)
    logits = F.linear(hidden, weight.to(hidden.dtype), bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    loss = F.cross_entropy(logits, labels, reduction="sum", label_smoothing=label_smoothing)
    return loss, (logits.argmax(-1) == labels).sum()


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
    """Return the output, and the sum before normalization."""
    if bias is not None:
        x = x + bias.to(x.dtype)
    x = drop(x, dropout, seed, torch.arange(len(x), device=x.device))
    if residual is not None:
        x = x + residual
    beta = None if beta is None else beta.to(x.dtype)
    return F.layer_norm(x, gamma.shape, gamma.to(x.dtype), beta, eps), x


def bias_activation(x: Tensor, bias: Tensor | None, activation: str, gated: bool = False) -> Tensor:
    if bias is not None:
        x = x + bias.to(x.dtype)
    if not gated:
        return ACTIVATIONS[activation](x)
    first, second = x.chunk(2, -1)
    return ACTIVATIONS[activation](first) * second


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """Replaces `table[index]`, whose gradient needs a sort, and on a CPU depends on the threads."""
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


_WORD = 0xFFFFFFFF


def draw_seeds(*shape: int) -> Tensor:
    """Draw from torch's CPU generator, so `manual_seed` and activation checkpointing work."""
    return torch.randint(2**62, shape, device="cpu")


def drop(x: Tensor, rate: float, seed: Tensor | None, rows: Tensor) -> Tensor:
    """Dropout with the bits of csrc/common/dropout.h, or without a seed with PyTorch's.

    `rows` broadcasts to `x.shape[:-1]`.
    """
    if rate == 0:
        return x
    if seed is None:
        return F.dropout(x, rate)
    keys = _mix((_mix((rows ^ seed) & _WORD) + (seed >> 32)) & _WORD)
    columns = (torch.arange(x.shape[-1], device=x.device) * 0x9E3779B9) & _WORD
    keep = _mix(keys[..., None] ^ columns) >= int(rate * 2**32)
    return torch.where(keep, x / (1 - rate), 0)


def _mix(x: Tensor) -> Tensor:
    x = ((x ^ (x >> 16)) * 0x7FEB352D) & _WORD
    x = ((x ^ (x >> 15)) * (0x846CA68B - 2**32)) & _WORD  # Equal modulo 2^32, and fits int64.
    return x ^ (x >> 16)
