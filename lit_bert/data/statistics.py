"""Statistics on the examples of any task, and the warnings that they call for."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lit_bert.data.tokenization.alignment import encode_whole
from lit_bert.data.tokenization.tokenizer import Tokenizer

# The fractions from which each fault is serious.
_TRUNCATED, _UNKNOWN, _DUPLICATES, _CONFLICTS, _SEEN, _COMMONEST = 0.1, 0.03, 0.1, 0.01, 0.01, 0.9
_SAMPLE = 500_000  # Characters, where only the fraction of [UNK] is wanted.
_LABELS_SHOWN = 30


@dataclass(frozen=True, slots=True)
class ExampleSummary:
    """What all tasks' examples have in common."""

    texts: Sequence[str]  # What the model reads.
    labels: Sequence[str] = ()
    value: float | None = None
    passage: str | None = None  # A text that other examples are about too.

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(map(str.strip, self.texts))

    @property
    def group(self) -> tuple[str, ...]:
        """Equal for examples that must not be on both sides of a split."""
        return self.key if self.passage is None else (self.passage.strip(),)

    def fingerprint(self) -> bytes:
        """Checkpoints store a digest of these bytes, so their form must not change."""
        return f"Outline{repr(self).removeprefix(type(self).__name__)}".encode()


@dataclass
class Statistics:
    summaries: Sequence[ExampleSummary]
    tokenizer: Tokenizer
    truncated: int
    skipped: int = 0
    training: Sequence[ExampleSummary] | None = None  # If these are for evaluation.
    truncation_advice: str = ""
    unlabelled: Container[int] = ()  # The indices of a student's examples that have no label.

    def lines(self) -> Iterator[tuple[str, str]]:
        lengths, unknown = self._tokens()
        blank = sum(not any(each.key) for each in self.summaries)
        notes = [f"{n:,} {what}" for n, what in ((blank, "blank"), (self.skipped, "skipped")) if n]
        yield "examples", ", ".join([f"{self._examples:,}", *notes])
        if self._labels:
            yield "labels", self._balance()
        if values := [each.value for each in self.summaries if each.value is not None]:
            yield "values", _percentiles(values)
        yield "tokens", _percentiles(lengths)
        yield "truncated", self._with_percentage(self.truncated)
        yield "[UNK]", f"{unknown:.2%} of the tokens"
        copies, conflicts = self._duplicates
        relabelled = f", {conflicts:,} with another label" if conflicts else ""
        yield "duplicates", self._with_percentage(copies) + relabelled
        if self.training is not None:
            yield "in train", self._with_percentage(self._seen)

    def warnings(self) -> Iterator[str]:
        examples, (copies, conflicts) = self._examples, self._duplicates
        if (unknown := self._unknown()) > _UNKNOWN:
            yield f"{unknown:.1%} of the tokens are [UNK]; the tokenizer may not suit this text"
        for count, fraction, fault in (
            (self.truncated, _TRUNCATED, f"are truncated; {self.truncation_advice}"),
            (self._seen, _SEEN, "have a text that is in the training data too"),
            (conflicts, _CONFLICTS, "repeat an earlier text with another label"),
            (copies, _DUPLICATES, "are duplicates"),
        ):
            if count > fraction * examples:
                yield f"{self._with_percentage(count)} examples {fault}"
        for label, count in self._labels.most_common(1) if len(self._labels) > 1 else ():
            if count > _COMMONEST * self._labels.total():
                yield f"{count / self._labels.total():.1%} of the labels are {label!r}"

    @property
    def _examples(self) -> int:
        return len(self.summaries)

    def _tokens(self) -> tuple[ArrayLike, float]:
        return self._measure(self.summaries)

    def _unknown(self) -> float:
        step = 1 + sum(len(text) for each in self.summaries for text in each.texts) // _SAMPLE
        return self._measure(self.summaries[::step])[1]

    @cached_property
    def _labels(self) -> Counter[str]:
        return Counter(label for each in self.summaries for label in each.labels)

    @cached_property
    def _duplicates(self) -> tuple[int, int]:
        """The examples that repeat an earlier one's text, and those of them with another label."""
        firsts, conflicts = dict[tuple[str, ...], ExampleSummary](), 0
        for index, each in enumerate(self.summaries):
            if index not in self.unlabelled:
                first = firsts.setdefault(each.key, each)
                conflicts += (first.labels, first.value) != (each.labels, each.value)
        return len(self.summaries) - len({each.key for each in self.summaries}), conflicts

    @cached_property
    def _seen(self) -> int:
        trained_on = {each.group for each in self.training or ()}
        return sum(each.group in trained_on for each in self.summaries)

    def _measure(self, summaries: Sequence[ExampleSummary]) -> tuple[list[int], float]:
        """Each one's tokens before any are cut, and the fraction of [UNK] among them."""
        unknown_id, lengths, unknown = self.tokenizer.special_ids.get("unk_token", -1), [], 0
        for texts in encode_whole([each.texts for each in summaries], self.tokenizer):
            ids = [token for text in texts for token in text.tolist()]
            lengths.append(len(ids))
            unknown += ids.count(unknown_id)
        return lengths, unknown / max(1, sum(lengths))

    def _balance(self) -> str:
        common, total = self._labels.most_common(), self._labels.total()
        shown = [f"{label} {n:,} ({n / total:.1%})" for label, n in common[:_LABELS_SHOWN]]
        if rare := common[_LABELS_SHOWN:]:
            shown.append(f"and {len(rare):,} more, down to {rare[-1][0]} {rare[-1][1]:,}")
        return ", ".join(shown)

    def _with_percentage(self, count: int) -> str:
        return f"{count:,} ({count / self._examples:.1%})"


def _percentiles(values: ArrayLike) -> str:
    found = np.percentile(np.asarray(values), [0, 50, 90, 95, 99, 100], method="inverted_cdf")
    names = ("min", "median", "90%", "95%", "99%", "max")
    return ", ".join(f"{name} {value:,.7g}" for name, value in zip(names, found, strict=True))
