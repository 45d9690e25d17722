"""What every reader of labelled texts is told."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from lit_bert.data.io.columns import Columns
from lit_bert.data.io.labelled import LabelledText, examples_in
from lit_bert.data.io.labels import Splitter
from lit_bert.data.io.table import Table


@dataclass(frozen=True)
class ReadRequest:
    columns: Columns
    known_labels: Collection[str]  # The model's labels, if there is a model yet.
    labelled: bool
    problem: str | None
    whole_files: bool = False  # Whether the model learned from a file for each text.

    def examples_in(self, table: Table, split: Splitter | None = None) -> Iterator[LabelledText]:
        return examples_in(
            table, self.columns, self.known_labels, self.labelled, self.problem, split
        )
