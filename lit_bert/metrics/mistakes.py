"""The examples that a model got most wrong."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

MOST_KEPT = 100

Kind = Literal["label", "labels", "value", "entities", "words", "answer", "text"]
Place = tuple[int, int] | None  # Characters of an example's last text, if they are known.


@dataclass(frozen=True)
class Mistake:
    example: int  # From 0.
    predicted: Any
    gold: Any
    severity: float = 0.0  # More is worse.
    figures: dict[str, float] = field(default_factory=dict)  # Shown beside it.
    places: tuple[Place, Place] = (None, None)  # Of a predicted answer, and of the gold one.
    # A score does not know these, so the task adds them:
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
