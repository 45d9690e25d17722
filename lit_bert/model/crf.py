"""A linear-chain CRF over unpadded rows, on pytorch-crf."""

from collections.abc import Sequence
from typing import Any

import torch
import torchcrf
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_FORBIDDEN = -1e4


class CRF(torchcrf.CRF):  # type: ignore[misc]
    """It computes in fp32 under any precision, and gives paths that are not legal no weight.

    Emissions are `[tags of all rows, kinds of tag]`, and a row may have none.
    """

    def __init__(self, may_start: Tensor, may_follow: Tensor, may_end: Tensor) -> None:
        super().__init__(len(may_start), batch_first=True)
        self.legal = {
            "start_transitions": may_start,
            "transitions": may_follow,
            "end_transitions": may_end,
        }

    def loss(self, emissions: Tensor, tags: Tensor, lengths: Sequence[int]) -> Tensor:
        """The summed negative log-likelihood."""
        if len(emissions) == 0:  # Every parameter must still get a gradient, or DDP would wait.
            return emissions.sum() + torch.stack([p.sum() for p in self.parameters()]).sum() * 0
        likelihood: Tensor = self._run(emissions, tags, lengths)
        return -likelihood

    def best_paths(self, emissions: Tensor, lengths: Sequence[int]) -> list[list[int]]:
        paths = iter(self._run(emissions, None, lengths) if len(emissions) else ())
        return [next(paths) if length else [] for length in lengths]

    def forward(self, emissions: Tensor, tags: Tensor | None, mask: Tensor) -> Any:
        return (
            self.decode(emissions, mask) if tags is None else super().forward(emissions, tags, mask)
        )

    def _run(self, emissions: Tensor, tags: Tensor | None, lengths: Sequence[int]) -> Any:
        def pad(x: Tensor) -> Tensor:
            return pad_sequence(x.split([n for n in lengths if n]), batch_first=True)  # type: ignore[no-untyped-call]

        weights = {
            name: weight.float().masked_fill(~self.legal[name].to(weight.device), _FORBIDDEN)
            for name, weight in self.named_parameters()
        }
        mask = pad(emissions.new_ones(len(emissions), dtype=torch.bool))
        inputs = (pad(emissions.float()), None if tags is None else pad(tags), mask)
        with torch.autocast(emissions.device.type, enabled=False):
            return torch.func.functional_call(self, weights, inputs)
