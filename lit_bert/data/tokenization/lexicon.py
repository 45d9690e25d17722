"""Reads word lists (lexicons, dictionaries and added tokens), and finds their terms in text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import regex
from ahocorasick_rs import AhoCorasick

from lit_bert.data.io.files import Paths, as_list, find_files, read_lines
from lit_bert.data.tokenization.chinese import HAN
from lit_bert.data.tokenization.scripts import BY_SYLLABLE, MARK, spaced_letter
from lit_bert.errors import UserError

_ANNOTATED_LINES = (
    re.compile(r"(.+?)[ ,]+(\d+(?: +[a-z]+)?)"),  # A count, and perhaps a tag.
    re.compile(rf"(.*[{HAN}]\S*?)[ ,]+([A-Z]+)"),  # A type, such as LOC.
)
_LETTER = f"(?:{spaced_letter(BY_SYLLABLE)}|_)"
_IN_A_WORD = regex.compile(rf"{MARK.pattern}|(?<={_LETTER}{MARK.pattern}*){_LETTER}")


@dataclass(frozen=True)
class LexiconEntry:
    text: str
    count: int | None = None
    tag: str | None = None


def read_terms(
    paths: Paths | list[str], option: str, are_words: bool = False
) -> list[LexiconEntry]:
    """Read one term per line, with an optional count and tag. With `are_words`, a space ends it."""
    found = find_files(as_list(paths), option)
    files = [x for x in found if not x.name.upper().startswith(("LICENSE", "LICENCE", "README"))]
    terms = [term for file in files for term in _read_file(file, are_words) if term.text]
    if not terms:
        raise UserError(f"{option}: no terms in {', '.join(as_list(paths))}")
    return terms


def _read_file(path: Path, are_words: bool) -> list[LexiconEntry]:
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    if any("\t" in line for line in lines):
        return [_term(*line.split("\t")) for line in lines]
    if are_words:
        return [_term(*line.split()) for line in lines]
    # A term may contain a space, as in "iPhone 12". Split only if every line has a suffix.
    for pattern in _ANNOTATED_LINES:
        if all(matches := [pattern.fullmatch(line) for line in lines]):
            return [_term(match[1], *match[2].split()) for match in matches if match]
    return list(map(LexiconEntry, lines))


def _term(text: str, *rest: str) -> LexiconEntry:
    cells = [cell.strip() for cell in rest]
    count = next((int(cell) for cell in cells if re.fullmatch("[0-9]{1,15}", cell)), None)
    tag = next((cell for cell in cells if re.fullmatch("[a-z]+", cell)), None)
    return LexiconEntry(text.strip(), count, tag)


class Lexicon:
    """Finds terms, ignoring case. Of overlapping matches, the leftmost and then longest wins."""

    def __init__(self, terms: Sequence[LexiconEntry]) -> None:
        self.matcher = AhoCorasick(sorted({_fold(term.text) for term in terms}))

    def find(self, text: str) -> list[tuple[int, int]]:
        matches = self.matcher.find_matches_as_indexes(_fold(text), overlapping=True)
        spans: list[tuple[int, int]] = []
        for _, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            splits_word = any(_IN_A_WORD.match(text, at) for at in (start, end))
            if not splits_word and (not spans or start >= spans[-1][1]):
                spans.append((start, end))
        return spans


def _fold(text: str) -> str:
    return text.replace("İ", "I").lower()  # Only İ gets longer in lower case, which shifts spans.
