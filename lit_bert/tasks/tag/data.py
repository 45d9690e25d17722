"""The DataModule of tagging."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import regex

from lit_bert.data.batch import Row
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.offsets import Ends, OffsetUnit
from lit_bert.data.splits import Split
from lit_bert.data.statistics import ExampleSummary
from lit_bert.data.tokenization.chinese import is_chinese
from lit_bert.data.tokenization.scripts import BY_SYLLABLE, CHARACTER
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.units import Units
from lit_bert.errors import UserError
from lit_bert.tasks.tag.example import Tagged, from_words
from lit_bert.tasks.tag.heads import head_named
from lit_bert.tasks.tag.readers import TaggedReader, TagLayout
from lit_bert.tasks.tag.rows import TagRows, UnitRows
from lit_bert.tasks.tag.schemes import Chunk, Scheme
from lit_bert.tasks.tag.spans import chunks_over
from lit_bert.training.datamodule import TaskData
from lit_bert.training.spec import Schema, Spec


def check_types(example: Tagged, scheme: Scheme) -> None:
    for index, (_, _, kind) in enumerate(example.spans or []):
        if kind not in scheme.types:
            known = ", ".join(sorted(scheme.types))
            raise BadRow(f"{example.where(index)}: unknown label {kind!r}; the model has {known}")


def _are_characters(words: set[str]) -> bool:
    """Whether a file has a character on each line, as Korean and Japanese ones often do."""
    has_syllables = regex.search(f"[{BY_SYLLABLE}]", "".join(words)) is not None
    return has_syllables and all(CHARACTER.fullmatch(word) for word in words)


def find_units(examples: Sequence[Tagged]) -> Units:
    """The units in which the examples' spans can be learned, and then found in raw text."""
    words = {each.text[start:end] for each in examples for start, end in each.words or ()}
    by_character = _are_characters(words) or is_chinese(each.text for each in examples)
    splits_not = not words.isdisjoint({"n't", "n’t"})
    units = Units(by_character, presplit=bool(words), splits_not=splits_not)
    return units.fitted_to((x.text, [span[:2] for span in x.spans or ()]) for x in examples)


def _has_long_word(example: Tagged, units: Units) -> bool:
    chunks = chunks_over(example.spans or [], list(units.spans(example.text)))
    return any(end - start > 1 for start, end, _ in chunks)


def _rows_class(spec: Spec) -> type[UnitRows]:
    """Without a task, or under a user's own task, the spec names no head."""
    return head_named(spec.head["head"]).rows_class if {"head", "crf"} <= {*spec.head} else TagRows


class TagData(TaskData[Tagged]):
    takes_teachers_labels = True
    of_words: ClassVar[bool] = False

    def __init__(
        self,
        *,
        layout: TagLayout | None = None,
        text_column: str | int | None = None,
        tag_column: int | str | None = None,
        offsets: OffsetUnit | None = None,
        ends: Ends | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            layout: The layout of the files. By default it is detected.
            text_column: The column of words, or of texts to predict. By default it is detected.
            tag_column: The column of tags, by number from 2 or by name. By default it is detected.
            offsets: What the offsets of spans count. By default this is detected.
            ends: Whether a span's end is after its last character, or is that character. By
                default this is detected.
        """
        super().__init__(**kwargs)
        text_column = None if text_column is None else str(text_column)
        self.reader = TaggedReader(layout, text_column, tag_column, offsets=offsets, ends=ends)

    def read(self, source: Source, split: Split) -> Iterator[Tagged]:
        known, paths = self.schema.labels, self.splits[split].paths
        reader = replace(self.reader, known_tags=known, of_words=self.of_words, paths=paths)
        return reader.stream(source, labelled=split != "predict")

    def parse(self, item: Any) -> Tagged:
        if isinstance(item, str):
            return Tagged(item)
        if not isinstance(item, list | tuple) or not all(isinstance(w, str) and w for w in item):
            raise UserError(f"an input must be a text or a list of its words, not {item!r}")
        return from_words(item)

    def texts(self, example: Tagged) -> Sequence[str]:
        # Each character must be a token of its own too, because Chinese is tagged by character.
        return [example.text, " ".join(set(example.text))]

    def is_labelled(self, example: Tagged) -> bool:
        return example.spans is not None

    def summarize(self, example: Tagged) -> ExampleSummary:
        return ExampleSummary([example.text], [kind for _, _, kind in example.spans or () if kind])

    def row_check(self, spec: Spec) -> Callable[[Tagged], None]:
        return partial(check_types, scheme=Scheme(spec.labels))

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        examples = self.examples("train")
        found = [span for example in examples for span in example.spans or ()]
        if not found:
            raise UserError("--data.train: nothing in it is tagged")
        units = find_units(examples)
        prefixes = max((example.prefixes for example in examples), key=len)
        # Where a word may be several units, the words are found along with their tags.
        joint = not prefixes and any(_has_long_word(example, units) for example in examples)
        if joint:
            prefixes = "BMES" if units.by_character else "BI"
        scheme = Scheme.of({kind for _, _, kind in found}, prefixes)
        details = {"by_character": units.by_character, "joint": joint, "units": units.to_plain()}
        return Schema(labels=scheme.tags, details=details)

    def label_names(self) -> Sequence[str]:
        return ()

    def make_rows(self, examples: Sequence[Tagged], spec: Spec, split: Split) -> UnitRows:
        training, in_sections = split == "train", split == "predict"
        return _rows_class(spec)(examples, spec, training, in_sections)

    def for_decoding(self, examples: Sequence[Tagged], split: Split) -> Sequence[Tagged]:
        """In scoring, a file's division into words is part of the answer, so it is hidden."""
        return examples if split == "predict" else [replace(x, words=None) for x in examples]

    def marked_spans(self, row: Row) -> list[Chunk]:
        at = row.target_positions.tolist()
        chunks = _rows_class(self.spec).chunks_in(row, Scheme(self.spec.labels))
        return [(at[start], at[end - 1] + 1, kind) for start, end, kind in chunks]
