"""A text with typed spans, and how one is made from words and their tags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lit_bert.data.chinese import join_words
from lit_bert.data.schemes import Chunk, chunks_of, has_prefixes
from lit_bert.errors import UserError


@dataclass(frozen=True)
class Tagged:
    text: str
    spans: list[Chunk] | None = None  # Of characters. None is for unlabelled.
    words: list[tuple[int, int]] | None = None  # If the input came already split.
    prefixes: str = "BI"  # Those of the file's tags; empty for plain ones.
    path: Path | None = None
    lines: Sequence[int] = ()  # Of each span.

    def where(self, span: int) -> str:
        return f"{self.path}, line {self.lines[span]}"


@dataclass(frozen=True)
class Sentence:
    words: list[str]
    tags: list[str] | None
    lines: list[int]


def from_words(words: Sequence[str]) -> Tagged:
    text, spans = join_words(words)
    return Tagged(text, words=spans)


def respelt(tag: str) -> str:
    """`o` as `O`, and `b-PER` or `PER-B` as `B-PER`."""
    if not has_prefixes([tag]) and (match := re.fullmatch(r"(.+)[-_]([BIMESLU])", tag)):
        return f"{match[2]}-{match[1]}"
    return tag[0].upper() + tag[1:]


def from_sentences(path: Path, sentences: list[Sentence]) -> list[Tagged]:
    lines = {
        tag: n for s in reversed(sentences) for tag, n in zip(s.tags or (), s.lines, strict=False)
    }
    odd = sorted((lines[tag], tag) for tag in lines if not has_prefixes([respelt(tag)]))
    seen = {respelt(tag)[0] for tag in lines if has_prefixes([respelt(tag)])}
    if odd and any(re.match("B[-_]", respelt(tag)) for tag in lines):
        raise UserError(f"{path}, line {odd[0][0]}: {odd[0][1]!r} is not O or a tag such as B-LOC")
    schemes = (("BILU", "LU"), ("BMES", "M"), ("BIES", "ES"))
    prefixes = next((name for name, signs in schemes if seen & set(signs)), "BI")
    examples = []
    for sentence in sentences:
        text, words = join_words(sentence.words)
        tags = [tag if odd else respelt(tag) for tag in sentence.tags or ()]
        chunks = chunks_of(tags, prefixed=not odd)
        spans = [(words[start][0], words[end - 1][1], kind) for start, end, kind in chunks]
        places = [sentence.lines[start] for start, _, _ in chunks]
        labels = None if sentence.tags is None else spans
        examples.append(Tagged(text, labels, words, "" if odd else prefixes, path, places))
    return examples
