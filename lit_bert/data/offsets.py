"""Converts the offsets of labelling tools to offsets in characters.

Python counts characters. Browsers count UTF-16 units, in which an emoji or a rare Chinese character
is two, and some programs count bytes. Some data sets give a span's last character as its end.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from lit_bert.data.io.source import BadRow
from lit_bert.data.tokenization.sentences import Span

OffsetUnit = Literal["characters", "utf16", "bytes"]
Ends = Literal["exclusive", "inclusive"]

UNIT_NAMES = {"characters": "characters", "utf16": "UTF-16 units", "bytes": "UTF-8 bytes"}

# Each of these code points is the first that takes one more unit.
_WIDER_FROM = {"characters": [], "utf16": [0x10000], "bytes": [0x80, 0x800, 0x10000]}
_BYTE_ORDER_MARK = {"characters": 1, "utf16": 1, "bytes": 3}  # Its length in each unit.
_SPACE = re.compile(r"\s|\\n")  # Label Studio writes a line break in a span's text as `\n`.


@dataclass(frozen=True)
class Mention:
    """A span as its file gives it."""

    fragments: tuple[Span, ...]  # There are several if the span is discontinuous.
    kind: str
    text: str | None = None  # The span's own text, which shows how its offsets are counted.
    line: int | None = None  # Its line number, if that is not the line of its text.
    id: Any = None  # The name by which the file's relations refer to it.


class Misfit(BadRow):
    """A span's offsets do not fit its text."""

    def __init__(self, reason: str, mention: Mention) -> None:
        super().__init__(reason)
        self.mention = mention


@dataclass(frozen=True)
class Counting:
    """One way to count offsets."""

    unit: OffsetUnit = "characters"
    ends: Ends = "exclusive"
    line_break: int | None = None  # The length of each line break, if it is not as in the text.
    after_mark: bool = False  # Whether a byte-order mark before the text is counted.

    def __str__(self) -> str:
        parts = [f"count {UNIT_NAMES[self.unit]}"]
        if self.after_mark:
            parts.append(f"start at {_BYTE_ORDER_MARK[self.unit]}")
        if self.line_break:
            parts.append(f"count a line break as {self.line_break}")
        if self.ends == "inclusive":
            parts.append("have inclusive ends")
        return " and ".join(parts)

    def position(self, text: str, offset: int) -> int | None:
        """Return None if the offset is outside the text, or in the middle of a character."""
        if self.after_mark:
            offset -= _BYTE_ORDER_MARK[self.unit]
        if self.unit == "characters" and not self.line_break:
            return offset if 0 <= offset <= len(text) else None
        offsets = _offsets(text, self.unit, self.line_break)
        if not 0 <= offset <= offsets[-1]:
            return None
        index = int(offsets.searchsorted(offset))
        return index if offsets[index] == offset else None

    def span(self, text: str, fragment: Span) -> Span | None:
        """Return None if the offsets select nothing but white space."""
        start = self.position(text, fragment[0])
        end = self.position(text, fragment[1] + (self.ends == "inclusive"))
        if start is None or end is None or not text[start:end].strip():
            return None
        return start, end

    def spans(self, text: str, mention: Mention) -> list[Span] | None:
        """Return the fragments without their outer spaces, or None if they do not fit."""
        found = [span for each in mention.fragments if (span := self.span(text, each))]
        if len(found) < len(mention.fragments):
            return None
        held = "".join(text[start:end] for start, end in found)
        if mention.text not in (None, held) and _solid(mention.text or "") != _solid(held):
            return None
        return [(b - len(text[a:b].lstrip()), a + len(text[a:b].rstrip())) for a, b in found]


def _solid(text: str) -> str:
    return _SPACE.sub("", text)


@lru_cache(9)  # One text, in each unit and with each length of a line break.
def _offsets(text: str, unit: OffsetUnit, line_break: int | None) -> NDArray[np.int64]:
    """Return the offset of each character, and of the text's end."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    lengths = 1 + np.searchsorted(_WIDER_FROM[unit], codes, side="right")
    if line_break:
        is_newline = codes == ord("\n")
        lengths[is_newline] = line_break
        lengths[:-1][is_newline[1:] & (codes[:-1] == ord("\r"))] = 0
    return np.concatenate([[0], lengths.cumsum()])


def countings(unit: OffsetUnit | None = None, ends: Ends | None = None) -> Iterator[Counting]:
    """Yield each way to count that has this unit and these ends, the most common first."""
    units = [unit] if unit else get_args(OffsetUnit)
    all_ends = [ends] if ends else get_args(Ends)
    for mark, line_break, end, each in product((False, True), (None, 1, 2), all_ends, units):
        yield Counting(each, end, line_break, mark)


class MentionFinder:
    """Finds the counting with which a text's spans hold their own texts.

    It decides for each text, because an export may mix imported spans with those made by hand.
    """

    def __init__(self, unit: OffsetUnit | None = None, ends: Ends | None = None) -> None:
        self.countings = list(countings(unit, ends))
        self.usual = self.countings[0]
        self.last = self.usual  # It is tried first, because a repeated word may fit several.

    def find(self, text: str, mentions: Sequence[Mention]) -> list[list[Span]]:
        """Return the fragments of each mention, in characters."""
        for counting in (self.last, *self.countings):
            if all(counting.spans(text, mention) for mention in mentions):
                self.last = counting
                return located(text, mentions, counting)
        closest = max(self.countings, key=lambda c: sum(bool(c.spans(text, m)) for m in mentions))
        return located(text, mentions, closest)


def located(text: str, mentions: Sequence[Mention], counting: Counting) -> list[list[Span]]:
    """Return the fragments of each mention, or raise `Misfit` for the first that does not fit."""
    found = []
    for mention in mentions:
        if (spans := counting.spans(text, mention)) is None:
            raise Misfit(_misfit(text, mention, counting), mention)
        found.append(spans)
    return found


def _misfit(text: str, mention: Mention, counting: Counting) -> str:
    name = ";".join(f"{start}-{end}" for start, end in mention.fragments)
    spans = [counting.span(text, fragment) for fragment in mention.fragments]
    if not all(spans):
        return f"the span {name} is blank, or is outside the text, if offsets {counting}"
    held = " ".join(text[start:end] for start, end in filter(None, spans))
    return f"the span {name} holds {held!r:.100}, not {mention.text!r:.100}, if offsets {counting}"
