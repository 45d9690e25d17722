"""Reads tagged text: columns, JSON with spans or tokens, `word/tag` text and segmented text."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from lit_bert.data.chinese import HAN_CHARACTER, join_words
from lit_bert.data.files import read_text, split_lines
from lit_bert.data.labelled import Columns, read_examples
from lit_bert.data.records import json_records, looks_like_json
from lit_bert.data.schemes import Chunk, chunks_of, has_prefixes
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

Layout = Literal["columns", "json", "word/tag", "segmented", "text"]
Line = tuple[int, str]

_WORD_AND_TAG = re.compile(r"(?:\[(?=[^/]))?(.+)/([A-Za-z$.,:`'()#-][^/\]]*)(?:\][a-z]+)?")
_PARAGRAPH_ID = re.compile(r"\d{8}-\d\d-\d{3}-\d{3}/m")  # Opens each line of People's Daily.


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
class _Sentence:
    words: list[str]
    tags: list[str] | None
    lines: list[int]


def from_words(words: Sequence[str]) -> Tagged:
    text, spans = join_words(words)
    return Tagged(text, words=spans)


@dataclass(frozen=True)
class TaggedReader:
    encoding: str | None
    layout: Layout | None
    tag_column: int | None
    known_tags: Collection[str]
    of_words: bool  # Whether the task is segmentation, whose text may have no tags at all.

    def read(self, path: Path, labelled: bool) -> list[Tagged]:
        text = read_text(path, self.encoding)
        lines = list(enumerate(split_lines(text), 1))
        layout = self.layout or self._detect(text, lines, labelled)
        if layout == "text" and labelled:
            raise UserError(
                f"{path} has no tags: expected a word and its tag on each line, word/tag text, or "
                "JSON with spans; --data.layout overrides the guess"
            )
        if layout == "text":
            examples = read_examples(path, Columns(), self.encoding, (), labelled=False)
            return [Tagged(example.texts[0]) for example in examples]
        if layout == "json":
            found = _from_json(path, text, labelled)
        elif layout == "columns":
            found = _with_spans(path, self._columns(path, lines, labelled))
        else:
            found = _with_spans(path, _running(path, lines, layout == "word/tag", labelled))
        log.info("%s: %s sentences, as %s.", path, f"{len(found):,}", layout)
        return found

    def _detect(self, text: str, lines: list[Line], labelled: bool) -> Layout:
        if looks_like_json(text):
            return "json"
        rows = [cells for _, line in lines if (cells := line.split()) and not _is_heading(line)]
        tags = [cells[-1] for cells in rows]
        are_tags = sum(has_prefixes([tag]) or tag in self.known_tags for tag in tags)
        widths = [len(cells) for cells in rows]
        regular = bool(rows) and widths.count(widths[0]) > 0.9 * len(rows) and widths[0] > 1
        if regular and (are_tags > 0.9 * len(rows) or self.tag_column):
            return "columns"
        items = [cell for cells in rows for cell in cells]
        if labelled and sum(bool(_WORD_AND_TAG.fullmatch(item)) for item in items) > len(items) / 2:
            return "word/tag"
        if labelled:
            return "segmented" if self.of_words else "columns" if regular else "text"
        # A word a line, with blank lines between sentences, is told from prose by its short lines.
        is_word = all(len(w) == 1 or not HAN_CHARACTER.search(w) for w in items) and set(
            widths
        ) == {1}
        sentences = sum(filled for filled, _ in groupby(bool(line.strip()) for _, line in lines))
        return "columns" if is_word and len(rows) > 2 * sentences > 2 else "text"

    def _columns(self, path: Path, lines: list[Line], labelled: bool) -> list[_Sentence]:
        sentences, width = [], 0
        for filled, group in groupby(lines, lambda line: bool(line[1].strip())):
            rows = [(n, _cells(line)) for n, line in group if filled and not _is_heading(line)]
            for number, cells in rows if labelled else ():
                width = width or max(len(cells), self.tag_column or 2)
                if len(cells) != width:
                    raise UserError(
                        f"{path}, line {number}: expected {width} columns, found {len(cells)}"
                    )
            if rows:
                tags = (
                    [cells[(self.tag_column or 0) - 1] for _, cells in rows] if labelled else None
                )
                sentences.append(_Sentence([c[0] for _, c in rows], tags, [n for n, _ in rows]))
        return sentences


def _is_heading(line: str) -> bool:
    return line.startswith("-DOCSTART-")


def _cells(line: str) -> list[str]:
    """In a file of characters a space can be one of them, so a line may begin with its tag."""
    line = line.rstrip()
    cells = [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else re.split(" +", line)
    return [cells[0] or " ", *cells[1:]] if len(cells) <= 2 else [cell for cell in cells if cell]


def _running(path: Path, lines: list[Line], tagged: bool, labelled: bool) -> list[_Sentence]:
    sentences = []
    for number, line in lines:
        words = [item for item in line.split() if not _PARAGRAPH_ID.fullmatch(item)]
        tags = ["S"] * len(words)
        for index, item in enumerate(words) if tagged else ():
            if not (match := _WORD_AND_TAG.fullmatch(item)):
                raise UserError(f"{path}, line {number}: {item!r} is not of the form word/tag")
            words[index], tags[index] = match.groups()
        if words or not labelled:
            sentences.append(_Sentence(words, tags if labelled else None, [number] * len(words)))
    return sentences


def _with_spans(path: Path, sentences: list[_Sentence]) -> list[Tagged]:
    tags = [(tag, n) for s in sentences if s.tags for tag, n in zip(s.tags, s.lines, strict=True)]
    odd = [(tag, line) for tag, line in tags if not has_prefixes([tag])]
    if odd and len(odd) < sum(has_prefixes([tag]) and len(tag) > 2 for tag, _ in tags):
        raise UserError(f"{path}, line {odd[0][1]}: {odd[0][0]!r} is not O or a tag such as B-LOC")
    seen = {tag[0] for tag, _ in tags}
    prefixes = (
        "BILU"
        if seen & {"L", "U"}
        else "BMES"
        if "M" in seen
        else "BIES"
        if seen & {"E", "S"}
        else "BI"
    )
    examples = []
    for sentence in sentences:
        text, words = join_words(sentence.words)
        chunks = chunks_of(sentence.tags or [], prefixed=not odd)
        spans = [(words[start][0], words[end - 1][1], kind) for start, end, kind in chunks]
        lines = [sentence.lines[start] for start, _, _ in chunks]
        labels = None if sentence.tags is None else spans
        examples.append(Tagged(text, labels, words, "" if odd else prefixes, path, lines))
    return examples


def _from_json(path: Path, text: str, labelled: bool) -> list[Tagged]:
    records, examples, split = json_records(path, text), {}, {}
    for index, (line, record) in enumerate(records):
        where = f"{path}, line {line}"
        words = _first(record, "tokens", "words", "text")
        if isinstance(words, list):
            tags = _first(record, "tags", "ner_tags", "labels", "label") if labelled else None
            split[index] = _Sentence(_strings(words, where), tags, [line] * len(words))
            if labelled and (count := len(_strings(tags, where))) != len(words):
                raise UserError(f"{where}: {len(words)} tokens, but {count} tags")
        elif isinstance(body := _first(record, "text", "sentence"), str):
            spans = _spans(record, body, where) if labelled else None
            examples[index] = Tagged(body, spans, path=path, lines=[line] * len(spans or ()))
        else:
            raise UserError(f'{where}: expected a "text" or a list of "tokens"')
    examples |= zip(split, _with_spans(path, list(split.values())), strict=True)
    return [examples[index] for index in range(len(records))]


def _first(record: dict[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if key in record), None)


def _strings(items: Any, where: str) -> list[str]:
    if not isinstance(items, list) or not all(isinstance(item, str) and item for item in items):
        raise UserError(f"{where}: tokens and tags must be lists of names, none empty or a number")
    return items


def _spans(record: dict[str, Any], text: str, where: str) -> list[Chunk]:
    items = _first(record, "entities", "spans", "label", "labels")
    try:
        if isinstance(items, dict):  # CLUENER's, whose ends are inclusive.
            items = [
                {"start": start, "end": last + 1, "type": kind, "text": mention}
                for kind, mentions in items.items()
                for mention, places in mentions.items()
                for start, last in places
            ]
        items = [
            dict(zip(("start", "end", "type"), x, strict=True)) if isinstance(x, list) else x
            for x in items
        ]
        return sorted({_span(item, text, where) for item in items})
    except UserError:
        raise
    except (TypeError, ValueError, AttributeError):
        raise UserError(
            f'{where}: expected "entities", each [start, end, type] or an object with those keys'
        ) from None


def _span(item: dict[str, Any], text: str, where: str) -> Chunk:
    start, end = (_first(item, key, f"{key}_offset") for key in ("start", "end"))
    kind, mention = _first(item, "type", "label"), text[start:end]
    if not (isinstance(kind, str) and kind):
        raise TypeError
    if not (0 <= start < end <= len(text) and mention.strip()):
        raise UserError(f"{where}: the span {start}-{end} holds none of the text, or runs past it")
    if item.get("text", mention) != mention:
        raise UserError(
            f"{where}: the span {start}-{end} holds {mention!r}, not {item['text']!r}; offsets "
            "count characters, and the end is exclusive"
        )
    return end - len(mention.lstrip()), start + len(mention.rstrip()), kind
