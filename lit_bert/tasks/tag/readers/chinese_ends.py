"""Weighs the signs that Chinese spans stop one character short, as inclusive ends make them.

Chinese has no spaces, but a name is rarely one character long, and is often followed by punctuation
or a function word. The weights are rough logarithms of how much likelier each sign makes it.
"""

from collections.abc import Iterable

import regex

from lit_bert.data.tokenization.chinese import HAN_CHARACTER
from lit_bert.data.tokenization.sentences import Span
from lit_bert.tasks.tag.readers.documents import Document

_LETTER = regex.compile(r"[\p{L}\p{M}\p{N}]")
_FUNCTION_WORDS = frozenset("的了在是和与與及等也都就还還又将將把被对對从從于於为為到去说說很有吧")
_ABBREVIATIONS = frozenset("中美日英法德俄韩韓欧歐亚亞华華港澳台京沪滬")  # Places in one character.
_NAME_ENDINGS = frozenset("省市县縣区區州镇鎮村国國司院学學局厂廠团團")


def weight_of_inclusive_ends(spans: Iterable[tuple[Document, Span]]) -> float:
    """Each span is read as if its end were exclusive."""
    against, signs = 0.0, dict[str, float]()
    for document, (start, end) in spans:
        text = document.text
        added = text[end : end + 1]
        if any(mention.fragments[0][0] == end for mention in document.mentions):
            against -= 3  # It would overlap the next span, as the countries in 中美 would.
        elif (weight := _weight(text[start:end], added, text[end + 1 : end + 2])) < 0:
            against += weight
        else:  # A sentence pattern may put the same word after every span, so it counts once.
            signs[added] = max(weight, signs.get(added, 0))
    return sum(signs.values()) + against


def _weight(held: str, added: str, following: str) -> float:
    """`added` is the character that an inclusive end would add to the span."""
    if not _LETTER.match(added):
        return 0 if added and added in "》）】」”" else -3.5
    if not HAN_CHARACTER.match(added):
        return 0
    if added in _FUNCTION_WORDS:
        return -3
    weight = 0.0
    if HAN_CHARACTER.fullmatch(held):
        weight += 1 if held in _ABBREVIATIONS else 2.5
    ends_a_phrase = not _LETTER.match(following) or following in _FUNCTION_WORDS
    if ends_a_phrase:
        weight += 1.25
    if added in _NAME_ENDINGS:
        weight += 1.5
    elif held[-1:] in _NAME_ENDINGS and not ends_a_phrase:
        weight -= 1.5
    return weight
