"""A student's training data, in which only some files have labels."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from lit_bert.data.io.columns import Columns
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.io.table import read_table
from lit_bert.data.splits import Split, SplitInputs
from lit_bert.errors import UserError

Example = TypeVar("Example")


@dataclass(frozen=True)
class StudentReader(Generic[Example]):
    read: Callable[[Source, Split], Iterable[Example]]
    check: Callable[[Example], object]  # It raises `BadRow` for what the teacher cannot take.

    def stream(self, train: SplitInputs, unlabelled: SplitInputs) -> Iterator[Example]:
        if train.is_given:
            yield from train.stream(self._either)
        if unlabelled.is_given:
            yield from unlabelled.stream(lambda source: self._checked(source, "predict"))

    def _either(self, source: Source) -> Iterator[Example]:
        if self._has_only_texts(source):
            source.note(f"{source} has no labels, so the student learns only the teacher's.")
            return self._checked(source, "predict")
        return self._checked(source, "train")

    def _checked(self, source: Source, split: Split) -> Iterator[Example]:
        """With `skip_bad_rows`, the rows that fail the check are skipped and counted later."""
        for example in self.read(source, split):
            try:
                self.check(example)
            except BadRow as error:
                if not source.options.skip_bad_rows:
                    raise UserError(
                        f"{error}. A student has the inputs and the labels of its --model.teacher; "
                        "to ignore a file's labels, give it as --data.unlabelled"
                    ) from None
            yield example

    def _has_only_texts(self, source: Source) -> bool:
        """A file with other labels than the teacher's must not pass for one without any."""
        trial = source.for_trial()
        with suppress(UserError):
            if any(map(self._suits, self.read(trial, "train"))) or not trial.skipped:
                return False
        with suppress(UserError):
            return read_table(source.for_trial(), Columns().is_name, to_predict=True).width == 1
        return False

    def _suits(self, example: Example) -> bool:
        try:
            self.check(example)
        except BadRow:
            return False
        return True
