"""The confusion matrix, or its largest errors where it is too wide to read."""

import heapq
from dataclasses import dataclass
from typing import Self

from lit_bert.metrics.counts import Table

_MOST_CLASSES = 30
_MOST_PAIRS = 25


@dataclass(frozen=True)
class Confusion:
    counts: dict[str, dict[str, int]]  # By gold label, then by predicted. Zeros may be left out.

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls({str(row["gold"]): row["predicted"] for row in table})

    @property
    def is_readable(self) -> bool:
        return len(self.counts) <= _MOST_CLASSES

    def row(self, gold: str) -> list[tuple[str, int, float]]:
        """Each predicted label, with its count and its share of this gold label's examples."""
        counts = self.counts[gold]
        total = max(1, sum(counts.values()))
        return [(name, counts.get(name, 0), counts.get(name, 0) / total) for name in self.counts]

    def commonest(self) -> Table:
        errors = (
            {"gold": gold, "predicted": predicted, "examples": count}
            for gold, counts in self.counts.items()
            for predicted, count in counts.items()
            if count and predicted != gold
        )
        return heapq.nlargest(_MOST_PAIRS, errors, lambda error: error["examples"])
