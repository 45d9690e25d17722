"""The rows of each objective. Windows are fixed, so epochs are equally long; masks are random."""

import numpy as np

from lit_bert.config.pretraining import Pretraining
from lit_bert.data.batch import Row
from lit_bert.data.corpus.corpus import Corpus, WindowSpans
from lit_bert.data.objectives import pairs
from lit_bert.data.objectives.masking import Marks, Masker, Positions, Unit
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.tokens import Int64Array, bounds_of
from lit_bert.errors import UserError
from lit_bert.packed import IGNORE


class PretrainingRows:
    """Masked LM, with or without a pair objective."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, max_length: int, objective: Pretraining
    ) -> None:
        pairs.check_corpus(corpus, objective.pairs)
        self.corpus, self.tokenizer, self.objective = corpus, tokenizer, objective
        self.masker = Masker(objective.masking, tokenizer)
        has_second_text = objective.pairs != "none" or objective.objective in ("unilm", "mass")
        self.texts = 1 + has_second_text
        self.room = tokenizer.room(max_length, self.texts)
        # Half sentences at a window's ends would reveal the order of its two parts.
        self.whole_sentences = objective.packing == "sentences" or objective.pairs == "sop"
        self.windows = self._cut_windows()
        self.specials = max_length - self.room

    def _cut_windows(self) -> WindowSpans:
        if self.whole_sentences and self.texts == 1:
            return self.corpus.packed_windows(self.room)
        return self.corpus.windows(self.room, self.texts, self.whole_sentences)

    def __len__(self) -> int:
        return len(self.windows)

    @property
    def sizes(self) -> Int64Array:
        """The approximate number of tokens in each row, known before the row is drawn."""
        return np.diff(self.windows)[:, 0] + self.specials

    def draw(self, index: int, random: np.random.Generator) -> Row:
        window, corpus = tuple(self.windows[index].tolist()), self.corpus
        if self.objective.pairs == "nsp":
            spans, label = pairs.draw_next(corpus, window, self.room, self.whole_sentences, random)
        elif self.objective.pairs == "sop":
            spans, label = pairs.draw_order(corpus, window, random)
        else:
            spans, label = [window], IGNORE
        row, candidates, marks = self._join(spans)
        row.label = label
        return self.masker(row, candidates, marks, random)

    def _join(self, spans: list[Span]) -> tuple[Row, Positions, Marks]:
        """Build a row from spans. Also return its text positions and their unit marks."""
        texts = [self.corpus.tokens[start:end] for start, end in spans]
        marks = np.concatenate([self.corpus.marks[start:end] for start, end in spans])
        for first in (0, len(texts[0]))[: len(texts)]:  # A text may start in the middle of a unit.
            marks[first] = marks[first] or Unit.TOKEN
        (start, end), bounds = spans[0], self.corpus.document_starts
        breaks = bounds[slice(*np.searchsorted(bounds, [start + 1, end]))] - start
        if len(breaks):
            texts = [np.insert(texts[0], breaks, self.tokenizer.blank_id)]
        ids, segments, positions = self.tokenizer.join(*texts)
        return Row(ids, segments), np.delete(positions, breaks + np.arange(len(breaks))), marks


class UniLMRows(PretrainingRows):
    """Masked LM under four attention masks. Only bidirectional rows have a pair label."""

    def draw(self, index: int, random: np.random.Generator) -> Row:
        weights = np.cumsum(self.objective.mix.weights())
        kind = np.searchsorted(weights, random.random() * weights[-1], side="right")
        if kind == 0:
            return super().draw(index, random)
        start, end = self.windows[index].tolist()
        cut = pairs.draw_cut(self.corpus, (start, end), random)[0] if kind == 2 else end
        spans = [(start, cut), (cut, end)] if cut < end else [(start, end)]
        row, candidates, marks = self._join(spans)
        row.prefix = int(candidates[cut - start]) if cut < end else 0
        row.right_to_left = bool(kind == 3)
        return self.masker(row, candidates, marks, random)


class ElectraRows(PretrainingRows):
    """Each target has a uniform draw, with which the generator samples its replacement."""

    def draw(self, index: int, random: np.random.Generator) -> Row:
        row = super().draw(index, random)
        row.target_values = random.random((len(row.targets), 1))
        return row


class TwoWayRows(PretrainingRows):
    """ELMo's rows. Nothing is hidden, and each token is predicted from either side."""

    def _cut_windows(self) -> WindowSpans:
        ids, _, text = self.tokenizer.join(self.tokenizer.ordinary_ids[:1])
        if not 0 < text[0] < len(ids) - 1:
            raise UserError("ELMo needs a tokenizer with a token before and after each text")
        return super()._cut_windows()

    def draw(self, index: int, random: np.random.Generator) -> Row:
        start, end = self.windows[index].tolist()
        row, text, _ = self._join([(start, end)])
        row.target_positions, row.targets = text, row.ids[text]
        return row


class MassRows(PretrainingRows):
    """`[CLS] text with a masked span [SEP] that span [SEP]`. The model generates the span."""

    def _cut_windows(self) -> WindowSpans:
        size = max(1, int(self.room / (1 + self.objective.masking.rate)))
        return self.corpus.windows(size, whole_sentences=self.whole_sentences)

    @property
    def sizes(self) -> Int64Array:
        text = np.diff(self.windows)[:, 0]
        span = (text * self.objective.masking.rate).round().astype(np.int64).clip(min=1)
        sizes: Int64Array = np.minimum(text + span, self.room) + self.specials
        return sizes

    def draw(self, index: int, random: np.random.Generator) -> Row:
        corpus, (start, end) = self.corpus, self.windows[index].tolist()
        size = end - start
        length = int(self.objective.masking.rate * size + random.random())
        length = max(1, min(length, self.room - size))
        first = max(start, corpus.unit_start(int(random.integers(start, end - length + 1))))
        limit = min(end, first + self.room - size)
        last = corpus.nearest_break(first, first + length, limit, whole_sentences=False)
        whole, span = corpus.tokens[start:end], corpus.tokens[first:last]
        ids, segments, text = self.tokenizer.join(whole, span)
        generated = np.arange(text[size], len(ids))
        return Row(
            ids=self.masker.hide(ids, text[first - start : last - start], random),
            segments=segments,
            target_positions=generated,
            targets=ids[generated],
            shift=1,
            prefix=int(generated[0]),
            unmasked=ids,
        )


class LMRows:
    """Rows for a causal LM. Windows overlap by one token, so each token is predicted once."""

    def __init__(self, corpus: Corpus, tokenizer: Tokenizer, max_length: int) -> None:
        self.corpus, self.max_length = corpus, max_length
        self.opener = np.array(tokenizer.opener, np.int32)
        self.closer = np.array([] if tokenizer.end_id is None else [tokenizer.end_id], np.int32)
        lengths = np.diff(corpus.document_starts) + len(self.opener) + len(self.closer)
        counts = -(-(lengths - 1) // (max_length - 1))
        documents = np.repeat(np.arange(len(counts)), counts)
        starts = (np.arange(len(documents)) - bounds_of(counts)[documents]) * (max_length - 1)
        self.windows = np.stack([documents, starts], axis=1)
        self.sizes: Int64Array = np.minimum(lengths[documents] - starts, max_length)
        if len(self.windows) == 0:
            raise UserError("no document has two tokens, so there is nothing to predict")

    def __len__(self) -> int:
        return len(self.windows)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        document, start = self.windows[index].tolist()
        first, last = self.corpus.document_starts[document : document + 2]
        text = self.corpus.tokens[first:last][max(0, start - len(self.opener)) :][: self.max_length]
        ids = np.concatenate([self.opener[start:], text, self.closer])[: self.max_length]
        return Row(ids, np.zeros_like(ids), IGNORE, np.arange(1, len(ids)), ids[1:], 1, prefix=0)
