"""The score that chooses `best.ckpt`, and the best value that it has had in a run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from lit_bert.errors import UserError
from lit_bert.storage import from_stored

Monitor = tuple[str, Literal["min", "max"]]

STATE_KEY = "RunFolder"  # Checkpoints hold the best score under this key.

_LOWER_IS_BETTER = {"loss", "error", "perplexity", "ppl", "mse", "rmse", "mae", "cer", "wer"}


def read_monitor(monitor: Sequence[str]) -> Monitor:
    """Given a name alone, higher is better unless the name is that of a loss or an error."""
    if isinstance(monitor, str):
        words = re.findall("[a-z]+", monitor.lower())
        return monitor, "min" if _LOWER_IS_BETTER.intersection(words) else "max"
    if len(monitor) != 2 or monitor[1] not in ("min", "max"):
        raise UserError(f"monitor takes a name, or a name and min or max, not {monitor!r}")
    return monitor[0], "min" if monitor[1] == "min" else "max"


def signed_score(scores: Mapping[str, float], monitor: Monitor) -> float | None:
    """The monitored score, negated if lower is better."""
    name, mode = monitor
    if name not in scores:
        return None
    return scores[name] if mode == "max" else -scores[name]


@dataclass
class BestScore:
    """Checkpoints store these fields by name."""

    scored_on: str | None = None  # A digest of the validation data.
    best_score: float | None = None  # See `signed_score`.
    best_step: int | None = None
    best_scores: dict[str, float] = field(default_factory=dict)
    latest_step: int | None = None
    since_best: int = 0
    start_scores: dict[str, float] = field(default_factory=dict)  # Before the first step.

    @property
    def metrics(self) -> dict[str, float]:
        """The best validation's scores, and those of the starting model as `start/NAME`."""
        start = {f"start/{name.removeprefix('val/')}": x for name, x in self.start_scores.items()}
        return self.best_scores | start

    @classmethod
    def in_checkpoint(cls, checkpoint: Mapping[str, Any]) -> Self:
        return from_stored(cls, checkpoint.get("callbacks", {}).get(STATE_KEY, {}))

    def beats_start(self, monitor: Monitor) -> bool | None:
        """None unless both the start and a later step have been scored."""
        start = signed_score(self.start_scores, monitor)
        return None if start is None or self.best_score is None else self.best_score > start

    def update(self, step: int, score: float, scores: dict[str, float], ties_win: bool) -> bool:
        """Records a validation, and says whether it is the new best."""
        is_better = self.best_score is None or score > self.best_score
        # The same weights count once. A run that went back counts again once it is past them.
        is_new = all(seen is None or step > seen for seen in (self.best_step, self.latest_step))
        self.since_best = 0 if is_better else self.since_best + is_new
        self.latest_step = step
        if not (is_better or (ties_win and score == self.best_score)):
            return False
        self.best_score, self.best_step, self.best_scores = score, step, dict(scores)
        return True
