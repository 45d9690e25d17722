"""Turns the batches of a validation or test, from all ranks, into `task.scores`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lightning import Callback, Trainer

from lit_bert.data.batch import Batch
from lit_bert.data.splits import Split
from lit_bert.errors import UserError
from lit_bert.lightning_internals import logged_in_this_loop, set_logged_batch_size
from lit_bert.metrics.scores import Mistake, Mistakes, Scores
from lit_bert.packed import IGNORE
from lit_bert.runs.best import read_monitor
from lit_bert.training.datamodule import TaskData, data_of
from lit_bert.training.distributed import gather_from_ranks
from lit_bert.training.optim import step_on_plateau
from lit_bert.training.terms import Term

if TYPE_CHECKING:
    from lit_bert.training.module import Task


@dataclass
class RunningEvaluation:
    """What one rank has collected so far."""

    totals: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: Counter[str] = field(default_factory=Counter)
    loss_weights: dict[str, float] = field(default_factory=dict)
    examples: int = 0
    outcomes: list[tuple[int, Any]] = field(default_factory=list)  # With their examples' indices.

    def add(self, batch: Batch, terms: dict[str, Term], outcomes: list[Any]) -> None:
        counts = {"rows": int((batch.labels != IGNORE).sum()), "targets": len(batch.targets)}
        counts["tokens"] = len(batch.packed.ids)
        self.loss_weights = {name: term.weight for name, term in terms.items() if term.in_loss}
        self.examples += len(batch.indices)
        is_one_each = len(outcomes) == len(batch.indices)
        indices = batch.indices if is_one_each else batch.indices[:1] * len(outcomes)
        self.outcomes += zip(indices, outcomes, strict=True)
        for name, term in terms.items():
            self.totals[name] += float(term.total)
            self.counts[name] += counts[term.per]


class Evaluator(Callback):
    """Computes and logs the task's scores, and then adds those that the user's code logged."""

    def __init__(self) -> None:
        self.own_names: set[str] = set()

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        task.running_evaluation = RunningEvaluation()

    def on_validation_batch_start(self, trainer: Trainer, task: Any, batch: Any, *_: Any) -> None:
        set_logged_batch_size(trainer, len(batch.indices))

    def on_validation_epoch_end(self, trainer: Trainer, task: Any) -> None:
        task.scores = _scores(task, data_of(trainer), "test" if trainer.testing else "val")
        task.running_evaluation = RunningEvaluation()
        # Where the user logs a score under one of our names, theirs counts.
        self.own_names = task.scores.keys() - logged_in_this_loop(trainer).keys()
        own = {name: float(task.scores[name]) for name in task.scores if name in self.own_names}
        task.log_dict(own, sync_dist=True)

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        logged = logged_in_this_loop(trainer)
        for name in self.own_names:
            value = logged.pop(name)  # Lightning averages what one hook logs under one name.
            if math.isfinite(value) and abs(value - task.scores[name]) > 1e-4 * (1 + abs(value)):
                raise UserError(f"the task logs {name} itself; to replace it, override `score`")
        if trainer.testing:  # `losses` and `forward` run in both, and may log under one name.
            logged = {_name_in_test(name): x for name, x in logged.items()} | logged
            logged = {name: x for name, x in logged.items() if name.startswith("test")}
        elif trainer.state.fn == "fit":
            name, _ = read_monitor(task.monitor)
            if name not in task.scores | logged and name in trainer.callback_metrics:
                logged[name] = float(trainer.callback_metrics[name])  # It was logged in training.
        # The ranks must agree on the best checkpoint, also where a value was not synchronized.
        task.scores.update(trainer.strategy.broadcast(logged))
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            step_on_plateau(trainer, {**trainer.callback_metrics, **task.scores})

    on_test_start: Any = on_validation_start
    on_test_batch_start: Any = on_validation_batch_start
    on_test_epoch_end: Any = on_validation_epoch_end
    on_test_end: Any = on_validation_end


def _name_in_test(name: str) -> str:
    """Under its own name, a value would replace that of validation in metrics.json."""
    return re.sub(r"^(?:val|test)([/_])|^", lambda match: f"test{match[1] or '_'}", name)


def _scores(task: "Task[Any]", data: TaskData[Any], split: Split) -> Scores:
    ranks: list[RunningEvaluation] = gather_from_ranks(task.running_evaluation)
    if not (examples := sum(rank.examples for rank in ranks)):
        return Scores()  # A subclass has replaced the step, and logs its own scores.
    means = _means(ranks)
    outcomes = sorted((each for rank in ranks for each in rank.outcomes), key=lambda each: each[0])
    found = task.summarise([outcome for _, outcome in outcomes], means)
    found = found if isinstance(found, Scores) else Scores(found)
    values = means | {name: float(value) for name, value in found.items()} | {"examples": examples}
    is_one_each = [index for index, _ in outcomes] == list(range(examples))
    mistakes = _with_texts(found.mistakes, examples, data, split) if is_one_each else None
    named = {f"{split}/{name}": value for name, value in values.items()}
    return Scores(named, found.tables, mistakes, found.points)


def _means(ranks: Sequence[RunningEvaluation]) -> dict[str, float]:
    """The mean of each term. `loss` is the whole loss, even if one of the terms has that name."""
    counts = sum((rank.counts for rank in ranks), Counter[str]())
    totals = {name: sum(rank.totals[name] for rank in ranks) for name in ranks[0].totals}
    means = {name: total / max(counts[name], 1) for name, total in totals.items()}
    if not means:  # A loss that depends on the batch would not be a score.
        return {}
    loss = sum(means[name] * weight for name, weight in ranks[0].loss_weights.items())
    return {"loss": loss} | {name: mean for name, mean in means.items() if name != "loss"}


def _with_texts(
    mistakes: Mistakes | None, scored: int, data: TaskData[Any], split: Split
) -> Mistakes | None:
    """Adds each mistake's text. If the examples are uncertain, a wrong text would mislead."""
    examples = data.examples(split)
    if mistakes is None or mistakes.scored != scored or len(data.rows(split)) != len(examples):
        return None

    def completed(mistake: Mistake) -> Mistake:
        example = examples[mistake.example]
        where = getattr(example, "where", "")
        texts = list(mistake.texts or data.summarize(example).texts)
        return replace(mistake, texts=texts, where=where if isinstance(where, str) else "")

    return replace(mistakes, worst=list(map(completed, mistakes.worst)))
