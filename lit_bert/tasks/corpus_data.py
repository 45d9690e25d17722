"""What the tasks that learn from plain text share."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_bert.data.batch import Rows
from lit_bert.data.corpus import Corpus
from lit_bert.data.documents import Document, read_documents
from lit_bert.data.files import read_lines
from lit_bert.data.objective import Pretraining
from lit_bert.errors import UserError
from lit_bert.options import as_group
from lit_bert.tasks.datamodule import Part, TaskData

log = logging.getLogger(__name__)


class CorpusData(TaskData[Document]):
    def __init__(self, *, pretraining: Pretraining = Pretraining(), **kwargs: Any) -> None:
        """The input files, and how they become batches.

        Args:
            pretraining: The objective and the optimiser.
        """
        super().__init__(**kwargs)
        self.pretraining = as_group(Pretraining, pretraining)
        self.optimization = self.pretraining.optimizer
        self.variant_max_length = self.pretraining.max_length

    def read(self, path: Path, part: Part) -> list[Document]:
        if part == "predict":
            return [[line] for line in read_lines(path, self.encoding)]
        return read_documents(path, self.encoding)

    def parse(self, item: Any) -> Document:
        if not isinstance(item, str):
            raise UserError(f"an input must be a text, not {item!r}")
        return [item]

    def texts(self, example: Document) -> Sequence[str]:
        return example


def report(part: Part, corpus: Corpus, rows: Rows) -> None:
    counts = (corpus.documents, len(corpus.tokens), len(rows))
    log.info("--data.%s: %s documents, %s tokens, %s rows.", part, *(f"{n:,}" for n in counts))
