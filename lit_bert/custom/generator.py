"""The bases of a task that writes text, on the rows and the search of `seq2seq`."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from lit_bert.custom.data import CustomData, Example, Item
from lit_bert.custom.task import CustomTask
from lit_bert.data import labelled
from lit_bert.data.batch import Batch, collate
from lit_bert.data.reading.source import BadRow, Source
from lit_bert.data.tokenizer import Tokenizer
from lit_bert.metrics.counts import Scores
from lit_bert.metrics.overlap import overlap
from lit_bert.tasks.base import Record, Term
from lit_bert.tasks.blueprint import Blueprint, Schema
from lit_bert.tasks.examples import Part
from lit_bert.tasks.seq2seq import Seq2Seq, Seq2SeqData
from lit_bert.tasks.token_task import Prompts


class GeneratorData(CustomData[Example]):
    default_max_length = Seq2SeqData.default_max_length

    @abstractmethod
    def source(self, example: Example) -> str:
        """What the model reads. It may raise `BadRow`."""

    @abstractmethod
    def target(self, example: Example) -> str | None:
        """What it should write, or None if the example has no answer. It may raise `BadRow`."""

    # What lit_bert calls

    def read(self, source: Source, part: Part) -> Iterator[Item[Example]]:
        """Pairs are made at once, as a new tokenizer and the longest target depend on them."""
        for item in super().read(source, part):
            try:
                yield self._with_pair(item, needs_target=part != "predict")
            except BadRow as error:
                source.reject(item.where, str(error))

    def parse(self, item: Any) -> Item[Example]:
        return self._with_pair(super().parse(item), needs_target=False)

    def _with_pair(self, item: Item[Example], needs_target: bool) -> Item[Example]:
        target = (self.target(item.example) or "").strip() if needs_target else None
        if target == "":
            raise BadRow("the target is empty")
        item.row = labelled.Example((self.source(item.example),), target)
        return item

    def texts(self, item: Item[Example]) -> Sequence[str]:
        return *item.row.texts, item.row.label

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        schema = super().find_schema(tokenizer)
        targets = tokenizer.encode([item.row.label for item in self.examples("train")])
        longest = max(map(len, targets)) + 1  # With its end token.
        return replace(schema, details=schema.details | {"longest_target": longest})

    def make_rows(self, examples: list[Item[Example]], blueprint: Blueprint, part: Part) -> Prompts:
        return self._pairs.make_rows([item.row for item in examples], blueprint, part)

    @cached_property
    def _pairs(self) -> Seq2SeqData:
        return Seq2SeqData()

    def truncated(self, rows: Prompts) -> int:
        return rows.truncated


class GeneratorTask(CustomTask[Example], Seq2Seq):
    @abstractmethod
    def losses(self, hidden: Tensor, batch: Batch) -> dict[str, Term]:
        """The parts of the loss, from the hidden state that predicts each of `batch.targets`."""

    @abstractmethod
    def decode(self, text: str, example: Example) -> Record:
        """The prediction for one example, from what the model wrote."""

    # What lit_bert calls

    def _terms(self, batch: Batch) -> dict[str, Term]:
        return self.losses(self.encoder(batch.packed, at=batch.target_positions), batch)

    def evaluate(self, batch: Batch) -> dict[str, Term]:
        items = self.scored_examples(batch)
        rows: Any = self.data.make_rows(items, self.blueprint, "predict")
        prompts = self.transfer_batch_to_device(collate(rows, batch.indices), self.device, 0)
        for text, item in zip(self._write(prompts), items, strict=True):
            record = self.decode(text, item.example)
            self.outcomes.append((record, item.example, (text, item.row.label)))
        return self.terms(batch)

    def summarise(self, outcomes: list[Any], means: dict[str, float]) -> Scores:
        return self._with_own_scores(overlap([texts for _, _, texts in outcomes]), outcomes, means)

    def records(self, batch: Batch, examples: Sequence[Any]) -> list[Record]:
        return list(map(self.decode, self._write(batch), (item.example for item in examples)))

    def _write(self, prompts: Batch) -> list[str]:
        return [record["text"] for record in super().records(prompts, ())]
