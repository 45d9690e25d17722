"""Scores of classification and regression. An outcome is a prediction and its gold value."""

import warnings
from collections import Counter
from collections.abc import Sequence

import torch
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_bert.metrics.counts import Scores, Tally, class_table, mean, tally_by_class


def single_label(outcomes: Sequence[tuple[str, str]], labels: Sequence[str]) -> Scores:
    tallies = tally_by_class(([(0, ours)], [(0, gold)]) for ours, gold in outcomes)
    counts = Counter(outcomes)
    confusion = [
        {"gold": gold, "predicted": {ours: counts[ours, gold] for ours in labels}}
        for gold in labels
    ]
    values = {
        "accuracy": mean([ours == gold for ours, gold in outcomes]),
        "f1": mean([tally.f1 for tally in tallies.values()]),
    }
    return Scores(values, {"classes": class_table(tallies), "confusion": confusion})


def multi_label(outcomes: Sequence[tuple[list[str], list[str]]]) -> Scores:
    tallies = tally_by_class(
        ([(name, name) for name in ours], [(name, name) for name in gold])
        for ours, gold in outcomes
    )
    values = {
        "accuracy": mean([set(ours) == set(gold) for ours, gold in outcomes]),
        "f1": mean([tally.f1 for tally in tallies.values()]),
        "micro_f1": Tally.total(tallies.values()).f1,
    }
    return Scores(values, {"classes": class_table(tallies)})


def regression(outcomes: Sequence[tuple[float, float]]) -> Scores:
    ours, gold = torch.tensor(outcomes, dtype=torch.float64).T
    values = {"pearson": 0.0, "spearman": 0.0, "mse": float((ours - gold).square().mean())}
    if len(ours.unique()) > 1 and len(gold.unique()) > 1:  # A constant correlates with nothing.
        scaled = [(x - x.mean()) / x.std() for x in (ours, gold)]
        with warnings.catch_warnings(action="ignore"):
            values["pearson"] = float(pearson_corrcoef(*scaled))
            values["spearman"] = float(spearman_corrcoef(*scaled))
    return Scores(values)
