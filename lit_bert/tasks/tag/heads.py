"""The heads of tagging. `--model.head` finds any subclass of `TagHead` by its name."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.classes import defined_class, subclasses
from lit_bert.data.batch import Batch
from lit_bert.errors import UserError
from lit_bert.model.crf import CRF
from lit_bert.model.heads import Head, OutputLayer, new_transform
from lit_bert.tasks.tag.schemes import OUTSIDE, Scheme
from lit_bert.training.spec import Spec

CRF_LR = 1e-2  # At the encoder's learning rate, the transitions would barely move.


class TagHead(Head, ABC):
    """Scores each tag for each token. `loss` and `decode` get the scores of `batch.targets`."""

    name: ClassVar[str]

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__()
        dropout = spec.architecture.head_dropout("tagger_dropout")
        self.transform = new_transform(spec.architecture, width, dropout)
        self.classifier = OutputLayer(width, len(spec.labels), spec.architecture.init_std)

    def forward(self, vectors: Tensor) -> Tensor:
        """From `[tokens, width]` to `[tokens, tags]`."""
        scores: Tensor = self.classifier(self.transform(vectors) if self.transform else vectors)
        return scores

    @abstractmethod
    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """The sum over the batch."""

    @abstractmethod
    def decode(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        """The tags of each example, as indices into the task's labels."""


class SoftmaxHead(TagHead):
    """Tags each word or character on its own."""

    name = "softmax"

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(scores, batch.targets, reduction="sum")

    def decode(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        return [tags.tolist() for tags in torch.split(scores.argmax(-1), batch.target_counts)]


class CRFHead(TagHead):
    """Finds the best sequence of tags that the tagging scheme allows."""

    name = "crf"

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__(width, spec)
        tags = (OUTSIDE, *spec.labels)  # The first stands for the start and the end of a text.
        legal = torch.from_numpy(Scheme(spec.labels).legal_steps(tags, tags))
        self.chain = CRF(legal[0, 1:], legal[1:, 1:].contiguous(), legal[1:, 0].contiguous())
        self.chain.peak_lr = CRF_LR

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        return self.chain.loss(scores, batch.targets, batch.target_counts)

    def decode(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        return self.chain.best_paths(scores, batch.target_counts)


def head_named(name: str) -> type[TagHead]:
    """Takes a `name` or `package.module:Class`. That may come from a run, so it is not imported."""
    base: type[TagHead] = TagHead  # type: ignore[type-abstract]
    named = {kind.name: kind for kind in subclasses(base)[::-1] if "name" in vars(kind)}
    if found := named.get(name) or defined_class(name, base):
        return found
    example = name if ":" in name else "package.module:Class"
    raise UserError(
        f"there is no head {name!r}; the heads are {', '.join(sorted(named))}. For one of your "
        f"own, import its module first, or on the command line add --model.head {example}"
    )
