"""Finds what kind of search data a table holds, and in which columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import mean
from string import digits
from typing import Self, get_args

from lit_bert.config.groups import check_choice
from lit_bert.data.io import columns
from lit_bert.data.io.cells import is_number
from lit_bert.data.io.columns import Columns, describe, find_column, first_named, plain_name
from lit_bert.data.io.table import Table
from lit_bert.data.search.examples import KIND_NAMES, SearchKind
from lit_bert.errors import UserError

ColumnOption = str | int | list[str | int] | None

# These names are in order of preference, and in the form that `plain_name` returns. A name may be
# followed by a number, as in negative_1.
_REPHRASINGS = (
    *("相似问", "相似问题", "相似问法", "扩展问", "扩展问题", "相似問", "相似問題", "擴展問"),
    *("similarquestion", "similarquestions", "paraphrases"),
)
_STANDARD = (
    *("标准问", "标准问题", "標準問", "標準問題", "standardquestion"),
    *("question", "问题", "問題"),
)
_QUERIES = (
    *("query", "anchor", "querytext", "查询", "查詢", "用户问题", "用户问", "提问", "提問"),
    *(*_REPHRASINGS, "question", "问题", "問題", *_STANDARD, "q", "问", "問"),
)
_SURE_POSITIVES = (
    *("positive", "positives", "pos", "positivepassages", "positivectxs"),
    *("正例", "正样本", "正樣本"),
)
_DOCUMENTS = (
    *("document", "doc", "passage", "context", "paragraph", "文档", "文檔", "段落", "文章"),
    *("answer", "answers", "response", "reply", "答案", "标准答案", "標準答案", "回答", "回复"),
    *("回覆", "a", "答"),
)
_POSITIVES = (*_SURE_POSITIVES, *_DOCUMENTS, *_STANDARD)
_NEGATIVES = (
    *("negative", "negatives", "neg", "hardnegative", "hardnegatives", "hardneg"),
    *("negativepassages", "negativectxs", "hardnegativectxs", "负例", "負例", "负样本", "負樣本"),
)
_SCORES = (
    *("score", "label", "similarity", "similarityscore", "relevance", "relevant", "rating"),
    *("quality", "isduplicate", "分数", "分數", "得分", "评分", "評分", "相似度", "相关性"),
    *("相關性", "标签", "標籤"),
)
_CLASSES = (*columns.LABEL_NAMES, "intent", "意图", "意圖", *_SCORES)
_PAIRS = (
    *columns.PAIR_NAMES,
    *(("sent0", "sent1"), ("sent1", "sent2"), ("query1", "query2"), ("q1", "q2")),
)
_NAMES = {*_QUERIES, *_POSITIVES, *_NEGATIVES, *_CLASSES, *(name for x in _PAIRS for name in x)}
_LONGEST_CLASS_NAME = 24
_MOST_GRADES = 11  # From 0 to 10.

ROLE_OPTIONS = "--data.query_column, --data.positive_column and --data.negative_column"


@dataclass(frozen=True)
class SearchColumns:
    """What the user chose. A column is a name from the header, or a number from 1."""

    kind: SearchKind | None = None
    queries: Sequence[str] = ()
    positives: Sequence[str] = ()
    negatives: Sequence[str] = ()
    texts: Sequence[str] = ()
    label: str | None = None  # The score of a pair, or the class of a text.

    @classmethod
    def of(
        cls,
        kind: SearchKind | None = None,
        query_column: ColumnOption = None,
        positive_column: ColumnOption = None,
        negative_column: ColumnOption = None,
        text_columns: ColumnOption = None,
        label_column: ColumnOption = None,
    ) -> Self:
        """Takes the `--data.*` options of these names."""
        check_choice("--data.kind", kind, (*get_args(SearchKind), None))
        given = (query_column, positive_column, negative_column, text_columns, label_column)
        queries, positives, negatives, texts, labels = map(columns.as_names, given)
        return cls(kind, queries, positives, negatives, texts, next(iter(labels), None))

    @property
    def _names(self) -> list[str]:
        return [*self.queries, *self.positives, *self.negatives, *self.texts, self.label or ""]

    @property
    def needs_a_table(self) -> bool:
        return any(self._names) or self.kind not in (None, "texts")

    def is_name(self, cell: str) -> bool:
        stem = _stem(cell)  # A1 is more likely a value than a name.
        is_usual = plain_name(cell) in _NAMES or (len(stem) > 1 and stem in _NAMES)
        return is_usual or Columns(self._names).is_name(cell)


@dataclass(frozen=True)
class FoundColumns:
    kind: SearchKind
    texts: list[int]  # The queries, the first text of a pair, or the only text.
    others: list[int] = field(default_factory=list)  # The positives, or the second text of a pair.
    negatives: list[int] = field(default_factory=list)
    label: int | None = None

    @property
    def used(self) -> list[int]:
        return [index for each in self.by_role().values() for index in each]

    def by_role(self) -> dict[str, list[int]]:
        label = [] if self.label is None else [self.label]
        if self.kind == "queries":
            return {"query": self.texts, "positive": self.others, "negative": self.negatives}
        role = "score" if self.kind == "scored" else "class"
        return {"text": self.texts + self.others, role: label}


def has_rephrasings(table: Table, index: int) -> bool:
    """Whether the column has an FAQ's other wordings of a question, often several in a cell."""
    return bool(table.header) and _stem((table.header or [])[index]) in _REPHRASINGS


def has_role_name(name: str) -> bool:
    """Whether such a column would be read too, beside `query`, `positive` and `negative`."""
    return _stem(name) in (_QUERIES[0], _POSITIVES[0], *_NEGATIVES)


def find_columns(table: Table, chosen: SearchColumns) -> FoundColumns:
    found = _by_role(table, chosen) or _by_content(table, chosen)
    if found.kind == "queries" and not chosen.kind and (grades := _unread_grades(table, found)):
        table.source.warn(
            f"{table.source}: every pair counts as a match, and {describe(table, grades)} is not "
            "read. If it scores the pairs, set --data.label_column; if not, --data.kind queries."
        )
    if twice := [index for index in found.used if found.used.count(index) > 1]:
        raise UserError(f"{table.source}: {describe(table, twice[:1])} is chosen for two roles")
    return found


def document_column(table: Table, chosen: SearchColumns) -> int | None:
    """The column of texts, if the header shows that they have no queries, partners or classes."""
    others = _named(table, (*_QUERIES, *_CLASSES)) or _named_pair(table)
    if others or chosen.needs_a_table:
        return None
    return first_named(table, (*_DOCUMENTS, *columns.TEXT_NAMES))


def _stem(name: str) -> str:
    return plain_name(name).rstrip(digits)


def _named(table: Table, usual: Sequence[str], taken: Sequence[int] = ()) -> list[int]:
    """The columns that share the best of these names."""
    stems = {i: _stem(name) for i, name in enumerate(table.header or []) if i not in taken}
    best = next((name for name in usual if name in stems.values()), None)
    return [index for index, stem in stems.items() if stem == best]


def _named_pair(table: Table) -> list[int]:
    names = [plain_name(name) for name in table.header or []]
    return next(([*map(names.index, pair)] for pair in _PAIRS if set(pair) <= set(names)), [])


def _by_role(table: Table, chosen: SearchColumns) -> FoundColumns | None:
    """The columns of a query and its documents, if options or the header name them."""
    queries, positives, negatives = (
        [find_column(table, name, f"--data.{role}_column") for name in names]
        for role, names in zip(
            ("query", "positive", "negative"),
            (chosen.queries, chosen.positives, chosen.negatives),
            strict=True,
        )
    )
    taken = [*queries, *positives, *negatives]
    if not taken and (chosen.texts or chosen.kind in ("classes", "texts")):
        return None
    negatives = negatives or _negatives_in(table, taken)
    if not (queries or positives or _named(table, _SURE_POSITIVES)) and _named_pair(table):
        first, second = _named_pair(table)
        if not negatives:
            return None
        return FoundColumns("queries", [first], [second], negatives)
    queries = queries or _named(table, _QUERIES, taken)
    is_faq = any(has_rephrasings(table, index) for index in queries)
    usual = (*_STANDARD, *_POSITIVES) if is_faq else _POSITIVES
    positives = positives or _named(table, usual, [*taken, *queries])
    if not (queries and positives):
        if not (taken or negatives or _named(table, _SURE_POSITIVES)):
            return None
        queries, positives = _complete(table, chosen, queries, positives, negatives)
    found = FoundColumns("queries", queries, positives, negatives)
    score = None if chosen.kind == "queries" else _score_beside(table, chosen, found)
    if score is None:
        if chosen.kind not in (None, "queries"):
            raise _unsuitable(table, chosen.kind)
        return found
    if negatives or len(queries + positives) > 2:
        raise UserError(
            f"{table.source}: a score goes with two texts, not {len(found.used)}; set --data.kind "
            "queries to leave it out"
        )
    return replace(found, kind="scored", label=score)


def _negatives_in(table: Table, taken: Sequence[int]) -> list[int]:
    stems = enumerate(map(_stem, table.header or []))
    return [index for index, stem in stems if stem in _NEGATIVES and index not in taken]


def _complete(
    table: Table,
    chosen: SearchColumns,
    queries: list[int],
    positives: list[int],
    negatives: list[int],
) -> tuple[list[int], list[int]]:
    """The remaining columns of text take the roles that are still open, in order."""
    taken = [*queries, *positives, *negatives]
    if chosen.label:
        taken.append(find_column(table, chosen.label, "--data.label_column"))
    left = [index for index in _worded(table) if index not in taken]
    if len(left) != (not queries) + (not positives):
        role = "positive" if queries else "query"
        raise columns.unclear(table, f"the {role}", f"--data.{role}_column")
    return queries or left[:1], positives or left[-1:]


def _score_beside(table: Table, chosen: SearchColumns, found: FoundColumns) -> int | None:
    """A column of numbers says how well each document fits, unless they are called positives."""
    if chosen.label:
        return find_column(table, chosen.label, "--data.label_column")
    index = first_named(table, _SCORES)
    if index is None or index in found.used or not _has_scores(table, index):
        return None
    are_positives = chosen.positives or found.negatives or _named(table, _SURE_POSITIVES)
    return None if are_positives and chosen.kind is None else index


def _by_content(table: Table, chosen: SearchColumns) -> FoundColumns:
    texts, label = _texts_and_label(table, chosen)
    if chosen.kind in ("queries", "texts"):
        label = None
    if len(texts) > 2 and chosen.kind == "queries":
        return FoundColumns("queries", texts[:1], texts[1:2], texts[2:])
    if len(texts) not in (1, 2):
        raise UserError(
            f"cannot tell what the columns of {table.source} hold; set {ROLE_OPTIONS}, or "
            "--data.text_columns and --data.label_column. If they are a query, its positive and "
            "its negatives in this order, set --data.kind queries"
        )
    kind: SearchKind
    if len(texts) == 1:
        kind = "texts" if label is None else "classes"
    else:
        kind = "queries" if label is None else "scored"
    if chosen.kind not in (None, kind):
        raise _unsuitable(table, chosen.kind or kind)
    if kind == "scored" and label is not None and not _has_scores(table, label):
        raise UserError(
            f"{table.source}: {describe(table, [label])} has values such as "
            f"{table.first_values(label)[0]!r:.40}, and a pair's score must be a number; set "
            "--data.label_column to another column, or --data.kind queries if all pairs match"
        )
    if kind == "classes" and label is not None and not chosen.kind and _has_fractions(table, label):
        raise UserError(
            f"{table.source}: {describe(table, [label])} has scores, but there is only one text "
            "and no pair; set --data.text_columns, or --data.kind classes if they are classes"
        )
    return FoundColumns(kind, texts[:1], texts[1:], label=label)


def _texts_and_label(table: Table, chosen: SearchColumns) -> tuple[list[int], int | None]:
    texts = [find_column(table, name, "--data.text_columns") for name in chosen.texts]
    texts = texts or _named_pair(table)
    if table.width == 1:
        return [0], None
    label = None
    if chosen.kind not in ("queries", "texts"):
        label = _named_label(table, chosen, texts)
        label = _guessed_label(table, chosen, texts) if label is None else label
    if texts:
        return texts, label
    has_one_text = chosen.kind in ("classes", "texts")
    left = [index for index in _worded(table) if index != label]
    named = first_named(table, columns.TEXT_NAMES)
    if named in left and (has_one_text or (label is not None and chosen.kind is None)):
        return [named], label
    if len(left) > (1 if has_one_text else 2):
        left = [index for index in left if not _are_classes(table, index)]
    return left, label


def _named_label(table: Table, chosen: SearchColumns, texts: list[int]) -> int | None:
    if chosen.label:
        return find_column(table, chosen.label, "--data.label_column")
    index = first_named(table, (*_SCORES, *columns.LABEL_NAMES) if texts[1:] else _CLASSES)
    return None if index in texts else index


def _guessed_label(table: Table, chosen: SearchColumns, texts: list[int]) -> int | None:
    """The column that classification would take, unless it has ids or a second text."""
    if len(_worded(table)) == 2 and len(numbers := _unread_numbers(table, texts)) == 1:
        return numbers[0]
    try:
        index = columns.find_label(table, Columns(), texts, (), True)
    except UserError:
        return None
    assert index is not None
    values = [cell.strip() for cell in table.column(index)]
    if _are_ids(values):
        return None
    is_label = _has_scores(table, index) or _are_classes(table, index)
    return index if is_label or chosen.kind == "classes" else None


def _unread_grades(table: Table, found: FoundColumns) -> list[int]:
    """The columns that may say that some of the pairs do not match."""
    return [
        index
        for index in _unread_numbers(table, found.used)
        if index == first_named(table, _SCORES)
        or 1 < len(set(table.column(index))) <= _MOST_GRADES
        or _has_fractions(table, index)
    ]


def _unread_numbers(table: Table, used: Sequence[int]) -> list[int]:
    others = (index for index in columns.content_columns(table) if index not in used)
    return [i for i in others if _has_scores(table, i) and not _are_ids(table.column(i))]


def _are_ids(values: list[str]) -> bool:
    are_distinct = len(set(values)) == len(values) > _MOST_GRADES
    return are_distinct and all(map(str.isdecimal, values))


def _worded(table: Table) -> list[int]:
    """The columns of text. Among three or more, a constant one is an instruction or a source."""
    worded = [i for i in columns.content_columns(table) if columns.has_words(table.column(i))]
    varied = [index for index in worded if len(set(table.column(index))) > 1]
    return varied if len(varied) > 1 else worded


def _are_classes(table: Table, index: int) -> bool:
    """Whether the values are short names that repeat, rather than questions or answers."""
    sizes = [mean(map(len, table.column(each))) for each in range(table.width)]
    values = table.column(index)
    is_short = sizes[index] <= min(_LONGEST_CLASS_NAME, max(sizes) * 0.6)
    return is_short and 1 < len(set(values)) <= len(values) * 2 / 3


def _has_scores(table: Table, index: int) -> bool:
    """A few other values are bad rows, which get their own message."""
    cells = [cell.strip().lower() for cell in table.column(index) if cell.strip()]
    return sum(is_number(x) or x in columns.COLUMN_FLAGS for x in cells) * 2 > len(cells)


def _has_fractions(table: Table, index: int) -> bool:
    cells = (cell.strip() for cell in table.column(index))
    return _has_scores(table, index) and any(re.fullmatch(r"-?\d+[.,]\d*[1-9]0*", x) for x in cells)


def _unsuitable(table: Table, kind: SearchKind) -> UserError:
    options = {"queries": ROLE_OPTIONS, "texts": "--data.text_columns to one column"}
    return UserError(
        f"cannot find {KIND_NAMES[kind]} in {table.source}; set "
        f"{options.get(kind, '--data.text_columns and --data.label_column')}"
    )
