"""The DataModule of question answering. A row is a question with one window of its passage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from lit_bert.config.groups import check_choice, check_range
from lit_bert.data.batch import Row
from lit_bert.data.io.source import Source
from lit_bert.data.splits import Split
from lit_bert.data.statistics import ExampleSummary
from lit_bert.data.tokenization.alignment import Passage, UnitEncoder
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.data.tokenization.units import Units
from lit_bert.errors import UserError
from lit_bert.packed import IGNORE
from lit_bert.storage import from_stored
from lit_bert.tasks.span.readers import Question, QuestionLayout, as_question, stream_questions
from lit_bert.training.datamodule import TaskData
from lit_bert.training.spec import Details, Schema, Spec

NOT_PASSAGE = -1  # In `Row.sources`.
ANSWERABLE, UNANSWERABLE = 0, 1
START, END = 0, 1  # The values of `Row.targets`.

_STRIDE = 128
_LONGEST_QUESTION = 64
_TRAINING_WINDOWS = 4  # Bounds a batch's memory, however long a passage is.
_SECTION = 16_384  # Tokens. A longer passage is predicted section by section, for the same reason.
_SAMPLED_ANSWERS = 1000
_MISALIGNED = 0.05  # If more answers start or end inside a token, passages are cut into units.


@dataclass(kw_only=True)
class SpanRow(Row):
    passage: Passage
    further_sections: Callable[[], Iterator[Row]]


def _passages(
    questions: Sequence[Question], tokenizer: Tokenizer, units: Units | None
) -> dict[str, Passage]:
    contexts = [question.context for question in questions]
    if units is None:
        return Passage.encode(contexts, tokenizer)
    encoder = UnitEncoder(units, tokenizer)
    return {text: Passage.by_units(text, encoder) for text in dict.fromkeys(contexts)}


def _find_units(questions: Sequence[Question], tokenizer: Tokenizer) -> Units | None:
    """The units that the answers need, if the tokenizer's own tokens are too coarse for them."""
    answers = [(each.context, each.span) for each in questions if each.span]
    sample = answers[:: 1 + len(answers) // _SAMPLED_ANSWERS]
    passages, misaligned = Passage.encode([text for text, _ in sample], tokenizer), 0
    for text, (start, end) in sample:
        if tokens := passages[text].tokens_of((start, end)):
            first, last = passages[text].characters_of(*tokens)
            misaligned += first < start or end < last
    if misaligned <= _MISALIGNED * len(sample):
        return None
    return Units().fitted_to((text, [span]) for text, span in answers)


class SpanRows:
    def __init__(
        self,
        questions: Sequence[Question],
        spec: Spec,
        stride: int,
        training: bool,
        in_sections: bool = False,
    ) -> None:
        self.in_sections = in_sections
        self.tokenizer = tokenizer = spec.tokenizer
        self.stride = stride
        self.training = training
        # GPT-2 closes a row with nothing, and "no answer" needs a token of its own.
        self.closer = np.array([] if tokenizer.opener else [tokenizer.blank_id], np.int32)
        self.room = tokenizer.room(spec.max_length - len(self.closer), 2)
        self.units = SpanDetails.of(spec).passage_units
        passages = _passages(questions, tokenizer, self.units)
        asked = tokenizer.encode([each.question for each in questions], _LONGEST_QUESTION + 1)
        self.items: list[tuple[Ids, Passage, Span | None, int]] = []
        self.longest_question = longest = min(_LONGEST_QUESTION, self.room // 2)
        self.truncated = sum(len(ids) > longest for ids in asked)
        for question, ids in zip(questions, asked, strict=True):
            passage = passages[question.context]
            answer = question.span and passage.tokens_of(question.span)
            label = UNANSWERABLE if question.answers == () else ANSWERABLE if answer else IGNORE
            if label != IGNORE or not training:
                self.items.append((ids[:longest], passage, answer, label))
        if training and not self.items:
            raise UserError("no answer is in its passage")

    def __len__(self) -> int:
        return len(self.items)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        question, passage, answer, _ = self.items[index]
        size = self.room - len(question)
        step = min(self.stride, max(1, size // 2))
        starts = list(range(0, max(0, len(passage.ids) - size) + step, step))
        if self.training and len(starts) > _TRAINING_WINDOWS:
            # Those with the answer's ends come first, and the rest are drawn.
            needed = {starts[min(at // step, len(starts) - 1)] for at in answer or ()}
            drawn = [int(start) for start in random.permutation(starts) if start not in needed]
            starts = sorted([*needed, *drawn][:_TRAINING_WINDOWS])
        count = _SECTION // size + 1 if self.in_sections else len(starts)
        first, *others = (starts[at : at + count] for at in range(0, len(starts), count))
        section = partial(self._section, index, size)
        further = partial(map, section, others)
        return SpanRow(**vars(section(first)), passage=passage, further_sections=further)

    def _section(self, index: int, size: int, starts: list[int]) -> Row:
        """The first window's row, with the others in `more`."""
        question, passage, answer, label = self.items[index]
        first, *others = (self._window(question, passage, answer, at, size) for at in starts)
        return replace(first, more=others, label=label)

    def _window(
        self, question: Ids, passage: Passage, answer: Span | None, start: int, size: int
    ) -> Row:
        ids, segments, text = self.tokenizer.join(question, passage.ids[start : start + size])
        ids, segments = np.append(ids, self.closer), np.append(segments, self.closer * 0)
        positions, sources = text[len(question) :], np.full(len(ids), NOT_PASSAGE)
        sources[positions] = start + np.arange(len(positions))
        edges = [(at - start, edge) for at, edge in zip(answer or (), (START, END), strict=False)]
        held = np.array([each for each in edges if 0 <= each[0] < size], np.int32).reshape(-1, 2)
        places, targets = positions[held[:, 0]], held[:, 1]
        return Row(ids, segments, target_positions=places, targets=targets, sources=sources)


@dataclass(frozen=True)
class SpanDetails(Details):
    stride: int | None = None
    unanswerable: bool = False  # Whether some training questions had no answer.
    longest_answer: int = 0  # In tokens. 99% of the training answers are no longer.
    units: Mapping[str, Any] | None = None  # The fields of `Units`, if passages are cut into them.

    @property
    def passage_units(self) -> Units | None:
        return None if self.units is None else from_stored(Units, self.units)


class SpanData(TaskData[Question]):
    default_max_length = 384
    input_names = ("question", "context")

    def __init__(
        self, *, stride: int | None = None, layout: QuestionLayout | None = None, **kwargs: Any
    ) -> None:
        """The input files, and how they become batches.

        Args:
            stride: The number of tokens that a passage's windows advance by, up to half a window.
                By default the stride that the model was trained with, or else 128.
            layout: The layout of the files. By default it is detected.
        """
        super().__init__(**kwargs)
        check_range("--data.stride", stride, at_least=1)
        check_choice("--data.layout", layout, (*get_args(QuestionLayout), None))
        self.stride = stride
        self.layout = layout

    def read(self, source: Source, split: Split) -> Iterator[Question]:
        return stream_questions(source, labelled=split != "predict", layout=self.layout)

    def parse(self, item: Any) -> Question:
        if isinstance(item, list | tuple) and len(item) == 2:
            item = {"question": item[0], "context": item[1]}
        if not isinstance(item, dict):
            raise UserError(f"an input must be a question and its context, not {item!r}")
        return as_question(item, labelled=False)[0]

    def texts(self, example: Question) -> Sequence[str]:
        return example.question, example.context

    def summarize(self, example: Question) -> ExampleSummary:
        labels = () if example.answers is None else [self.label_names()[not example.answers]]
        return ExampleSummary(self.texts(example), labels, passage=example.context)

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        questions = self.examples("train")
        answers = [question.answers[0] for question in questions if question.answers]
        if units := _find_units(questions, tokenizer):
            encoder = UnitEncoder(units, tokenizer)
            lengths = [len(Passage.by_units(answer, encoder).ids) for answer in answers]
        else:
            lengths = list(map(len, tokenizer.encode(answers)))
        details = {
            "stride": self.stride,
            "unanswerable": any(question.answers == () for question in questions),
            "longest_answer": int(np.percentile([0, *lengths], 99, method="higher")),
            "units": units and units.to_plain(),
        }
        return Schema(details=details)

    def label_names(self) -> Sequence[str]:
        return "answerable", "unanswerable"

    def make_rows(self, examples: Sequence[Question], spec: Spec, split: Split) -> SpanRows:
        stride = self.stride or SpanDetails.of(spec).stride or _STRIDE
        return SpanRows(examples, spec, stride, split == "train", in_sections=split == "predict")

    def marked_spans(self, row: Row) -> list[tuple[int, int, str]]:
        at = row.target_positions.tolist()
        return [(at[0], at[-1] + 1, "answer")] if at else []
