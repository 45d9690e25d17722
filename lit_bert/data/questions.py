"""Reads questions on passages: SQuAD's JSON, a record for each question, or a table."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_bert.data.documents import Span
from lit_bert.data.files import read_text
from lit_bert.data.labelled import plain_name
from lit_bert.data.records import as_offset, json_records, looks_like_json
from lit_bert.data.table import read_table
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

_FIELDS = {
    "question": ("question", "query", "问题"),
    "context": ("context", "passage", "paragraph", "文章", "段落"),
    "answers": ("answers", "answer", "answertext", "答案"),
    "answer_start": ("answerstart",),
    "id": ("id", "qid"),
    "is_impossible": ("isimpossible",),
}
_FIELD_NAMED = {name: field for field, names in _FIELDS.items() for name in names}


@dataclass(frozen=True)
class Question:
    id: Any
    question: str
    context: str
    answers: tuple[str, ...] | None = None  # None is unlabelled, and empty is unanswerable.
    span: Span | None = None  # Of the first answer that is in the context.


def read_questions(path: Path, encoding: str | None, labelled: bool) -> list[Question]:
    questions, repaired, absent = [], [], []
    for where, record in _records(path, encoding):
        question, moved = as_question(record, where, labelled)
        questions.append(question)
        repaired += [where] * moved
        absent += [where] * (bool(question.answers) and question.span is None)
    log.info("%s: %s questions.", path, f"{len(questions):,}")
    if repaired:
        log.warning(
            "Warning: %s answers were not at their answer_start, and were found by their text. "
            "The first: %s.",
            len(repaired),
            repaired[0],
        )
    if absent:
        log.warning(
            "Warning: %s questions have no answer that is in their passage. They are scored, but "
            "not trained on. The first: %s.",
            len(absent),
            absent[0],
        )
    return questions


def _records(path: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    text = read_text(path, encoding)
    if not looks_like_json(text):
        table = read_table(path, encoding, lambda cell: plain_name(cell) in _FIELD_NAMED)
        if table.header is None:
            raise UserError(f"{path} is neither JSON nor a table with columns question and context")
        for line, cells in table.records:
            yield f"{path}, line {line}", dict(zip(table.header, cells, strict=True))
        return
    for line, record in json_records(path, text):
        for nested, flat in _flatten(record, f"{path}, line {line}"):
            yield f"{path}, question {flat.get('id')!r}" if nested else f"{path}, line {line}", flat


def _flatten(record: Any, where: str, depth: int = 0) -> Iterator[tuple[bool, dict[str, Any]]]:
    """SQuAD nests questions in paragraphs, those in articles, and those under `data`."""
    key = next((key for key in ("data", "paragraphs", "qas") if key in record), None)
    if key is None:
        yield depth > 0, record
        return
    if not isinstance(record[key], list) or not all(isinstance(x, dict) for x in record[key]):
        raise UserError(f"{where}: {key!r} must be a list of objects")
    shared = {"context": record["context"]} if "context" in record else {}
    for child in record[key]:
        yield from _flatten(shared | child, where, depth + 1)


def as_question(record: dict[str, Any], where: str, labelled: bool) -> tuple[Question, bool]:
    """Also says whether its answer had to be moved."""
    fields = {_FIELD_NAMED.get(plain_name(str(key))): value for key, value in record.items()}
    for name in ("question", "context"):
        if not isinstance(fields.get(name), str):
            raise UserError(f"{where}: the {name} is missing")
    given = fields.get("id"), fields["question"], (context := fields["context"])
    if not labelled:
        return Question(*given), False
    if str(fields.get("is_impossible")).lower() in ("true", "1"):
        return Question(*given, ()), False
    answers = _answers(fields, where)
    texts = tuple(text for text, _ in answers)
    for text, start in answers:
        if span := _locate(text, start, context):
            moved = start is not None and not context.startswith(text, start)
            return Question(*given, texts, span), moved
    return Question(*given, texts), False


def _answers(fields: dict[Any, Any], where: str) -> list[tuple[str, int | None]]:
    answers = fields.get("answers")
    if isinstance(answers, dict) and isinstance(texts := answers.get("text"), list):
        starts = answers.get("answer_start") or [None] * len(texts)
        answers = [{"text": t, "answer_start": s} for t, s in zip(texts, starts, strict=False)]
    found = []
    for answer in answers if isinstance(answers, list) else [answers]:
        if not isinstance(answer, dict):
            answer = {"text": answer, "answer_start": fields.get("answer_start")}
        if not isinstance(text := answer.get("text"), str | int | float):
            raise UserError(
                f"{where}: the answer is missing; an unanswerable question has an empty one"
            )
        start = as_offset(answer.get("answer_start"))
        if str(text).strip():
            found.append((str(text), start if isinstance(start, int) else None))
    return found


def _locate(text: str, start: int | None, context: str) -> Span | None:
    """The occurrence nearest to its given start, as a whole word in its case if there is one."""
    wanted = (start or 0) + len(text) - len(text.lstrip())
    pattern = re.escape(text.strip())
    if start is not None and start >= 0 and context.startswith(text, start):
        return wanted, wanted + len(text.strip())
    for each in (rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])", pattern, f"(?i){pattern}"):
        if spans := [match.span() for match in re.finditer(each, context)]:
            return min(spans, key=lambda span: abs(span[0] - wanted))
    return None
