"""Classification of single texts and of pairs, into one class or several, and regression."""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from lit_bert.classes import is_overridden
from lit_bert.config.groups import check_choice, check_range
from lit_bert.data.batch import Batch
from lit_bert.data.io.labelled import LabelledText
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.metrics.scores import Scores
from lit_bert.model.heads import store_head_flat
from lit_bert.runs.best import Monitor
from lit_bert.tasks.classify.data import ClassifyData, LabelReader, problem_of
from lit_bert.tasks.classify.distiller import ClassifyDistiller
from lit_bert.tasks.classify.heads import (
    HEADS,
    ClassifyHead,
    MultiLabelHead,
    RegressionHead,
    with_pooling,
)
from lit_bert.training.datamodule import TaskData
from lit_bert.training.loading import replace_head, with_trained_head
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term
from lit_bert.training.windows import in_parts, pool_by_example
from lit_bert.transfer import to_device

log = logging.getLogger(__name__)

_UNNAMED_LABELS = ("LABEL_0", "LABEL_1")  # transformers does not write its default labels.
_SCORES_KEPT = 100  # Of each example in evaluation, where thousands would fill the memory.


def _check_pooled(logits: Tensor, examples: int) -> None:
    """A subclass that knows nothing of windows would be judged by the first one alone."""
    if len(logits) > examples:
        raise UserError(
            "forward must give logits for each example, not for each window; with "
            "--data.long_texts windows, return self.pool_windows(logits, batch)"
        )


class Classify(Task[LabelledText]):
    name = "classify"
    data_class = ClassifyData
    distiller_class = ClassifyDistiller
    card_template = "tasks/classify/card.md.jinja"

    head: ClassifyHead

    def __init__(
        self,
        *,
        pooling: Literal["cls", "mean", "max", "last", "mix"] | None = None,
        class_weights: Literal["balanced"] | dict[Any, float] | None = None,
        threshold: float = 0.5,
        **kwargs: Any,
    ) -> None:
        """The model and its optimizer.

        Args:
            pooling: How a text's token vectors become one. `mix` is the mean of a learned mix of
                all layers. By default a trained classifier's own, else the architecture's
                `classifier_pooling`, or in a GPT `last`.
            class_weights: The weights of the training loss: `balanced`, or one for each label.
            threshold: In multi-label data, a label is predicted from this probability up.
        """
        super().__init__(**kwargs)
        check_choice("--model.pooling", pooling, ("cls", "mean", "max", "last", "mix", None))
        if pooling == "mix" and self.layers not in (None, "mix"):
            raise UserError("--model.pooling mix takes all layers, so --model.layers cannot choose")
        if isinstance(class_weights, dict):
            class_weights = {str(name): weight for name, weight in class_weights.items()}
        elif class_weights:
            check_choice("--model.class_weights", class_weights, ("balanced", "a dict"))
        check_range("--model.threshold", threshold, above=0, below=1)
        self.head_options = {"layers": "mix" if pooling == "mix" else self.layers}
        self.head_options["pooling"] = pooling
        self.class_weights = class_weights
        self.threshold = threshold

    @cached_property
    def monitor(self) -> Monitor:  # type: ignore[override]
        """It depends on the kind of labels, unless an option or a subclass sets it."""
        return f"val/{HEADS[problem_of(self.spec)].main_score}", "max"

    def build(self) -> None:
        head_class = HEADS[problem_of(self.spec)]
        self.head = head_class(self.width, self.spec, self.features.is_last_layer)
        store_head_flat(self, self.head)
        if self.threshold != 0.5 and head_class is not MultiLabelHead:
            log.warning("Warning: --model.threshold has no effect, as a text has one label.")
        if self.class_weights and head_class is RegressionHead:
            raise UserError("--model.class_weights needs classes, and the labels are numbers")
        given = self.class_weights if isinstance(self.class_weights, dict) else {}
        for name, weight in given.items():
            if name not in self.labels or not 0 <= weight < math.inf:
                raise UserError(
                    f"--model.class_weights has {name!r}: {weight}; it takes weights from 0 up "
                    f"for {', '.join(self.labels)}"
                )

    def scale_new_head(self, data: TaskData[LabelledText]) -> None:
        super().scale_new_head(data)
        head = getattr(self, "head", None)  # A subclass may build other layers.
        # Balanced weights make a half the best guess for every label.
        if isinstance(head, MultiLabelHead) and self.class_weights != "balanced":
            examples = list(filter(data.is_labelled, data.examples("train")))
            read = LabelReader(self.spec, quiet=True)
            found = Counter(name for example in examples for name in set(read.names(example)))
            weights = self._label_weights() if self.class_weights else [1.0] * len(self.labels)
            head.start_at_odds([found[label] for label in self.labels], len(examples), weights)

    def forward(self, batch: Batch) -> Tensor:
        """`[examples, labels]`."""
        return self.pool_windows(in_parts(self._row_logits, batch), batch)

    def _row_logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.row_vectors(batch, self.head.pooling, dropout=False))
        return logits

    def pool_windows(self, logits: Tensor, batch: Batch) -> Tensor:
        """From `[rows, labels]` to `[examples, labels]`."""
        return pool_by_example(self.head.pool_windows, logits, batch)

    def losses(self, logits: Tensor, batch: Batch) -> dict[str, Term]:
        _check_pooled(logits, len(batch.labels))
        weights = None
        if self.training and self.class_weights:
            weights = to_device(torch.tensor(self._label_weights()), logits.device, logits.dtype)
        return {"loss": Term(self.head.loss(logits, batch, weights), per="rows")}

    def _label_weights(self) -> list[float]:
        if isinstance(self.class_weights, dict):
            return [self.class_weights.get(label, 1.0) for label in self.labels]
        rows = self.trainer.train_dataloader.rows  # type: ignore[union-attr]
        counts = (rows.label_counts[number] for number in range(len(self.labels)))
        return [self.head.balanced_weight(count, rows.labelled) for count in counts]

    def decode(self, logits: Tensor, example: LabelledText, row: Any) -> Prediction:
        _check_pooled(logits, 1)
        return self.head.decode(logits[0], self.threshold)

    def score(self, records: Sequence[Prediction], examples: Sequence[LabelledText]) -> Scores:
        return self.head.score(records, list(map(LabelReader(self.spec, quiet=True), examples)))

    def collect_outcomes(self, outputs: Any, batch: Batch) -> list[Any]:
        outcomes = super().collect_outcomes(outputs, batch)
        # The built-in metrics read only the best score, and thousands would fill the memory.
        kept = _SCORES_KEPT if is_overridden(type(self), "score", "summarise") else 1
        for record, _ in outcomes:
            if len(scores := record.get("scores", {})) > _SCORES_KEPT:
                likeliest = heapq.nlargest(kept, scores, scores.get)
                record["scores"] = {label: scores[label] for label in likeliest}
        return outcomes

    # The spec

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        """Keeps a trained classifier, and its order of labels, if it has the same labels."""
        labels, problem = folder.labels or _UNNAMED_LABELS, "single_label"
        if folder.problem_type == MultiLabelHead.hub_problem:
            problem = "multi_label"
        elif len(labels) == 1:
            labels, problem = ("value",), "regression"
        is_classifier = folder.notes.get("task") == self.name or folder.use == "classify"
        if is_classifier and folder.problem_type == RegressionHead.hub_problem and len(labels) > 1:
            if not training:
                raise UserError(
                    f"{self.pretrained} has problem_type 'regression' with {len(labels)} outputs; "
                    "regression supports one"
                )
            is_classifier = False
        if not training:
            trained = folder.notes.get("details", {}) if is_classifier else {}
            details = {"problem": problem} | trained
            spec = replace(spec, labels=labels, paired=folder.notes.get("paired"), details=details)
        if is_classifier:
            usual = folder.family.pooling_of(folder.architecture)
            spec, is_same_head = with_trained_head(spec, folder, pooling=usual)
            if spec.head["pooling"] == "mix" and spec.head["layers"] != "mix":
                spec = spec.with_head(pooling="mean")
            if is_same_head and set(spec.labels) == set(labels) and problem_of(spec) == problem:
                return replace(spec, labels=labels), set()
        return spec, replace_head(folder, "classifier", training)

    def complete_spec(self, spec: Spec) -> Spec:
        return super().complete_spec(with_pooling(spec))

    # Saving and exporting

    def prediction_options(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def hub_use(self) -> str:
        return self.head.hub_use

    def hub_problem(self) -> str | None:
        return self.head.hub_problem

    def convert_weights(self, weights: dict[str, Tensor], saving: bool) -> None:
        self.head.convert_weights(weights, saving)

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        return {"logits": self.head.exported(self(batch))}
