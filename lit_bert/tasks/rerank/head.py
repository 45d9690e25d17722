"""The head of a reranker: a classifier with one output, and the losses that order documents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_bert.tasks.classify.heads import Classifier
from lit_bert.tasks.rerank.rows import RerankBatch, RerankLoss
from lit_bert.training.spec import Details, Spec
from lit_bert.transfer import to_device

ScoreActivation = Literal["sigmoid", "identity", "tanh"]

ACTIVATIONS: dict[ScoreActivation, type[nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "identity": nn.Identity,
    "tanh": nn.Tanh,
}


@dataclass(frozen=True)
class RerankDetails(Details):
    activation: ScoreActivation = "sigmoid"
    main_score: str = "ndcg_at_10"  # It depends on the kind of the validation data.


# A loss takes `[examples, documents]` logits and grades, and gives `[examples]`. Where an example
# has fewer documents, the grade is NaN, which is neither above nor below any other.


def _listwise(logits: Tensor, grades: Tensor) -> Tensor:
    """The cross-entropy of each document among itself and the worse ones, but not its equals."""
    leads, is_worse = _compared(logits, grades)
    each = F.pad(leads.masked_fill(~is_worse, -torch.inf), (1, 0)).logsumexp(2)
    return _mean(each, is_worse.any(2))


def _pairwise(logits: Tensor, grades: Tensor) -> Tensor:
    """RankNet's: the logistic loss of each two documents that have different grades."""
    leads, is_worse = _compared(logits, grades)
    return _mean(F.softplus(leads).flatten(1), is_worse.flatten(1))


def _pointwise(logits: Tensor, grades: Tensor) -> Tensor:
    each = F.binary_cross_entropy_with_logits(logits, grades.nan_to_num(), reduction="none")
    return _mean(each, ~grades.isnan())


def _compared(logits: Tensor, grades: Tensor) -> tuple[Tensor, Tensor]:
    """At `[example, i, j]`: by how much document j leads i, and whether j is the worse one."""
    return logits[:, None] - logits[:, :, None], grades[:, None] < grades[:, :, None]


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum(1) / counted.sum(1).clamp(min=1)


_LOSSES: dict[RerankLoss, Callable[[Tensor, Tensor], Tensor]] = {
    "listwise": _listwise,
    "pairwise": _pairwise,
    "pointwise": _pointwise,
}


class RerankHead(Classifier):
    def __init__(self, width: int, spec: Spec, reads_last_layer: bool) -> None:
        super().__init__(width, spec, reads_last_layer)
        self.activation = RerankDetails.of(spec).activation

    def loss(self, logits: Tensor, batch: RerankBatch) -> Tensor:
        """The sum over the batch's examples, from `[rows, 1]`."""
        # The places are worked out on the host, because a mask would wait for a GPU.
        places = np.cumsum(~np.isnan(batch.grades)).reshape(batch.grades.shape) - 1
        by_example = logits[:, 0][to_device(torch.from_numpy(places), logits.device)]
        grades = to_device(torch.from_numpy(batch.grades).float(), logits.device)
        return _LOSSES[batch.loss](by_example, grades).sum()

    def decode(self, logit: Tensor, activation: ScoreActivation | None = None) -> float:
        """In fp32, the sigmoid would give 1 for every logit above 17, and so make them tie."""
        return float(ACTIVATIONS[activation or self.activation]()(logit.double()))
