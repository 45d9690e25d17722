"""Reads the choices in Label Studio's exports. `lit_bert.data.label_studio` parses their tasks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.records import Record, first_record, read_records
from lit_bert.data.io.source import Source
from lit_bert.data.io.table import Table, header_words, read_table, table_of_records
from lit_bert.data.label_studio import LabelledTask, is_label_studio, labelled_tasks
from lit_bert.errors import UserError
from lit_bert.tasks.classify.readers.request import ReadRequest

_FLAT_MARKS = {"annotator", "annotation_id"}  # JSON-MIN, CSV and TSV add these to each row.
_OWN_COLUMNS = {*_FLAT_MARKS, "id", "created_at", "updated_at", "lead_time", "agreement"}
_SAMPLED_TASKS = 1000
_FEW_VALUES = 50


def fits(source: Source, request: ReadRequest) -> bool:
    if source.kind == "text":
        return header_words(source) >= _FLAT_MARKS
    record = first_record(source) if source.has_records else {}
    return is_label_studio(record) or record.keys() >= _FLAT_MARKS


def read(source: Source, request: ReadRequest) -> Iterator[LabelledText]:
    chosen = request.columns
    tasks = islice(_tasks(source, request), _SAMPLED_TASKS if request.labelled else 0)
    questions = list(dict.fromkeys(name for _, task in tasks for name in _choices(task)))
    if len(questions) > 1 and not chosen.label:
        raise UserError(
            f"{source} has the choices {' and '.join(map(repr, questions))}; set "
            "--data.label_column to one of them"
        )
    if request.labelled and not questions and not _is_flat(source):
        raise UserError(f"{source} is an export of Label Studio, but no annotation has choices")
    chosen = replace(chosen, label=chosen.label or next(iter(questions), None))

    def records() -> Iterator[tuple[int, Record]]:
        for line, task in _tasks(source, request):
            yield line, {"id": task.id} | _fields(task, questions)

    table = table_of_records(source, chosen.is_name, records)
    if chosen.label or not request.labelled:
        table = replace(table, never_guessed=[*questions, *_categories(table)])
    return replace(request, columns=chosen).examples_in(table, lambda x: [x] if x else [])


def _categories(table: Table) -> list[str]:
    """Return the fields with few values. A task often has such notes beside its text."""
    counts = {name: len(set(table.column(i))) for i, name in enumerate(table.header or ())}
    most = max(counts.values())
    return [name for name, count in counts.items() if count * 4 <= most and count <= _FEW_VALUES]


def _is_flat(source: Source) -> bool:
    return not (source.has_records and isinstance(first_record(source).get("data"), dict))


def _tasks(source: Source, request: ReadRequest) -> Iterator[tuple[int, LabelledTask]]:
    if source.has_records:
        return labelled_tasks(source, read_records(source), request.labelled)
    is_name = request.columns.is_name
    table = read_table(source, lambda cell: _as_exported(cell) in _FLAT_MARKS or is_name(cell))
    if not (header := list(map(_as_exported, table.header or ()))):
        raise UserError(f"{source} has no header, which --data.layout label_studio needs")
    rows = ((line, dict(zip(header, cells, strict=True))) for line, cells in table.rows())
    return labelled_tasks(source, rows, request.labelled)


def _as_exported(name: str) -> str:
    """Undo a change of case or spacing in the name of one of Label Studio's own columns."""
    plain = name.strip().lower()
    return plain if plain in _OWN_COLUMNS else name


def _fields(task: LabelledTask, questions: list[str]) -> Record:
    """In a flat export the answers are among the fields, so take those of the chosen annotation."""
    row = task.annotation or {}
    if row.keys() >= _FLAT_MARKS:
        return {key: row.get(key) for key in task.data}
    return task.data | dict.fromkeys(questions) | _choices(task)


def _choices(task: LabelledTask) -> Record:
    """Return the answers that are known to be choices, by the name of their control."""
    annotation = task.annotation or {}
    if annotation.keys() >= _FLAT_MARKS:
        return _flat_choices(annotation)
    return {
        result.get("from_name", "label"): {"choices": value["choices"]}
        for result in annotation.get("result", ())
        if isinstance(value := result.get("value"), dict)
        and "choices" in value
        and "start" not in value  # That is a choice about one span.
    }


def _flat_choices(row: Record) -> Record:
    """One choice is a plain text. JSON-MIN puts it after `id`, unless the data starts with one."""
    keys = list(row)
    between = keys[keys.index("id") + 1 : keys.index("annotator")] if "id" in keys[1:] else []
    return {
        key: value
        for key, value in row.items()
        if between == [key] or str(value).startswith(('{"choices":', "{'choices':"))
    }
