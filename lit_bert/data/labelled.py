"""Labelled texts: finds the text and label columns of a table, by name or else by content."""

import ast
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from lit_bert.data.table import Absent, Many, Table, read_table
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

# Each in order of preference, and spelled as `plain_name` leaves them.
_LABEL_NAMES = (
    *("label", "labels", "class", "category", "target", "sentiment", "quality", "goldlabel"),
    *("isduplicate", "标签", "標籤", "类别", "類別", "分类", "分類", "情感", "score"),
)
_TEXT_NAMES = (
    *("text", "texta", "sentence", "review", "content", "comment", "sentence1", "text1"),
    *("文本", "内容", "內容", "评论", "評論", "句子", "正文"),
)
_PAIR_NAMES = (
    *(("texta", "textb"), ("text", "textpair"), ("1string", "2string"), ("premise", "hypothesis")),
    *((f"{stem}1", f"{stem}2") for stem in ("text", "sentence", "question", "文本", "句子")),
    *(
        ("question", "sentence"),
        ("text", "textb"),
        ("sentence", "sentenceb"),
        ("sentencea", "sentenceb"),
    ),
)
_ID_NAMES = ("id", "idx", "index", "uid", "qid", "guid", "编号", "序号")
_KNOWN_NAMES = {
    *_ID_NAMES,
    *_LABEL_NAMES,
    *_TEXT_NAMES,
    *(name for pair in _PAIR_NAMES for name in pair),
}
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_OPTIONS = "--data.text_columns and --data.label_column"


@dataclass(frozen=True)
class Example:
    texts: tuple[str, ...]
    label: str | None = None
    where: str = ""


@dataclass(frozen=True)
class Columns:
    """The user's choices, each a name from the header or a number from 1."""

    texts: Sequence[str] = ()
    label: str | None = None
    flags: Sequence[str] = ()  # A column for each label, of which `label` is the first.

    def is_name(self, cell: str) -> bool:
        chosen = {
            plain_name(name)
            for name in (*self.texts, *self.flags, self.label or "")
            if not name.isdigit()
        }
        return bool(plain_name(cell)) and (
            plain_name(cell) in _KNOWN_NAMES or plain_name(cell) in chosen
        )


def read_examples(
    path: Path,
    columns: Columns,
    encoding: str | None,
    known_labels: Collection[str],
    labelled: bool,
    may_be_empty: bool = False,
) -> list[Example]:
    """Unless `labelled`, the file may be plain lines, and any labels in it are passed over."""
    table = read_table(path, encoding, columns.is_name, may_be_plain=not labelled)
    if labelled and table.width < 2:
        raise UserError(f"{path} needs a text and a label in each row, parted by a tab or a comma")
    texts = _named_texts(table, columns, labelled)
    label = _find_label(table, columns, texts, known_labels, labelled)
    flags = [find_column(table, name, "--data.label_column") for name in columns.flags if labelled]
    texts = texts or _guess_texts(table, label)
    if labelled and label in texts:
        raise UserError(f"{path}: the label's column is also a text column; set {_OPTIONS}")

    examples = []
    for line, cells in table.records:
        name = (
            _label_of(table, line, cells, label, flags) if labelled and label is not None else None
        )
        if name == "" and not (may_be_empty or isinstance(name, Many)):
            raise UserError(f"{path}, line {line}: the label is empty")
        if any(isinstance(cells[i], Absent) for i in texts):
            raise UserError(f"{path}, line {line}: the text is missing")
        if any(isinstance(cells[i], Many) for i in texts):
            raise UserError(f"{path}, line {line}: {describe(table, texts)} must be a single value")
        examples.append(Example(tuple(cells[i] for i in texts), name, f"{path}, line {line}"))
    for index in texts if labelled else []:
        if not any(cell.strip() for cell in table.column(index)):
            raise UserError(f"{path}: {describe(table, [index])} has no text in any row")
    if labelled and table.header is None and not flags:
        _refuse_unknown_header(examples, known_labels)
    found = f"text in {describe(table, texts)}"
    if labelled and label is not None:
        found += f", label in {describe(table, flags or [label])}"
    log.info("%s: %s rows, %s.", path, f"{len(examples):,}", found)
    return _without_one_hot(examples)


def _without_one_hot(examples: list[Example]) -> list[Example]:
    """Where all labels are equally long lists of 0 and 1, each is the places of its ones."""
    lists = [e.label.items for e in examples if isinstance(e.label, Many)]
    sizes, values = set(map(len, lists)), {item for items in lists for item in items}
    if len(lists) < len(examples) or len(sizes) != 1 or sizes < {0, 1} or values - _FLAGS.keys():
        return examples
    places = ([str(i) for i, item in enumerate(items) if _FLAGS[item]] for items in lists)
    return [replace(e, label=Many.of(each)) for e, each in zip(examples, places, strict=True)]


def _as_label(cell: str) -> str:
    """A list may be written out in a cell, as pandas leaves it."""
    if isinstance(cell, Many):
        return cell
    if cell.strip().startswith("["):
        with suppress(ValueError, SyntaxError, TypeError):
            return Many.of([str(item) for item in ast.literal_eval(cell.strip())])
    return cell.strip()


def _label_of(table: Table, line: int, cells: list[str], index: int, flags: list[int]) -> str:
    if not flags:
        return _as_label(cells[index])
    values = {flag: _FLAGS.get(cells[flag].strip().lower()) for flag in flags}
    if wrong := [flag for flag in flags if values[flag] is None]:
        raise UserError(f"{table.path}, line {line}: {describe(table, wrong[:1])} must be 0 or 1")
    names = table.header or [str(number + 1) for number in range(table.width)]
    return Many.of([names[flag] for flag in flags if values[flag]])


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def describe(table: Table, columns: Sequence[int]) -> str:
    return " and ".join(
        repr(table.header[i]) if table.header else f"column {i + 1}" for i in columns
    )


def find_column(table: Table, name: str, option: str) -> int:
    names = [plain_name(cell) for cell in table.header or []]
    if table.header and name in table.header:
        return table.header.index(name)
    if name.isdigit() and 1 <= int(name) <= table.width:
        return int(name) - 1
    if plain_name(name) in names:
        return names.index(plain_name(name))
    present = ", ".join(table.header) if table.header else f"{table.width}, and no header"
    raise UserError(f"{option}: {table.path} has no column {name!r} (it has {present})")


def _named_texts(table: Table, columns: Columns, labelled: bool) -> list[int]:
    # A file to predict often holds the texts alone, whatever the training file's columns were.
    bare = not labelled and table.header is None and table.width == len(columns.texts)
    if columns.texts and not bare:
        return [find_column(table, name, "--data.text_columns") for name in columns.texts]
    names = [plain_name(cell) for cell in table.header or []]
    for candidates in (*_PAIR_NAMES, *((name,) for name in _TEXT_NAMES)):
        if all(name in names for name in candidates):
            return [names.index(name) for name in candidates]
    return []


def _find_label(
    table: Table, columns: Columns, texts: list[int], known: Collection[str], labelled: bool
) -> int | None:
    if labelled and columns.label:
        return find_column(table, columns.label, "--data.label_column")
    names = [plain_name(cell) for cell in table.header or []]
    if named := [names.index(name) for name in _LABEL_NAMES if name in names]:
        return named[0]
    values = {
        index: [cell.strip() for cell in table.column(index)]
        for index in content_columns(table)
        if index not in texts and any(cell.strip() for cell in table.column(index))
    }
    familiar = [i for i in values if sum(v in known for v in values[i]) * 2 > len(table.records)]
    if not labelled:
        return familiar[0] if familiar and table.width > 1 else None
    short = [i for i in values if _looks_like_labels(values[i], list(values.values()))]
    repeating = [i for i in values if texts and len(set(values[i])) < len(values[i])]
    numeric = [i for i in values if _is_numeric(values[i])]
    for candidates in (familiar, repeating, short, numeric):
        if len(candidates) == 1:
            return candidates[0]
    raise UserError(
        f"cannot tell which column of {table.path} is the label; set --data.label_column"
    )


def _looks_like_labels(column: list[str], columns: list[list[str]]) -> bool:
    """Short values that repeat, or in a file too small for that, by far the shortest ones."""
    longest = max(_mean_length(other) for other in columns)
    if len(column) < 20:
        return _mean_length(column) * 2 <= longest or _is_numeric(column)
    return 1 < len(set(column)) <= len(column) / 2 and _mean_length(column) < longest


def content_columns(table: Table) -> list[int]:
    header = table.header or [""] * table.width
    columns = [index for index, name in enumerate(header) if plain_name(name) not in _ID_NAMES]
    return [index for index in columns if not _counts_up(table.column(index))] or columns


def _counts_up(column: list[str]) -> bool:
    """As ids such as 1, 2, 3 or doc7, doc8, doc9 do."""
    matches = [re.fullmatch(r"[A-Za-z_-]*([0-9]{1,9})", cell.strip()) for cell in column]
    numbers = [int(match[1]) for match in matches if match]
    return len(numbers) == len(column) > 2 and all(b == a + 1 for a, b in pairwise(numbers))


def _guess_texts(table: Table, label: int | None) -> list[int]:
    others = [index for index in content_columns(table) if index != label]
    if len(others) > 1:
        others = [i for i in others if not _is_numeric(table.column(i)) and any(table.column(i))]
    if len(others) not in (1, 2):
        raise UserError(
            f"cannot tell which columns of {table.path} are text; set --data.text_columns"
        )
    return others


def _mean_length(column: list[str]) -> float:
    return sum(map(len, column)) / len(column)


def _is_numeric(column: list[str]) -> bool:
    return all(re.fullmatch(r"[\s\d.,+-]*", cell) for cell in column)


def _refuse_unknown_header(examples: list[Example], known: Collection[str]) -> None:
    """A header of unfamiliar names would otherwise become a class with one example."""
    counts = Counter(example.label for example in examples)
    first = examples[0]
    alone = [label for label, count in counts.items() if count == 1]
    stands_out = first.label in alone and len(alone) <= max(1, min(3, len(counts) // 2))
    if stands_out and first.label not in known and len(examples) >= 10:
        raise UserError(
            f"{first.where}: no other row has the label {first.label!r}. If this line is a header, "
            f"name its columns with {_OPTIONS}; if it is data, put a header above it"
        )
