"""Reads search data from tables, SQuAD's JSON and BEIR's folder."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lit_bert.data import squad
from lit_bert.data.io import columns
from lit_bert.data.io.cells import ListCell, NestedCell, as_cell, repair_text
from lit_bert.data.io.columns import describe, first_named, text_in
from lit_bert.data.io.delimited import shows_columns
from lit_bert.data.io.labels import LabelColumn
from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.records import Record, first_record, read_records
from lit_bert.data.io.source import BadRow, Source, cells_by_name
from lit_bert.data.io.table import Table, read_table, table_of_records
from lit_bert.data.io.unread import may_be_texts
from lit_bert.data.search import beir
from lit_bert.data.search.columns import (
    ROLE_OPTIONS,
    FoundColumns,
    SearchColumns,
    document_column,
    find_columns,
    has_rephrasings,
)
from lit_bert.data.search.examples import (
    KIND_NAMES,
    BareText,
    ClassedText,
    Query,
    ScoredPair,
    SearchExample,
)
from lit_bert.data.splits import SplitInputs
from lit_bert.errors import UserError

Document = BareText | ClassedText

_LIST = re.compile(r"""\s*\[\s*(['"].*['"][\s,]*)?\]\s*""", re.DOTALL)
_BETWEEN_REPHRASINGS = re.compile(r"[\r\n|｜]+|##+|&&+")


class SearchInputs(SplitInputs):
    """A BEIR folder stands for one of its files: the split's judgements, or the corpus."""

    @cached_property
    def sources(self) -> list[Source]:
        paths = [Path(pattern).expanduser() for pattern in self.patterns]
        return self.sources_at(
            [
                str(beir.file_for(path, self.name)) if beir.is_folder(path) else pattern
                for path, pattern in zip(paths, self.patterns, strict=True)
            ]
        )


def read_examples(source: Source, chosen: SearchColumns) -> Iterator[SearchExample]:
    """The examples of one file, which are all of one kind. A note says which."""
    if beir.is_qrels(source):
        return beir.read_queries(source)
    if _is_squad(source):
        return _squad_queries(source)
    table = _table(source, chosen)
    return _examples_in(table, find_columns(table, chosen))


def columns_read(source: Source, chosen: SearchColumns) -> set[str]:
    """Those of a table that `read_examples` takes, as `Source.current_row` names them."""
    if beir.is_qrels(source) or _is_squad(source):
        return set()
    table = _table(source, chosen)
    names = list(cells_by_name(table.header or [""] * table.width, table.header))
    return {names[index] for index in find_columns(table, chosen).used}


def read_documents(
    source: Source, chosen: SearchColumns, column: str | None = None
) -> Iterator[Document]:
    """The documents of a corpus. A file of queries or pairs gives those that it names."""
    if beir.is_qrels(source):
        texts = beir.documents_beside(source).values()
        return (BareText(text, str(source)) for text in texts if text)
    if _is_squad(source):
        return (BareText(passage, where) for where, _, passage, _ in _squad_questions(source))
    table = _table(source, SearchColumns(texts=[column]) if column else chosen)
    if column:
        return _documents_in(table, [columns.find_column(table, column, "--data.corpus_column")])
    if (text := document_column(table, chosen)) is not None:
        # Elsewhere, a title would make a rival of each document that a query names without it.
        is_beirs = bool({"_id", "docid"}.intersection(table.header or ()))
        return _documents_in(table, [text], first_named(table, ["title"]) if is_beirs else None)
    try:
        found = find_columns(table, chosen)
    except BadRow:
        raise
    except UserError:
        raise columns.unclear(table, "the document", "--data.corpus_column") from None
    if found.kind == "classes":
        return (each for each in _examples_in(table, found) if isinstance(each, ClassedText))
    return _documents_in(table, [*found.others, *found.negatives] or found.texts)


# Tables


def _table(source: Source, chosen: SearchColumns) -> Table:
    if source.has_records:
        return table_of_records(source, chosen.is_name, partial(_flat_records, source))
    if source.kind == "text" and _has_plain_lines(source, chosen):
        return Table(source, None, 1, lambda: ((n, [x]) for n, x in source.lines() if x.strip()))
    return read_table(source, chosen.is_name)


def _has_plain_lines(source: Source, chosen: SearchColumns) -> bool:
    if source.options.format == "lines":
        return True
    has_tabs = ["\t" in line.strip() for line in source.head().splitlines() if line.strip()]
    is_table = sum(has_tabs) * 2 > len(has_tabs) or shows_columns(source, chosen.is_name)
    return not (is_table or chosen.needs_a_table)


def _flat_records(source: Source) -> Iterator[tuple[int, Record]]:
    """DPR and Tevatron list each document as an object with a title and a text."""

    def flat(value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("text"), str):
            return beir.with_title(value.get("title"), value["text"])
        return list(map(flat, value)) if isinstance(value, list) else value

    for line, record in read_records(source):
        yield line, {key: flat(value) for key, value in record.items()}


def _examples_in(table: Table, found: FoundColumns) -> Iterator[SearchExample]:
    source = table.source
    parse = _parser(table, found)
    rows, unasked = 0, []
    for line, examples in source.parsed(table.rows(), lambda x, n: (n, parse(x, source.where(n)))):
        rows += 1
        unasked += [] if examples else [line]
        yield from examples
    columns.log_columns(table, rows, **found.by_role())
    source.note(f"{source} holds {KIND_NAMES[found.kind]} (--data.kind overrides this).")
    if unasked:
        source.warn(
            f"{len(unasked):,} rows have nothing in {describe(table, found.texts)}, and are left "
            f"out. The first: {source.where(unasked[0])}."
        )
    _warn_of_unread_texts(table, found)


def _parser(
    table: Table, found: FoundColumns
) -> Callable[[list[str], str], Sequence[SearchExample]]:
    if found.kind == "queries":
        return partial(_queries, table, found)

    def texts(cells: list[str]) -> list[str]:
        each = [text_in(table, cells, index, True).strip() for index in found.texts + found.others]
        if not all(each):
            raise BadRow("the text is blank")
        return each

    if found.label is None:
        return lambda cells, where: [BareText(texts(cells)[0], where)]
    problem = "regression" if found.kind == "scored" else "single_label"
    labels = LabelColumn(table, found.label, [], set(), problem)

    def labelled(cells: list[str], where: str) -> Sequence[SearchExample]:
        text, *other = texts(cells)
        if other and not cells[labels.index].strip():
            raise BadRow("the score is missing")
        label = labels.of(cells)
        if other:
            return [ScoredPair(text, other[0], _score(label), where)]
        if isinstance(label, ListCell) and len(label.items) != 1:
            raise BadRow("a text must have one class, not a list of them")
        return [ClassedText(text, str(label), where)]

    return labelled


def _score(cell: str) -> float:
    try:
        score = float(columns.COLUMN_FLAGS.get(cell.lower(), cell))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise BadRow(f"the score must be a number, not {cell!r:.40}")
    return score


def _queries(table: Table, found: FoundColumns, cells: list[str], where: str) -> list[Query]:
    """A row of an FAQ may have any number of other wordings, and each is a query."""
    texts, positives, negatives = (
        _texts_in(table, cells, each) for each in (found.texts, found.others, found.negatives)
    )
    if not (texts or has_rephrasings(table, found.texts[0])):
        raise BadRow(f"the query is missing from {describe(table, found.texts)}")
    if not positives:
        raise BadRow(f"the positive is missing from {describe(table, found.others)}")
    return [Query.of(text, positives, negatives, where) for text in texts]


def _texts_in(table: Table, cells: list[str], indices: Sequence[int]) -> list[str]:
    """The texts of these columns. A cell may hold one, a list of them, or none."""
    texts: list[str] = []
    for index in indices:
        cell = cells[index]
        if type(cell) is str and _LIST.fullmatch(cell):
            cell = cell if (items := parse_literal(cell)) is None else as_cell(items)
        if isinstance(cell, NestedCell):
            raise BadRow(f"{describe(table, [index])} must be a text or a list of texts")
        if isinstance(cell, ListCell):
            texts += cell.items
        else:
            texts += _BETWEEN_REPHRASINGS.split(cell) if has_rephrasings(table, index) else [cell]
    return [text for each in texts if (text := each.strip())]


def _warn_of_unread_texts(table: Table, found: FoundColumns) -> None:
    others = (index for index in columns.content_columns(table) if index not in found.used)
    names = [describe(table, [i]) for i in others if may_be_texts(table.first_values(i))]
    if names := names + list(map(repr, table.word_lists)):
        options = ROLE_OPTIONS if found.kind == "queries" else "--data.text_columns"
        table.source.warn(
            f"{table.source}: the text in {' and '.join(names)} is not read; to choose other "
            f"columns, set {options}."
        )


def _documents_in(table: Table, indices: list[int], title: int | None = None) -> Iterator[BareText]:
    source = table.source

    def parse(cells: list[str], line: int) -> list[BareText]:
        texts = _texts_in(table, cells, indices)
        if title is not None:
            texts = [beir.with_title(cells[title], text) for text in texts or [""]]
        return [BareText(text, source.where(line)) for text in texts if text]

    rows = 0
    for documents in source.parsed(table.rows(), parse):
        rows += 1
        yield from documents
    columns.log_columns(table, rows, title=[] if title is None else [title], document=indices)


# SQuAD


def _is_squad(source: Source) -> bool:
    record = first_record(source) if source.has_records else {}
    return isinstance(record.get(squad.nested_key(record) or ""), list) or "is_impossible" in record


def _squad_questions(source: Source) -> Iterator[tuple[str, str, str, bool]]:
    """Each question's location, text and passage, and whether the passage answers it."""
    for line, nested in read_records(source):
        for where, record in squad.flatten(source, nested, source.where(line)):
            texts = (record.get(name) for name in ("question", "context"))
            question, passage = (
                repair_text(x).strip() if isinstance(x, str) else "" for x in texts
            )
            is_impossible = str(record.get("is_impossible")).lower() in ("true", "1")
            if passage:
                yield where, question, passage, bool(question) and not is_impossible
            else:
                source.reject(where, "the context is missing")


def _squad_queries(source: Source) -> Iterator[Query]:
    answered = unanswered = 0
    for where, question, passage, is_answered in _squad_questions(source):
        answered += is_answered
        unanswered += not is_answered
        if is_answered:
            yield Query(question, (passage,), where=where)
    source.note(f"{source}: {answered:,} questions in SQuAD's layout, each with its passage.")
    if unanswered:
        source.note(
            f"{source}: leaving out {unanswered:,} questions that are blank or have no answer."
        )
