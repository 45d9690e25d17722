"""The bases of a user's task that writes text, with the rows and the search of `seq2seq`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic

from lit_bert.data.batch import FixedRows
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.source import BadRow
from lit_bert.data.splits import Split
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.hub.folder import ModelFolder
from lit_bert.tasks.seq2seq.data import Seq2SeqData, pair_rows, target_details
from lit_bert.tasks.seq2seq.module import Seq2Seq
from lit_bert.training import writing
from lit_bert.training.custom_data import CustomData, Item
from lit_bert.training.datamodule import Example
from lit_bert.training.loading import require_own_model
from lit_bert.training.module import Prediction
from lit_bert.training.spec import Schema, Spec


class GeneratorData(CustomData[Example]):
    default_max_length = Seq2SeqData.default_max_length

    @abstractmethod
    def source(self, example: Example) -> str:
        """What the model reads. It may raise `BadRow`."""

    @abstractmethod
    def target(self, example: Example) -> str | None:
        """What it should write, or None if the example has no answer. It may raise `BadRow`."""

    # What lit_bert calls

    def complete(self, item: Item[Example], labelled: bool) -> Item[Example]:
        """Pairs are made at once, because a new tokenizer and the longest target depend on them."""
        target = (self.target(item.example) or "").strip() if labelled else None
        if target == "":
            raise BadRow("the target is empty")
        item.row = LabelledText((self.source(item.example),), target)
        return item

    def texts(self, item: Item[Example]) -> Sequence[str]:
        return *item.row.texts, item.row.label

    def extend_tokenizer(self, tokenizer: Tokenizer, training: bool) -> writing.Extension:
        targets = (item.row.label for item in (self.examples("train") if training else ()))
        return writing.add_characters(super().extend_tokenizer(tokenizer, training), targets)

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        schema = super().find_schema(tokenizer)
        pairs = [item.row for item in self.examples("train")]
        trained_on = [item.row for item in self.train_and_held_out()[0]]
        details = target_details(pairs, trained_on, tokenizer)
        return replace(schema, details={**schema.details, **details})

    def make_rows(self, examples: Sequence[Item[Example]], spec: Spec, split: Split) -> FixedRows:
        return pair_rows([item.row for item in examples], spec, split)


class GeneratorTask(Seq2Seq, Generic[Example]):
    name = ""

    @abstractmethod
    def decode(self, text: str, example: Example) -> Prediction:
        """The prediction for one example, from the text that the model wrote."""

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        if not training:
            require_own_model(self, folder)
        return super().adopt(spec, folder, training)
