"""`test --model.quantize int8`: tests in fp32 and then in int8, and shows what changed."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from lightning import Callback, Trainer

from lit_bert.cli.tables import print_scores, print_table
from lit_bert.training.distributed import gather_from_ranks
from lit_bert.training.module import Prediction, Task
from lit_bert.training.quantizing import check_trainer

log = logging.getLogger(__name__)


class Int8Cost(Callback):
    """Make it before the task loads its weights, which must stay in fp32 for the first test."""

    def __init__(self, task: Task[Any], trainer: Trainer) -> None:
        check_trainer(trainer)
        self.option, task.quantize = task.quantize, None
        self.fp32_scores: dict[str, float] = {}
        self.fp32_records: dict[int, list[Prediction]] = {}  # By the number of their batch.
        self.changes: list[bool] = []
        self.cosines: list[float] = []
        trainer.callbacks.append(self)  # type: ignore[attr-defined]

    def run(self, task: Task[Any], test: Callable[[], object]) -> None:
        log.info("Testing in fp32, and then in int8.")
        test()
        self.fp32_scores, task.quantize = dict(task.scores), self.option
        test()
        if task.trainer.is_global_zero:
            self._print(task)

    def on_test_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        firsts = (x[0] for x in task.outcomes if isinstance(x, tuple) and batch.indices)
        records = [dict(record) for record in firsts if isinstance(record, Mapping)]
        if not task.quantize:
            self.fp32_records[batch_idx] = records
            return
        for before, after in zip(self.fp32_records.pop(batch_idx), records, strict=True):
            if task.predicts_vectors:
                self.cosines += _cosines(before, after)
            elif (answer := _without_numbers(before)) is not None:
                self.changes.append(answer != _without_numbers(after))

    def on_test_end(self, trainer: Trainer, task: Any) -> None:
        ranks = gather_from_ranks((self.changes, self.cosines))
        if changes := [x for rank, _ in ranks for x in rank]:
            task.scores["test/answers_changed"] = float(np.mean(changes))
        if cosines := [x for _, rank in ranks for x in rank]:
            task.scores["test/mean_cosine_to_fp32"] = float(np.mean(cosines))
            task.scores["test/lowest_cosine_to_fp32"] = min(cosines)

    def _print(self, task: Task[Any]) -> None:
        before, after = self.fp32_scores, task.scores
        both = (name for name in after if name in before)
        print_table(
            [
                {"score": x, "fp32": before[x], "int8": after[x], "change": after[x] - before[x]}
                for x in both
            ]
        )
        print()
        print_scores({name: after[name] for name in after if name not in before}, after.tables)


def _without_numbers(value: Any) -> Any:
    """What a record decides, without its scores. It is None if the record has only numbers."""
    if isinstance(value, Mapping):
        kept = {key: _without_numbers(each) for key, each in value.items()}
        return {key: each for key, each in kept.items() if each is not None} or None
    if isinstance(value, list | tuple):
        items = list(map(_without_numbers, value))
        return None if items and all(each is None for each in items) else items
    return value if isinstance(value, str | int) else None


def _cosines(before: Prediction, after: Prediction) -> list[float]:
    pairs = ((x, after[key]) for key, x in before.items() if isinstance(x, np.ndarray))
    return [float(np.vdot(x, y) / (np.linalg.norm(x) * np.linalg.norm(y))) for x, y in pairs]
