"""Finds how a file counts its offsets, if its spans do not have their own texts.

A counting is judged by what it selects. A span should lie inside its text, should not cut a word,
and should not begin or end with a space or punctuation. Chinese shows few edges of words, so the
evidence may fall short. Offsets are then never shifted: the user is told which option decides.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import regex

from lit_bert.data.io.source import Source
from lit_bert.data.offsets import UNIT_NAMES, Counting, Ends, OffsetUnit, countings
from lit_bert.data.tokenization.sentences import Span
from lit_bert.errors import UserError
from lit_bert.tasks.tag.readers.chinese_ends import weight_of_inclusive_ends
from lit_bert.tasks.tag.readers.documents import Document

_SAMPLED_SPANS = 2000  # And as many again from texts that are longer in UTF-16.
_MARGIN = 4  # A counting needs this many spans for it, for each one against it.
# These are on the scale of `weight_of_inclusive_ends`.
_CLEAR_SIGN = 3.5  # A span that fits better with an inclusive end.
_WARNING_WEIGHT = 2
_STOPPING_WEIGHT = 6

_WIDE = regex.compile(r"[\U00010000-\U0010ffff]")
# A name may well begin or end with other marks, as `@ida`, `5%` and `《红楼梦》` do.
_EDGE = r"[\s,.;:!?、；：\p{Emoji_Presentation}]"
_ODD = regex.compile(rf"^{_EDGE}|{_EDGE}\Z|[，。！？]")
_BRACKETS = ("()", "[]", "（）", "《》", "【】", "「」", "“”")
# In these scripts, an entity may well end in the middle of a run of letters.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_INSIDE_WORD = regex.compile(rf"(?:(?![{_UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}]){{2}}")


class _Fit(IntEnum):
    IMPOSSIBLE = 0
    CUTS_A_WORD = 1
    ODD_EDGE = 2  # It begins or ends with a space or punctuation, or holds half a bracket.
    POSSIBLE = 3
    KNOWN = 4  # The same text is a span elsewhere in the file, where all units agree.


@dataclass(frozen=True)
class _Reading:
    """What one span selects under one counting."""

    document: Document
    span: Span | None
    fit: _Fit

    @property
    def text(self) -> str:
        return self.document.text[slice(*self.span)] if self.span else ""


class _Comparison:
    """The spans that read differently under two countings, as pairs of the usual and the other."""

    def __init__(self, usual: list[_Reading], other: list[_Reading]) -> None:
        self.pairs = [(a, b) for a, b in zip(usual, other, strict=True) if a.span != b.span]
        self.better = [(a, b) for a, b in self.pairs if b.fit > a.fit and b.fit >= _Fit.POSSIBLE]
        self.worse = [(a, b) for a, b in self.pairs if b.fit < a.fit]

    def favours_other(self, spans: float) -> bool:
        """Whether so many spans speak for it. Annotators leave odd edges, so those count half."""
        weight = sum(1 if usual.fit <= _Fit.CUTS_A_WORD else 0.5 for usual, _ in self.better)
        return weight >= spans and len(self.better) >= _MARGIN * len(self.worse)

    def example(self) -> str:
        usual, other = (self.better or self.pairs)[0]
        instead = f"{usual.text!r:.50}" if usual.span else "a span outside the text or of no length"
        return f"{usual.document.where} has {other.text!r:.50} for {instead}"


class OffsetEvidence:
    def __init__(self, source: Source, unit: OffsetUnit | None, ends: Ends | None) -> None:
        self.source = source
        self.unit = unit
        self.ends = ends
        self.samples: dict[bool, list[tuple[Document, Span]]] = {False: [], True: []}

    def add(self, document: Document) -> None:
        if document.has_own_texts:
            return
        sample = self.samples[_WIDE.search(document.text) is not None]
        if len(sample) < _SAMPLED_SPANS:
            sample += [(document, span) for each in document.mentions for span in each.fragments]

    def counting(self) -> Counting:
        """Return the file's counting. Report what was inferred, and what is in doubt."""
        candidates = [
            x for x in countings(self.unit, self.ends) if not x.line_break and not x.after_mark
        ]
        readings = {each: self._readings(each) for each in candidates}
        chosen = min(candidates, key=lambda c: sum(x.fit < _Fit.POSSIBLE for x in readings[c]))

        def compare(usual: Counting, other: Counting) -> _Comparison:
            return _Comparison(readings[usual], readings[other])

        if self.ends is None:
            ends = compare(replace(chosen, ends="exclusive"), replace(chosen, ends="inclusive"))
            chosen = replace(chosen, ends=self._choose_ends(ends))
        if self.unit is None:
            usual = replace(chosen, unit="characters")
            utf16, utf8 = replace(chosen, unit="utf16"), replace(chosen, unit="bytes")
            unit = self._choose_unit(compare(usual, utf16), compare(usual, utf8))
            chosen = replace(chosen, unit=unit)
        self._warn_of_cut_words(readings[chosen], chosen)
        return chosen

    def _readings(self, counting: Counting) -> list[_Reading]:
        narrow = list(_read(self.samples[False], counting))
        known = {each.text for each in narrow if each.fit == _Fit.POSSIBLE and len(each.text) > 1}
        wide = list(_read(self.samples[True], counting))
        if counting.unit == "bytes":
            return narrow + wide
        return narrow + [replace(x, fit=_Fit.KNOWN) if x.text in known else x for x in wide]

    def _choose_ends(self, evidence: _Comparison) -> Ends:
        found = f"with inclusive ends, {evidence.example()}" if evidence.pairs else ""
        if evidence.favours_other(max(2, len(evidence.pairs) // 2 + 1)):
            self.source.warn(f"The ends of spans are read as inclusive (--data.ends): {found}.")
            return "inclusive"
        others = (a for a, b in evidence.pairs if b.fit <= a.fit)
        weight = _CLEAR_SIGN * len(evidence.better) + weight_of_inclusive_ends(
            (each.document, each.span) for each in others if each.span
        )
        if weight < _WARNING_WEIGHT or len(evidence.pairs) < 2:
            return "exclusive"
        doubt = (
            f"the ends of spans may be inclusive: {found}; set --data.ends inclusive or exclusive"
        )
        if weight >= _STOPPING_WEIGHT:
            raise UserError(f"{self.source}: {doubt}")
        self.source.warn(f"{self.source}: {doubt}.")
        return "exclusive"

    def _choose_unit(self, utf16: _Comparison, utf8: _Comparison) -> OffsetUnit:
        # One span may be a slip, and that is more likely than a file that counts bytes.
        others: list[tuple[OffsetUnit, _Comparison, int]] = [
            ("utf16", utf16, 1),
            ("bytes", utf8, 2),
        ]
        if proven := [each for each in others if each[1].favours_other(each[2])]:
            unit, evidence, _ = max(proven, key=lambda each: len(each[1].better))
            self.source.warn(
                f"Offsets are read as {UNIT_NAMES[unit]} (--data.offsets), with which "
                f"{evidence.example()}."
            )
            return unit
        if utf8.favours_other(0.5):
            self.source.warn(
                f"Offsets may count bytes, with which {utf8.example()}; set --data.offsets bytes "
                "or characters."
            )
        if utf16.pairs and len(utf16.worse) < max(1, _MARGIN * len(utf16.better)):
            doubt = (
                "offsets after an emoji or a rare character may count UTF-16 units, as in doccano, "
                f"with which {utf16.example()}; set --data.offsets utf16 or characters"
            )
            if utf16.pairs[0][0].document.from_browser:
                raise UserError(f"{self.source}: {doubt}")
            self.source.warn(f"{self.source}: {doubt}.")
        return "characters"

    def _warn_of_cut_words(self, readings: list[_Reading], counting: Counting) -> None:
        cut = [each for each in readings if each.fit == _Fit.CUTS_A_WORD]
        if len(cut) > max(1, len(readings) / 4):
            self.source.warn(
                f"{len(cut):,} of {len(readings):,} sampled spans begin or end inside a word, such "
                f"as {cut[0].text!r:.50} in {cut[0].document.where}. Check that offsets "
                f"{counting}, from 0 (--data.offsets, --data.ends)."
            )


def _read(sample: Iterable[tuple[Document, Span]], counting: Counting) -> Iterator[_Reading]:
    for document, fragment in sample:
        span = counting.span(document.text, fragment)
        yield _Reading(document, span, _fit(document.text, span) if span else _Fit.IMPOSSIBLE)


def _fit(text: str, span: Span) -> _Fit:
    start, end = span
    if any(edge and _INSIDE_WORD.match(text, edge - 1) for edge in span):
        return _Fit.CUTS_A_WORD
    held = text[start:end]
    is_unbalanced = any(held.count(pair[0]) != held.count(pair[1]) for pair in _BRACKETS)
    return _Fit.ODD_EDGE if is_unbalanced or _ODD.search(held) else _Fit.POSSIBLE
