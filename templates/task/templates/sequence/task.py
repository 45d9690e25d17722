"""Predicts a label for each text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from lit_bert.custom import Batch, EncoderData, EncoderTask, OutputLayer, Term, TextRow
from torch import Tensor


@dataclass
class Example:
    """One data record. Fields that default to None hold the answer, which `predict` lacks."""

    text: str
    label: str | None = None


class Data(EncoderData[Example]):
    example_class = Example

    def labels_of(self, example: Example) -> list[str | None]:
        return [example.label]

    def row(self, example: Example) -> TextRow:
        row = self.encode(example.text)  # Or a pair: self.encode(first, second).
        if example.label is not None:
            row.label = self.label_id(example.label)
        return row


class Task(EncoderTask[Example]):
    name = "{{ cookiecutter.task_name }}"
    data_class = Data
    monitor = ("val/accuracy", "max")  # This score selects best.ckpt.

    def build(self) -> None:
        self.head = OutputLayer(self.width, len(self.labels))

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.row_vectors(batch))  # [rows, labels]
        return logits.float()

    def losses(self, logits: Tensor, batch: Batch) -> dict[str, Term]:
        # Return a sum. lit_bert divides it by the total count over all devices.
        loss = F.cross_entropy(logits, batch.labels, reduction="sum")
        return {"loss": Term(loss, per="rows")}

    def decode(self, logits: Tensor, example: Example, row: TextRow) -> dict[str, Any]:
        score, best = logits[0].softmax(0).max(0)  # This example's logits are [1, labels].
        return {"label": self.labels[int(best)], "score": float(score)}

    def score(
        self, records: Sequence[dict[str, Any]], examples: Sequence[Example]
    ) -> dict[str, float]:
        pairs = zip(records, examples, strict=True)
        right = sum(record["label"] == example.label for record, example in pairs)
        return {"accuracy": right / len(examples)}
