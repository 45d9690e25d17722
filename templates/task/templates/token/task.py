"""Predicts a tag for each word."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from lit_bert.custom import BadRow, Batch, EncoderData, EncoderTask, OutputLayer, Term, TextRow
from torch import Tensor


@dataclass
class Example:
    """One data record. Fields that default to None hold the answer, which `predict` lacks."""

    words: list[str]
    tags: list[str] | None = None


def first_tokens(example: Example, row: TextRow) -> list[int]:
    """A word may have several tokens. Its first token carries the tag."""
    return [row.tokens(word, word + 1)[0] for word in range(len(example.words))]


class Data(EncoderData[Example]):
    example_class = Example

    def labels_of(self, example: Example) -> list[str]:
        return example.tags or []

    def row(self, example: Example) -> TextRow:
        row = self.encode(example.words)
        if row.is_cut:
            raise BadRow("the sentence has too many tokens; raise --data.max_length")
        if example.tags is not None:
            if len(example.tags) != len(example.words):
                raise BadRow(f"{len(example.words)} words have {len(example.tags)} tags")
            for position, tag in zip(first_tokens(example, row), example.tags, strict=True):
                row.mark(position, self.label_id(tag))
        return row


class Task(EncoderTask[Example]):
    name = "{{ cookiecutter.task_name }}"
    data_class = Data
    monitor = ("val/accuracy", "max")  # This score selects best.ckpt.

    def build(self) -> None:
        self.head = OutputLayer(self.width, len(self.labels))

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.token_vectors(batch))  # [tokens of all rows, labels]
        return logits.float()

    def losses(self, logits: Tensor, batch: Batch) -> dict[str, Term]:
        # Return a sum. lit_bert divides it by the total count over all devices.
        loss = F.cross_entropy(logits[batch.target_positions], batch.targets, reduction="sum")
        return {"loss": Term(loss, per="targets")}

    def decode(self, logits: Tensor, example: Example, row: TextRow) -> dict[str, Any]:
        best = logits[first_tokens(example, row)].argmax(1)
        return {"tags": [self.labels[number] for number in best.tolist()]}

    def score(
        self, records: Sequence[dict[str, Any]], examples: Sequence[Example]
    ) -> dict[str, float]:
        ours = [tag for record in records for tag in record["tags"]]
        gold = [tag for example in examples for tag in example.tags or ()]
        right = sum(a == b for a, b in zip(ours, gold, strict=True))
        return {"accuracy": right / max(1, len(gold))}
