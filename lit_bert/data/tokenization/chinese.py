"""Detects and joins Chinese text, which has no spaces between its words."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise

from lit_bert.data.tokenization.scripts import MARK, UNSPACED_LETTER

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_PUNCTUATION = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"
_UNSPACED = f"[{HAN}{_PUNCTUATION}]"

HAN_CHARACTER = re.compile(f"[{HAN}]")
OTHER_WORD = re.compile(rf"[^\W\d{HAN}]{{2,}}")
UNSPACED_CHARACTER = re.compile(_UNSPACED)
SPACE_IN_CHINESE = re.compile(rf"(?<={_UNSPACED})\s+|(?<!\s)\s+(?={_UNSPACED})")


def is_spaced(word: str) -> bool:
    """Whether the word belongs to a script that puts spaces between words."""
    return not UNSPACED_LETTER.search(word) and re.search(r"\w", word) is not None


def is_chinese(texts: Iterable[str]) -> bool:
    """Whether Chinese characters outnumber the words of other scripts."""
    ideographs = others = 0
    for text in texts:
        # A list of the matches would take 80 bytes for each.
        ideographs += sum(1 for _ in HAN_CHARACTER.finditer(text))
        others += sum(1 for _ in OTHER_WORD.finditer(text))
    return ideographs > others


def join_words(words: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """Join words into a text, with no spaces next to Chinese or Thai. Also return their spans."""
    parts, spans, length = [], [], 0
    chinese = is_chinese(words)
    are_characters = all(len(word) == 1 for word in words)
    for before, word in pairwise(["", *words]):
        edge = unicodedata.normalize("NFC", before)[-1:] + word[0]
        is_unspaced = UNSPACED_CHARACTER.search(edge) or UNSPACED_LETTER.search(edge)
        spaced = bool(before) and not (is_unspaced or MARK.match(word))
        gap = " " if spaced and (not chinese or (edge.isalnum() and not are_characters)) else ""
        parts += [gap, word]
        length += len(gap) + len(word)
        spans.append((length - len(word), length))
    return "".join(parts), spans
