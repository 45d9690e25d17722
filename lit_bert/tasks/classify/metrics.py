"""Scores of classification and regression. An outcome is a prediction and its gold value."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence

import torch
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_bert.metrics import scores
from lit_bert.metrics.scores import Counts, Mistake, Mistakes, Scores, ScoreTable, mean

_MOST_POINTS = 1000
_MOST_DENSE = 100  # With more labels, the confusion matrix leaves out its zeros.

Choice = tuple[str, str] | tuple[str, str, float]  # The last is the prediction's probability.


def single_label(choices: Sequence[Choice], labels: Sequence[str]) -> Scores:
    outcomes = [choice[:2] for choice in choices]
    by_class = scores.count_by_class(([(0, ours)], [(0, gold)]) for ours, gold in outcomes)
    values = {
        "accuracy": mean([ours == gold for ours, gold in outcomes]),
        "f1": mean([counts.f1 for counts in by_class.values()]),
    }
    wrong = (
        Mistake(at, ours, gold, sum(sure), {"confidence": sure[0]} if sure else {})
        for at, (ours, gold, *sure) in enumerate(choices)
        if ours != gold
    )
    tables = {"classes": scores.class_table(by_class), "confusion": _confusion(outcomes, labels)}
    return Scores(values, tables, Mistakes.among("label", len(choices), wrong))


def _confusion(outcomes: Sequence[tuple[str, str]], labels: Sequence[str]) -> ScoreTable:
    zeros = dict.fromkeys(labels if len(labels) <= _MOST_DENSE else (), 0)
    rows = {gold: dict(zeros) for gold in labels}
    for (ours, gold), count in Counter(outcomes).items():
        rows[gold][ours] = count
    return [{"gold": gold, "predicted": predicted} for gold, predicted in rows.items()]


def multi_label(outcomes: Sequence[tuple[list[str], list[str]]]) -> Scores:
    by_class = scores.count_by_class(
        ([(name, name) for name in ours], [(name, name) for name in gold])
        for ours, gold in outcomes
    )
    values = {
        "accuracy": mean([set(ours) == set(gold) for ours, gold in outcomes]),
        "f1": mean([counts.f1 for counts in by_class.values()]),
        "micro_f1": Counts.total(by_class.values()).f1,
    }
    wrong = (
        Mistake(at, ours, gold, errors)
        for at, (ours, gold) in enumerate(outcomes)
        if (errors := len({*ours} ^ {*gold}))
    )
    mistakes = Mistakes.among("labels", len(outcomes), wrong)
    return Scores(values, {"classes": scores.class_table(by_class)}, mistakes)


def regression(outcomes: Sequence[tuple[float, float]]) -> Scores:
    ours, gold = torch.tensor(outcomes, dtype=torch.float64).T
    values = {"pearson": 0.0, "spearman": 0.0, "mse": float((ours - gold).square().mean())}
    if len(ours.unique()) > 1 and len(gold.unique()) > 1:  # A constant correlates with nothing.
        scaled = [(x - x.mean()) / x.std() for x in (ours, gold)]
        with warnings.catch_warnings(action="ignore"):
            values["pearson"] = float(pearson_corrcoef(*scaled))
            values["spearman"] = float(spearman_corrcoef(*scaled))
    wrong = (
        Mistake(at, value, wanted, abs(value - wanted), {"error": value - wanted})
        for at, (value, wanted) in enumerate(outcomes)
        if value != wanted
    )
    points = list(outcomes[:: math.ceil(len(outcomes) / _MOST_POINTS)])
    return Scores(values, mistakes=Mistakes.among("value", len(outcomes), wrong), points=points)
