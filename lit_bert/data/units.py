"""Cuts sentences into the units that are masked whole: words, or entities and phrases."""

import re
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import rjieba
from tokenizers import Encoding

from lit_bert.data.annotated import Annotated
from lit_bert.data.chinese import HAN_CHARACTER, SPACE_IN_CHINESE, UNSPACED_CHARACTER
from lit_bert.data.masking import Marks, Masking, Unit
from lit_bert.data.sentences import Span
from lit_bert.data.terms import Lexicon, read_terms

_NAME_TAGS = {"nr", "nrfg", "nrt", "ns", "nt", "nz"}  # People, places, organisations, other names.


@dataclass
class Cut:
    """A sentence as the tokenizer is to see it, and for each character what its unit is."""

    text: str
    goes_on: bytearray
    kinds: bytearray

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(text, bytearray(len(text)), bytearray(len(text)))

    def after(self, gap: str) -> Self:
        blank = bytearray(len(gap))
        return type(self)(gap + self.text, blank + self.goes_on, blank + self.kinds)

    def add(self, spans: list[Span], kind: Unit) -> None:
        """Spans that overlap each other merge. One that overlaps an earlier call's is left out."""
        for start, end in [(a, b) for a, b in spans if a < b and not any(self.kinds[a:b])]:
            self.goes_on[start + 1 : end] = b"\1" * (end - start - 1)
            self.kinds[start:end] = bytes([kind]) * (end - start)

    def marks(self, encoding: Encoding) -> Marks:
        """A token goes on from the one before if they share a unit, or a word of the tokenizer's.

        In Chinese the tokenizer's words say nothing: they are single characters or whole clauses.
        """
        text = self.text
        solid = np.array([i for i, character in enumerate(text) if not character.isspace()] or [0])
        if not encoding.ids:
            return np.empty(0, np.uint8)
        starts, ends = np.array(encoding.offsets).T
        first = solid[np.searchsorted(solid, starts).clip(max=len(solid) - 1)]  # Past any space.
        last = np.maximum(first, ends - 1)
        units = np.cumsum(~np.frombuffer(self.goes_on, bool))
        spaced = np.ones(len(text), bool)
        spaced[[match.start() for match in UNSPACED_CHARACTER.finditer(text)]] = False

        same_word = (
            (np.diff(np.array(encoding.word_ids)) == 0) & spaced[first[1:]] & spaced[last[:-1]]
        )
        opens = np.flatnonzero(np.r_[True, (units[first[1:]] > units[last[:-1]]) & ~same_word])
        kinds = np.frombuffer(self.kinds, np.uint8)
        marks = np.full(len(starts), Unit.GOES_ON, np.uint8)
        of_token = np.maximum(kinds[first], kinds[last]).clip(min=Unit.TOKEN)
        marks[opens] = np.maximum.reduceat(of_token, opens)
        return marks


class UnitFinder:
    def __init__(self, masking: Masking) -> None:
        self.masking, self.segmenter = masking, rjieba.Jieba()
        if masking.dictionary:
            for term in read_terms(
                masking.dictionary, "--pretraining.masking.dictionary", are_words=True
            ):
                # Raised if need be to what it takes for the word to hold together.
                count = max(term.count or 0, self.segmenter.suggest_freq(term.text))
                self.segmenter.add_word(term.text, count, term.tag)
        self.entities, self.phrases = (
            Lexicon(read_terms(paths, f"--pretraining.masking.{name}")) if paths else None
            for name, paths in (
                ("lexicon", masking.lexicon),
                ("phrase_lexicon", masking.phrase_lexicon),
            )
        )

    def cut(self, sentence: str) -> Cut:
        given = sentence if isinstance(sentence, Annotated) else Annotated(sentence)
        words = None
        if self.masking.segmented:
            given, words = _close_up(given)
        cut = Cut.of(text := str(given))
        if self.masking.unit != "entity":
            cut.add(words or self._chinese_words(text), Unit.TOKEN)
            return cut

        cut.add(given.entities or [], Unit.ENTITY)
        cut.add(given.phrases or [], Unit.PHRASE)
        if self.entities:
            cut.add(self.entities.find(text), Unit.ENTITY)
        if self.phrases:
            cut.add(self.phrases.find(text), Unit.PHRASE)
        if given.entities is None and not self.entities:
            cut.add(self._names(text), Unit.ENTITY)
        if given.phrases is None and not self.phrases:
            cut.add(_chinese(text, words) if words else self._chinese_words(text), Unit.PHRASE)
        return cut

    def _chinese_words(self, text: str) -> list[Span]:
        return _chinese(text, _spans_of(self.segmenter.cut(text)))

    def _names(self, text: str) -> list[Span]:
        tagged = self.segmenter.tag(text)
        spans = zip(_spans_of([word for word, _ in tagged]), tagged, strict=True)
        return _chinese(text, [span for span, (_, tag) in spans if tag in _NAME_TAGS])


def _spans_of(words: list[str]) -> list[Span]:
    return list(pairwise(accumulate(map(len, words), initial=0)))


def _chinese(text: str, words: list[Span]) -> list[Span]:
    """The Chinese ones of more than one character."""
    return [(a, b) for a, b in words if b - a > 1 and HAN_CHARACTER.search(text, a, b)]


def _close_up(sentence: Annotated) -> tuple[Annotated, list[Span]]:
    """Without the spaces that only part Chinese words, and where those words then lie."""
    kept = np.ones(len(sentence), int)
    for match in SPACE_IN_CHINESE.finditer(sentence):
        kept[match.start() : match.end()] = 0
    moved = [0, *np.cumsum(kept).tolist()]

    def move(spans: list[Span] | None) -> list[Span] | None:
        return spans and [(moved[start], moved[end]) for start, end in spans]

    closed = Annotated(SPACE_IN_CHINESE.sub("", sentence))
    closed.entities, closed.phrases = move(sentence.entities), move(sentence.phrases)
    return closed, move([match.span() for match in re.finditer(r"\S+", sentence)]) or []
