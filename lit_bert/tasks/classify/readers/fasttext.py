"""Reads fastText's layout: a text on each line, with its labels as words that start `__label__`."""

import re
from collections.abc import Iterator

from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.labels import FASTTEXT_PREFIX, fasttext_labels
from lit_bert.data.io.source import BadRow, Source
from lit_bert.errors import UserError
from lit_bert.tasks.classify.readers.request import ReadRequest

# fastText's own sample data has a comma after the label.
_NAME = rf"{FASTTEXT_PREFIX}[^\s,]++"
_LABEL = re.compile(rf"(?<!\S)({_NAME}(?:,{_NAME})*+)(?: ?,)?(?:\s++|$)")


def fits(source: Source, request: ReadRequest) -> bool:
    """Whether most lines have a label. With a header or further columns, the file is a table."""
    options, columns = source.options, request.columns
    if source.kind != "text" or options.format or options.describe_a_table or columns.texts:
        return False
    if FASTTEXT_PREFIX not in (head := source.head()):
        return False
    lines = [line for line in re.split("[\r\n]", head) if line.strip()]
    if sum(map(columns.is_name, re.split("[\t,;]", lines[0]))) > 1:
        return False
    labelled = list(filter(_LABEL.search, lines))
    is_table = all(map(_has_columns, labelled)) or _has_spaces_in_labels(labelled)
    return len(labelled) * 2 > len(lines) and not is_table


def _has_columns(line: str) -> bool:
    """Whether the labels are one of three or more columns, as beside a pair of texts."""
    cells = line.strip().split("\t")
    return len(cells) > 2 and any(cell and not _LABEL.sub("", cell) for cell in cells)


def _has_spaces_in_labels(lines: list[str]) -> bool:
    """Whether a tab sets off a column of a few labels such as `__label__very good`."""
    rows = [line.strip().split("\t") for line in lines]
    if any(len(cells) < 2 for cells in rows):
        return False
    cells = {cell for cells in rows for cell in cells if FASTTEXT_PREFIX in cell}
    return len(cells) * 2 <= len(rows) and any(_LABEL.sub("", cell).strip() for cell in cells)


def read(source: Source, request: ReadRequest) -> Iterator[LabelledText]:
    if source.kind not in ("text", "json"):
        raise UserError(f"--data.layout fasttext cannot be used for {source}")

    def parse(line: str, number: int) -> LabelledText:
        text = _LABEL.sub("", line).strip()
        names = [name for joined in _LABEL.findall(line) for name in joined.split(",")]
        labels = fasttext_labels(names, request.known_labels)
        source.set_row({"text": text, "label": labels.items})
        if not request.labelled:
            return LabelledText((text,), None, source.where(number))
        if not labels.items and request.problem != "multi_label":
            raise BadRow(f"no word starts with {FASTTEXT_PREFIX}")
        if not text:
            raise BadRow("the text is missing")
        return LabelledText((text,), labels, source.where(number))

    lines = (each for each in source.lines() if each[1].strip() or not request.labelled)
    return source.parsed(lines, parse)
