"""What a character and a word are, in every script.

A character is what a reader sees as one: a letter with its combining marks, or a whole emoji.
"""

import unicodedata
from collections.abc import Iterable

import regex

# Chinese, Japanese, and the scripts of South-East Asia such as Thai, have no spaces between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Line_Break=SA}"
# Korean has spaces, but writes its particles onto the word before them.
BY_SYLLABLE = UNSPACED + r"\p{Hangul}"
_MARKS = r"\p{M}\p{GCB=Extend}\p{GCB=SpacingMark}\u200d"
_CHARACTER = r"(?=\S)\X\p{M}*"
_LONGEST_CHARACTER = 32  # In code points.

MARK = regex.compile(f"[{_MARKS}]")
UNSPACED_LETTER = regex.compile(f"[{UNSPACED}]")
CHARACTER = regex.compile(_CHARACTER)


def spaced_letter(unspaced: str) -> str:
    """A pattern for a letter or a digit of any script but the given ones."""
    return rf"[^\p{{P}}\p{{S}}\p{{Z}}\p{{C}}\p{{M}}{unspaced}]"


def word_pattern(unspaced: str) -> str:
    """A pattern for a run of letters and digits with their marks, or for any other character."""
    letter = spaced_letter(unspaced)
    return rf"(?V1){letter}[{letter}{_MARKS}]*+|{_CHARACTER}"


WORD = regex.compile(word_pattern(UNSPACED))


def has_accents(texts: Iterable[str]) -> bool:
    """Whether BERT's stripping of accents, which also splits Korean syllables, changes a text."""
    characters = set[str]()
    for text in texts:
        characters.update(text)
    for character in characters:
        parts = unicodedata.normalize("NFD", character)
        if len(parts) > 1 or unicodedata.category(character) == "Mn":
            return True
    return False


def whole_characters(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span until neither of its ends is inside a character."""
    for edge in (start, end):
        before, after = max(0, edge - _LONGEST_CHARACTER), edge + _LONGEST_CHARACTER
        for match in CHARACTER.finditer(text, before, after):
            if match.start() < edge < match.end():
                start, end = min(start, match.start()), max(end, match.end())
    return start, end
