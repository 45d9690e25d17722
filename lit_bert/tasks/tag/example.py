"""A text with typed spans, which is what each layout of a file is read into."""

from collections.abc import Sequence
from dataclasses import dataclass

from lit_bert.data.tokenization.chinese import join_words
from lit_bert.tasks.tag.schemes import Chunk


@dataclass(frozen=True)
class Tagged:
    text: str
    spans: list[Chunk] | None = None  # In character offsets. None if the text is unlabelled.
    words: list[tuple[int, int]] | None = None  # Word offsets, if the input was already split.
    prefixes: str = "BI"  # The prefixes that the file's tags use. Empty for plain tags.
    place: str = ""  # See `Source.place`.
    lines: Sequence[int] = ()  # The line number of each span.

    def where(self, span: int) -> str:
        return f"{self.place} {self.lines[span]}"


def from_words(words: Sequence[str]) -> Tagged:
    text, spans = join_words(words)
    return Tagged(text, words=spans)
