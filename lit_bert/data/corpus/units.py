"""Finds the units that are masked whole: words, or entities and phrases."""

import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, lru_cache
from importlib.metadata import version
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import regex
from numpy.typing import NDArray

from lit_bert.config.pretraining import Masking
from lit_bert.data.corpus.documents import Annotated
from lit_bert.data.objectives.masking import Marks, Unit
from lit_bert.data.tokenization.chinese import HAN_CHARACTER, SPACE_IN_CHINESE, UNSPACED_CHARACTER
from lit_bert.data.tokenization.lexicon import Lexicon, LexiconEntry, read_terms
from lit_bert.data.tokenization.scripts import MARK, UNSPACED_LETTER
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.tokens import Tokens, bounds_of, code_points

_NAME_TAGS = {"nr", "nrfg", "nrt", "ns", "nt", "nz"}  # People, places, organisations, other names.
_SPACE = re.compile(r"\s")


@dataclass
class SentenceUnits:
    """A sentence, and for each character its kind of `Unit` and whether it continues one."""

    text: str
    continues: bytearray
    kinds: bytearray

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(text, bytearray(len(text)), bytearray(len(text)))

    def with_prefix(self, gap: str) -> Self:
        blank = bytearray(len(gap))
        return type(self)(gap + self.text, blank + self.continues, blank + self.kinds)

    def add(self, spans: list[Span], kind: Unit) -> None:
        """Add units. Spans that overlap each other merge; those on an earlier unit are dropped."""
        for start, end in [(a, b) for a, b in spans if a < b and not any(self.kinds[a:b])]:
            self.continues[start + 1 : end] = b"\1" * (end - start - 1)
            self.kinds[start:end] = bytes([kind]) * (end - start)


def mark_units(sentences: Sequence[SentenceUnits], tokens: Tokens) -> Marks:
    """Give each token its `Unit` mark.

    A token continues the previous one if both lie in one unit, or in one of the tokenizer's words.
    In Chinese, Japanese and Thai the tokenizer's words are ignored, because they are characters or
    whole clauses. A combining mark still stays with its letter.
    """
    if tokens.bounds[-1] == 0:
        return np.empty(0, np.uint8)
    codes = code_points("".join(each.text for each in sentences))
    continues = np.frombuffer(b"".join(each.continues for each in sentences), bool)
    kinds = np.frombuffer(b"".join(each.kinds for each in sentences), np.uint8)

    # Skip the spaces at the start of a token, but stay inside its sentence.
    non_spaces = np.append(np.flatnonzero(~_matches(_SPACE, codes)), len(codes))
    last_characters = bounds_of([len(each.text) for each in sentences])[:-1]
    last_characters += [max(0, len(each.text.rstrip()) - 1) for each in sentences]
    starts, ends = tokens.spans().T
    first = np.minimum(
        non_spaces[np.searchsorted(non_spaces, starts)],
        last_characters.repeat(np.diff(tokens.bounds)),
    )
    last = np.maximum(first, ends - 1)

    units = np.cumsum(~continues)
    spaced = ~(_matches(UNSPACED_CHARACTER, codes) | _matches(UNSPACED_LETTER, codes))
    same_word = spaced[first[1:]] & spaced[last[:-1]] | _matches(MARK, codes)[first[1:]]
    same_word &= tokens.shares_word()
    unit_starts = np.flatnonzero(np.r_[True, (units[first[1:]] > units[last[:-1]]) & ~same_word])
    marks = np.full(len(starts), Unit.CONTINUES, np.uint8)
    token_kinds = np.maximum(kinds[first], kinds[last]).clip(min=Unit.TOKEN)
    marks[unit_starts] = np.maximum.reduceat(token_kinds, unit_starts)
    return marks


def _matches(
    character: re.Pattern[str] | regex.Pattern[str], codes: NDArray[np.uint32]
) -> NDArray[np.bool_]:
    table = np.bincount(codes).astype(bool)
    distinct = np.flatnonzero(table)
    table[distinct] = [bool(character.match(chr(code))) for code in distinct.tolist()]
    return table[codes]


class UnitFinder:
    """Finds a sentence's units. Its matchers are built lazily, as a cached corpus needs none."""

    def __init__(self, masking: Masking) -> None:
        def terms(name: str, paths: str | list[str] | None) -> list[LexiconEntry]:
            option = f"--pretraining.masking.{name}"
            return read_terms(paths, option, are_words=name == "dictionary") if paths else []

        self.masking = masking
        self.words = terms("dictionary", masking.dictionary)
        self.entity_terms = terms("lexicon", masking.lexicon)
        self.phrase_terms = terms("phrase_lexicon", masking.phrase_lexicon)

    def cache_key(self) -> list[object]:
        """Everything that affects the units that are found."""
        lists = (self.words, self.entity_terms, self.phrase_terms)
        terms = repr([[astuple(term) for term in each] for each in lists])
        versions = [version("rjieba"), version("regex"), UNSPACED_LETTER.pattern]
        return [self.masking.unit == "entity", self.masking.segmented, terms, *versions]

    def __getstate__(self) -> dict[str, object]:
        lazy = ("segmenter", "entities", "phrases")
        return {name: value for name, value in vars(self).items() if name not in lazy}

    @cached_property
    def segmenter(self) -> Any:
        import rjieba  # Importing it loads its dictionary.

        segmenter = rjieba.Jieba()
        for term in self.words:
            # Raise the count if necessary, so that the segmenter keeps the word whole.
            count = max(term.count or 0, segmenter.suggest_freq(term.text))
            segmenter.add_word(term.text, count, term.tag)
        return segmenter

    @cached_property
    def entities(self) -> Lexicon | None:
        return Lexicon(self.entity_terms) if self.entity_terms else None

    @cached_property
    def phrases(self) -> Lexicon | None:
        return Lexicon(self.phrase_terms) if self.phrase_terms else None

    def find(self, sentence: str) -> SentenceUnits:
        given = sentence if isinstance(sentence, Annotated) else Annotated(sentence)
        words = None
        if self.masking.segmented:
            given, words = _remove_word_spaces(given)
        found = SentenceUnits.of(text := str(given))
        if self.masking.unit != "entity":
            if words:
                found.add(words, Unit.TOKEN)
            else:  # This equals `add` on the Chinese words, but avoids a Python loop.
                found.continues[:] = b"".join(map(_continuation_flags, self.segmenter.cut(text)))
            return found

        found.add(given.entities or [], Unit.ENTITY)
        found.add(given.phrases or [], Unit.PHRASE)
        if self.entities:
            found.add(self.entities.find(text), Unit.ENTITY)
        if self.phrases:
            found.add(self.phrases.find(text), Unit.PHRASE)
        if given.entities is None and not self.entities:
            found.add(self._names(text), Unit.ENTITY)
        if given.phrases is None and not self.phrases:
            found.add(_chinese(text, words) if words else self._chinese_words(text), Unit.PHRASE)
        return found

    def _chinese_words(self, text: str) -> list[Span]:
        return _chinese(text, _spans_of(self.segmenter.cut(text)))

    def _names(self, text: str) -> list[Span]:
        tagged = self.segmenter.tag(text)
        spans = zip(_spans_of([word for word, _ in tagged]), tagged, strict=True)
        return _chinese(text, [span for span, (_, tag) in spans if tag in _NAME_TAGS])


def _spans_of(words: list[str]) -> list[Span]:
    return list(pairwise(accumulate(map(len, words), initial=0)))


def _chinese(text: str, words: list[Span]) -> list[Span]:
    """Keep the Chinese words that have more than one character."""
    return [(a, b) for a, b in words if b - a > 1 and HAN_CHARACTER.search(text, a, b)]


@lru_cache(maxsize=100_000)
def _continuation_flags(word: str) -> bytes:
    return b"\0" + b"\1" * (len(word) - 1) if HAN_CHARACTER.search(word) else bytes(len(word))


def _remove_word_spaces(sentence: Annotated) -> tuple[Annotated, list[Span]]:
    """Remove the spaces between Chinese words. Also return each word's span in the result."""
    kept = np.ones(len(sentence), int)
    for match in SPACE_IN_CHINESE.finditer(sentence):
        kept[match.start() : match.end()] = 0
    moved = [0, *np.cumsum(kept).tolist()]

    def move(spans: list[Span] | None) -> list[Span] | None:
        return spans and [(moved[start], moved[end]) for start, end in spans]

    text = SPACE_IN_CHINESE.sub("", sentence)
    words = move([match.span() for match in re.finditer(r"\S+", sentence)]) or []
    return Annotated.of(text, move(sentence.entities), move(sentence.phrases)), words
