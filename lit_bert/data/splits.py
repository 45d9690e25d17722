"""The inputs of one split, such as `--data.train`, and the bad rows that were skipped in them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from lit_bert.data.io.files import Inputs, find_files, in_memory, patterns_of
from lit_bert.data.io.notes import NoteLimit
from lit_bert.data.io.options import ReadOptions
from lit_bert.data.io.source import BadRow, NoGoodRow, Source, every_row_is_bad
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

Example = TypeVar("Example")
Split = Literal["train", "val", "test", "predict"]

SPLITS: tuple[Split, ...] = ("train", "val", "test", "predict")

_SHOWN = 5  # Skipped rows that are named.


class SplitInputs:
    def __init__(self, name: str, inputs: Inputs, options: ReadOptions) -> None:
        self.name = name
        self.option = f"--data.{name}"
        self.may_skip = name != "predict"  # Every input needs its prediction.
        self.options = options if self.may_skip else replace(options, skip_bad_rows=False)
        self.patterns = patterns_of(inputs, self.option)
        self.records: Any = inputs if in_memory(inputs) else None
        self.skipped = 0
        self._note_limit = NoteLimit()

    @property
    def is_given(self) -> bool:
        return bool(self.patterns) or self.records is not None

    @cached_property
    def sources(self) -> list[Source]:
        return self.sources_at(self.patterns)

    def sources_at(self, patterns: list[str]) -> list[Source]:
        if self.records is not None:
            return [Source(self.records, self.options, self.option, self._note_limit)]
        files = find_files(patterns, self.option)
        return [Source(file, self.options, note_limit=self._note_limit) for file in files]

    @cached_property
    def paths(self) -> frozenset[Path]:
        return frozenset(source.path for source in self.sources if source.path)

    def stream(self, read: Callable[[Source], Iterable[Example]]) -> Iterator[Example]:
        is_empty = True
        for source in self.sources:
            has_examples = False
            try:
                for example in read(source):
                    has_examples = True
                    yield example
            except BadRow as error:
                if has_examples or self._is_partly_good(source, read):
                    raise self._stop(error) from None
                raise every_row_is_bad(error) from None
            is_empty = is_empty and not has_examples
        for level, message in self._note_limit.take_summaries():
            log.log(level, "%s", message)
        if is_empty and (skipped := self._unread()):
            raise every_row_is_bad(skipped[0])
        if is_empty:
            place = ", ".join(self.patterns) or "the records"
            raise UserError(f"{self.option}: no text in {place}")
        self._count_unread()

    def _is_partly_good(self, source: Source, read: Callable[[Source], Iterable[Example]]) -> bool:
        """Whether skipping the source's bad rows would leave something to read."""
        bad, has_examples = _try_reading(source, read)
        if has_examples or bad > 1:
            return has_examples
        # Each file may be one example, so the other files decide.
        return any(_try_reading(each, read)[1] for each in self.sources if each is not source)

    def filter(self, examples: Iterable[Example], check: Callable[[Example], Any]) -> list[Example]:
        """Handles faults that show only after reading, such as a label that the model lacks."""
        kept, skipped = [], []
        for example in examples:
            try:
                check(example)
                kept.append(example)
            except BadRow as error:
                skipped.append(str(error))
            if kept and skipped and not self.options.skip_bad_rows:
                raise self._stop(skipped[0])
        if not kept:
            raise every_row_is_bad(skipped[0])
        self._count(skipped)
        return kept

    def skipped_rows(self) -> list[dict[str, str]]:
        """For each source, why each line was skipped. The keys omit the source's name."""
        return [
            {at.removeprefix(source.name): why for at, why in source.skipped.items()}
            for source in self.sources
        ]

    def recall_skipped(self, rows: list[dict[str, str]]) -> None:
        """Reports the `skipped_rows` of an earlier reading of the same content again."""
        for source, skipped in zip(self.sources, rows, strict=True):
            source.skipped = {source.name + at: why for at, why in skipped.items()}
        self._count_unread()

    def _unread(self) -> list[str]:
        return [f"{at}: {why}" for each in self.sources for at, why in each.skipped.items()]

    def _count_unread(self) -> None:
        self.skipped = 0
        self._count(self._unread())

    def _stop(self, error: BadRow | str) -> UserError:
        hint = " (--data.skip_bad_rows true skips it)" if self.may_skip else ""
        return UserError(f"{error}{hint}")

    def _count(self, skipped: list[str]) -> None:
        self.skipped += len(skipped)
        if skipped:
            rows = "\n  ".join([*skipped[:_SHOWN], "..."] if len(skipped) > _SHOWN else skipped)
            log.warning("Warning: %s: skipped %s bad rows.\n  %s", self.option, len(skipped), rows)


def _try_reading(source: Source, read: Callable[[Source], Iterable[Example]]) -> tuple[int, bool]:
    """Return the number of bad rows before the first good one, and whether there may be one."""
    trial = source.for_trial()
    try:
        has_examples = any(True for _ in read(trial))
    except UserError as error:  # After another kind of error, the remaining rows are unknown.
        has_examples = not isinstance(error, NoGoodRow)
    return len(trial.skipped), has_examples
