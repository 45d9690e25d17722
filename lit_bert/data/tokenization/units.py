"""Cuts a text into the units that a model can tell apart: its words, or parts of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import regex

from lit_bert.data.tokenization.scripts import BY_SYLLABLE, CHARACTER, spaced_letter, word_pattern
from lit_bert.data.tokenization.sentences import Span

_WORD = word_pattern(BY_SYLLABLE)
_SPACED_LETTER = regex.compile(spaced_letter(BY_SYLLABLE))
_BEFORE_NOT = rf"{_SPACED_LETTER.pattern}{{1,8}}(?=[nN]['’][tT]\b)"
_TELLING_AFFIX = 0.25  # An affix is cut off all words if this share of those that have it need it.


@dataclass(frozen=True)
class Units:
    """How a model cuts text. It depends on the text alone, so it is the same in every stage.

    The field names are stored data.
    """

    by_character: bool = False
    presplit: bool = False  # The training text came as words, so it had no spaces of its own.
    splits_not: bool = False  # Those words were like the Penn Treebank's: "do" and "n't".
    heads: Sequence[str] = ()  # A word is cut after any of these beginnings,
    tails: Sequence[str] = ()  # and before any of these endings.

    @property
    def pattern(self) -> str:
        """Matches each unit, before `heads` and `tails` cut it. It needs the `regex` package."""
        if self.by_character:
            return str(CHARACTER.pattern)
        return f"{_BEFORE_NOT}|{_WORD}" if self.splits_not else _WORD

    def spans(self, text: str) -> Iterator[Span]:
        for match in self._compiled.finditer(text):
            start, end = match.span()
            if self._longest_affix and (cuts := self._cuts(match[0])):
                yield from pairwise([start, *(start + cut for cut in cuts), end])
            else:
                yield start, end

    def with_space(self, text: str, start: int, end: int) -> str:
        """A unit as the tokenizer gets it. In byte-level BPE the space before it is part of it."""
        if self.presplit:
            is_spaced = bool(start and not self.by_character and _SPACED_LETTER.match(text, start))
        else:
            is_spaced = text[start - 1 : start].isspace()
        return f" {text[start:end]}" if is_spaced else text[start:end]

    def fitted_to(self, examples: Iterable[tuple[str, Iterable[Span]]]) -> Self:
        """Add the cuts that make each text's spans start and end between two units."""
        words, needed = set[str](), set[tuple[str, int, bool]]()
        for text, spans in () if self.by_character else examples:
            ends_span = {edge: edge == end for start, end in spans for edge in (start, end)}
            for start, end in self.spans(text):
                words.add(word := text[start:end])
                for edge in ends_span.keys() & range(start + 1, end):
                    needed.add((word, edge - start, ends_span[edge]))
        # The affix is the part outside the span. Cutting at it also serves names that are new.
        affixes = Counter((word[at:] if ends else word[:at], ends) for word, at, ends in needed)
        having = _count_affixes(words, set(affixes))
        heads, tails = set[str](), set[str]()
        for word, at, ends in needed:
            affix = (word[at:] if ends else word[:at], ends)
            is_telling = affixes[affix] >= _TELLING_AFFIX * having[affix]
            if is_telling == ends:
                tails.add(word[at:])
            else:
                heads.add(word[:at])
        return replace(self, heads=sorted(heads), tails=sorted(tails))

    def to_plain(self) -> dict[str, Any]:
        flags = {name: getattr(self, name) for name in ("by_character", "presplit", "splits_not")}
        return flags | {"heads": list(self.heads), "tails": list(self.tails)}

    @cached_property
    def _compiled(self) -> Any:
        return regex.compile(self.pattern)

    @cached_property
    def _affixes(self) -> tuple[set[str], set[str]]:
        return set(self.heads), set(self.tails)

    @cached_property
    def _longest_affix(self) -> int:
        return max(map(len, [*self.heads, *self.tails]), default=0)

    def _cuts(self, word: str) -> list[int]:
        heads, tails = self._affixes
        sizes = range(1, min(len(word), self._longest_affix + 1))
        cuts = {size for size in sizes if word[:size] in heads}
        cuts |= {len(word) - size for size in sizes if word[-size:] in tails}
        return [x.start() for x in CHARACTER.finditer(word) if x.start() in cuts] if cuts else []


def _count_affixes(words: set[str], wanted: set[tuple[str, bool]]) -> Counter[tuple[str, bool]]:
    """Count the words that have each affix. Its flag says whether it is an ending."""
    sizes = {len(affix) for affix, _ in wanted}
    ends = (
        affix
        for word in words
        for size in sizes
        if size < len(word)
        for affix in ((word[:size], False), (word[-size:], True))
    )
    return Counter(affix for affix in ends if affix in wanted)
