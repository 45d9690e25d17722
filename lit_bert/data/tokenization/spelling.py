"""Restores what tokens lose of a text: its spacing, its letter case and its accents.

WordPiece gives "3.5%" and "3 . 5 %" the same tokens. So the rules for writing them out are learned
from the training targets. Each rule gives the space before a word, or the word's form, in one
context. Broad contexts come first, and a narrower one gets a rule only where it corrects them.
"""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from lit_bert.data.tokenization.scripts import UNSPACED_LETTER, WORD

# A context lists what is seen of the words around one word: how closely, and at which offset.
_KIND, _SHAPE, _SIZE, _TEXT = range(4)
_Context = Sequence[tuple[int, int]]
_AFTER_WORD = [(_TEXT, -1), (_SHAPE, 0)]
CONTEXTS: Sequence[_Context] = (
    [(_KIND, -1), (_KIND, 0)],
    [(_SHAPE, -1), (_SHAPE, 0)],
    [(_SHAPE, -2), (_SHAPE, -1), (_SHAPE, 0)],
    [(_SIZE, -2), (_SIZE, -1), (_SIZE, 0)],
    _AFTER_WORD,
    [(_TEXT, 0)],
    [(_SHAPE, -1), (_TEXT, 0)],
    [(_TEXT, -1), (_TEXT, 0)],
    [(_TEXT, 0), (_TEXT, 1)],
    [(_TEXT, offset) for offset in range(-2, 2)],
    [(_TEXT, offset) for offset in range(-8, 9)],
)
_REACH = 8
SOURCE_CHARACTERS = 20_000  # A model reads no more of its source than this.

_FORMS: dict[str, Callable[[str], str]] = {
    "plain": str,
    "capitalized": str.capitalize,
    "upper": str.upper,
    "composed": lambda word: unicodedata.normalize("NFC", word),
}
_COPIED = "copied"  # The form that the word has in the source.
_LITERAL = "="  # Any other form is this sign and the word as it is written.


@lru_cache(maxsize=100_000)
def _views(word: str) -> tuple[str, str, str, str]:
    """A word's kind, shape, size and text."""
    if UNSPACED_LETTER.match(word):
        return "中", "中", "中", word
    if word.isdigit():
        return "0", "0", "0" * min(len(word), 5), word
    if word[0].isalnum():
        return "a", "a", "a" * min(len(word), 2), word
    return unicodedata.category(word[0]), word, word, word


class _Words:
    """A text's words and punctuation marks, and the space before each."""

    def __init__(self, text: str, source: str = "") -> None:
        self.spans = [match.span() for match in WORD.finditer(text)]
        self.words = [text[start:end] for start, end in self.spans]
        ends = [0, *(end for _, end in self.spans)]
        self.gaps = [text[end:start] for end, (start, _) in zip(ends, self.spans, strict=False)]
        in_source: list[str] = WORD.findall(source[:SOURCE_CHARACTERS])
        self.copies = {word.lower(): word for word in in_source}
        for word in self.copies.keys() & in_source:  # Its capital only began a sentence.
            del self.copies[word]
        views, quotes = [], 0
        for word in self.words:
            quotes += word == '"'  # An opening quote is spaced differently from a closing one.
            views.append(_views("“" if quotes % 2 else "”") if word == '"' else _views(word))
        edge = [("", "", "", "")] * _REACH
        self._views = [*edge, *views, *edge]

    def key(self, at: int, level: int, of_gap: bool) -> str:
        context = CONTEXTS[level]
        seen = " ".join([self._views[_REACH + at + offset][view] for view, offset in context])
        if of_gap:
            return f"{level} {seen} {self.gaps[at]}"
        # A word's own spelling holds whether or not the source has the word.
        can_copy = context != [(_TEXT, 0)] and self.copy(at) != self.words[at]
        return f"{level} {seen} {can_copy}"

    def copy(self, at: int) -> str:
        return self.copies.get(self.words[at], self.words[at])

    def in_form(self, at: int, form: str) -> str:
        if form == _COPIED:
            return self.copy(at)
        return _FORMS[form](self.words[at]) if form in _FORMS else form.removeprefix(_LITERAL)

    def forms_of(self, at: int, written: str) -> list[str]:
        """The forms that give the word as it was written."""
        fitting = [form for form in (*_FORMS, _COPIED) if self.in_form(at, form) == written]
        return fitting or [_LITERAL + written]


def _levels(of_gap: bool) -> list[int]:
    """A space's context needs the words on both sides. The word before says little of a form."""
    if of_gap:
        return [level for level, context in enumerate(CONTEXTS) if context[0][1] < 0]
    return [level for level, context in enumerate(CONTEXTS) if context != _AFTER_WORD]


def _digest(key: str) -> str:
    """Contexts are stored as digests, so that a published model does not quote its data."""
    return hashlib.blake2b(key.encode(errors="replace"), digest_size=6).hexdigest()


@dataclass
class _Case:
    """One space or word of the training targets."""

    text: _Words
    at: int
    right: list[str]  # The values that would restore it.
    is_restored: bool


def _learn_rules(cases: list[_Case], of_gap: bool) -> dict[str, str]:
    rules = {}
    for level in _levels(of_gap):
        doubted = {x.text.key(x.at, level, of_gap) for x in cases if not x.is_restored}
        groups = defaultdict(list)
        for case in cases if doubted else ():
            if (key := case.text.key(case.at, level, of_gap)) in doubted:
                groups[key].append(case)
        knows_word = (_TEXT, 0) in CONTEXTS[level]
        for key, group in groups.items():
            values = (value for case in group for value in case.right)
            votes = Counter(x for x in values if knows_word or not x.startswith(_LITERAL))
            # On a tie, a word of any spelling is best copied, and a known word best spelled out.
            ranks = {value: (n, (value == _COPIED) != knows_word) for value, n in votes.items()}
            best = max(ranks, key=ranks.__getitem__, default="")
            if votes[best] > sum(case.is_restored for case in group):
                rules[_digest(key)] = best
                for case in group:
                    case.is_restored = best in case.right
    return rules


@dataclass(frozen=True)
class Spelling:
    """The rules, each from the digest of a context to a space or a form."""

    gaps: Mapping[str, str] = field(default_factory=dict)
    forms: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def learn(cls, examples: Sequence[tuple[str, str, str]]) -> Self:
        """Each example is a target as its tokens decode, the same as written, and its source."""
        if all(decoded == target for decoded, target, _ in examples):
            return cls()
        gaps, forms = [], []
        for decoded, target, source in examples:
            text, written = _Words(decoded, source), _Words(target)
            if len(text.words) != len(written.words):  # The tokens have lost a whole word.
                continue
            for at, (gap, word) in enumerate(zip(written.gaps, written.words, strict=True)):
                gaps.append(_Case(text, at, [gap], gap == text.gaps[at]))
                forms.append(_Case(text, at, text.forms_of(at, word), word == text.words[at]))
        return cls(_learn_rules(gaps, of_gap=True), _learn_rules(forms, of_gap=False))

    def apply(self, decoded: str, source: str = "", start: int = 0) -> str:
        """Respell the text from offset `start` on. What comes before serves as its context."""
        if not (self.gaps or self.forms):
            return decoded[start:]
        text, parts, done = _Words(decoded, source), [], start
        for at, (first, end) in enumerate(text.spans):
            if first >= start:
                gap = self._look_up(text, at, of_gap=True)
                parts.append(decoded[done:first] if gap is None else gap)
                parts.append(text.in_form(at, self._look_up(text, at, of_gap=False) or "plain"))
            else:
                parts.append(decoded[done:end])
            done = max(done, end)
        return "".join(parts) + decoded[done:]

    def _look_up(self, text: _Words, at: int, of_gap: bool) -> str | None:
        rules = self.gaps if of_gap else self.forms
        digests = (_digest(text.key(at, level, of_gap)) for level in reversed(_levels(of_gap)))
        return next((rules[digest] for digest in digests if digest in rules), None)

    def to_details(self) -> dict[str, Any]:
        """The rules as a model's details store them: for each value, its digests in one string."""
        stored: dict[str, dict[str, str]] = {}
        for name, rules in vars(self).items():
            digests = defaultdict(list)
            for digest, value in sorted(rules.items()):
                digests[value].append(digest)
            stored[name] = {value: " ".join(each) for value, each in digests.items()}
        return {"spelling": stored} if self.gaps or self.forms else {}

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> Self:
        def unpacked(name: str) -> dict[str, str]:
            stored = details.get("spelling", {}).get(name, {})
            return {digest: value for value, each in stored.items() for digest in each.split()}

        return cls(unpacked("gaps"), unpacked("forms"))
