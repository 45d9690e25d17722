"""The base of the heads that pretraining has in place of a masked-LM head."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lit_bert.data.batch import Batch
from lit_bert.model.encoder import Encoder
from lit_bert.model.heads import Head
from lit_bert.model.layers import new_weight
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term
from lit_bert.transfer import to_device


class Objective(Head, ABC):
    """It is passed the encoder, so that it holds no second copy of its weights."""

    hub_use = "base"  # See `Task.hub_use`.
    main_score = "loss"  # The one that chooses the best checkpoint.

    def __init__(self, spec: Spec, encoder: Encoder, label_smoothing: float) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    @property
    def smoothing(self) -> float:
        return self.label_smoothing if self.training else 0.0

    @abstractmethod
    def forward(self, encoder: Encoder, batch: Batch) -> dict[str, Tensor]: ...

    @abstractmethod
    def losses(self, outputs: dict[str, Tensor], batch: Batch) -> dict[str, Term]: ...


class OutputTokens(nn.Module):
    """A second vector for each token, for when it is the one that is predicted."""

    bias: nn.Parameter
    input_bias: nn.Parameter

    def __init__(self, spec: Spec, width: int, *biases: str) -> None:
        super().__init__()
        self.table = new_weight(spec.vocab_size, width, spec.architecture.init_std)
        for name in biases:
            self.register_parameter(name, nn.Parameter(torch.zeros(spec.vocab_size)))


def target_values(batch: Batch, dtype: torch.dtype) -> Tensor:
    """`[targets, width]`, on the batch's device."""
    assert batch.target_values is not None
    return to_device(torch.from_numpy(batch.target_values).to(dtype), batch.targets.device)
