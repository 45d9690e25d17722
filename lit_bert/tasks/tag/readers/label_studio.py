"""Label Studio's exports of named entities. `lit_bert.data.label_studio` parses their tasks."""

from collections.abc import Iterator

from lit_bert.data.io.columns import TEXT_NAMES
from lit_bert.data.io.records import Record
from lit_bert.data.io.source import BadRow
from lit_bert.data.label_studio import LabelledTask, is_label_studio, labelled_tasks, task_data
from lit_bert.errors import UserError
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.readers.conversion import Annotated
from lit_bert.tasks.tag.readers.documents import Document, Link
from lit_bert.tasks.tag.readers.file import TaggedFile

UNNAMED = "related"  # The predicate of a relation that was drawn without a label.


def fits(file: TaggedFile) -> bool:
    return any(map(is_label_studio, file.first_records))


def read(file: TaggedFile) -> Iterator[Annotated]:
    source, key = file.source, _text_key(file)

    def parse(task: LabelledTask, line: int) -> Annotated:
        if not isinstance(text := task.data.get(key), str):
            raise BadRow(f"the task has no text in {key!r}")
        if task.mentions is None:
            return Tagged(text)
        links = list(_links(task.annotation["result"])) if task.annotation else []
        return Document(
            text, task.mentions, source.place, line, "exclusive", from_browser=True, links=links
        )

    return source.parsed(labelled_tasks(source, file.records(), file.labelled), parse)


def _links(results: list[Record]) -> Iterator[Link]:
    for result in (each for each in results if each.get("type") == "relation"):
        first, second, labels = map(result.get, ("from_id", "to_id", "labels"))
        for label in labels if isinstance(labels, list) and labels else [labels or UNNAMED]:
            if result.get("direction") != "left":
                yield Link(first, label, second)
            if result.get("direction") in ("left", "bi"):
                yield Link(second, label, first)


def _text_key(file: TaggedFile) -> str:
    """Each project names its text. If no name is a usual one, take the longest field."""
    sizes: dict[str, int] = {}
    for data in map(task_data, file.first_records):
        sizes |= {key: sizes.get(key, 0) + len(x) for key, x in data.items() if isinstance(x, str)}
    if not sizes:
        raise file.unknown_layout("has no task of Label Studio with a text")
    chosen = file.options.text_column
    if key := file.key(sizes, () if chosen else TEXT_NAMES, chosen):
        return key
    if chosen and file.labelled:
        fields = ", ".join(sizes)
        raise UserError(f"--data.text_column: {file.source} has no {chosen!r} (it has {fields})")
    key = max(sizes, key=sizes.__getitem__)
    if len(sizes) > 1:
        file.source.warn(f"{file.source}: the text is taken from {key!r} (--data.text_column).")
    return key
