"""One part of the data, such as `--data.train`: its sources, and the rows that they had to skip."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from lit_bert.data.files import find_files
from lit_bert.data.reading.inputs import Inputs, in_memory, patterns_of
from lit_bert.data.reading.options import ReadOptions
from lit_bert.data.reading.source import BadRow, Source
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

Example = TypeVar("Example")

_SHOWN = 5  # Skipped rows that are named.


class DataPart:
    def __init__(self, inputs: Inputs, option: str, options: ReadOptions, may_skip: bool) -> None:
        self.option, self.may_skip = option, may_skip
        self.options = options if may_skip else replace(options, skip_bad_rows=False)
        self.patterns = patterns_of(inputs, option)
        self.records: Any = inputs if in_memory(inputs) else None
        self.skipped = 0

    @property
    def is_given(self) -> bool:
        return bool(self.patterns) or self.records is not None

    @cached_property
    def sources(self) -> list[Source]:
        if self.records is not None:
            return [Source(self.records, self.options, self.option)]
        return [Source(file, self.options) for file in find_files(self.patterns, self.option)]

    def stream(self, read: Callable[[Source], Iterable[Example]]) -> Iterator[Example]:
        is_empty = True
        try:
            for source in self.sources:
                for example in read(source):
                    is_empty = False
                    yield example
        except BadRow as error:
            raise self._stop(error) from None
        skipped = [f"{at}: {why}" for source in self.sources for at, why in source.skipped.items()]
        self.skipped = 0
        self._count(skipped)
        if is_empty:
            raise UserError(
                f"{self.option}: no text in {', '.join(self.patterns) or 'the records'}"
            )

    def sift(self, examples: list[Example], check: Callable[[Example], object]) -> list[Example]:
        """For faults that show only later, such as a label that the model lacks."""
        kept, skipped = [], []
        for example in examples:
            try:
                check(example)
                kept.append(example)
            except BadRow as error:
                if not self.options.skip_bad_rows:
                    raise self._stop(error) from None
                skipped.append(str(error))
        if not kept:
            raise UserError(f"{self.option}: every row is bad; {skipped[0]}")
        self._count(skipped)
        return kept

    def _stop(self, error: BadRow) -> UserError:
        return UserError(f"{error}" + " (--data.skip_bad_rows true skips it)" * self.may_skip)

    def _count(self, skipped: list[str]) -> None:
        self.skipped += len(skipped)
        if skipped:
            rows = "\n  ".join(skipped[:_SHOWN] + ["..."] * (len(skipped) > _SHOWN))
            log.warning("Warning: %s: skipped %s bad rows.\n  %s", self.option, len(skipped), rows)
