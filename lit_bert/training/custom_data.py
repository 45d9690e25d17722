"""The bases of users' DataModules: records become the user's dataclass, and then `TextRow`s."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, Generic

import numpy as np
from numpy.typing import NDArray

from lit_bert.data.batch import FixedRows, Row
from lit_bert.data.io.fields import Fields, fields_of, texts_in
from lit_bert.data.io.records import plain_value
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.splits import Split
from lit_bert.data.statistics import ExampleSummary
from lit_bert.data.tokenization.alignment import Passage, encode_units, truncate
from lit_bert.data.tokenization.chinese import join_words
from lit_bert.data.tokenization.scripts import MARK
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.training.datamodule import Example, TaskData
from lit_bert.training.spec import Schema, Spec, unknown_label

Text = str | Sequence[str]
TokenOffsets = NDArray[Any]  # [tokens, 2]


@dataclass(kw_only=True)
class TextRow(Row):
    """Offsets are those of its last text. They count characters, or in a list of words, words."""

    is_cut: bool
    _positions: NDArray[np.int64] = field(repr=False)
    _offsets: TokenOffsets = field(repr=False)

    def tokens(self, start: int = 0, end: int | None = None) -> list[int]:
        """The positions in the row of the tokens from offset `start` up to `end`."""
        inside = self._offsets[:, 1] > start
        if end is not None:
            inside &= self._offsets[:, 0] < end
        return list(self._positions[inside].tolist())

    def span(self, first: int, last: int) -> tuple[int, int]:
        """The offsets that the tokens from position `first` to `last` cover."""
        covered = self._offsets[(self._positions >= first) & (self._positions <= last)]
        return (int(covered[0, 0]), int(covered[-1, 1])) if len(covered) else (0, 0)

    def mark(self, position: int, target: int) -> None:
        """Puts a token into the loss, with the number that the head should give it."""
        if not 0 <= position < len(self.ids):  # In a batch it would be a token of another row.
            raise IndexError(f"a row of {len(self.ids)} tokens has no position {position}")
        self.target_positions = np.append(self.target_positions, position)
        self.targets = np.append(self.targets, np.int32(target))


def encode(texts: Sequence[Text], tokenizer: Tokenizer, max_length: int) -> TextRow:
    whole, offsets = zip(*(_tokens(text, tokenizer, max_length + 1) for text in texts), strict=True)
    room = tokenizer.room(max_length, len(texts))
    kept = truncate(whole, room, tokenizer.settings)
    is_cut = sum(map(len, kept)) < sum(map(len, whole))
    return _row(kept, truncate(offsets, room, tokenizer.settings)[-1], tokenizer, is_cut)


def encode_windows(
    texts: Sequence[Text], tokenizer: Tokenizer, max_length: int, stride: int | None
) -> TextRow:
    """The last text is covered by windows. A text before it may take half of each row."""
    (*firsts, last), offsets = zip(*(_tokens(text, tokenizer) for text in texts), strict=True)
    room = tokenizer.room(max_length, len(texts))
    kept = [ids[: room // 2] for ids in firsts]
    is_cut = sum(map(len, kept)) < sum(map(len, firsts))
    size = room - sum(map(len, kept))
    step = max(1, min(stride or size // 2, size))
    windows = (slice(at, at + size) for at in range(0, max(0, len(last) - size) + step, step))
    first, *others = (_row([*kept, last[w]], offsets[-1][w], tokenizer, is_cut) for w in windows)
    first.more = others
    return first


def _row(texts: list[Ids], offsets: TokenOffsets, tokenizer: Tokenizer, is_cut: bool) -> TextRow:
    ids, segments, positions = tokenizer.join(*texts)
    of_last = positions[len(positions) - len(texts[-1]) :]
    return TextRow(ids, segments, is_cut=is_cut, _positions=of_last, _offsets=offsets)


def _tokens(text: Text, tokenizer: Tokenizer, limit: int | None = None) -> tuple[Ids, TokenOffsets]:
    if isinstance(text, str):
        passage = Passage.encode([text], tokenizer, limit)[text]
        offsets = passage.offsets.copy()
        # Offsets may include a space, or leave out a mark that the tokenizer has stripped.
        are_rough = tokenizer.keeps_spaces or MARK.search(text)
        for token, (start, end) in enumerate(offsets.tolist() if are_rough else ()):
            if text[start:end].strip():
                offsets[token] = passage.characters_of(token, token)
        return passage.ids, offsets
    if "" in text:
        raise BadRow("one of the words is empty")
    joined, spans = join_words(text)
    # Each with the space before it, which byte-level BPE makes a part of the word.
    spaced = [joined[start:end] for start, end in pairwise([0, *(end for _, end in spans)])]
    pieces = list(encode_units(spaced, tokenizer))
    words = np.repeat(np.arange(len(pieces)), list(map(len, pieces)))
    return np.array([x for ids in pieces for x in ids], np.int32), np.stack([words, words + 1], 1)


@dataclass
class Item(Generic[Example]):
    """The user's example, and what we keep beside it."""

    example: Example
    where: str
    labels: Sequence[str] = ()
    row: Any = None


def _is_blank(value: object) -> bool:
    return value == [] or (isinstance(value, str) and not value.strip())


class CustomData(TaskData[Item[Example]]):
    example_class: ClassVar[type]

    @property
    def _fields(self) -> Fields:
        return fields_of(self.example_class)

    @property
    def input_names(self) -> Sequence[str]:  # type: ignore[override]
        return self._fields.inputs

    @abstractmethod
    def complete(self, item: Item[Example], labelled: bool) -> Item[Example]:
        """Adds what the user's code must say before there is a model. It may raise `BadRow`."""

    def read(self, source: Source, split: Split) -> Iterator[Item[Example]]:
        blank: set[str] | None = None
        for line, example in self._fields.read(source, labelled=split != "predict"):
            names = self._fields.inputs if blank is None else blank
            blank = {name for name in names if _is_blank(getattr(example, name))}
            try:
                yield self.complete(Item(example, source.where(line)), split != "predict")
            except BadRow as error:
                source.reject(source.where(line), str(error))
        if blank:
            source.warn(f"{source} has no {' or '.join(sorted(blank))} in any row.")

    def parse(self, item: Any) -> Item[Example]:
        inputs, where = self._fields.inputs, f"{item!r:.60}"
        if isinstance(item, self._fields.kind):
            example: Any = item
            return self.complete(Item(example, where), labelled=False)
        if not isinstance(item, dict):
            values = [item] if len(inputs) == 1 else item
            if not isinstance(values, list | tuple) or len(values) != len(inputs):
                raise UserError(f"an input must have {', '.join(inputs)}, and {where} does not")
            item = dict(zip(inputs, values, strict=True))
        example = self._fields.make(plain_value(item), False, None)
        return self.complete(Item(example, where), labelled=False)

    def texts(self, item: Item[Example]) -> Sequence[str]:
        return texts_in(item.example)

    def summarize(self, item: Item[Example]) -> ExampleSummary:
        return ExampleSummary(self.input_texts(item.example), item.labels)

    def for_decoding(self, examples: Sequence[Item[Example]], split: Split) -> list[Example]:
        return [item.example for item in examples]

    def input_texts(self, example: Example) -> Sequence[str]:
        values = [getattr(example, name) for name in self._fields.inputs]
        return [" ".join(texts_in(value)) or str(value) for value in values]

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        return Schema(details={"options": {}})


class EncoderData(CustomData[Example]):
    # What the user writes

    @abstractmethod
    def row(self, example: Example) -> TextRow:
        """What the model reads, with the answer if the example has one. It may raise `BadRow`."""

    def labels_of(self, example: Example) -> Iterable[str | None]:
        """The classes that an example has. Those of the training data become the task's labels."""
        return ()

    # What the user can use

    def encode(self, text: Text, second: Text | None = None) -> TextRow:
        """One text or a pair, each a string or a list of words, cut to fit a row."""
        texts = [text] if second is None else [text, second]
        return encode(texts, self.spec.tokenizer, self.spec.max_length)

    def encode_windows(
        self, text: Text, second: Text | None = None, *, stride: int | None = None
    ) -> TextRow:
        """Like `encode`, but the rest of a long last text goes into further rows, in `more`."""
        texts = [text] if second is None else [text, second]
        return encode_windows(texts, self.spec.tokenizer, self.spec.max_length, stride)

    def label_id(self, label: str) -> int:
        """The label's index among the task's labels."""
        if label not in self.spec.labels:
            raise BadRow(unknown_label(label, self.spec.labels))
        return self.spec.labels.index(label)

    # What lit_bert calls

    def complete(self, item: Item[Example], labelled: bool) -> Item[Example]:
        item.labels = sorted({x for x in self.labels_of(item.example) if x is not None}, key=str)
        if odd := [label for label in item.labels if not isinstance(label, str)]:
            raise UserError(f"labels_of must give texts, and gave {odd[0]!r} for {item.where}")
        return item

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        labels = {label for item in self.examples("train") for label in item.labels}
        return replace(super().find_schema(tokenizer), labels=tuple(sorted(labels)))

    def row_check(self, spec: Spec) -> Callable[[Item[Example]], TextRow]:
        return self._row_of

    def make_rows(self, examples: Sequence[Item[Example]], spec: Spec, split: Split) -> FixedRows:
        return FixedRows(map(self._row_of, examples))

    def _row_of(self, item: Item[Example]) -> TextRow:
        """The row is kept with its example, because the check and the batches both need it."""
        if item.row is None:
            try:
                item.row = self.row(item.example)
            except BadRow as error:
                raise BadRow(f"{item.where}: {error}") from None
        row: TextRow = item.row
        if row.values is not None:
            row.values = np.asarray(row.values, float)
            row.label = max(row.label, 0)  # Only a row with a label counts in a loss per row.
        return row

    def truncated(self, rows: list[Any]) -> int:
        return sum(any(each.is_cut for each in (row, *row.more)) for row in rows)

    def marked_spans(self, row: Row) -> list[tuple[int, int, str]]:
        names, marks = dict(enumerate(self.spec.labels)), dict[int, list[str]]()
        for at, target in zip(row.target_positions.tolist(), row.targets.tolist(), strict=True):
            marks.setdefault(at, []).append(names.get(target, str(target)))
        return [(at, at + 1, ", ".join(marks[at])) for at in sorted(marks)]
