"""Tells the layouts of tagged text apart, and reads columns, `word/tag` and segmented text."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal

from lit_bert.data.chinese import HAN_CHARACTER
from lit_bert.data.files import read_text, split_lines
from lit_bert.data.labelled import Columns, read_examples
from lit_bert.data.records import looks_like_json
from lit_bert.data.schemes import has_prefixes
from lit_bert.data.tagged import Sentence, Tagged, from_sentences, respelt
from lit_bert.data.tagged_json import read_json
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

Layout = Literal["columns", "json", "word/tag", "segmented", "text"]
Line = tuple[int, str]

_WORD_AND_TAG = re.compile(r"(?:\[(?=[^/]))?(.+)/([A-Za-z$.,:`'()#-][^/\]]*)(?:\][a-z]+)?")
_PARAGRAPH_ID = re.compile(r"\d{8}-\d\d-\d{3}-\d{3}/m")  # Opens each line of People's Daily.
_HEADING = re.compile(r"-DOCSTART-|# \w+ = |(?i:(word|token|char)s?\s(.*\s)?(tag|label|ner)s?\s*$)")
_LONG_WORD = 10  # Characters. "Words" that are longer on average are texts, with a class each.


@dataclass(frozen=True)
class TaggedReader:
    encoding: str | None = None
    layout: Layout | None = None
    text_column: str | None = None
    tag_column: int | None = None
    known_tags: Collection[str] = ()
    of_words: bool = False  # Whether the task is segmentation, whose text may have no tags at all.

    def read(self, path: Path, labelled: bool) -> list[Tagged]:
        text = read_text(path, self.encoding)
        lines = list(enumerate(split_lines(text), 1))
        layout = self.layout or ("json" if looks_like_json(text) else self._detect(lines, labelled))
        if layout == "text":
            return self._raw(path, labelled)
        if layout == "json":
            found = read_json(path, text, labelled, self.of_words)
        elif layout == "columns":
            found = from_sentences(path, self._columns(path, lines, labelled))
        else:
            found = from_sentences(path, _running(path, lines, layout == "word/tag", labelled))
        log.info("%s: %s sentences, as %s.", path, f"{len(found):,}", layout)
        return found

    def _detect(self, lines: list[Line], labelled: bool) -> Layout:
        rows = [cells for _, line in lines if (cells := line.split()) and not _HEADING.match(line)]
        tags, widths = [cells[-1] for cells in rows], [len(cells) for cells in rows]
        regular = (
            len(rows) >= (1 if labelled else 2)
            and widths[0] > 1
            and widths.count(widths[0]) > 0.9 * len(rows)
            and sum(len(cells[0]) for cells in rows) <= _LONG_WORD * len(rows)
        )
        are_tags = sum(has_prefixes([respelt(tag)]) or tag in self.known_tags for tag in tags)
        if regular and (are_tags > 0.9 * len(rows) or self.tag_column):
            return "columns"
        items = [cell for cells in rows for cell in cells]
        share = sum(bool(_WORD_AND_TAG.fullmatch(item)) for item in items) / max(1, len(items))
        if share > (0.5 if labelled else 0.9) and (labelled or len(items) > len(rows)):
            return "word/tag"
        if labelled:
            tags_recur = "".join(tags).isascii() and len(set(tags)) * 4 <= len(tags)
            if regular and (tags_recur or not self.of_words):
                return "columns"
            return "segmented" if self.of_words else "text"
        # A word a line, with blank lines between sentences, is told from prose by its short lines.
        are_words = all(len(item) == 1 or not HAN_CHARACTER.search(item) for item in items)
        sentences = sum(filled for filled, _ in groupby(bool(line.strip()) for _, line in lines))
        is_list = are_words and set(widths) == {1} and len(rows) > 2 * sentences > 2
        return "columns" if is_list else "text"

    def _raw(self, path: Path, labelled: bool) -> list[Tagged]:
        if labelled:
            raise UserError(
                f"{path} has no tags: expected a word and its tag on each line, word/tag text, or "
                "JSON with spans; --data.layout overrides the guess"
            )
        columns = Columns([self.text_column] if self.text_column else [])
        examples = read_examples(path, columns, self.encoding, (), labelled=False)
        if len(examples[0].texts) > 1:
            raise UserError(
                f"{path} has two columns of text; choose with --data.text_column, or if it is "
                "plain lines, give it a name that ends in .txt"
            )
        return [Tagged(example.texts[0]) for example in examples]

    def _columns(self, path: Path, lines: list[Line], labelled: bool) -> list[Sentence]:
        groups = (group for filled, group in groupby(lines, lambda x: bool(x[1].strip())) if filled)
        blocks = [[(n, _cells(x)) for n, x in group if not _HEADING.match(x)] for group in groups]
        rows = [row for block in blocks for row in block]
        if not rows:
            return []
        word, tag = self._word_index([cells for _, cells in rows]), (self.tag_column or 0) - 1
        width = max(len(rows[0][1]), tag + 1, word + 2) if labelled else word + 1
        for number, cells in rows:
            if len(cells) < width or (labelled and len(cells) > width):
                raise UserError(
                    f"{path}, line {number}: expected {width} columns, found {len(cells)}"
                )
        return [
            Sentence(
                [cells[word] for _, cells in block],
                [cells[tag] for _, cells in block] if labelled else None,
                [number for number, _ in block],
            )
            for block in filter(None, blocks)
        ]

    def _word_index(self, rows: list[list[str]]) -> int:
        """The first column, unless that numbers the words."""
        if self.text_column and self.text_column.isdigit():
            return max(0, int(self.text_column) - 1)
        return int(all(len(cells) > 2 and cells[0][0].isdigit() for cells in rows))


def _cells(line: str) -> list[str]:
    """In a file of characters a space can be one of them, so a line may begin with its tag."""
    line = line.rstrip()
    cells = [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.split(" +", line)
    return [cells[0] or " ", *cells[1:]] if len(cells) <= 2 else [cell for cell in cells if cell]


def _running(path: Path, lines: list[Line], tagged: bool, labelled: bool) -> list[Sentence]:
    sentences = []
    for number, line in lines:
        words = [item for item in line.split() if not _PARAGRAPH_ID.fullmatch(item)]
        tags = ["S"] * len(words)
        for index, item in enumerate(words) if tagged else ():
            if not (match := _WORD_AND_TAG.fullmatch(item)):
                raise UserError(f"{path}, line {number}: {item!r} is not of the form word/tag")
            words[index], tags[index] = match.groups()
        if words or not labelled:
            sentences.append(Sentence(words, tags if labelled else None, [number] * len(words)))
    return sentences
