"""The loss and the best path of a linear-chain CRF, over sequences that have no padding.

They compute in fp32 under every precision, or in fp64 if the emissions have it. A score may be
-inf, and a sequence may be empty.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from lit_bert.ops import crf_reference, native
from lit_bert.ops.backend import use_kernels
from lit_bert.ops.checks import can_read_values, check_tensor
from lit_bert.transfer import to_device


def crf_loss(
    emissions: Tensor,
    lengths: Sequence[int],
    start: Tensor,
    transitions: Tensor,
    end: Tensor,
    tags: Tensor,
) -> Tensor:
    """The negative log-likelihood of `tags`, summed over the sequences.

    Args:
        emissions: `[tokens, tags]`.
        lengths: The number of tokens in each sequence.
        start: `[tags]`, the score of each tag at the start of a sequence.
        transitions: `[tags, tags]`, from one tag to the next.
        end: `[tags]`, the score of each tag at the end of a sequence.
        tags: int64 `[tokens]`.
    """
    inputs = _checked(emissions, lengths, start, transitions, end)
    check_tensor("tags", tags, emissions.shape[:1], torch.int64, emissions)
    if can_read_values(tags) and len(wrong := tags[(tags < 0) | (tags >= len(start))]):
        raise ValueError(f"tags must be in [0, {len(start)}), not {int(wrong[0])}")
    if not use_kernels(inputs[0], "crf"):
        return crf_reference.crf_loss(*inputs, tags, max([0, *lengths]))
    differentiate = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    return native.crf_loss(*inputs, tags, differentiate)[0]  # type: ignore[no-any-return]


@torch.no_grad()
def crf_decode(
    emissions: Tensor, lengths: Sequence[int], start: Tensor, transitions: Tensor, end: Tensor
) -> Tensor:
    """int64 `[tokens]`: the best path of each sequence. A tie goes to the lowest tag."""
    inputs = _checked(emissions, lengths, start, transitions, end)
    if not use_kernels(inputs[0], "crf"):
        return crf_reference.crf_decode(*inputs, max([0, *lengths]))
    return native.crf_decode(*inputs)  # type: ignore[no-any-return]


def _checked(
    emissions: Tensor, lengths: Sequence[int], start: Tensor, transitions: Tensor, end: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the arguments as the backends take them, with `cu_seqlens` in place of the lengths."""
    check_tensor("emissions", emissions, ("tokens", "tags"))
    tokens, count = emissions.shape
    if count == 0:
        raise ValueError("emissions must have a column for at least one tag")
    check_tensor("start", start, (count,), beside=emissions)
    check_tensor("transitions", transitions, (count, count), beside=emissions)
    check_tensor("end", end, (count,), beside=emissions)
    if sum(lengths) != tokens or min([0, *lengths]) < 0:
        raise ValueError(f"lengths must add up to the {tokens} tokens, and none may be negative")
    bounds = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device="cpu")
    dtype = torch.promote_types(emissions.dtype, torch.float32)
    weights = start.to(dtype), transitions.to(dtype), end.to(dtype)
    return emissions.to(dtype), to_device(bounds, emissions.device), *weights
