"""Finds the span of a passage that answers a question."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lit_bert.custom import BadRow, Batch, EncoderData, EncoderTask, OutputLayer, Term, TextRow
from torch import Tensor

START, END = 0, 1


@dataclass
class Example:
    """One data record. Fields that default to None hold the answer, which `predict` lacks."""

    question: str
    context: str
    answer: str | None = None


class Data(EncoderData[Example]):
    example_class = Example
    default_max_length = 384

    def row(self, example: Example) -> TextRow:
        row = self.encode(example.question, example.context)
        if example.answer is not None:
            start = example.context.find(example.answer)  # Use the first occurrence.
            end = start + len(example.answer)
            if start < 0 or not example.answer.strip():
                raise BadRow("the answer is not in the context")
            tokens = row.tokens(start, end)
            if not tokens or (row.is_cut and not row.tokens(end)):
                raise BadRow("the answer was truncated; raise --data.max_length")
            row.mark(tokens[0], START)
            row.mark(tokens[-1], END)
        return row


class Task(EncoderTask[Example]):
    name = "{{ cookiecutter.task_name }}"
    data_class = Data
    monitor = ("val/exact_match", "max")  # This score selects best.ckpt.

    def build(self) -> None:
        self.head = OutputLayer(self.width, 2)

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.token_vectors(batch))  # [tokens of all rows, 2]
        return logits.float()

    def losses(self, logits: Tensor, batch: Batch) -> dict[str, Term]:
        log_probs = torch.cat([x.log_softmax(0) for x in torch.split(logits, batch.token_counts)])
        # Return a sum. lit_bert divides it by the total count over all devices.
        loss = -log_probs[batch.target_positions, batch.targets].sum()
        return {"loss": Term(loss, per="targets")}

    def decode(self, logits: Tensor, example: Example, row: TextRow) -> dict[str, Any]:
        if not (context := row.tokens()):
            return {"answer": "", "start": 0, "end": 0, "score": 0.0}
        probs = logits.softmax(0)[context]
        pairs = torch.outer(probs[:, START], probs[:, END]).triu()  # Keep only start <= end.
        first, last = divmod(int(pairs.argmax()), len(context))
        start, end = row.span(context[first], context[last])
        score = float(pairs[first, last])
        return {"answer": example.context[start:end], "start": start, "end": end, "score": score}

    def score(
        self, records: Sequence[dict[str, Any]], examples: Sequence[Example]
    ) -> dict[str, float]:
        pairs = zip(records, examples, strict=True)
        right = sum(record["answer"] == example.answer for record, example in pairs)
        return {"exact_match": right / len(examples)}
