"""Writes a run's `model/` and its scores, and records which scores are that model's.

`test` and `validate` may run beside `fit`. These writers take turns, so none loses another's keys.
"""

import logging
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from lit_bert import locks
from lit_bert.data.io.files import is_our_model
from lit_bert.metrics.scores import Evaluation, evaluation_path
from lit_bert.runs.checkpoint import Weights
from lit_bert.runs.files import METRICS, MODEL_METRICS, read_metrics, read_model_metrics
from lit_bert.runs.saved_model import holds_weights, reads_texts_alike
from lit_bert.storage import FORMAT_VERSION, write_json

log = logging.getLogger(__name__)

_TABLES = "test_tables.json"


def save_model(run: Path, task: Any, weights: Weights, scores: Mapping[str, float]) -> None:
    """Replaces `model/`, and with it all stored scores, which were another model's."""
    with _turn_to_write(run):
        task.save_folder(run / "model", weights)
        evaluations = (evaluation_path(run, split) for split in ("val", "test"))
        for path in (run / MODEL_METRICS, run / _TABLES, *evaluations):
            path.unlink(missing_ok=True)
        write_json(run / METRICS, storable(scores))


def save_evaluation(run: Path, split: str, evaluation: Evaluation) -> None:
    with _turn_to_write(run):
        evaluation.write(evaluation_path(run, split))


def add_metrics(run: Path, figures: Mapping[str, float]) -> None:
    with _turn_to_write(run):
        _add(run, figures, are_the_models=True)


def save_scores(
    run: Path, task: Any, split: str, scores: Mapping[str, float], evaluation: Evaluation
) -> None:
    """Stores the result of `validate` or `test`, which may have scored any weights."""
    model = run / "model"
    with _turn_to_write(run):
        difference = is_our_model(model) and _difference_from_the_model(run, task)
        _add(run, scores, are_the_models=not difference)
        evaluation.write(evaluation_path(run, split))
        if split == "test" and evaluation.tables:
            write_json(run / _TABLES, {"format_version": FORMAT_VERSION, **evaluation.tables})
    if difference:
        log.info(
            "These are not the %s of %s, whose scores are in %s.", difference, model, MODEL_METRICS
        )


def _difference_from_the_model(run: Path, task: Any) -> str | None:
    if task.quantize:
        return "fp32 weights"
    if not holds_weights(run, task, task.state_dict()):
        return "weights"
    return None if reads_texts_alike(run, task) else "--data.max_length and --data.long_texts"


def storable(scores: Mapping[str, float]) -> dict[str, float | None]:
    return {name: x if math.isfinite(x) else None for name, x in scores.items()}


def _add(run: Path, scores: Mapping[str, float], are_the_models: bool) -> None:
    latest = read_metrics(run) | storable(scores)
    models = read_model_metrics(run) | (storable(scores) if are_the_models else {})
    if models != latest:  # This comes first, so that a kill cannot lose the model's scores.
        write_json(run / MODEL_METRICS, models)
    write_json(run / METRICS, latest)
    if models == latest:
        (run / MODEL_METRICS).unlink(missing_ok=True)


def _turn_to_write(run: Path) -> AbstractContextManager[object]:
    return locks.locked(run / ".results.lock", run / METRICS, refusal=None)
