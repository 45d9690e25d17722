"""Argument checks, shared by both backends. Every message begins with the argument's name."""

from itertools import pairwise

import torch
from torch import Tensor

from lit_bert.ops.distance import DistanceScores
from lit_bert.packed import IGNORE


def check_tensor(
    name: str,
    x: Tensor | None,
    shape: tuple[int | str, ...] | None = None,
    dtype: torch.dtype | None = None,
    beside: Tensor | None = None,
    optional: bool = False,
) -> None:
    """A string in `shape` matches any size. With no `dtype`, any floating-point type passes."""
    if x is None and optional:
        return
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
    if shape is not None and x.shape != shape and not _fits(x.shape, shape):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape [{wanted}], not {list(x.shape)}")
    if not (x.dtype == dtype if dtype else x.is_floating_point()):
        raise ValueError(f"{name} must be {dtype or 'floating-point'}, not {x.dtype}")
    if beside is not None and x.device != beside.device:
        raise ValueError(f"{name} must be on {beside.device} like the other inputs, not {x.device}")


def _fits(sizes: torch.Size, shape: tuple[int | str, ...]) -> bool:
    return len(sizes) == len(shape) and all(
        isinstance(n, str) or n == size for n, size in zip(shape, sizes, strict=True)
    )


def check_rate(name: str, rate: float) -> None:
    if not 0 <= rate < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {rate}")


def check_window(window: int | None) -> None:
    if window is None:
        return
    if isinstance(window, bool) or not isinstance(window, int):
        raise TypeError(f"window must be an integer or None, not {type(window).__name__}")
    if not 0 <= window < 2**30:
        raise ValueError(f"window must be at least 0 and below 2^30, not {window}")


def check_mask(mask: Tensor, scores: Tensor) -> None:
    check_tensor("mask", mask, dtype=torch.bool, beside=scores)
    sizes = zip(reversed(mask.shape), reversed(scores.shape), strict=False)
    if mask.dim() > scores.dim() or any(ours != 1 and ours != theirs for ours, theirs in sizes):
        raise ValueError(f"mask {list(mask.shape)} does not broadcast to {list(scores.shape)}")


def check_relative(table: Tensor | None, qkv: Tensor) -> None:
    check_tensor("relative", table, ("2 * reach + 1", qkv.shape[3]), beside=qkv, optional=True)
    if table is not None and (len(table) < 3 or len(table) % 2 == 0):
        raise ValueError(f"relative must have an odd number of rows, at least 3, not {len(table)}")
    if table is not None and table.requires_grad:
        raise ValueError("relative is a fixed table, and must not require a gradient")


def check_by_distance(terms: DistanceScores | None, qkv: Tensor) -> None:
    if terms is None:
        return
    if not isinstance(terms, DistanceScores):
        raise TypeError(f"by_distance must be DistanceScores or None, not {type(terms).__name__}")
    buckets, (heads, dim) = terms.buckets, qkv.shape[2:]
    check_tensor("by_distance.buckets", buckets, ("2 * reach + 1",), torch.int32, qkv)
    if len(buckets) % 2 == 0:
        raise ValueError(f"by_distance.buckets must have an odd length, not {len(buckets)}")
    counts = []
    for name, table, shape in (
        ("bias", terms.bias, ("buckets", heads)),
        ("key_table", terms.key_table, ("buckets", heads, dim)),
        ("query_table", terms.query_table, ("buckets", heads, dim)),
    ):
        if table is not None:
            check_tensor(f"by_distance.{name}", table, shape, beside=qkv)
            counts.append(table.shape[0])
    if not counts:
        raise ValueError("by_distance must have a bias, a key_table or a query_table")
    if any(count != counts[0] for count in counts):
        raise ValueError(f"by_distance must have as many rows in each table, not {counts}")
    if can_read_values(buckets) and not 0 <= buckets.min() <= buckets.max() < counts[0]:
        raise ValueError(f"by_distance.buckets must be indices into the {counts[0]} table rows")


def check_rows(
    x: Tensor, cu_seqlens: Tensor, max_len: int, prefix: Tensor | None, queries: Tensor | None
) -> None:
    """Check the description of a packed batch. `x` has one row for each of its tokens."""
    check_tensor("cu_seqlens", cu_seqlens, ("sequences + 1",), torch.int32, x)
    if len(cu_seqlens) == 0:
        raise ValueError("cu_seqlens must hold at least its leading 0")
    check_tensor("prefix", prefix, (len(cu_seqlens) - 1,), torch.int32, x, optional=True)
    check_tensor("queries", queries, ("queries",), torch.int64, x, optional=True)
    if not can_read_values(cu_seqlens):
        return
    tokens = len(x)
    bounds = cu_seqlens.tolist()  # For so few numbers, Python is much faster than torch's ops.
    lengths = [end - start for start, end in pairwise(bounds)]
    if bounds[0] != 0 or bounds[-1] != tokens or min(lengths, default=0) < 0:
        raise ValueError(f"cu_seqlens must go from 0 to the {tokens} tokens without decreasing")
    if lengths and max(lengths) > max_len:
        raise ValueError(f"max_len is {max_len}, but a sequence has {max(lengths)} tokens")
    if prefix is not None and not all(
        0 <= seen <= length for seen, length in zip(prefix.tolist(), lengths, strict=True)
    ):
        raise ValueError("prefix must be between 0 and the length of its sequence")
    if queries is not None and any(a >= b for a, b in pairwise([-1, *queries.tolist(), tokens])):
        raise ValueError(f"queries must be increasing indices into the {tokens} tokens")


def check_labels(labels: Tensor, vocabulary: int) -> None:
    if not can_read_values(labels):
        return
    wrong = labels[(labels != IGNORE) & ((labels < 0) | (labels >= vocabulary))]
    if len(wrong):
        raise ValueError(f"labels must be {IGNORE} or in [0, {vocabulary}), not {int(wrong[0])}")


def can_read_values(x: Tensor) -> bool:
    """Reading values would stall a GPU or break a compiled graph."""
    return x.is_cpu and not torch.compiler.is_compiling()
