"""The DataModule of classification: labelled texts and pairs become rows."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from lit_bert.config.groups import check_choice
from lit_bert.data.batch import Row
from lit_bert.data.io.columns import Columns, as_names
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.splits import Split
from lit_bert.data.statistics import ExampleSummary
from lit_bert.data.tokenization.alignment import encode_to_truncate, encode_whole, truncate
from lit_bert.data.tokenization.long_texts import LongTexts, keep_ends, windows_over
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.tasks.classify.problems import (
    Problem,
    as_whole_number,
    find_labels,
    find_problem,
    labels_of,
    value_of,
    warn_of_missing_scores,
    without_labels,
)
from lit_bert.tasks.classify.readers import ClassifyLayout, TextReader
from lit_bert.tasks.classify.readers.request import ReadRequest
from lit_bert.training.datamodule import TaskData
from lit_bert.training.spec import Details, Schema, Spec, unknown_label

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassifyDetails(Details):
    problem: Problem = "single_label"
    mean: float = 0.0  # Of the training values, in regression.
    std: float = 1.0
    whole_files: bool = False  # Whether each training text was a file.


def problem_of(schema: Schema) -> Problem:
    return ClassifyDetails.of(schema).problem


class LabelReader:
    """Gives an example's labels as a model's numbers, and refuses one that does not suit it."""

    def __init__(self, schema: Schema, quiet: bool = False) -> None:
        self.schema = schema
        self.problem = problem_of(schema)
        self.quiet = quiet
        self.numbers = {label: index for index, label in enumerate(schema.labels)}
        self._labels = set(schema.labels)
        self._spellings = {as_whole_number(label): label for label in schema.labels}

    def __call__(self, example: LabelledText) -> Sequence[float] | None:
        paired, texts = self.schema.paired, len(example.texts)
        if paired is not None and paired != (texts == 2):
            wanted = "a pair of texts" if paired else "one text"
            raise BadRow(f"{example.where}: the model takes {wanted}, not {texts}")
        if example.label is None:
            return None
        if self.problem == "regression":
            return [value_of(example)]
        return [self._number(name, example) for name in self.names(example)]

    def names(self, example: LabelledText) -> list[str]:
        """The example's labels, with 1 and 1.0 spelled as the model spells them."""
        return [
            name if name in self._labels else self._spellings.get(as_whole_number(name), name)
            for name in labels_of(example, self.problem)
        ]

    def _number(self, name: str, example: LabelledText) -> int:
        """A model from the hub may have the label POSITIVE where its data has 1 or positive."""
        labels, is_foreign = self.schema.labels, self.schema.paired is None
        if name not in self.numbers and is_foreign:
            alike = [i for i, label in enumerate(labels) if label.casefold() == name.casefold()]
            if not any(label.isdigit() for label in labels):
                alike += [i for i in range(len(labels)) if str(i) == name]
            if alike:
                if not self.quiet:
                    log.info("Taking the label %r as the model's %r.", name, labels[alike[0]])
                self.numbers[name] = alike[0]
        if name not in self.numbers:
            raise BadRow(f"{example.where}: {unknown_label(name, labels)}")
        return self.numbers[name]


@dataclass(kw_only=True)
class WindowedRow(Row):
    """The first window of an example that does not fit in one row."""

    texts: Sequence[Ids]  # Whole.
    sizes: Sequence[int]  # Each text's tokens in a window.


class ClassifyRows:
    def __init__(self, examples: Sequence[LabelledText], spec: Spec, read: LabelReader) -> None:
        self.spec = spec
        self.problem = problem_of(spec)
        counts = {len(example.texts) for example in examples}
        self.room = {count: spec.tokenizer.room(spec.max_length, count) for count in counts}
        self.labels = list(map(read, examples))
        texts = [example.texts for example in examples]
        if spec.long_texts == "start":
            self.texts = encode_to_truncate(texts, spec.tokenizer, spec.max_length)
        else:
            self.texts = encode_whole(texts, spec.tokenizer)
        self.truncated = 0 if spec.long_texts == "windows" else sum(map(self._is_long, self.texts))

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def label_counts(self) -> Counter[float]:
        return Counter(label for labels in self.labels for label in labels or ())

    @cached_property
    def labelled(self) -> int:
        return len(self.labels) - self.labels.count(None)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        row, label = self._unlabelled(self.texts[index]), self.labels[index]
        if label is None:
            return row
        if self.problem == "single_label":
            row.label = int(label[0])
        elif self.problem == "regression":
            row.label, row.values = 0, np.array(label)
        else:
            flags = np.isin(np.arange(len(self.spec.labels)), label)
            row.label, row.values = 0, flags.astype(float)
        return row

    def _is_long(self, texts: Sequence[Ids]) -> bool:
        return sum(map(len, texts)) > self.room[len(texts)]

    def _unlabelled(self, texts: Sequence[Ids]) -> Row:
        kept = truncate(texts, self.room[len(texts)], self.spec.tokenizer.settings)
        if self.spec.long_texts == "start" or not self._is_long(texts):
            return self._joined(kept)
        sizes = list(map(len, kept))
        if self.spec.long_texts == "ends":
            return self._joined(list(map(keep_ends, texts, sizes)))
        first, *more = map(self._joined, windows_over(texts, sizes))
        return WindowedRow(first.ids, first.segments, more=more, texts=texts, sizes=sizes)

    def _joined(self, texts: Sequence[Ids]) -> Row:
        ids, segments, _ = self.spec.tokenizer.join(*texts)
        return Row(ids, segments)


def long_texts_advice(chosen: LongTexts) -> str:
    choices = "windows" if chosen == "ends" else "ends or windows"
    return f"see --data.max_length, or set --data.long_texts {choices}"


def parse_texts(item: Any) -> LabelledText:
    texts = (item,) if isinstance(item, str) else item
    are_texts = isinstance(texts, list | tuple) and all(isinstance(x, str) for x in texts)
    if not (are_texts and len(texts) in (1, 2)):
        raise UserError(f"an input must be a text or a pair of texts, not {item!r}")
    return LabelledText(tuple(texts), where=repr(item))


class ClassifyData(TaskData[LabelledText]):
    takes_teachers_labels = True

    def __init__(
        self,
        *,
        text_columns: str | int | list[str | int] | None = None,
        label_column: str | int | list[str | int] | None = None,
        problem: Problem | None = None,
        layout: ClassifyLayout | None = None,
        drop_labels: str | int | list[str | int | float] | None = None,
        long_texts: LongTexts | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            text_columns: The text column, or a list of two, by name or by number from 1. By
                default they are found by their usual names or by their content.
            label_column: The label column, by name or number. For multi-label data, a list of
                0/1 columns.
            problem: The kind of labels. By default it is detected from the training data.
            layout: The layout of the files. By default it is detected.
            drop_labels: Leaves out the rows that have one of these labels, such as '["-", -1]'.
            long_texts: What is read of a text that is longer than `max_length`: its `start`, its
                two `ends`, or all of it in `windows`. By default the model's own, or else `start`.
        """
        super().__init__(**kwargs)
        texts, labels = as_names(text_columns), as_names(label_column)
        if len(texts) > 2:
            raise UserError(f"--data.text_columns takes one or two columns, not {len(texts)}")
        check_choice("--data.problem", problem, (*get_args(Problem), None))
        check_choice("--data.long_texts", long_texts, (*get_args(LongTexts), None))
        self.columns = Columns(texts, next(iter(labels), None), labels if len(labels) > 1 else [])
        self.problem = problem
        self.drop_labels = as_names(drop_labels)
        self.long_texts = long_texts
        self._reader = TextReader(layout)
        self._label_reader = LabelReader(self.schema)

    def read(self, source: Source, split: Split) -> Iterator[LabelledText]:
        problem = self.problem or self.schema.details.get("problem")
        known, whole_files = self.schema.labels, ClassifyDetails.of(self.schema).whole_files
        request = ReadRequest(self.columns, known, split != "predict", problem, whole_files)
        return self._reader.read(source, self.splits[split], split, request)

    def load(self, split: Split) -> Sequence[LabelledText]:
        examples = super().load(split)
        if split == "predict" or not self.drop_labels:
            return examples
        if not (kept := without_labels(examples, self.drop_labels)):
            raise UserError(f"--data.{split}: every row has a label in --data.drop_labels")
        dropped = f"{len(examples) - len(kept):,} of {len(examples):,}"
        log.info("--data.%s: leaving out %s rows (--data.drop_labels).", split, dropped)
        return kept

    def reset(self) -> None:
        if self._spec is not None:
            self._reader.folders.clear()
        super().reset()

    def parse(self, item: Any) -> LabelledText:
        return parse_texts(item)

    def texts(self, example: LabelledText) -> Sequence[str]:
        return example.texts

    def is_labelled(self, example: LabelledText) -> bool:
        return example.label is not None

    def summarize(self, example: LabelledText) -> ExampleSummary:
        if example.label is None:
            return ExampleSummary(example.texts)
        if problem_of(self.schema) == "regression":
            return ExampleSummary(example.texts, value=value_of(example))
        return ExampleSummary(example.texts, self._labels_for(self.schema).names(example))

    def row_check(self, spec: Spec) -> LabelReader:
        return self._labels_for(spec)

    def _labels_for(self, schema: Schema) -> LabelReader:
        if self._label_reader.schema is not schema:
            self._label_reader = LabelReader(schema)
        return self._label_reader

    def label_names(self) -> Sequence[str]:
        return self.schema.labels if problem_of(self.schema) == "single_label" else ()

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        examples = self.examples("train")
        problem, paired = self.problem or find_problem(examples), len(examples[0].texts) == 2
        if problem != (self.problem or "single_label"):
            log.info("Taking the labels as %s (--data.problem overrides this).", problem)
        details: dict[str, Any] = {"problem": problem}
        if self._reader.folders.get("train"):
            details["whole_files"] = True
        if problem == "regression":
            examples = self.filter("train", value_of)
            warn_of_missing_scores(examples)
            values = np.array([value_of(example) for example in examples])
            if values.min() == values.max():
                raise UserError(f"--data.train: every row has the value {values[0]:g}")
            scale = {"mean": float(values.mean()), "std": float(values.std())}
            return Schema(labels=("value",), paired=paired, details=details | scale)
        examples = self.filter("train", lambda example: labels_of(example, problem))
        labels = find_labels(examples, problem)
        if not labels:
            raise UserError("--data.train: no row has a label")
        if len(labels) < 2 and problem == "single_label":
            raise UserError(f"--data.train: every row has the label {labels[0]!r}; two are needed")
        return Schema(labels=tuple(labels), paired=paired, details=details)

    def make_rows(self, examples: Sequence[LabelledText], spec: Spec, split: Split) -> ClassifyRows:
        as_chosen = replace(spec, long_texts=self.long_texts or spec.long_texts)
        return ClassifyRows(examples, as_chosen, self.row_check(spec))

    def truncation_advice(self) -> str:
        return long_texts_advice(self.long_texts or self.spec.long_texts)
