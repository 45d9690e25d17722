"""Classification of single texts and of pairs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from lit_bert.data.batch import Batch, Row
from lit_bert.data.labelled import Columns, Example, find_labels, read_examples
from lit_bert.data.tokenizer import Ids
from lit_bert.errors import UserError
from lit_bert.hub.config import choose_family
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.heads import Pooler
from lit_bert.model.layers import Linear, UnbiasedLinear
from lit_bert.model.pooling import Pooling, check_pooling, read_pooled
from lit_bert.options import check_choice
from lit_bert.packed import IGNORE, Packed
from lit_bert.tasks.base import Record, Task, Term
from lit_bert.tasks.blueprint import Blueprint, Schema
from lit_bert.tasks.datamodule import Part, TaskData

log = logging.getLogger(__name__)

_UNNAMED_LABELS = ("LABEL_0", "LABEL_1")  # The default, which transformers leaves unwritten.


class ClassifyRows:
    def __init__(self, examples: list[Example], blueprint: Blueprint) -> None:
        self.tokenizer, self.max_length = blueprint.tokenizer, blueprint.max_length
        known = {label: index for index, label in enumerate(blueprint.schema.labels)}
        for example in examples:
            _check(example, blueprint.schema)
            self.tokenizer.room(self.max_length, len(example.texts))
        encoded = iter(self.tokenizer.encode([text for e in examples for text in e.texts]))
        self.texts = [[next(encoded) for _ in example.texts] for example in examples]
        self.labels = [IGNORE if e.label is None else known[e.label] for e in examples]

    def __len__(self) -> int:
        return len(self.texts)

    def truncated(self) -> int:
        room = self.tokenizer.room
        return sum(sum(map(len, texts)) > room(self.max_length, len(texts)) for texts in self.texts)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        texts = self.texts[index]
        room = self.tokenizer.room(self.max_length, len(texts))
        ids, segments, _ = self.tokenizer.join(*truncate(texts, room))
        return Row(ids, segments, self.labels[index])


def truncate(texts: Sequence[Ids], room: int) -> list[Ids]:
    """As if the longer text, or the second on a tie, lost its last token until both fit."""
    if len(texts) == 1:
        return [texts[0][:room]]
    first = texts[0][: max(room - len(texts[1]), room - room // 2)]
    return [first, texts[1][: room - len(first)]]


def _check(example: Example, schema: Schema) -> None:
    if example.label is not None and example.label not in schema.labels:
        known = ", ".join(schema.labels[:20]) + ", ..." * (len(schema.labels) > 20)
        raise UserError(f"{example.where}: unknown label {example.label!r}; the model has {known}")
    if schema.paired is not None and schema.paired != (len(example.texts) == 2):
        wanted = "a pair of texts" if schema.paired else "one text"
        raise UserError(f"{example.where}: the model takes {wanted}, not {len(example.texts)}")


class ClassifyData(TaskData[Example]):
    def __init__(
        self,
        *,
        text_columns: str | int | list[str | int] | None = None,
        label_column: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            text_columns: One column or a list of two, by name or by number from 1. By default
                they are found by their usual names or by their content.
            label_column: Likewise.
        """
        super().__init__(**kwargs)
        names = [text_columns] if isinstance(text_columns, str | int) else text_columns or []
        if len(names) > 2:
            raise UserError(f"--data.text_columns takes one or two columns, not {len(names)}")
        label = None if label_column is None else str(label_column)
        self.columns = Columns([str(name) for name in names], label)

    def read(self, path: Path, part: Part) -> list[Example]:
        return read_examples(
            path, self.columns, self.encoding, self.schema.labels, part != "predict"
        )

    def parse(self, item: Any) -> Example:
        texts = (item,) if isinstance(item, str) else item
        if not (isinstance(texts, list | tuple) and len(texts) in (1, 2)) or not all(
            isinstance(text, str) for text in texts
        ):
            raise UserError(f"an input must be a text or a pair of texts, not {item!r}")
        return Example(tuple(texts), where=repr(item))

    def texts(self, example: Example) -> Sequence[str]:
        return example.texts

    def find_schema(self) -> Schema:
        examples = self.examples("train")
        labels = find_labels(examples)
        if len(labels) < 2:
            raise UserError(f"--data.train: every row has the label {labels[0]!r}; two are needed")
        return Schema(tuple(labels), paired=len(examples[0].texts) == 2)

    def make_rows(self, examples: list[Example], blueprint: Blueprint, part: Part) -> ClassifyRows:
        return ClassifyRows(examples, blueprint)


class Classify(Task):
    name = "classify"
    data_class = ClassifyData
    base_lr = 3e-5
    monitor = ("val/accuracy", "max")

    pooler: Pooler
    classifier: Linear | UnbiasedLinear
    metrics: MetricCollection

    def __init__(self, *, pooling: Pooling | None = None, **kwargs: Any) -> None:
        """The model and its optimiser.

        Args:
            pooling: `cls` is BERT's pooler; the others read the last layer. By default what a
                trained classifier has, else `cls`, or `last` in a left-to-right model.
        """
        super().__init__(**kwargs)
        if pooling is not None:
            check_choice("--model.pooling", pooling, get_args(Pooling))
        self.pooling = pooling

    def adopt(
        self, folder: ModelFolder, data: TaskData[Any], training: bool
    ) -> tuple[Schema, set[str]]:
        """Keeps a trained classifier, and its order of labels, where it is for the same labels."""
        own = Schema(folder.labels or _UNNAMED_LABELS, folder.notes.get("paired"))
        wanted = data.find_schema() if training else own
        own_pooling = folder.notes.get("options", {}).get("pooling", folder.family.pooling)
        is_classifier = folder.notes.get("task") == self.name or folder.is_classifier
        if is_classifier:
            self.pooling = self.pooling or own_pooling
        same_labels = len(own.labels) > 1 and set(own.labels) == set(wanted.labels)
        if is_classifier and same_labels and not folder.multi_label and self.pooling == own_pooling:
            return Schema(own.labels, wanted.paired), set()
        if training and folder.has_weights("classifier.weight"):
            log.info(
                "The model's head was made for other labels or another use, so it is replaced."
            )
        return wanted if training else Schema(_UNNAMED_LABELS), {"classifier"}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint.get("hyper_parameters", {}).get("pooling")
        if stored and stored != (self.pooling or stored):
            raise UserError(f"--model.pooling cannot change: the checkpoint has {stored}")
        if stored != self.pooling:
            self.pooling, self._blueprint = stored, None
        super().restore(checkpoint)

    def make_heads(self) -> dict[str, nn.Module]:
        architecture, classes = self.blueprint.architecture, len(self.blueprint.schema.labels)
        self.pooling = self.pooling or ("last" if architecture.causal else "cls")
        check_pooling(self.pooling, architecture)
        linear = UnbiasedLinear if self.pooling == "last" else Linear  # As GPT's is.
        metrics = {
            "accuracy": MulticlassAccuracy(classes, average="micro"),
            "f1": MulticlassF1Score(classes, average="macro"),
        }
        return {
            **({"pooler": Pooler(architecture)} if self.pooling == "cls" else {}),
            "classifier": linear(architecture.hidden_size, classes, architecture),
            "metrics": MetricCollection(metrics, compute_groups=False),  # type: ignore[arg-type]
        }

    def hub_use(self) -> str:
        is_usual = self.pooling == choose_family(self.blueprint.architecture).pooling
        return "classify" if is_usual else "base"

    def head_options(self) -> dict[str, Any]:
        return {"pooling": self.pooling}

    def forward(self, rows: Packed) -> Tensor:
        """The logits of each row."""
        pooled = read_pooled(self.encoder, rows, self.pooling or "cls")
        if self.pooling == "cls":
            pooled = self.pooler(pooled)
        pooled = F.dropout(pooled, self.blueprint.architecture.hidden_dropout, self.training)
        logits: Tensor = self.classifier(pooled)
        return logits.float()

    def terms(self, batch: Batch) -> dict[str, Term]:
        logits = self(batch.packed)
        if not self.training and len(logits):
            self.metrics.update(logits.argmax(-1), batch.labels)
        return {"loss": Term(F.cross_entropy(logits, batch.labels, reduction="sum"), per="rows")}

    def collect_metrics(self, means: dict[str, float]) -> dict[str, Tensor]:
        scores = self.metrics.compute()
        self.metrics.reset()
        return scores

    def records(self, batch: Batch, examples: Sequence[Example]) -> list[Record]:
        labels = self.blueprint.schema.labels
        return [
            {"label": labels[int(np.argmax(row))], "scores": dict(zip(labels, row, strict=True))}
            for row in self(batch.packed).softmax(-1).tolist()
        ]
