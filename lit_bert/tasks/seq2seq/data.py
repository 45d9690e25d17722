"""The DataModule of generation. A row is a source that attends to itself, and then its target."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_bert.data.batch import FixedRows, Row
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.source import Source
from lit_bert.data.splits import Split
from lit_bert.data.statistics import ExampleSummary
from lit_bert.data.tokenization.alignment import encode_to_truncate, truncate
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.tasks.seq2seq.readers import stream_pairs
from lit_bert.training import writing
from lit_bert.training.datamodule import TaskData
from lit_bert.training.spec import Details, Schema, Spec
from lit_bert.training.token_module import DEFAULT_NEW_TOKENS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seq2SeqDetails(Details):
    longest_target: int = DEFAULT_NEW_TOKENS  # In tokens, with the end token.


@dataclass(kw_only=True)
class PromptRow(Row):
    source_text: str


@dataclass(kw_only=True)
class PairRow(Row):
    prompt: PromptRow  # The row up to where its target begins.
    target_text: str


def target_details(
    pairs: Sequence[LabelledText], trained_on: Sequence[LabelledText], tokenizer: Tokenizer
) -> dict[str, Any]:
    """The spelling of the held-out pairs is not learned, or it would raise their scores."""
    targets = tokenizer.encode([str(pair.label) for pair in pairs])
    drawn = (trained_on[index] for index in writing.shuffled(len(trained_on)))
    sample = writing.sample_of((pair.texts[0], str(pair.label)) for pair in drawn)
    spelling = writing.spelling_details(sample, tokenizer)
    return {"longest_target": max(map(len, targets)) + 1, **spelling}


def source_room(spec: Spec) -> int:
    """It is the same for every row. A source cut to fit its target would reveal that length."""
    room = spec.max_length - len(spec.tokenizer.prompt(np.empty(0, np.int32))[0])
    if room < 3:
        raise UserError(f"--data.max_length must be at least {spec.max_length - room + 3}")
    return room - min(Seq2SeqDetails.of(spec).longest_target, room - room // 2)


def spare_positions(spec: Spec) -> float:
    """The positions that the model has left for a target after the longest source."""
    longest = spec.tokenizer.prompt(np.zeros(source_room(spec), np.int32))[0]
    return spec.architecture.longest_row - len(longest)


def pair_rows(pairs: Sequence[LabelledText], spec: Spec, split: Split) -> FixedRows:
    tokenizer, room, rows = spec.tokenizer, source_room(spec), FixedRows()
    sources = encode_to_truncate([pair.texts[:1] for pair in pairs], tokenizer, room)
    rows.truncated = sum(len(source) > room for (source,) in sources)
    for source, pair in zip(sources, pairs, strict=True):
        ids, segments = tokenizer.prompt(*truncate(source, room, tokenizer.settings))
        prefix = 0 if spec.architecture.causal else len(ids)
        rows.append(PromptRow(ids, segments, prefix=prefix, source_text=pair.texts[0]))
    if split == "predict":
        return rows
    if rows.truncated:
        log.info("--data.%s: %s sources are cut to %s tokens.", split, rows.truncated, room)
    texts = [str(pair.label) for pair in pairs]
    targets = tokenizer.encode(texts)
    rows[:] = [_with_target(*each, spec) for each in zip(rows, targets, texts, strict=True)]
    if cut := sum(len(row.targets) <= len(x) for row, x in zip(rows, targets, strict=True)):
        log.warning("Warning: --data.%s: --data.max_length cuts %s targets short.", split, cut)
    return rows


def _with_target(prompt: Any, target: Ids, text: str, spec: Spec) -> PairRow:
    start = len(prompt.ids)
    ids = np.append(prompt.ids, [*target, spec.tokenizer.end_id])[: spec.max_length]
    return PairRow(
        ids,
        np.append(prompt.segments, [spec.tokenizer.second_segment] * (len(ids) - start)),
        target_positions=np.arange(start, len(ids)),
        targets=ids[start:],
        shift=1,
        prefix=prompt.prefix,
        prompt=prompt,
        target_text=text,
    )


class Seq2SeqData(TaskData[LabelledText]):
    default_max_length = 256

    def __init__(
        self,
        *,
        source_column: str | int | None = None,
        target_column: str | int | None = None,
        add_characters: bool = True,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            source_column: The source column, by name or number from 1. By default it is detected.
            target_column: The target column, by name or number from 1. By default it is detected.
            add_characters: Adds the targets' characters to a WordPiece vocabulary that lacks them.
        """
        super().__init__(**kwargs)
        self.source = None if source_column is None else str(source_column)
        self.target = None if target_column is None else str(target_column)
        self.add_characters = add_characters

    def read(self, source: Source, split: Split) -> Iterator[LabelledText]:
        return stream_pairs(source, self.source, self.target, split != "predict")

    def parse(self, item: Any) -> LabelledText:
        if not isinstance(item, str):
            raise UserError(f"an input must be a text, not {item!r}")
        return LabelledText((item,))

    def texts(self, example: LabelledText) -> Sequence[str]:
        return *example.texts, str(example.label)

    def summarize(self, example: LabelledText) -> ExampleSummary:
        return ExampleSummary(example.texts)

    def extend_tokenizer(self, tokenizer: Tokenizer, training: bool) -> writing.Extension:
        pairs = self.examples("train") if training and self.add_characters else ()
        extension = super().extend_tokenizer(tokenizer, training)
        return writing.add_characters(extension, (str(pair.label) for pair in pairs))

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        trained_on, _ = self.train_and_held_out()
        return Schema(details=target_details(self.examples("train"), trained_on, tokenizer))

    def make_rows(self, examples: Sequence[LabelledText], spec: Spec, split: Split) -> FixedRows:
        return pair_rows(examples, spec, split)
