"""What the tasks that learn from plain text share."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from lit_bert.data.batch import Rows
from lit_bert.data.corpus import Corpus
from lit_bert.data.documents import (
    LAYOUTS,
    Document,
    Layout,
    find_layout,
    stream_documents,
    stream_prompts,
)
from lit_bert.data.objective import Pretraining
from lit_bert.data.reading.source import Source
from lit_bert.errors import UserError
from lit_bert.options import as_group, check_choice
from lit_bert.tasks.datamodule import TaskData
from lit_bert.tasks.examples import Part

log = logging.getLogger(__name__)


class CorpusData(TaskData[Document]):
    splits_sentences = True

    def __init__(
        self,
        *,
        pretraining: Pretraining = Pretraining(),
        layout: Layout | None = None,
        text_column: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            pretraining: The objective and the optimiser.
            layout: What a line of the files is, and what parts documents. Detected by default.
            text_column: In a table or in records, the one with the text. By default it is found.
        """
        super().__init__(**kwargs)
        if layout is not None:
            check_choice("--data.layout", layout, tuple(LAYOUTS))
        self.layout, self.text_column = layout, None if text_column is None else str(text_column)
        self._last_layout: tuple[Part, Layout] | None = None
        self.pretraining = as_group(Pretraining, pretraining)
        self.optimization = self.pretraining.optimizer
        self.variant_max_length = self.pretraining.max_length

    def read(self, source: Source, part: Part) -> Iterator[Document]:
        if part == "predict":
            return ([text] for text in stream_prompts(source, self.text_column))
        alone = len(self.parts[part].sources) == 1
        layout = self.layout or find_layout(source, self.text_column, alone)
        if self._last_layout != (part, layout):  # A corpus may be thousands of like files.
            self._last_layout = part, layout
            source.note(f"{source}{'' if alone else ' and on'}: {LAYOUTS[layout]} (--data.layout).")
        return stream_documents(source, layout, self.text_column, self.splits_sentences)

    def parse(self, item: Any) -> Document:
        if not isinstance(item, str):
            raise UserError(f"an input must be a text, not {item!r}")
        return [item]

    def texts(self, example: Document) -> Sequence[str]:
        return example


def report(part: Part, corpus: Corpus, rows: Rows) -> None:
    counts = (corpus.documents, len(corpus.tokens), len(rows))
    log.info("--data.%s: %s documents, %s tokens, %s rows.", part, *(f"{n:,}" for n in counts))
