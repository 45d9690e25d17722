"""Tokenizes documents into a corpus, and cuts it into windows that each fill one sequence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lit_bert.data.corpus.documents import Document
from lit_bert.data.corpus.units import UnitFinder, mark_units
from lit_bert.data.objectives.masking import Marks, Unit
from lit_bert.data.tokenization.chinese import SPACE_IN_CHINESE, UNSPACED_CHARACTER
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.data.tokenization.tokens import Int64Array, Tokens, bounds_of, in_batches
from lit_bert.errors import UserError

_BATCH = 500_000  # Characters per batch. Each needs about 200 bytes while it is tokenized.

WindowSpans = NDArray[np.int64]  # [windows, 2]: the start and end of each window.

UNKNOWN = "UNKNOWN"


@dataclass
class TokenizedDocuments:
    """The starts leave out texts that have no tokens, such as a line of zero-width spaces."""

    tokens: Ids
    marks: Marks
    sentence_starts: Int64Array
    document_starts: Int64Array


@dataclass
class DocumentTokenizer:
    tokenizer: Tokenizer
    finder: UnitFinder | None = None
    joins_lines: bool = False  # Treat each document as one text, including its line breaks.
    segmented: bool = False  # Remove the spaces between Chinese words, which a finder does itself.

    def cache_key(self) -> list[object]:
        """Everything that affects the result, apart from the documents."""
        jieba = [version("rjieba")] if self.tokenizer.settings.uses_jieba else []
        units = self.finder and self.finder.cache_key()
        segmented = ["segmented"] if self.segmented else []
        return [self.tokenizer.to_json(), units, self.joins_lines, *jieba, *segmented]

    def __call__(self, documents: Iterable[Document]) -> TokenizedDocuments:
        # Tokenize line by line if the result is the same, because a whole book takes gigabytes.
        at_once = self.joins_lines and not self.tokenizer.isolates_lines
        documents = [["\n".join(each)] if at_once else each for each in documents]
        batches = in_batches(self._with_gaps(documents), lambda each: len(each[1]), _BATCH)
        ids, marks, lengths = map(np.concatenate, zip(*map(self._encode, batches), strict=True))
        sentences = bounds_of(lengths)
        firsts = sentences[bounds_of(list(map(len, documents)))]
        return TokenizedDocuments(ids, marks, np.unique(sentences)[:-1], np.unique(firsts)[:-1])

    def _with_gaps(self, documents: Iterable[Document]) -> Iterator[tuple[str, str]]:
        """Pair each sentence with the whitespace before it, which byte-level BPE needs."""
        keeps_spaces = self.tokenizer.keeps_spaces
        for document in documents:
            for index, text in enumerate(document):
                if index == 0:
                    yield "", text
                elif self.joins_lines:
                    yield "\n", text
                else:
                    yield (" " if keeps_spaces and not UNSPACED_CHARACTER.match(text) else ""), text

    def _encode(self, sentences: Sequence[tuple[str, str]]) -> tuple[Ids, Marks, Int64Array]:
        if self.finder is None:
            if self.segmented:
                sentences = [(gap, SPACE_IN_CHINESE.sub("", text)) for gap, text in sentences]
            tokens = Tokens([gap + text for gap, text in sentences], self.tokenizer)
            marks = np.full(tokens.bounds[-1], Unit.TOKEN, np.uint8)
        else:
            units = [self.finder.find(text).with_prefix(gap) for gap, text in sentences]
            tokens = Tokens([each.text for each in units], self.tokenizer)
            marks = mark_units(units, tokens)
        return tokens.ids(), marks, np.diff(tokens.bounds)


def count_kinds(tokenized: TokenizedDocuments, tokenizer: Tokenizer) -> Counter[str]:
    """Count the tokens by the name of their `Unit` mark, and the unknown tokens as `UNKNOWN`."""
    counts = Counter({unit.name: int((tokenized.marks == unit).sum()) for unit in Unit})
    counts[UNKNOWN] = int((tokenized.tokens == tokenizer.special_ids.get("unk_token", -1)).sum())
    return counts


class Corpus:
    """Flat arrays of token ids and unit marks, and where sentences and documents start.

    Both arrays of starts have the total number of tokens as their last item.
    """

    def __init__(
        self,
        documents: Sequence[Document],
        tokenizer: Tokenizer,
        finder: UnitFinder | None = None,
        joins_lines: bool = False,
        segmented: bool = False,
    ) -> None:
        tokenized = DocumentTokenizer(tokenizer, finder, joins_lines, segmented)(documents)
        self.tokens, self.marks = tokenized.tokens, tokenized.marks
        self.sentence_starts = np.append(tokenized.sentence_starts, len(self.tokens))
        self.document_starts = np.append(tokenized.document_starts, len(self.tokens))
        self.counts = count_kinds(tokenized, tokenizer)
        self.require_tokens()

    def require_tokens(self) -> None:
        if len(self.tokens) == 0:
            raise UserError("the text has no tokens")

    @property
    def documents(self) -> int:
        return len(self.document_starts) - 1

    def document_around(self, offset: int) -> Span:
        index = np.searchsorted(self.document_starts, offset, side="right")
        return int(self.document_starts[index - 1]), int(self.document_starts[index])

    def sentence_start(self, offset: int) -> int:
        return int(self.sentence_starts[np.searchsorted(self.sentence_starts, offset, "right") - 1])

    def unit_start(self, offset: int) -> int:
        while offset < len(self.marks) and self.marks[offset] == Unit.CONTINUES:
            offset -= 1
        return offset

    def last_break(self, start: int, limit: int, whole_sentences: bool = False) -> int:
        """Find the last end of a sentence, or else of a unit, up to `limit`. Else use `limit`."""
        if whole_sentences and (end := self.sentence_start(limit)) > start:
            return end
        return end if (end := self.unit_start(limit)) > start else limit

    def nearest_break(self, start: int, wanted: int, limit: int, whole_sentences: bool) -> int:
        """Like `last_break`, but find the break closest to `wanted`, on either side of it."""
        ends = self.sentence_starts
        ends = ends[slice(*np.searchsorted(ends, [start, limit], "right"))]
        if not (whole_sentences and len(ends)):
            inside = start + 1 + np.flatnonzero(self.marks[start + 1 : limit + 1])
            ends = np.append(inside, ends)
        return int(ends[np.abs(ends - wanted).argmin()]) if len(ends) else limit

    def windows(self, size: int, shortest: int = 1, whole_sentences: bool = False) -> WindowSpans:
        """Cut each document into windows of at most `size` tokens, which cover every token.

        A window with fewer than `shortest` tokens is extended back into the previous one.
        """
        return np.fromiter(self._spans(size, shortest, whole_sentences), (np.int64, 2))

    def packed_windows(self, size: int) -> WindowSpans:
        """Pack whole sentences across documents, leaving room for a separator between two."""
        return np.fromiter(self._packed_spans(size), (np.int64, 2))

    def _spans(self, size: int, shortest: int, whole_sentences: bool) -> Iterator[Span]:
        for first, last in pairwise(map(int, self.document_starts)):
            start = first
            while start < last:
                end = self.last_break(start, min(start + size, last), whole_sentences)
                if end - start < shortest:
                    earlier = self.unit_start(max(first, end - shortest))
                    start = earlier if end - earlier <= size else end - shortest
                yield start, end
                start = end

    def _packed_spans(self, size: int) -> Iterator[Span]:
        start, starts = 0, self.document_starts
        separated = starts + np.arange(len(starts))  # The starts with separators counted in.
        while start < len(self.tokens):
            own = int(np.searchsorted(starts, start, "right")) - 1
            reached = int(np.searchsorted(separated, start + own + size, "right")) - 1
            limit = min(start + size - (reached - own), len(self.tokens))
            end = self.last_break(start, limit, whole_sentences=True)
            yield start, end
            start = end
