"""Decides whether a label column holds one class, several classes or a number in each row."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from lit_bert.data.io.cells import Choices, ListCell, NoChoices
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.options import as_typed
from lit_bert.data.io.source import BadRow
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

Problem = Literal["single_label", "multi_label", "regression"]

_SEPARATOR = re.compile("[,|;，；、]")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")
_MOST_NUMBERED_CLASSES = 12
_MISSING = {
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "(null)", "\\n"),
    *("unlabeled", "unlabelled", "unsup", "tbd", "未标注", "未標註", "待标注", "待標註"),
}
_MISSING_MARKS = {"-", "--", "---", "\u2013", "—", "——", ".", "?", "??", "???"}
_MISSING_CODES = {"-1", "-9", "-99", "-100", "-999", "-9999"}
# These mean "missing" only in a column of numbers. Among names, they may be real classes.
_MISSING_NUMBER = {
    *("none", "nil", "missing", "undefined", "unknown", *_MISSING_MARKS),
    *("#value!", "#ref!", "#div/0!", "无", "無", "空", "缺失", "未知"),
}
_MISSING_NAME = _MISSING_MARKS | _MISSING_CODES  # These mean "missing" among words.
_BOOLEANS = {"true", "false", "yes", "no", "是", "否"}


def find_problem(examples: Sequence[LabelledText]) -> Problem:
    if any(_is_several(example.label) for example in examples):
        _warn_if_no_row_has_several(examples)
        return "multi_label"
    cells = {str(example.label) for example in examples}
    numbers = [_number(cell) for cell in cells]
    has_fractions = any(number and not number.is_integer() for number in numbers)
    if has_fractions and numbers.count(None) * 10 <= len(cells) > _MOST_NUMBERED_CLASSES:
        return "regression"
    if None not in numbers and len(cells) > max(_MOST_NUMBERED_CLASSES, len(examples) / 2):
        raise UserError(
            f"--data.train: {len(cells)} different numbers are the labels of {len(examples)} rows; "
            "set --data.problem regression, or single_label if they are classes"
        )
    # "a,b" is two labels if both also occur in other cells. Otherwise it is one name with a comma.
    whole = {str(example.label) for example in examples if isinstance(example.label, Choices)}
    lists = [names for cell in cells - whole if len(names := split_labels(cell)) > 1]
    counts = Counter(name for cell in cells for name in split_labels(cell))
    recurring = sum(all(counts[name] > 1 for name in names) for names in lists)
    return "multi_label" if recurring * 2 > len(lists) else "single_label"


def _is_several(label: str | None) -> bool:
    if isinstance(label, Choices):
        return len(label.items) > 1 or isinstance(label, NoChoices)
    return isinstance(label, ListCell)


def _warn_if_no_row_has_several(examples: Sequence[LabelledText]) -> None:
    if any(len(split_labels(example.label)) > 1 for example in examples):
        return
    if len({example.label for example in examples if example.label}) > 1:
        log.warning(
            "Warning: --data.train: the labels are lists, so a text may get several or none. No "
            "row has several; for one class per text, set --data.problem single_label."
        )


def split_labels(cell: str | None) -> list[str]:
    names = cell.items if isinstance(cell, ListCell) else _SEPARATOR.split(cell or "")
    return sorted({name.strip() for name in names} - {""})


def labels_of(example: LabelledText, problem: Problem) -> list[str]:
    if problem == "multi_label":
        return split_labels(example.label)
    if isinstance(example.label, Choices) and not example.label.items:
        raise BadRow(
            f"{example.where}: the row has no label, which only --data.problem multi_label allows"
        )
    if isinstance(example.label, ListCell) and len(example.label.items) != 1:
        raise BadRow(f"{example.where}: found a list of labels, but the model takes one")
    return [str(example.label)]


def value_of(example: LabelledText) -> float:
    if (number := _number(str(example.label))) is None:
        raise BadRow(f"{example.where}: regression needs a number, not {example.label!r}")
    return number


def as_whole_number(label: str) -> str:
    """Rewrite 1.0 as 1. pandas writes the same class either way. Keep any other label."""
    match = _WHOLE_NUMBER.fullmatch(label)
    return match[1] if match else label


def without_labels(
    examples: Sequence[LabelledText], unwanted: Collection[str]
) -> list[LabelledText]:
    """Return the examples that have none of these labels."""
    names = set(map(as_whole_number, unwanted))

    def is_wanted(label: str | None) -> bool:
        return names.isdisjoint(map(as_whole_number, [str(label), *split_labels(label)]))

    return [example for example in examples if is_wanted(example.label)]


def _number(cell: str) -> float | None:
    try:
        number = float(cell)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def find_labels(examples: Sequence[LabelledText], problem: Problem = "single_label") -> list[str]:
    """Return the sorted labels. Similar spellings get a warning, but stay separate classes."""

    def warn(label: str, doubt: str) -> None:
        where = next(e.where for e in examples if label in labels_of(e, problem))
        log.warning("Warning: %s: %r %s.", where, label, doubt)

    counts = Counter(label for example in examples for label in labels_of(example, problem))
    for label in [x for x in counts if x != as_whole_number(x) and as_whole_number(x) in counts]:
        whole = as_whole_number(label)
        warn(label, f"is taken as the class {whole!r}")
        counts[whole] += counts.pop(label)
    if empty := [e.where for e in examples if isinstance(e.label, Choices) and not e.label.items]:
        doubt = "rows are read as having none of the labels; remove any that nobody annotated"
        log.warning("Warning: %s %s. The first: %s.", f"{len(empty):,}", doubt, empty[0])
    usual: dict[str, str] = {}
    for label, _ in counts.most_common():
        if (spelling := usual.setdefault(_meaning(label), label)) != label:
            warn(label, f"and {spelling!r} will be separate classes")
    for label in _missing_value_marks(counts):
        remedy = f"set --data.drop_labels {as_typed([label])}"
        size = f"will be a class of {counts[label]} rows"
        warn(label, f"looks like a missing label, but {size}. To drop those rows, {remedy}")
    if problem == "single_label" and len(joined := _joined_labels(counts)) > 1:
        warn(joined[0], "is one class. If it is several labels, separate them with commas")
    return sorted(counts)


def _joined_labels(labels: Collection[str]) -> list[str]:
    """Return labels such as `a/b`, whose parts are labels too."""
    parts = {label: re.split(r"[\s/+&]+", label) for label in labels}
    return [x for x in labels if len(parts[x]) > 1 and all(part in labels for part in parts[x])]


def warn_of_missing_scores(examples: Sequence[LabelledText]) -> None:
    """Warn of a code such as -1, if it is the only negative score."""
    negative = [example for example in examples if value_of(example) < 0]
    codes = {f"{value_of(example):g}" for example in negative}
    if len(codes) == 1 and codes <= _MISSING_CODES:
        log.warning(
            "Warning: %s: %r looks like a missing score, but will be trained on. To drop the "
            "rows that have it, set --data.drop_labels %s.",
            negative[0].where,
            negative[0].label,
            as_typed(sorted(codes)),
        )


def _meaning(label: str) -> str:
    plain = _folded(label).rstrip(".。")
    return {"true": "1", "false": "0"}.get(plain, plain)


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def _missing_value_marks(counts: Counter[str]) -> list[str]:
    plain = {label: as_whole_number(_folded(label)) for label in counts}
    others = set(plain.values()) - _MISSING - _MISSING_NUMBER
    are_values = bool(others) and all(n in _BOOLEANS or _number(n) is not None for n in others)
    marks = _MISSING | _MISSING_NUMBER if are_values else _MISSING
    names = others - _MISSING_NAME
    if len(names) > 1 and all(any(map(str.isalpha, name)) for name in names):
        marks = marks | _MISSING_NAME
    if _has_odd_code({plain[label]: count for label, count in counts.items()}):
        marks = marks | _MISSING_CODES
    return [label for label in counts if plain[label] in marks]


def _has_odd_code(counts: dict[str, int]) -> bool:
    """A code such as -1 marks an unlabelled row. But -1, 0 and 1 may be sentiments."""
    others = {label: count for label, count in counts.items() if label not in _MISSING_CODES}
    if len(others) < 2 or not all(map(str.isdecimal, others)):
        return False
    return others.keys() != {"0", "1"} or counts.get("-1", 0) * 2 < min(others.values())
