"""Finds the text and label columns of a table: from options, by name, or else by content."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from lit_bert.data.io.cells import AbsentCell, ListCell, NestedCell, NullCell
from lit_bert.data.io.options import as_typed
from lit_bert.data.io.source import BadRow
from lit_bert.data.io.table import Table
from lit_bert.errors import UserError

# These names are in order of preference, and in the form that `plain_name` returns.
LABEL_NAMES = (
    *("label", "labels", "class", "category", "target", "sentiment", "quality", "goldlabel"),
    *("isduplicate", "标签", "標籤", "标注", "標註", "类别", "類別", "分类", "分類", "情感"),
    *("score", "rating", "similarity", "分数", "分數", "得分", "评分", "評分", "相似度"),
)
TEXT_NAMES = (
    *("text", "texta", "sentence", "review", "content", "comment", "sentence1", "text1"),
    *("文本", "内容", "內容", "评论", "評論", "句子", "正文"),
    *("评论内容", "評論內容", "文本内容", "文本內容", "评价内容", "評價內容"),
)
_PAIR_STEMS = ("text", "sentence", "question", "文本", "句子", "问题", "問題")
PAIR_NAMES = (
    *(("texta", "textb"), ("text", "textpair"), ("1string", "2string"), ("premise", "hypothesis")),
    *((stem + a, stem + b) for a, b in ("12", "ab", "一二") for stem in _PAIR_STEMS),
    *(("question", "sentence"), ("text", "textb"), ("sentence", "sentenceb")),
)
_ID_NAMES = ("id", "idx", "index", "uid", "qid", "guid", "编号", "編號", "序号", "序號")
_KNOWN_NAMES = {*_ID_NAMES, *LABEL_NAMES, *TEXT_NAMES, *(n for pair in PAIR_NAMES for n in pair)}
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4}")
_TOKEN = re.compile(r"[!-~]+")  # ASCII without spaces.
_ID_ENDING = re.compile(
    r"(?i:[\W_](?:id|uuid|url)|user[ _]?name)$|[^\WA-Z]I[Dd]$|[^\0-\x7f]id$"
    r"|[编編单單][号號]$|用[户戶]名$"
)
_SERIAL_NUMBER = re.compile(r"\D{1,4}\d{4,}")  # Such as No. 20417.
_ID_SIZES = range(5, 17)  # A longer word without digits is more likely a sequence, such as DNA.

FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
COLUMN_FLAGS = FLAGS | {"yes": True, "y": True, "是": True, "no": False, "n": False, "否": False}


@dataclass(frozen=True)
class Columns:
    """The columns that the user chose. Each is a name from the header, or a number from 1."""

    texts: Sequence[str] = ()
    label: str | None = None
    flags: Sequence[str] = ()  # One 0/1 column for each label. `label` is then the first.

    def is_name(self, cell: str) -> bool:
        given = (*self.texts, *self.flags, self.label or "")
        chosen = {plain_name(each) for each in given if not each.isdigit()}
        name = plain_name(cell)
        return bool(name) and (name in _KNOWN_NAMES or name in chosen)


def as_names(given: str | int | Sequence[str | float] | None) -> list[str]:
    """Return an option that takes one name or number, or a list of them, as a list of texts."""
    return [str(name) for name in ([given] if isinstance(given, str | int) else given or [])]


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def describe(table: Table, columns: Sequence[int]) -> str:
    names = (repr(table.header[i]) if table.header else f"column {i + 1}" for i in columns)
    return " and ".join(names)


def unclear(table: Table, role: str, option: str) -> UserError:
    return UserError(f"cannot tell which column of {table.source} is {role}; set {option}")


def log_columns(table: Table, rows: int, **columns: Sequence[int]) -> None:
    found = [f"{role} in {describe(table, each)}" for role, each in columns.items() if each]
    form = f" ({table.form})" if table.form else ""
    table.source.note(f"{table.source}: {rows:,} rows, {', '.join(found)}{form}.")


def text_in(table: Table, cells: list[str], index: int, labelled: bool, role: str = "text") -> str:
    """Return a cell's text. In prediction, a null counts as a blank text and gets an output."""
    if isinstance(cell := cells[index], NullCell if labelled else AbsentCell):
        raise BadRow(f"the {role} is missing")
    if isinstance(cell, ListCell | NestedCell):
        raise BadRow(f"{describe(table, [index])} must be a single value")
    return str(cell)


def refuse_blank_columns(table: Table, columns: Sequence[int]) -> None:
    for index in columns:
        column = (cells[index] for _, cells in table.rows())
        if not any(cell.strip() or type(cell) is not str for cell in column):
            raise UserError(f"{table.source}: {describe(table, [index])} has no text in any row")


def find_column(table: Table, name: str, option: str) -> int:
    if table.header and name in table.header:
        return table.header.index(name)
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return int(name) - 1
    if (index := first_named(table, [plain_name(name)])) is not None:
        return index
    present = ", ".join(table.header) if table.header else f"{table.width}, and no header"
    raise UserError(f"{option}: {table.source} has no column {name!r} (it has {present})")


def first_named(table: Table, usual: Sequence[str]) -> int | None:
    names = [plain_name(cell) for cell in table.header or []]
    return next((names.index(name) for name in usual if name in names), None)


def content_columns(table: Table) -> list[int]:
    header = table.header or [""] * table.width
    others = {*_ID_NAMES, *map(plain_name, table.never_guessed)}
    columns = [index for index, name in enumerate(header) if plain_name(name) not in others]
    if len(columns) < 2:
        return columns
    return [index for index in columns if not _are_ids(table.first_values(index))] or columns


def find_texts_and_label(
    table: Table, columns: Columns, known_labels: Collection[str], labelled: bool
) -> tuple[list[int], int | None]:
    """Return the text columns and the label column. The label is None unless `labelled`."""
    texts = _named_texts(table, columns, labelled)
    if not labelled and (texts or table.width == 1):
        return texts or [0], None
    label = find_label(table, columns, texts, known_labels, labelled)
    return texts or _guess_texts(table, label), label if labelled else None


def _named_texts(table: Table, columns: Columns, labelled: bool) -> list[int]:
    # A file to predict often has only the texts, even if the training file had more columns.
    bare = not labelled and table.header is None and table.width == len(columns.texts)
    if columns.texts and not bare:
        return [find_column(table, name, "--data.text_columns") for name in columns.texts]
    names = [plain_name(cell) for cell in table.header or []]
    for candidates in (*PAIR_NAMES, *((name,) for name in TEXT_NAMES)):
        if all(name in names for name in candidates):
            texts = [names.index(name) for name in candidates]
            others = [i for i, name in enumerate(names) if name in TEXT_NAMES and i not in texts]
            if columns.label:
                label = first_named(table, [plain_name(columns.label)])
                others = [i for i in others if i != label and str(i + 1) != columns.label]
            _warn_if_ambiguous(table, "text", texts, others)
            return texts
    return []


def _warn_if_ambiguous(table: Table, role: str, chosen: list[int], others: list[int]) -> None:
    if others:
        option = "--data.text_columns" if role == "text" else "--data.label_column"
        table.source.warn(
            f"{table.source}: the {role} is taken from {describe(table, chosen)}, though "
            f"{describe(table, others)} could hold it too; set {option} to choose."
        )


def find_label(
    table: Table, columns: Columns, texts: list[int], known: Collection[str], labelled: bool
) -> int | None:
    if labelled and columns.label:
        return find_column(table, columns.label, "--data.label_column")
    if (named := first_named(table, LABEL_NAMES)) is not None:
        if labelled:
            names = enumerate(map(plain_name, table.header or []))
            others = [i for i, name in names if name in LABEL_NAMES and i not in (named, *texts)]
            _warn_if_ambiguous(table, "label", [named], others)
        return named
    values = {
        index: column
        for index in content_columns(table)
        if index not in texts
        and any(column := [cell.strip() for cell in table.column(index)])
        and not all(map(_DATE.match, column))
    }
    matching = [i for i in values if sum(v in known for v in values[i]) * 2 > len(table.sample)]
    if not labelled:
        return matching[0] if matching else None
    longest = max(map(_mean_length, values.values()), default=0)
    short = [i for i in values if _looks_like_labels(values[i], longest)]
    repeating = [i for i in values if len(set(values[i])) < len(values[i])]
    numeric = [i for i in values if _is_numeric(values[i])]
    scores = [i for i in numeric if any(re.fullmatch(r"-?\d+[.,]\d+", v) for v in values[i])]
    shorter = [i for i in repeating if _mean_length(values[i]) < longest]
    for candidates in (matching, repeating if texts else [], short, numeric, scores, shorter):
        if len(candidates) == 1:
            return candidates[0]
    error = unclear(table, "the label", "--data.label_column")
    if len(flags := flag_columns(table)) > 1:
        raise UserError(f"{error}; {flags_advice(table, flags)}")
    raise error


def flag_columns(table: Table) -> list[int]:
    """Return the columns of 0 and 1, of true and false, or of yes and no."""
    return [index for index in content_columns(table) if has_flags(table, index)]


def has_flags(table: Table, index: int) -> bool:
    def flags(column: list[str]) -> set[bool | None]:
        return {COLUMN_FLAGS.get(cell.strip().lower()) for cell in column}

    if None in (found := flags(table.first_values(index))):
        return False
    return True in found or flags(table.column(index)) == {True, False}


def flags_advice(table: Table, flags: Sequence[int]) -> str:
    names: list[str | int] = [table.header[index] if table.header else index + 1 for index in flags]
    return f"for a label in each 0/1 column, set --data.label_column {as_typed(names)}"


def _looks_like_labels(column: list[str], longest: float) -> bool:
    """Whether the values are short and repeat. In a tiny file, being much shorter is enough."""
    if len(column) < 20:
        return _mean_length(column) * 2 <= longest or _is_numeric(column)
    return 1 < len(set(column)) <= len(column) / 2 and _mean_length(column) < longest


def _are_ids(column: list[str]) -> bool:
    """Whether the values are consecutive ids, such as 1, 2, 3 or doc7, doc8, doc9."""
    matches = [re.fullmatch(r"[A-Za-z_-]*([0-9]{1,9})", cell.strip()) for cell in column]
    numbers = [int(match[1]) for match in matches if match]
    return len(numbers) == len(column) > 2 and all(b == a + 1 for a, b in pairwise(numbers))


def _guess_texts(table: Table, label: int | None) -> list[int]:
    """Drop columns of numbers, then of ids, then of repeated values. The rest are texts."""
    others = [index for index in content_columns(table) if index != label]
    if len(others) > 1:
        others = [i for i in others if not _is_numeric(table.column(i))]
    if len(others) > 1:
        names = table.header or [""] * table.width
        worded = [i for i in others if has_words(table.column(i))] or others
        others = [i for i in worded if not _ID_ENDING.search(names[i])] or worded
    if len(others) > 2:
        others = [i for i in others if len(set(table.column(i))) * 10 > len(table.sample)]
    if len(others) not in (1, 2):
        raise unclear(table, "text", "--data.text_columns")
    return others


def has_words(column: list[str]) -> bool:
    """Whether a column may be text, rather than numbers, dates or ids."""
    filled = [cell for each in column if (cell := each.strip())]
    are_dates = all(_DATE.match(cell) and len(cell) < 36 for cell in filled)
    return not (_is_numeric(filled) or are_dates or are_codes(filled))


def are_codes(column: list[str]) -> bool:
    """Whether the values are ids: single words that mostly have digits, or all have one length."""
    cells = [cell for each in column if (cell := each.strip())]
    if _is_numeric(cells):
        return False
    if not all(map(_TOKEN.fullmatch, cells)):
        return sum(map(bool, map(_SERIAL_NUMBER.fullmatch, cells))) >= 0.8 * len(cells)
    sizes = set(map(len, cells))
    have_one_size = len(sizes) == 1 and min(sizes) in _ID_SIZES and len(set(cells)) >= 5
    odd = sum(bool(re.search(r"\d|://|\w@\w", cell)) for cell in cells)
    return have_one_size or odd * 2 > len(cells)


def _mean_length(column: list[str]) -> float:
    return sum(map(len, column)) / len(column)


def _is_numeric(column: list[str]) -> bool:
    return all(re.fullmatch(r"[\s\d.,+-]*", cell) for cell in column)
