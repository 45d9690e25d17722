"""A pretraining corpus: a sentence a line, and a blank line or a new file between documents."""

from collections.abc import Sequence
from itertools import groupby, islice, pairwise
from pathlib import Path

import numpy as np

from lit_bert.data.files import read_lines
from lit_bert.data.tokenizer import Tokenizer

Document = list[str]


def read_documents(path: Path, encoding: str | None = None) -> list[Document]:
    lines = (line.strip() for line in read_lines(path, encoding))
    return [list(sentences) for has_text, sentences in groupby(lines, key=bool) if has_text]


class Corpus:
    """All tokens in one array, with the offsets at which sentences and documents start.

    Both lists of offsets end with the number of tokens.
    """

    def __init__(self, documents: Sequence[Document], tokenizer: Tokenizer) -> None:
        sentences = tokenizer.encode([sentence for document in documents for sentence in document])
        lengths = iter(map(len, sentences))
        document_lengths = [sum(islice(lengths, len(document))) for document in documents]
        self.tokens = np.concatenate(sentences)
        # `unique` removes what had no token, such as a line of zero-width spaces.
        self.sentence_starts = np.unique(np.cumsum([0, *map(len, sentences)]))
        self.document_starts = np.unique(np.cumsum([0, *document_lengths]))

    @property
    def documents(self) -> int:
        return len(self.document_starts) - 1

    def document_around(self, offset: int) -> tuple[int, int]:
        index = np.searchsorted(self.document_starts, offset, side="right")
        return int(self.document_starts[index - 1]), int(self.document_starts[index])

    def windows(self, size: int, shortest: int = 1) -> list[tuple[int, int]]:
        """Spans that cover every token and stay within a document.

        A document's last span reaches back into the one before if it would be under `shortest`.
        """
        bounds = self.document_starts.tolist()
        return [
            (max(first, min(start, end - shortest)), min(start + size, end))
            for first, end in pairwise(bounds)
            for start in range(first, end, size)
        ]
