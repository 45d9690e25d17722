"""Reads questions about passages from SQuAD's JSON, flat records, tables, or Label Studio."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, Literal

from lit_bert.data.io.columns import plain_name
from lit_bert.data.io.literals import parse_literal
from lit_bert.data.io.records import Record, read_records
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.io.table import read_table
from lit_bert.data.label_studio import LabelledTask, is_label_studio, labelled_tasks
from lit_bert.data.offsets import MentionFinder
from lit_bert.data.squad import QUESTION_NAMES, flatten
from lit_bert.data.tokenization.sentences import Span
from lit_bert.errors import UserError
from lit_bert.tasks.span.answers import StartFinder, answers_in

QuestionLayout = Literal["squad", "label_studio"]
NumberedRecords = Iterator[tuple[int, Record]]
LocatedRecords = Iterator[tuple[str, Record]]

_SAMPLED_RECORDS = 100
_FIELDS = {
    "question": QUESTION_NAMES,
    "context": ("context", "passage", "paragraph", "文章", "段落", "上下文"),
    "answers": ("answers", "answer", "answertext", "answerstext", "答案"),
    "answer_start": ("answerstart", "answersanswerstart"),
    "id": ("id", "qid"),
    "is_impossible": ("isimpossible",),
}
_FIELD_NAMED = {name: field for field, names in _FIELDS.items() for name in names}
_WARNINGS = {
    "moved": "answers were not at their answer_start, and were found by their text",
    "absent": "questions have no answer in their passage, and are scored but not trained on",
}


@dataclass(frozen=True)
class Question:
    id: Any
    question: str
    context: str
    answers: tuple[str, ...] | None = None  # None if unlabelled, and empty if unanswerable.
    span: Span | None = None  # The offsets of the first answer that is found in the context.


def stream_questions(
    source: Source, labelled: bool, layout: QuestionLayout | None = None
) -> Iterator[Question]:
    counts = Counter[str]()
    firsts: dict[str, str] = {}
    records, starts = _records(source), StartFinder()
    layout = layout or _detect(records)
    for where, record in _LAYOUTS[layout](source, records(), labelled):
        try:
            question, moved = as_question(record, labelled, starts)
        except BadRow as error:
            source.reject(where, str(error))
            continue
        absent = bool(question.answers) and question.span is None
        counts["all"] += 1
        if issue := "moved" if moved else "absent" if absent else None:
            counts[issue] += 1
            firsts.setdefault(issue, where)
        yield question
    source.note(f"{source}: {counts['all']:,} questions.")
    for issue, warning in _WARNINGS.items():
        if counts[issue]:
            source.warn(f"{counts[issue]} {warning}. The first: {firsts[issue]}.")


@lru_cache(1024)
def _field_named(name: str) -> str | None:
    return _FIELD_NAMED.get(plain_name(name))


def _records(source: Source) -> Callable[[], NumberedRecords]:
    if source.has_records:
        return partial(read_records, source)
    table = read_table(source, lambda cell: _field_named(cell) is not None)
    if (header := table.header) is None:
        raise UserError(
            f"{source} is neither JSON nor a table with columns question and context; the layouts "
            f"are {' and '.join(_LAYOUTS)} (--data.layout)"
        )
    return lambda: ((line, dict(zip(header, cells, strict=True))) for line, cells in table.rows())


def _detect(records: Callable[[], NumberedRecords]) -> QuestionLayout:
    for _, record in islice(records(), _SAMPLED_RECORDS):
        with suppress(BadRow):  # It is reported when the file is read.
            if is_label_studio(_with_regions(record)):
                return "label_studio"
    return "squad"


# The layouts. Each yields a flat record for each question, with its location.


def _squad(source: Source, records: NumberedRecords, labelled: bool) -> LocatedRecords:
    for line, record in records:
        if source.has_records:
            yield from flatten(source, record, source.where(line))
        else:
            yield source.where(line), record


def _label_studio(source: Source, records: NumberedRecords, labelled: bool) -> LocatedRecords:
    """Its template for question answering calls the passage `text`."""
    finder = MentionFinder(ends="exclusive")

    def parse(task: LabelledTask, line: int) -> tuple[str, Record]:
        fields = {_field_named(key): value for key, value in task.data.items()}
        if not isinstance(context := fields.get("context", task.data.get("text")), str):
            raise BadRow("the context is missing")
        spans = [span for spans in finder.find(context, task.mentions or []) for span in spans]
        answers = [{"text": context[start:end], "answer_start": start} for start, end in spans]
        asked = {"id": fields.get("id", task.id), "question": fields.get("question")}
        return source.where(line), asked | {"context": context, "answers": answers}

    parsed = source.parsed(records, lambda record, line: (line, _with_regions(record)))
    return source.parsed(labelled_tasks(source, parsed, labelled), parse)


def _with_regions(record: Record) -> Record:
    """Parse the lists of objects that the CSV export writes into cells."""
    cells = {key: x for key, x in record.items() if isinstance(x, str) and x.startswith("[{")}
    return record | {key: parse_literal(cell) or cell for key, cell in cells.items()}


_LAYOUTS: dict[QuestionLayout, Callable[[Source, NumberedRecords, bool], LocatedRecords]] = {
    "squad": _squad,
    "label_studio": _label_studio,
}


def as_question(
    record: Record, labelled: bool, starts: StartFinder | None = None
) -> tuple[Question, bool]:
    """Return the question, and whether its answer was found away from its `answer_start`."""
    fields = {_field_named(str(key)): value for key, value in record.items()}
    for name in ("question", "context"):
        if not isinstance(fields.get(name), str):
            raise BadRow(f"the {name} is missing")
    context = fields["context"]
    given = fields.get("id"), fields["question"], context
    if not labelled:
        return Question(*given), False
    if str(fields.get("is_impossible")).lower() in ("true", "1"):
        return Question(*given, ()), False
    if "answer_start" in fields:  # Flattening SQuAD's answers leaves their text in `text`.
        fields.setdefault("answers", record.get("text"))
    answers = answers_in(fields.get("answers"), fields.get("answer_start"), context)
    texts = tuple(text for text, _ in answers)
    for text, start in answers:
        if span := (starts or StartFinder()).locate(text, start, context):
            moved = start not in (None, span[0] - len(text) + len(text.lstrip()))
            return Question(*given, texts, span), moved
    return Question(*given, texts), False
