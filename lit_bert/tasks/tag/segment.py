"""Chinese word segmentation: tagging in which every character belongs to a word."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from torch import Tensor

from lit_bert.data.batch import Batch
from lit_bert.data.io.source import Source
from lit_bert.data.splits import SPLITS, Split
from lit_bert.data.tokenization.lexicon import read_terms
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.units import Units
from lit_bert.errors import UserError
from lit_bert.metrics.scores import Scores
from lit_bert.tasks.tag import metrics
from lit_bert.tasks.tag.data import TagData
from lit_bert.tasks.tag.details import TagDetails
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.heads import TagHead
from lit_bert.tasks.tag.module import Tag
from lit_bert.tasks.tag.paths import TagPath
from lit_bert.tasks.tag.rows import TagRow
from lit_bert.tasks.tag.schemes import Chunk, Scheme
from lit_bert.training.module import Prediction
from lit_bert.training.spec import Schema

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Segmented(Tagged):
    known_words: frozenset[str] = frozenset()  # All examples of a file share one set.


def _as_words(text: str, edges: Iterable[int]) -> Iterator[Chunk]:
    """Splits the whole text at the edges, which are in order, and at every space."""
    solid, parts = re.compile(r"\S+"), pairwise(chain([0], edges, [len(text)]))
    return ((*match.span(), "") for a, b in parts for match in solid.finditer(text, a, b))


def _edges(spans: Iterable[Chunk]) -> Iterator[int]:
    return (edge for start, end, _ in spans for edge in (start, end))


class SegmentData(TagData):
    of_words = True
    path_options = (*SPLITS, "known_words")

    def __init__(self, *, known_words: str | Path | None = None, **kwargs: Any) -> None:
        """The input files, and how they become batches.

        Args:
            known_words: A file of the words that do not count as out of vocabulary. By default
                those of the training data.
        """
        super().__init__(**kwargs)
        self.known_words = known_words

    def read(self, source: Source, split: Split) -> Iterator[Tagged]:
        examples = super().read(source, split)
        return examples if split == "predict" else self._segmented(source, examples)

    def _segmented(self, source: Source, examples: Iterator[Tagged]) -> Iterator[Tagged]:
        known = frozenset[str]()
        if self.known_words:  # It is read only here, so that a checkpoint predicts without it.
            terms = read_terms(self.known_words, "--data.known_words", are_words=True)
            known = frozenset(term.text for term in terms)
        lines = words = 0
        for example in examples:
            found = list(_as_words(example.text, sorted(_edges(example.spans or []))))
            lines += 1
            words = max(words, len(found))
            yield Segmented(**vars(replace(example, spans=found, words=None)), known_words=known)
        if lines > 1 and words <= 1:
            raise UserError(f"{source} is not segmented: no line has spaces between its words")

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        examples, _ = self.train_and_held_out()  # A held-out word must be able to count as new.
        words = {e.text[start:end] for e in examples for start, end, _ in e.spans or ()}
        units = Units(by_character=True, presplit=True).to_plain()
        details = {"by_character": True, "units": units, "words": " ".join(sorted(words))}
        return Schema(labels=Scheme.of([""], "BMES", outside=False).tags, details=details)


class Segment(Tag):
    name = "segment"
    data_class = SegmentData
    occasional_keys = ()
    private_details = ("words",)

    head: TagHead

    def build(self) -> None:
        super().build()
        if not isinstance(self.head, TagHead):
            raise UserError("words do not overlap, so segment takes the head crf or softmax")
        if self.threshold:
            log.warning("Warning: --model.threshold has no effect, as words have no scores.")

    def unbatch(self, outputs: Tensor, batch: Batch) -> list[TagPath]:
        return self.head.find_paths(outputs, batch, self.run_section, with_scores=False)

    def decode(self, path: TagPath, example: Tagged, row: TagRow) -> Prediction:  # type: ignore[override]
        edges = (edge for a, b, _ in path.chunks() for edge in row.units.characters(a, b))
        spans = _as_words(example.text, edges)
        return {"words": [example.text[start:end] for start, end, _ in spans]}

    def score(self, records: Sequence[Prediction], examples: Sequence[Tagged]) -> Scores:
        outcomes = [
            (example.text, list(_located(record["words"], example.text)), example.spans or [])
            for record, example in zip(records, examples, strict=True)
        ]
        given = getattr(examples[0], "known_words", None)
        return metrics.words(outcomes, given or set(TagDetails.of(self.spec).words.split()) or None)


def _located(words: list[str], text: str) -> Iterator[Chunk]:
    """The spans of words that follow one another in the text."""
    end = 0
    for word in words:
        if (start := text.find(word, end)) >= 0:
            end = start + len(word)
            yield start, end, ""
