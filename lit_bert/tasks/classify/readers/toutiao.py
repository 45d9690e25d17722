"""Reads Toutiao's news titles: an id, a class's number and name, a title, and keywords."""

import re
from collections.abc import Iterator
from dataclasses import replace

from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.source import Source
from lit_bert.data.io.table import read_table
from lit_bert.errors import UserError
from lit_bert.tasks.classify.readers.request import ReadRequest

_ROW = re.compile(r"(?m)^\d+_!_\d+_!_(?:(?:(?!_!_).)*+_!_){2}")
_CLASS_NAME, _TITLE, _KEYWORDS = "3", "4", "5"


def fits(source: Source, request: ReadRequest) -> bool:
    is_open = source.options.format != "lines" and source.options.delimiter in (None, "_!_")
    return source.kind == "text" and is_open and bool(_ROW.search(source.head()))


def read(source: Source, request: ReadRequest) -> Iterator[LabelledText]:
    chosen = request.columns
    table = read_table(source, chosen.is_name, to_predict=not request.labelled)
    if table.width < 5:
        raise UserError(f"{source} does not have the five columns of --data.layout toutiao")
    if request.labelled and not chosen.texts:
        source.warn(
            f"{source}: the model does not read the keywords in column {_KEYWORDS}; to add them, "
            f"set --data.text_columns '[{_TITLE},{_KEYWORDS}]'."
        )
    chosen = replace(chosen, texts=chosen.texts or [_TITLE], label=chosen.label or _CLASS_NAME)
    return replace(request, columns=chosen).examples_in(table)
