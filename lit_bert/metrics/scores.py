"""The result of scoring a set: its scores, tables and worst mistakes, and how a run stores them."""

import heapq
import json
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from lit_bert.data.io.files import read_json_object
from lit_bert.errors import UserError
from lit_bert.storage import FORMAT_VERSION, check_format, from_stored, replacing

MOST_KEPT = 100

Kind = Literal[
    "label", "labels", "value", "entities", "words", "triples", "answer", "text", "ranking"
]
Place = tuple[int, int] | None  # Characters of an example's last text, if they are known.


@dataclass(frozen=True)
class Mistake:
    example: int  # From 0.
    predicted: Any
    gold: Any
    severity: float = 0.0  # More is worse.
    figures: dict[str, float] = field(default_factory=dict)  # Shown beside it.
    places: tuple[Place, Place] = (None, None)  # Of a predicted answer, and of the gold one.
    # Where a score does not know these, the task adds them:
    texts: Sequence[str] = ()
    where: str = ""


@dataclass(frozen=True)
class Mistakes:
    kind: Kind  # What `predicted` and `gold` are.
    scored: int
    wrong: int
    worst: list[Mistake]

    @classmethod
    def among(cls, kind: Kind, scored: int, found: Iterable[Mistake]) -> Self:
        """Of those that are equally bad, the earlier come first."""
        wrong = list(found)
        return cls(kind, scored, len(wrong), heapq.nlargest(MOST_KEPT, wrong, lambda m: m.severity))


ScoreTable = list[dict[str, Any]]


class Scores(dict[str, float]):
    """Scores by name, with the tables, mistakes and points that the report shows beside them."""

    def __init__(
        self,
        values: Mapping[str, float] | None = None,
        tables: dict[str, ScoreTable] | None = None,
        mistakes: Mistakes | None = None,
        points: Sequence[tuple[float, float]] = (),  # Predicted and gold values.
    ) -> None:
        super().__init__(values or {})
        self.tables = tables or {}
        self.mistakes = mistakes
        self.points = list(points)

    def __or__(self, more: Mapping[str, float]) -> "Scores":  # type: ignore[override]
        return Scores({**self, **more}, self.tables, self.mistakes, self.points)


@dataclass(frozen=True)
class Counts:
    right: int = 0
    predicted: int = 0
    gold: int = 0

    @property
    def f1(self) -> float:
        return 2 * self.right / max(1, self.predicted + self.gold)

    def scores(self) -> dict[str, float]:
        precision, recall = self.right / max(1, self.predicted), self.right / max(1, self.gold)
        return {"precision": precision, "recall": recall, "f1": self.f1}

    @classmethod
    def total(cls, by_class: Collection[Self]) -> Self:
        return cls(*(sum(getattr(t, n) for t in by_class) for n in ("right", "predicted", "gold")))


Finding = tuple[Hashable, str]  # What was found, and its class.
Findings = Collection[Finding]


def count_by_class(outcomes: Iterable[tuple[Findings, Findings]]) -> dict[str, Counts]:
    """From each example's predicted and gold items. A class that is in neither is left out."""
    right, predicted, gold = (Counter[str]() for _ in range(3))
    for ours, theirs in outcomes:
        for counts, items in ((right, {*ours} & {*theirs}), (predicted, ours), (gold, theirs)):
            counts.update(name for _, name in set(items))
    names = sorted(predicted | gold)
    return {name: Counts(right[name], predicted[name], gold[name]) for name in names}


def class_table(by_class: dict[str, Counts]) -> ScoreTable:
    return [{"label": name, **x.scores(), "support": x.gold} for name, x in by_class.items()]


def is_confusion(table: ScoreTable) -> bool:
    """Whether each row is a gold label, with the counts of what was predicted for it."""
    return all("gold" in row and isinstance(row.get("predicted"), dict) for row in table)


def mean(values: Sequence[float]) -> float:
    return sum(values) / max(1, len(values))


def evaluation_path(run: Path, part: str) -> Path:
    return run / f"evaluations/{part}.json"


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float | None]  # As in metrics.json, which shows whether this is up to date.
    tables: dict[str, ScoreTable] = field(default_factory=dict)
    points: list[tuple[float, float]] = field(default_factory=list)
    mistakes: Mistakes | None = None
    monitor: str | None = None  # The score that best.ckpt goes by.
    checkpoint: str | None = None  # The name of the one that was scored.
    data: list[str] = field(default_factory=list)  # Empty if held out, or in memory.
    # Only of a validation during training:
    step: int | None = field(default=None, compare=False)
    start: dict[str, float | None] = field(default_factory=dict)  # The starting model's scores.
    beats_start: bool | None = None

    def write(self, path: Path) -> None:
        stored = replace(self, tables={name: _sparse(rows) for name, rows in self.tables.items()})
        plain = {"format_version": FORMAT_VERSION, **asdict(stored)}
        text = json.dumps(plain, ensure_ascii=False, skipkeys=True, default=_plain)
        with replacing(path) as draft:  # Half a surrogate pair becomes JSON's escape for it.
            draft.write_text(text + "\n", "utf-8", errors="backslashreplace")

    @classmethod
    def read(cls, path: Path) -> Self:
        plain = read_json_object(path)
        check_format(plain.get("format_version"), path)
        try:
            if found := plain.get("mistakes"):
                found["worst"] = [from_stored(Mistake, each) for each in found["worst"]]
                plain["mistakes"] = from_stored(Mistakes, found)
            return from_stored(cls, plain)
        except (AttributeError, KeyError, TypeError):
            raise UserError(f"{path} is damaged; remove it, or score the model again") from None


def _sparse(table: ScoreTable) -> ScoreTable:
    """The confusion matrix of a thousand classes is nearly all zeros."""
    if not is_confusion(table):
        return table
    return [row | {"predicted": {k: n for k, n in row["predicted"].items() if n}} for row in table]


def _plain(value: Any) -> Any:
    """Whatever a task of the user's puts in its tables must not stop its training."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
