"""Reads sources and their targets from a table."""

import logging
from pathlib import Path

from lit_bert.data.labelled import (
    Columns,
    Example,
    content_columns,
    describe,
    find_column,
    plain_name,
)
from lit_bert.data.table import Absent, Table, read_table
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

# Each in order of preference.
_SOURCES = (
    *("source", "src", "input", "sourcetext", "inputtext", "article", "document", "abstract"),
    *("content", "text", "question", "prompt", "原文", "正文", "内容", "文本", "上联", "问题"),
)
_TARGETS = (
    *("target", "tgt", "output", "targettext", "summary", "title", "headline", "answer"),
    *("response", "标题", "摘要", "下联", "答案"),
)
_OPTIONS = "--data.source_column and --data.target_column"


def read_pairs(
    path: Path, source: str | None, target: str | None, encoding: str | None, labelled: bool
) -> list[Example]:
    chosen = Columns([source] if source else [], target)

    def is_name(cell: str) -> bool:
        return plain_name(cell) in _SOURCES + _TARGETS or chosen.is_name(cell)

    table = read_table(path, encoding, is_name, may_be_plain=not labelled)
    if labelled and table.width < 2:
        raise UserError(
            f"{path} needs a source and a target in each row, parted by a tab or a comma"
        )
    alone = table.width == 1 and table.header is None
    first = 0 if alone else _named(table, source, "--data.source_column", _SOURCES)
    second = _named(table, target if labelled else None, "--data.target_column", _TARGETS)
    first, second = _by_content(table, first, second, labelled)

    examples = []
    for line, cells in table.records:
        where, wanted = f"{path}, line {line}", cells[second].strip() if labelled else None
        if isinstance(cells[first], Absent) or wanted == "":
            raise UserError(f"{where}: the {'target' if wanted == '' else 'source'} is missing")
        examples.append(Example((cells[first],), wanted, where))
    if labelled and not any(example.texts[0].strip() for example in examples):
        raise UserError(f"{path}: {describe(table, [first])} has no text in any row")
    found = f", target in {describe(table, [second])}" if labelled else ""
    log.info(
        "%s: %s rows, source in %s%s.", path, f"{len(examples):,}", describe(table, [first]), found
    )
    return examples


def _named(table: Table, name: str | None, option: str, usual: tuple[str, ...]) -> int | None:
    if name:
        return find_column(table, name, option)
    names = [plain_name(cell) for cell in table.header or []]
    return next((names.index(name) for name in usual if name in names), None)


def _by_content(
    table: Table, source: int | None, target: int | None, labelled: bool
) -> tuple[int, int]:
    """The columns that are left, in order. One that never changes is an instruction, not data."""
    missing = (source is None) + (target is None and labelled)
    left = [index for index in content_columns(table) if index not in (source, target)]
    if len(left) > missing:
        left = [index for index in left if len(set(table.column(index))) > 1] or left
    if missing and not missing <= len(left) <= missing + (not labelled):
        raise UserError(f"cannot tell which columns of {table.path} to read; set {_OPTIONS}")
    source = left.pop(0) if source is None else source
    target = (left[0] if labelled else -1) if target is None else target
    if labelled and source == target:
        raise UserError(f"{table.path}: the source and the target are one column; set {_OPTIONS}")
    return source, target
