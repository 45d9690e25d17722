"""Lists of words: lexicons, the segmenter's dictionary, and tokens to add."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ahocorasick_rs import AhoCorasick

from lit_bert.data.chinese import HAN
from lit_bert.data.files import Paths, as_list, find_files, read_lines
from lit_bert.errors import UserError

_JIEBA_LINE = re.compile(r"\S+(?: +\d+)?(?: +[a-z]{1,4})?")
_COUNTED_LINE = re.compile(r"(.+?) +(\d+)")
_IN_A_WORD = re.compile(rf"[^\W{HAN}]{{2}}")


@dataclass(frozen=True)
class Term:
    text: str
    count: int | None = None
    tag: str | None = None


def read_terms(paths: Paths | list[str], option: str) -> list[Term]:
    """A term a line. A count and a tag may follow, after tabs or as in jieba's dictionaries."""
    files = [
        file
        for file in find_files(as_list(paths), option)
        if not file.name.upper().startswith(("LICENSE", "LICENCE", "README"))
    ]
    terms = [term for file in files for term in _read_file(file) if term.text]
    if not terms:
        raise UserError(f"{option}: no terms in {', '.join(as_list(paths))}")
    return terms


def _read_file(path: Path) -> list[Term]:
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    # A space may be part of a term, as in "iPhone 12", so the file as a whole must show otherwise.
    counted = all(_COUNTED_LINE.fullmatch(line) for line in lines)
    return [_parse(line, counted) for line in lines]


def _parse(line: str, counted: bool) -> Term:
    if "\t" in line:
        text, *rest = (cell.strip() for cell in line.split("\t"))
    elif re.match(rf"\S*[{HAN}]", line) and _JIEBA_LINE.fullmatch(line):
        text, *rest = line.split()
    elif counted and (match := _COUNTED_LINE.fullmatch(line)):
        text, *rest = match.groups()
    else:
        return Term(line)
    count = next((int(cell) for cell in rest if re.fullmatch("[0-9]{1,15}", cell)), None)
    return Term(text, count, next((cell for cell in rest if re.fullmatch("[a-z]+", cell)), None))


class Lexicon:
    """Finds terms in any letter case: the leftmost first, and of those the longest."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.matcher = AhoCorasick(sorted({_fold(term.text) for term in terms}))

    def find(self, text: str) -> list[tuple[int, int]]:
        matches = self.matcher.find_matches_as_indexes(_fold(text), overlapping=True)
        spans: list[tuple[int, int]] = []
        for _, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            splits_word = any(at and _IN_A_WORD.match(text, at - 1) for at in (start, end))
            if not splits_word and (not spans or start >= spans[-1][1]):
                spans.append((start, end))
        return spans


def _fold(text: str) -> str:
    return text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
