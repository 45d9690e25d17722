"""The CRF in plain PyTorch, with pytorch-crf's results.

It is also the fallback on a GPU. So unlike pytorch-crf, it never reads a value from the device.
"""

import torch
from torch import Tensor

from lit_bert.ops.reference import look_up

_IMPOSSIBLE = -1e30  # Stands for -inf, which would give logsumexp a NaN gradient.


class _Padding:
    """Pads each sequence with the tokens that follow it."""

    def __init__(self, cu_seqlens: Tensor, tokens: int, max_len: int) -> None:
        self.starts, self.lengths = cu_seqlens[:-1].long(), cu_seqlens.diff().long()
        positions = torch.arange(max_len, device=cu_seqlens.device)[:, None]
        self.index = (self.starts + positions).clamp(max=tokens - 1)  # [max_len, sequences]
        self.is_real = positions < self.lengths
        self.is_last = positions == self.lengths - 1
        self.tokens = tokens

    def add(self, x: Tensor) -> Tensor:
        return look_up(x, self.index)

    def remove(self, padded: Tensor) -> Tensor:
        rows = torch.repeat_interleave(self.lengths, output_size=self.tokens)
        return padded[torch.arange(self.tokens, device=rows.device) - self.starts[rows], rows]


def crf_loss(
    emissions: Tensor,
    cu_seqlens: Tensor,
    start: Tensor,
    transitions: Tensor,
    end: Tensor,
    tags: Tensor,
    max_len: int,
) -> Tensor:
    scores = [x.clamp(min=_IMPOSSIBLE) for x in (emissions, start, transitions, end)]
    if max_len == 0:  # Every parameter must still get a gradient, or DDP would hang.
        return torch.stack([x[:0].sum() for x in scores]).sum()
    emissions, start, transitions, end = scores
    padding = _Padding(cu_seqlens, len(emissions), max_len)
    emissions, tags = padding.add(emissions), padding.add(tags)

    steps = look_up(transitions.flatten(), tags[:-1] * len(start) + tags[1:])
    given = torch.cat([look_up(start, tags[:1]), steps]) + look_up(end, tags) * padding.is_last
    given = (given + emissions.gather(2, tags[..., None])[..., 0]).where(padding.is_real, 0)

    first, *rest = emissions.unbind()
    totals = start + first
    for emitted, is_real in zip(rest, padding.is_real[1:, :, None].unbind(), strict=True):
        following = (totals[:, :, None] + transitions).logsumexp(1) + emitted
        totals = torch.where(is_real, following, totals)
    return ((totals + end).logsumexp(1) - given.sum(0)).where(padding.is_real[0], 0).sum()


def crf_decode(
    emissions: Tensor,
    cu_seqlens: Tensor,
    start: Tensor,
    transitions: Tensor,
    end: Tensor,
    max_len: int,
) -> Tensor:
    if max_len == 0:
        return cu_seqlens.new_zeros(0, dtype=torch.int64)
    padding = _Padding(cu_seqlens, len(emissions), max_len)
    first, *rest = padding.add(emissions).unbind()
    same_tag = torch.arange(len(start), device=start.device)
    totals, history = start + first, []
    for emitted, is_real in zip(rest, padding.is_real[1:, :, None].unbind(), strict=True):
        following, sources = (totals[:, :, None] + transitions + emitted[:, None]).max(1)
        totals = torch.where(is_real, following, totals)
        history.append(torch.where(is_real, sources, same_tag))

    path = [(totals + end).argmax(1, keepdim=True)]
    for sources in reversed(history):
        path.append(sources.gather(1, path[-1]))
    return padding.remove(torch.cat(path[::-1], 1).T)
