"""A tokenised corpus, and the windows that rows are made from."""

from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from lit_bert.data.chinese import UNSPACED_CHARACTER
from lit_bert.data.documents import Document
from lit_bert.data.masking import Marks, Unit
from lit_bert.data.sentences import Span
from lit_bert.data.tokenizer import Ids, Tokenizer
from lit_bert.data.units import UnitFinder
from lit_bert.errors import UserError


class Corpus:
    """All tokens in one array, their units in another, and where sentences and documents start.

    Both lists of offsets end with the number of tokens.
    """

    def __init__(
        self, documents: Sequence[Document], tokenizer: Tokenizer, finder: UnitFinder | None = None
    ) -> None:
        sentences, marks = _encode(documents, tokenizer, finder)
        lengths = iter(map(len, sentences))
        document_lengths = [sum(islice(lengths, len(document))) for document in documents]
        self.tokens, self.marks = np.concatenate(sentences), marks
        if len(self.tokens) == 0:
            raise UserError("the text has no tokens")
        # `unique` removes what had no token, such as a line of zero-width spaces.
        self.sentence_starts = np.unique(np.cumsum([0, *map(len, sentences)]))
        self.document_starts = np.unique(np.cumsum([0, *document_lengths]))

    @property
    def documents(self) -> int:
        return len(self.document_starts) - 1

    def document_around(self, offset: int) -> Span:
        index = np.searchsorted(self.document_starts, offset, side="right")
        return int(self.document_starts[index - 1]), int(self.document_starts[index])

    def sentence_start(self, offset: int) -> int:
        return int(self.sentence_starts[np.searchsorted(self.sentence_starts, offset, "right") - 1])

    def unit_start(self, offset: int) -> int:
        while offset < len(self.marks) and self.marks[offset] == Unit.GOES_ON:
            offset -= 1
        return offset

    def last_break(self, start: int, limit: int, whole_sentences: bool = False) -> int:
        """Where a text from `start` best ends by `limit`: after a sentence, a unit, or anywhere."""
        if whole_sentences and (end := self.sentence_start(limit)) > start:
            return end
        return end if (end := self.unit_start(limit)) > start else limit

    def nearest_break(self, start: int, wanted: int, limit: int, whole_sentences: bool) -> int:
        """Likewise, but as near to `wanted` as can be, on either side."""
        ends = self.sentence_starts
        ends = ends[slice(*np.searchsorted(ends, [start, limit], "right"))]
        if not (whole_sentences and len(ends)):
            inside = start + 1 + np.flatnonzero(self.marks[start + 1 : limit + 1])
            ends = np.append(inside, ends)
        return int(ends[np.abs(ends - wanted).argmin()]) if len(ends) else limit

    def windows(self, size: int, shortest: int = 1, whole_sentences: bool = False) -> list[Span]:
        """Spans that cover every token and stay within a document.

        One that would be under `shortest` reaches back into the one before.
        """
        spans = []
        for first, last in pairwise(self.document_starts.tolist()):
            start = first
            while start < last:
                end = self.last_break(start, min(start + size, last), whole_sentences)
                if end - start < shortest:
                    earlier = self.unit_start(max(first, end - shortest))
                    start = earlier if end - earlier <= size else end - shortest
                spans.append((start, end))
                start = end
        return spans

    def packed_windows(self, size: int) -> list[Span]:
        """Whole sentences across documents, leaving room for a separator between each two."""
        spans, start, starts = [], 0, self.document_starts
        separated = starts + np.arange(len(starts))  # As if each document ended with one.
        while start < len(self.tokens):
            own = int(np.searchsorted(starts, start, "right")) - 1
            reached = int(np.searchsorted(separated, start + own + size, "right")) - 1
            limit = min(start + size - (reached - own), len(self.tokens))
            spans.append((start, self.last_break(start, limit, whole_sentences=True)))
            start = spans[-1][1]
        return spans


def _encode(
    documents: Sequence[Document], tokenizer: Tokenizer, finder: UnitFinder | None
) -> tuple[list[Ids], Marks]:
    # Byte-level BPE has no word boundary between two sentences unless it is given the space.
    gaps = [
        " " * (index > 0 and tokenizer.keeps_spaces and not UNSPACED_CHARACTER.match(sentence))
        for document in documents
        for index, sentence in enumerate(document)
    ]
    sentences = [sentence for document in documents for sentence in document]
    if finder is None:
        ids = tokenizer.encode([gap + text for gap, text in zip(gaps, sentences, strict=True)])
        return ids, np.full(sum(map(len, ids)), Unit.TOKEN, np.uint8)
    cuts = [finder.cut(text).after(gap) for gap, text in zip(gaps, sentences, strict=True)]
    ids, marks = [], []
    for cut, encoding in zip(cuts, tokenizer.encodings([cut.text for cut in cuts]), strict=True):
        ids.append(np.array(encoding.ids, np.int32))
        marks.append(cut.marks(encoding))
    return ids, np.concatenate(marks)
