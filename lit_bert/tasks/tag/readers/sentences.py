"""Converts words with tags to a text with spans."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from lit_bert.data.io.source import Source
from lit_bert.data.tokenization.chinese import join_words
from lit_bert.data.tokenization.sentences import Span
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.schemes import chunks_of, has_prefixes


@dataclass(frozen=True)
class Sentence:
    words: list[str]
    tags: list[str] | None
    lines: list[int]  # The line number of each word.
    spaces: list[bool] | None = None  # Whether a space follows each word, if the file says so.


def normalize_tag(tag: str) -> str:
    """Rewrite `o` as `O`, and `b-PER` or `PER-B` as `B-PER`."""
    if not has_prefixes([tag]) and (match := re.fullmatch(r"(.+)[-_]([BIMESLU])", tag)):
        return f"{match[2]}-{match[1]}"
    return tag[0].upper() + tag[1:]


def is_prefixed(tag: str) -> bool:
    return bool(tag) and has_prefixes([normalize_tag(tag)])


@dataclass(frozen=True)
class Tagging:
    """The tagging scheme of a file, inferred from all of its tags."""

    prefixes: str  # Empty for plain tags.
    spellings: dict[str, str]  # Maps each valid tag to its normalized form.

    @classmethod
    def of(cls, tags: set[str]) -> Self:
        prefixed = {tag: normalize_tag(tag) for tag in tags if is_prefixed(tag)}
        if len(prefixed) < len(tags) and not any(re.match("B[-_]", t) for t in prefixed.values()):
            return cls("", {tag: tag for tag in tags})
        seen = {tag[0] for tag in prefixed.values()}
        schemes = (("BILU", "LU"), ("BMES", "M"), ("BIES", "ES"))
        return cls(next((name for name, signs in schemes if seen & set(signs)), "BI"), prefixed)

    def example(self, sentence: Sentence, source: Source) -> Tagged | None:
        """Return None if the sentence has a tag that is not valid, and is skipped."""
        for tag, line in zip(sentence.tags or (), sentence.lines, strict=False):
            if tag not in self.spellings:
                source.reject(source.where(line), f"{tag!r} is not O or a tag such as B-LOC")
                return None
        text, words = _joined(sentence.words, sentence.spaces)
        tags = [self.spellings[tag] for tag in sentence.tags or ()]
        chunks = chunks_of(tags, prefixed=bool(self.prefixes))
        spans = [(words[start][0], words[end - 1][1], kind) for start, end, kind in chunks]
        lines = [sentence.lines[start] for start, _, _ in chunks]
        is_labelled = sentence.tags is not None
        return Tagged(
            text, spans if is_labelled else None, words, self.prefixes, source.place, lines
        )


def _joined(words: Sequence[str], spaces: Sequence[bool] | None) -> tuple[str, list[Span]]:
    if spaces is None:
        return join_words(words)
    parts = [f"{word} " if space else word for word, space in zip(words, spaces, strict=True)]
    starts = accumulate(map(len, parts), initial=0)
    spans = [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]
    return "".join(parts)[: spans[-1][1]], spans
