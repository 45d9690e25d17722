"""Reads a corpus one document at a time, from lines of text, a table or records."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise
from typing import Any, Literal, Self

from lit_bert.data.io import columns
from lit_bert.data.io.columns import TEXT_NAMES, Columns, text_in
from lit_bert.data.io.delimited import shows_columns
from lit_bert.data.io.records import Record, as_offset, check_mention, first_field, read_records
from lit_bert.data.io.source import RECORD_SIZE, BadRow, Source
from lit_bert.data.io.table import Table, read_table
from lit_bert.data.tokenization.sentences import Span, sentence_spans, trimmed

Document = list[str]
CorpusLayout = Literal["sentences", "paragraphs", "documents", "wikitext", "wikiextractor", "table"]

LAYOUTS: dict[CorpusLayout, str] = {
    "sentences": "one sentence per line",
    "paragraphs": "one paragraph per line",
    "documents": "one document per line",
    "wikitext": "WikiText's articles",
    "wikiextractor": "WikiExtractor's articles",
    "table": "one document per record",
}

_SAMPLE = 1000  # The number of lines that the layout is detected from.
_ARTICLE = 100_000  # Characters. One of several files that is shorter is a single document.
_DOC_TAG = re.compile(r"</doc>$|<doc\b.*>$")
_TITLE = re.compile(r"= [^=].* =")
_BREAK = ""  # Marks the end of a document in a stream of lines.


def find_layout(source: Source, text_column: str | None = None, alone: bool = True) -> CorpusLayout:
    if source.kind != "text" or _has_text_column(source, text_column):
        return "table"
    lines = [line[:_ARTICLE].strip() for _, line in islice(source.lines(), _SAMPLE)]
    filled = list(filter(None, lines))
    if filled and filled[0].startswith("<doc "):
        return "wikiextractor"
    if filled and _TITLE.fullmatch(filled[0]):
        return "wikitext"
    # With one sentence per line, few lines look like two (after a quotation or a headline).
    size = sum(map(len, filled))
    several = (line for line in filled if len(sentence_spans(line)) > 1)
    if sum(map(len, several)) * 2 <= size:
        return "sentences"
    has_breaks = sum(has_text for has_text, _ in groupby(lines, bool)) > 1
    is_article = not alone and len(lines) < _SAMPLE and size < _ARTICLE
    return "paragraphs" if has_breaks or is_article else "documents"


def has_blank_between_lines(source: Source) -> bool:
    runs = groupby(bool(line.strip()) for _, line in source.lines())
    return len(list(islice((has_text for has_text, _ in runs if has_text), 2))) > 1


def stream_documents(
    source: Source, layout: CorpusLayout, text_column: str | None = None, split: bool = True
) -> Iterator[Document]:
    """Yield each document as a list of its sentences, or of its lines if `split` is false."""
    split = split and layout != "sentences"
    if source.has_records:
        return filter(None, _of_records(source, text_column, split))
    if layout == "table" or source.kind == "xlsx":
        texts = _texts_of_table(source, text_column, to_predict=False)
        return filter(None, (_annotated_sentences({}, text, split) for text in texts))
    lines: Iterable[str] = (line.strip() for _, line in source.lines())
    if layout == "documents":
        lines = (each for line in lines for each in (line, _BREAK))
    elif layout == "wikitext":
        lines = _break_at_titles(lines)
    elif layout == "wikiextractor":
        lines = (_BREAK if _DOC_TAG.match(line) else line for line in lines if line)
    return _gather(lines, split)


def stream_prompts(source: Source, text_column: str | None) -> Iterator[str]:
    """Yield the inputs of `predict`: each line, or the text of each row, even if it is blank."""
    if source.kind == "text" and not _has_text_column(source, text_column):
        return (line for _, line in source.lines())
    return _texts_of_table(source, text_column, to_predict=True)


def _break_at_titles(lines: Iterable[str]) -> Iterator[str]:
    """Start a document at each title. Only the blank lines around it tell it from a formula."""
    for (before, line), (_, after) in pairwise(pairwise(chain([""], lines, [""]))):
        if _TITLE.fullmatch(line) and not (before or after):
            yield _BREAK
        if line:
            yield line


def _gather(lines: Iterable[str], split: bool) -> Iterator[Document]:
    """Group lines into documents. A document longer than `RECORD_SIZE` is split."""
    document, size = list[str](), 0
    for line in chain(lines, [_BREAK]):
        if document and (line == _BREAK or size + len(line) > RECORD_SIZE):
            yield document
            document, size = [], 0
        if line:
            document += [line[a:b] for a, b in sentence_spans(line)] if split else [line]
            size += len(line)


def _has_text_column(source: Source, text_column: str | None) -> bool:
    if not source.head().strip() or not shows_columns(source, Columns().is_name):
        return bool(text_column) and source.options.format != "lines"
    first_rows = re.split(r'[\t,;"\r\n]', "\n".join(source.head().split("\n", 10)[:10]))
    is_named = any(cell.strip().lower() in TEXT_NAMES for cell in first_rows)
    return is_named or bool(text_column) or source.options.describe_a_table


def _texts_of_table(source: Source, text_column: str | None, to_predict: bool) -> Iterator[str]:
    table = read_table(source, Columns([text_column] if text_column else []).is_name, to_predict)
    index = _text_column(table, text_column)
    source.note(f"{source}: text in {columns.describe(table, [index])}.")
    return source.parsed(table.rows(), lambda cells, _: text_in(table, cells, index, False))


def _text_column(table: Table, name: str | None) -> int:
    if name:
        return columns.find_column(table, name, "--data.text_column")
    index = 0 if table.width == 1 else columns.first_named(table, (*TEXT_NAMES, "prompt"))
    if index is None:
        raise columns.unclear(table, "text", "--data.text_column")
    return index


def _of_records(source: Source, text_column: str | None, split: bool) -> Iterator[Document]:
    keys = [text_column.lower()] if text_column else TEXT_NAMES

    def parse(record: Record, _: int) -> Document:
        if not isinstance(text := first_field(record, *keys), str):
            raise BadRow(f'expected an object with a "{keys[0]}"; --data.text_column names another')
        return _annotated_sentences(record, text, split)

    return source.parsed(read_records(source), parse)


class Annotated(str):
    """A sentence with its entity and phrase spans. None means that the record gives none."""

    entities: list[Span] | None = None
    phrases: list[Span] | None = None

    @classmethod
    def of(cls, text: str, entities: list[Span] | None, phrases: list[Span] | None) -> Self:
        sentence = cls(text)
        sentence.entities, sentence.phrases = entities, phrases
        return sentence


def _annotated_sentences(record: Record, text: str, split: bool) -> list[str]:
    """Split the text into lines, and into sentences if `split`. No sentence ends inside a span."""
    entities = _spans(first_field(record, "entities", "spans"), text)
    phrases = _spans(record.get("phrases"), text)
    inside = {at for a, b in (*(entities or ()), *(phrases or ())) for at in range(a + 1, b)}
    sentences: list[str] = []
    for line in re.finditer(r"[^\r\n]+", text):
        ends = [line.start() + end for _, end in (sentence_spans(line[0]) if split else ())]
        cuts = [line.start(), *(end for end in ends if end not in inside), line.end()]
        for start, end in filter(None, (trimmed(text, *each) for each in pairwise(cuts))):
            spans = _within(entities, start, end), _within(phrases, start, end)
            sentences.append(Annotated.of(text[start:end], *spans))
    return sentences


def _spans(items: Any, text: str) -> list[Span] | None:
    if items is not None and not isinstance(items, list):
        raise BadRow(f"spans must be a list, not {items!r}")
    return None if items is None else [_span(item, text) for item in items]


def _span(item: Any, text: str) -> Span:
    edges = [item.get("start"), item.get("end")] if isinstance(item, dict) else item
    match list(map(as_offset, edges)) if isinstance(edges, list) else None:
        case [int(start), int(end), *_]:
            if not 0 <= start < end <= len(text):
                raise BadRow(f"the span {start}-{end} is not within the text")
        case _:
            raise BadRow(f'a span must be [start, end] or have "start" and "end", not {item!r}')
    if isinstance(item, dict):
        check_mention(item, text, start, end)
    return start, end


def _within(spans: list[Span] | None, first: int, last: int) -> list[Span] | None:
    return spans and [
        (max(start, first) - first, min(end, last) - first)
        for start, end in spans
        if start < last and end > first
    ]
