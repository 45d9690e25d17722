"""Finds the entities that a file gives as strings, with no offsets, in their text."""

import re
from collections.abc import Iterable
from unicodedata import normalize

import regex

from lit_bert.data.tokenization.scripts import BY_SYLLABLE, spaced_letter
from lit_bert.data.tokenization.sentences import Span

_LETTER = spaced_letter(BY_SYLLABLE)
_INSIDE_WORD = regex.compile(rf"{_LETTER}{{2}}|.\p{{M}}")


def find_mentions(text: str, strings: Iterable[str]) -> dict[str, tuple[Span, ...]]:
    """Where each of a text's entities is mentioned. The mentions of one have the same spelling.

    A match inside a word is used only if there is no other, and so is a match inside another
    entity. Chinese shows no edges of words, so there the second rule does most of the work.
    """
    matches = {string: _matches(text, string) for string in set(strings)}
    inside, reached = set[Span](), 0
    for start, end in sorted(set().union(*matches.values()), key=lambda span: (span[0], -span[1])):
        if end <= reached:
            inside.add((start, end))
        elif not _cuts_a_word(text, (start, end)):
            reached = end

    def best(spans: list[Span]) -> tuple[Span, ...]:
        faults = {span: (_cuts_a_word(text, span), span in inside) for span in spans}
        fewest = min(faults.values(), default=None)
        return tuple(span for span in spans if faults[span] == fewest)

    return {string: best(spans) for string, spans in matches.items()}


def _cuts_a_word(text: str, span: Span) -> bool:
    return any(edge and _INSIDE_WORD.match(text, edge - 1) for edge in span)


def _matches(text: str, string: str) -> list[Span]:
    """If a string is not there whole as written, its case, spacing and Unicode form may differ."""
    if not string:
        return []
    exact = _occurrences(text, string)
    if not all(_cuts_a_word(text, span) for span in exact):
        return exact
    forms = ("".join(normalize(form, string).split()) for form in ("NFC", "NFD"))
    pattern = "|".join(r"\s*".join(map(re.escape, each)) for each in forms)
    loose = [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]
    whole = [span for span in loose if not _cuts_a_word(text, span)]
    best = whole or exact or loose
    return _occurrences(text, text[slice(*best[0])]) if best else []


def _occurrences(text: str, string: str) -> list[Span]:
    spans, start = [], text.find(string)
    while start >= 0:
        spans.append((start, start + len(string)))
        start = text.find(string, start + len(string))
    return spans
