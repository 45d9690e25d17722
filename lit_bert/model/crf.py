"""A linear-chain CRF for unpadded sequences, built on pytorch-crf."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torchcrf
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_FORBIDDEN = -1e4


class CRF(torchcrf.CRF):  # type: ignore[misc]
    """A CRF that always computes in fp32, and gives zero probability to illegal tag paths.

    Emissions have the shape `[positions of all sequences, tags]`. A sequence may be empty.
    """

    def __init__(self, may_start: Tensor, may_follow: Tensor, may_end: Tensor) -> None:
        super().__init__(len(may_start), batch_first=True)
        self.legal = {
            "start_transitions": may_start,
            "transitions": may_follow,
            "end_transitions": may_end,
        }

    def loss(self, emissions: Tensor, tags: Tensor, lengths: Sequence[int]) -> Tensor:
        """Return the summed negative log-likelihood."""
        if len(emissions) == 0:  # Every parameter must still get a gradient, or DDP would hang.
            return emissions.sum() + torch.stack([p.sum() for p in self.parameters()]).sum() * 0
        likelihood: Tensor = self._run(emissions, tags, lengths)
        return -likelihood

    def best_paths(self, emissions: Tensor, lengths: Sequence[int]) -> list[list[int]]:
        paths = iter(self._run(emissions, None, lengths) if len(emissions) else ())
        return [next(paths) if length else [] for length in lengths]

    def legal_weights(self) -> dict[str, Tensor]:
        """Return the parameters in fp32, with a very low score for illegal transitions."""
        device = self.transitions.device
        illegal = {name: ~mask.to(device, non_blocking=True) for name, mask in self.legal.items()}
        weights = self.named_parameters()
        return {name: x.float().masked_fill(illegal[name], _FORBIDDEN) for name, x in weights}

    def forward(self, emissions: Tensor, tags: Tensor | None, mask: Tensor) -> Any:
        if tags is None:
            return self.decode(emissions, mask)
        # pytorch-crf's own likelihood would synchronize with the GPU at every position.
        return (self._score(emissions, tags, mask) - self._log_partition(emissions, mask)).sum()

    def _score(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """Return the score of each sequence's given path."""
        emitted = emissions.gather(2, tags[..., None])[..., 0] * mask
        steps = _look_up(self.transitions, tags[:, :-1] * self.num_tags + tags[:, 1:]) * mask[:, 1:]
        last = tags.gather(1, mask.sum(1, keepdim=True) - 1)[:, 0]
        ends = _look_up(self.start_transitions, tags[:, 0]) + _look_up(self.end_transitions, last)
        return emitted.sum(1) + steps.sum(1) + ends

    def _log_partition(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """Return the log of each sequence's partition function, by the forward algorithm."""
        first, *rest = emissions.unbind(1)
        totals: Tensor = self.start_transitions + first
        for emitted, is_real in zip(rest, mask[:, 1:, None].unbind(1), strict=True):
            following = (totals[:, :, None] + self.transitions).logsumexp(1) + emitted
            totals = torch.where(is_real, following, totals)
        return torch.logsumexp(totals + self.end_transitions, 1)

    def _run(self, emissions: Tensor, tags: Tensor | None, lengths: Sequence[int]) -> Any:
        def pad(x: Tensor) -> Tensor:
            return pad_sequence(x.split([n for n in lengths if n]), batch_first=True)  # type: ignore[no-untyped-call]

        mask = pad(emissions.new_ones(len(emissions), dtype=torch.bool))
        inputs = (pad(emissions.float()), None if tags is None else pad(tags), mask)
        # Other threads may be using this layer, so only a copy gets the legal weights.
        legal = copy.copy(self)
        legal._parameters = self.legal_weights()
        with torch.autocast(emissions.device.type, enabled=False):
            return legal(*inputs)


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    """Replaces `table.take(index)`, whose gradient on a CPU depends on the threads."""
    return table.flatten().gather(0, index.flatten()).view(index.shape)
