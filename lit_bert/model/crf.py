"""A linear-chain CRF for unpadded sequences, with pytorch-crf's parameters."""

from collections.abc import Sequence
from itertools import islice

import torch
import torchcrf
from torch import Tensor

from lit_bert.ops.crf import crf_decode, crf_loss
from lit_bert.transfer import to_device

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
        loss: Tensor = self(emissions, tags, lengths)
        return loss

    def best_paths(self, emissions: Tensor, lengths: Sequence[int]) -> list[list[int]]:
        tags = iter(self(emissions, None, lengths).tolist())
        return [list(islice(tags, length)) for length in lengths]

    def legal_weights(self) -> dict[str, Tensor]:
        """Return the parameters in fp32, with a very low score for illegal transitions."""
        return {name: _only_legal(getattr(self, name), mask) for name, mask in self.legal.items()}

    def neutral_weights(self) -> dict[str, Tensor]:
        """Return weights that only forbid the illegal transitions."""
        zeros = {name: torch.zeros_like(getattr(self, name)) for name in self.legal}
        return {name: _only_legal(zeros[name], mask) for name, mask in self.legal.items()}

    def forward(self, emissions: Tensor, tags: Tensor | None, lengths: Sequence[int]) -> Tensor:
        """Return the loss of the tags, or without them the best tag of each position."""
        start, transitions, end = self.legal_weights().values()
        inputs = (emissions.float(), lengths, start, transitions, end)
        return crf_decode(*inputs) if tags is None else crf_loss(*inputs, tags)


def _only_legal(weights: Tensor, is_legal: Tensor) -> Tensor:
    # With hundreds of tags the mask is large, and CUDA may wait to copy it from pageable memory.
    is_legal = to_device(is_legal.pin_memory() if weights.is_cuda else is_legal, weights.device)
    return weights.float().where(is_legal, _FORBIDDEN)
