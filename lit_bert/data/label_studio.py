"""Reads the spans of Label Studio's exports: JSON, JSON-MIN and CSV.

In JSON, a record is a task with its `data` and all of its `annotations`. The other two are flat: a
record is one annotation, with the task's data and a field for each control of the labelling form.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from lit_bert.data.io.columns import TEXT_NAMES, plain_name
from lit_bert.data.io.records import Record, as_offset
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.offsets import Mention
from lit_bert.errors import UserError

_ANNOTATION_FIELDS = {"annotations", "completions"}
_IMPORT_FIELDS = {"id", "data", "meta", "predictions"}  # All that a task has before it is labelled.
_TEXT_FIELDS = {*TEXT_NAMES, "question", "context"}
_FLAT_FIELDS = {
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"),
    *("was_cancelled", "agreement"),
}


@dataclass(frozen=True)
class LabelledTask:
    id: Any
    data: Record  # The fields that were shown to the annotator.
    mentions: list[Mention] | None  # None in prediction.
    annotation: Record | None = None  # The one that counts. In a flat export, it is the whole row.


def is_label_studio(record: Record) -> bool:
    record = _unwrapped(record)
    if not isinstance(record.get("data"), dict):
        return bool(_flat_regions(record))
    if any(isinstance(x, str) and plain_name(key) in _TEXT_FIELDS for key, x in record.items()):
        return False  # A task has its texts inside `data`.
    return not record.keys().isdisjoint(_ANNOTATION_FIELDS) or record.keys() <= _IMPORT_FIELDS


def is_flat(record: Record) -> bool:
    return not isinstance(_unwrapped(record).get("data"), dict)


def task_data(record: Record) -> Record:
    record = _unwrapped(record)
    if isinstance(data := record.get("data"), dict):
        return data
    return {key: value for key, value in record.items() if key not in _FLAT_FIELDS}


def labelled_tasks(
    source: Source, records: Iterable[tuple[int, Record]], labelled: bool
) -> Iterator[tuple[int, LabelledTask]]:
    """Yield each task with its line. If `labelled`, leave out the tasks that nobody annotated."""
    if not labelled:
        for line, record in records:
            if isinstance(data := _unwrapped(record).get("data"), dict):
                source.set_row({"id": record.get("id")} | data)
            yield line, LabelledTask(record.get("id"), task_data(record), None)
        return
    unannotated, repeated, annotated = list[int](), list[int](), 0

    def parse(rows: list[Record], line: int) -> tuple[int, LabelledTask] | None:
        annotations = [each for row in rows for each in _annotations(row) if _is_submitted(each)]
        if not annotations:
            unannotated.append(line)
            return None
        if len(annotations) > 1:
            repeated.append(line)
        chosen = max(reversed(annotations), key=_preference)
        mentions = _mentions(chosen["result"])
        return line, LabelledTask(rows[0].get("id"), task_data(rows[0]), mentions, chosen)

    for task in filter(None, source.parsed(_rows_by_task(records), parse)):
        annotated += 1
        yield task
    if unannotated and not annotated and len(unannotated) > 1:
        raise UserError(
            f"{source} has no submitted annotation; drafts and predictions do not count"
        )
    if unannotated:
        source.warn(
            f"{len(unannotated):,} of {annotated + len(unannotated):,} tasks have no submitted "
            "annotation, and are left out; drafts and predictions do not count. The first: "
            f"{source.where(unannotated[0])}."
        )
    if repeated:
        source.warn(
            f"{len(repeated):,} tasks have several annotations, of which the ground truth or else "
            f"the latest is read. The first: {source.where(repeated[0])}."
        )


def _unwrapped(record: Record) -> Record:
    """Cloud storage has a file for each annotation, with its task inside."""
    if "result" in record and isinstance(record.get("task"), dict):
        return {**record["task"], "annotations": [record]}
    return record


def _rows_by_task(records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, list[Record]]]:
    def task_of(row: tuple[int, Record]) -> Any:
        # A task's data may have an `id` of its own, which the CSV export puts in the task's place.
        texts = (value for value in task_data(row[1]).values() if isinstance(value, str))
        is_flat = "annotation_id" in row[1] and "id" in row[1]
        return (row[1]["id"], max(texts, key=len, default="")) if is_flat else object()

    for _, group in groupby(records, task_of):
        rows = list(group)
        yield rows[0][0], [record for _, record in rows]


def _annotations(record: Record) -> list[Record]:
    """Return a record's annotations in the form that the full JSON has."""
    record = _unwrapped(record)
    if not isinstance(record.get("data"), dict):
        regions = _flat_regions(record)
        is_signed = any(record.get(key) not in (None, "") for key in ("annotator", "annotation_id"))
        if not (regions or is_signed or [] in record.values()):
            return []
        return [record | {"result": [{"value": region} for region in regions]}]
    annotations = record.get("annotations") or record.get("completions") or []
    if not _are_objects(annotations) or not all(_are_objects(x.get("result")) for x in annotations):
        raise BadRow('"annotations" must be a list of objects, each with a list as its "result"')
    return list(annotations)


def _are_objects(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def _flat_regions(record: Record) -> list[Record]:
    lists = (x for key, x in record.items() if key != "predictions" and _are_objects(x))
    return [item for items in lists for item in items if _is_region(item)]


def _is_region(value: Any) -> bool:
    is_span = isinstance(value, dict) and "start" in value and "type" not in value
    return is_span and any(key.endswith("labels") for key in value)


def _is_true(value: Any) -> bool:
    return str(value).lower() == "true"


def _is_submitted(annotation: Record) -> bool:
    return not (_is_true(annotation.get("was_cancelled")) or _is_true(annotation.get("skipped")))


def _preference(annotation: Record) -> tuple[bool, str]:
    time = annotation.get("updated_at") or annotation.get("created_at") or ""
    return _is_true(annotation.get("ground_truth")), str(time)


def _mentions(results: Sequence[Record]) -> list[Mention]:
    """Return the labelled regions. Relations, choices and comments are results too."""
    mentions = []
    for value, name in ((x["value"], x.get("id")) for x in results if _is_region(x.get("value"))):
        if "hypertextlabels" in value or "paragraphlabels" in value:
            raise BadRow("its spans are in HTML or in paragraphs; only those in a <Text> are read")
        start, end = as_offset(value["start"]), as_offset(value.get("end"))
        kinds, text = value.get("labels", []), value.get("text")
        if not (isinstance(start, int) and isinstance(end, int) and isinstance(kinds, list)):
            raise BadRow('a span needs whole numbers as "start" and "end", and a list of "labels"')
        own_text = text if isinstance(text, str) else None
        mentions += [Mention(((start, end),), str(kind), own_text, id=name) for kind in kinds]
    return mentions
