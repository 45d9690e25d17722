"""The heads of classification: one for each kind of label."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.data.batch import Batch
from lit_bert.hub.config import choose_family
from lit_bert.metrics.scores import Scores
from lit_bert.model.features import Pooling, check_pooling
from lit_bert.model.heads import Head, OutputLayer, new_pooler, new_transform, pool
from lit_bert.tasks.classify import metrics
from lit_bert.tasks.classify.data import ClassifyDetails
from lit_bert.training.module import Prediction
from lit_bert.training.spec import Spec
from lit_bert.transfer import to_device

Golds = Sequence[Any]  # For each example, what `LabelReader` gives.


def _highest(logits: Tensor) -> Tensor:
    """The maximum over the windows, with half of its gradient shared out by their softmax.

    With the plain maximum, a label is often never learned: if the window that holds its sentence
    starts out below another, it gets no gradient.
    """
    highest = logits.amax(0)
    if not logits.requires_grad:
        return highest
    softer = (highest + logits.logsumexp(0)) / 2
    return highest.detach() + (softer - softer.detach())


def with_pooling(spec: Spec) -> Spec:
    """Fills in the architecture's own pooling, where the user and the model left it open."""
    shape = spec.architecture
    pooling = spec.head["pooling"] or ("last" if shape.causal else shape.classifier_pooling)
    check_pooling(pooling, shape)
    if shape.head_transform and pooling in ("cls", "mean"):  # ModernBERT's config names it.
        spec = replace(spec, architecture=replace(shape, classifier_pooling=pooling))
    return spec.with_head(pooling=pooling)


class Classifier(Head):
    """From a row's pooled vector to its logits."""

    def __init__(self, width: int, spec: Spec, reads_last_layer: bool) -> None:
        super().__init__()
        self.architecture = spec.architecture
        self.labels = spec.labels
        self.reads_last_layer = reads_last_layer
        self.pooling: Pooling = "mean" if spec.head["pooling"] == "mix" else spec.head["pooling"]
        self.transform = new_transform(spec.architecture, width)
        has_pooler = self.pooling == "cls" and reads_last_layer and not self.transform
        self.pooler = new_pooler(spec.architecture) if has_pooler else None
        has_bias = self.pooling != "last"  # GPT's classifier has none.
        self.classifier = OutputLayer(width, len(spec.labels), spec.architecture.init_std, has_bias)

    def forward(self, vectors: Tensor) -> Tensor:
        if self.transform is not None:
            vectors = self.transform(vectors)
        if self.pooler is not None:
            vectors = pool(self.pooler, vectors, self.architecture)
        rate = self.architecture.head_dropout("classifier_dropout")
        logits: Tensor = self.classifier(F.dropout(vectors, rate, self.training))
        return logits.float()

    @property
    def hub_use(self) -> str:
        """See `Task.hub_use`."""
        usual = choose_family(self.architecture).pooling_of(self.architecture)
        return "classify" if self.pooling == usual and self.reads_last_layer else "base"


class ClassifyHead(Classifier):
    main_score: ClassVar[str]
    hub_problem: ClassVar[str | None] = None  # transformers' `problem_type`.

    def pool_windows(self, logits: Tensor) -> Tensor:
        """From `[windows, labels]` to `[labels]`. In a mean, one sentence would be outvoted."""
        return _highest(logits)

    @abstractmethod
    def loss(self, logits: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
        """The sum over the batch. `weights` has one for each label."""

    @abstractmethod
    def decode(self, logits: Tensor, threshold: float) -> Prediction:
        """From the logits of one example, `[labels]`."""

    @abstractmethod
    def score(self, records: Sequence[Prediction], golds: Golds) -> Scores: ...

    def balanced_weight(self, count: int, examples: int) -> float:
        """The weight of a label that `count` of the training examples have."""
        return examples / len(self.labels) / max(1, count)

    def exported(self, logits: Tensor) -> Tensor:
        """The output of the ONNX graph."""
        return logits

    def convert_weights(self, weights: dict[str, Tensor], saving: bool) -> None:
        """See `Task.convert_weights`."""


class SingleLabelHead(ClassifyHead):
    main_score = "accuracy"

    def loss(self, logits: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
        return F.cross_entropy(logits, batch.labels, weights, reduction="sum")

    def decode(self, logits: Tensor, threshold: float) -> Prediction:
        scores = dict(zip(self.labels, logits.softmax(-1).tolist(), strict=True))
        return {"label": max(scores, key=scores.__getitem__), "scores": scores}

    def score(self, records: Sequence[Prediction], golds: Golds) -> Scores:
        choices = [
            (record["label"], self.labels[gold], max(record.get("scores", {}).values(), default=0))
            for record, (gold,) in zip(records, golds, strict=True)
        ]
        return metrics.single_label(choices, self.labels)


class MultiLabelHead(ClassifyHead):
    main_score = "micro_f1"
    hub_problem = "multi_label_classification"

    def loss(self, logits: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
        gold = to_device(torch.tensor(batch.values).view(logits.shape), logits.device, logits.dtype)
        bce = F.binary_cross_entropy_with_logits
        return bce(logits, gold, pos_weight=weights, reduction="none").mean(1).sum()

    def decode(self, logits: Tensor, threshold: float) -> Prediction:
        scores = dict(zip(self.labels, logits.sigmoid().tolist(), strict=True))
        return {"label": [x for x in self.labels if scores[x] >= threshold], "scores": scores}

    def score(self, records: Sequence[Prediction], golds: Golds) -> Scores:
        names = ([self.labels[number] for number in sorted(set(gold))] for gold in golds)
        return metrics.multi_label([(x["label"], y) for x, y in zip(records, names, strict=True)])

    def balanced_weight(self, count: int, examples: int) -> float:
        """A label's positive examples weigh as much as its negative ones."""
        return max(1, examples - count) / max(1, count)

    @torch.no_grad()
    def start_at_odds(self, counts: Sequence[int], examples: int, weights: Sequence[float]) -> None:
        """Starts each label at the probability that is best without reading the text.

        If all started at 0.5, a short run would do nothing but push them down.
        """
        # A subclass may have wrapped or replaced the layer, or have chosen its own biases.
        bias = self.classifier.bias if isinstance(self.classifier, OutputLayer) else None
        if bias is not None and not bias.any():
            seen = torch.tensor(counts) * torch.tensor(weights)
            unseen = examples - torch.tensor(counts)
            bias.copy_(((seen + 0.5) / (unseen + 0.5)).log())


class RegressionHead(ClassifyHead):
    """It learns standardized values, so that prices train as well as ratings do."""

    main_score = "spearman"
    hub_problem = "regression"

    def __init__(self, width: int, spec: Spec, reads_last_layer: bool) -> None:
        super().__init__(width, spec, reads_last_layer)
        details = ClassifyDetails.of(spec)
        has_bias = self.classifier.bias is not None  # Only a bias can hold the mean in `model/`.
        self.mean = details.mean if has_bias else 0.0
        self.std = details.std if has_bias else math.hypot(details.mean, details.std)

    def pool_windows(self, logits: Tensor) -> Tensor:
        """The largest rise above the mean plus the largest fall below it, so either can decide."""
        highest, lowest = _highest(logits), -_highest(-logits)
        return torch.where(lowest >= 0, highest, lowest + highest.relu())

    def loss(self, logits: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
        gold = (torch.tensor(batch.values).view(logits.shape) - self.mean) / self.std
        return (logits - to_device(gold, logits.device, logits.dtype)).square().mean(1).sum()

    def decode(self, logits: Tensor, threshold: float) -> Prediction:
        return {"label": float(logits) * self.std + self.mean}

    def score(self, records: Sequence[Prediction], golds: Golds) -> Scores:
        return metrics.regression([(x["label"], y) for x, (y,) in zip(records, golds, strict=True)])

    def exported(self, logits: Tensor) -> Tensor:
        return logits * self.std + self.mean

    def convert_weights(self, weights: dict[str, Tensor], saving: bool) -> None:
        """The weights in `model/` give the values themselves."""
        for name, shift in (("classifier.weight", 0), ("classifier.bias", self.mean)):
            if name in weights:
                x = weights[name].float()
                weights[name] = x * self.std + shift if saving else (x - shift) / self.std


HEADS: dict[str, type[ClassifyHead]] = {
    "single_label": SingleLabelHead,
    "multi_label": MultiLabelHead,
    "regression": RegressionHead,
}
