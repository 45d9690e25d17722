"""Precision, recall and F1, from counts."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from lit_bert.metrics.mistakes import Mistakes

Table = list[dict[str, Any]]


@dataclass
class Scores:
    values: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    # For the report:
    mistakes: Mistakes | None = None
    points: list[tuple[float, float]] = field(default_factory=list)  # Predicted and gold values.


@dataclass(frozen=True)
class Tally:
    right: int = 0
    predicted: int = 0
    gold: int = 0

    @property
    def precision(self) -> float:
        return self.right / max(1, self.predicted)

    @property
    def recall(self) -> float:
        return self.right / max(1, self.gold)

    @property
    def f1(self) -> float:
        return 2 * self.right / max(1, self.predicted + self.gold)

    def scores(self) -> dict[str, float]:
        return {"precision": self.precision, "recall": self.recall, "f1": self.f1}

    @classmethod
    def total(cls, tallies: Collection[Self]) -> Self:
        return cls(*(sum(getattr(t, n) for t in tallies) for n in ("right", "predicted", "gold")))


Item = tuple[Hashable, str]  # What was found, and its class.


def tally_by_class(
    outcomes: Iterable[tuple[Collection[Item], Collection[Item]]],
) -> dict[str, Tally]:
    """From each example's predicted and gold items. A class that is in neither is left out."""
    right, predicted, gold = (Counter[str]() for _ in range(3))
    for ours, theirs in outcomes:
        for counts, items in ((right, {*ours} & {*theirs}), (predicted, ours), (gold, theirs)):
            counts.update(name for _, name in set(items))
    return {
        name: Tally(right[name], predicted[name], gold[name]) for name in sorted(predicted | gold)
    }


def class_table(tallies: dict[str, Tally]) -> Table:
    return [
        {"label": name, **each.scores(), "support": each.gold} for name, each in tallies.items()
    ]


def is_confusion(table: Table) -> bool:
    """Whether each row is a gold label, with the counts of what was predicted for it."""
    return all("gold" in row and isinstance(row.get("predicted"), dict) for row in table)


def mean(values: Sequence[float]) -> float:
    return sum(values) / max(1, len(values))
