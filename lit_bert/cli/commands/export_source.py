"""Opens what is to be exported: a run, a checkpoint, a model folder or a hub name."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from lit_bert.classes import accepted_options
from lit_bert.config.groups import check_range
from lit_bert.data.tokenization.long_texts import LongTexts
from lit_bert.errors import UserError
from lit_bert.export.folder import ExportSource
from lit_bert.export.history import History
from lit_bert.hub.folder import ModelFolder
from lit_bert.registry import import_task, load_as, task_for_foreign_model
from lit_bert.runs.checkpoint import names_checkpoint
from lit_bert.tasks.rerank.folder import is_reranker
from lit_bert.training.loading import load_pretrained

log = logging.getLogger(__name__)


def open_source(name: str, task_name: str | None = None, **options: Any) -> ExportSource:
    """By default as the task that it was trained for. `options` say which vectors to give."""
    path = Path(name).expanduser()
    given = import_task(task_name) if task_name else None
    if options and not (given and given.predicts_vectors):
        raise UserError(f"--model.{next(iter(options))} can be chosen only with --task embed")
    if names_checkpoint(path):
        task = load_as(path, given, **options)
        if not task.can_predict:
            raise UserError(f"{name} is exported as an embedder, from its run's model/ folder")
        return ExportSource(task, path, History.of(task, path))
    if (last := path / "checkpoints/last.ckpt").is_file() and not (path / "model").is_dir():
        raise UserError(f"{name} has no model/ yet; to export it as it stands, give {last}")
    folder = ModelFolder.open(name)
    if folder.notes and not options and (given is None or given.name == folder.notes["task"]):
        task = load_as(folder.root, given)
        if not task.can_predict:
            return open_source(name, "embed")
        history = History.of(task, folder.path)
    else:
        if given is None and is_reranker(folder):  # A regression model has the same layers.
            log.warning(
                "Warning: %s has one output, and is exported for task classify. If it is a "
                "reranker, add --task rerank, which keeps its activation.",
                name,
            )
        task = (given or task_for_foreign_model(folder))(pretrained=name, **options)
        load_pretrained(task, folder)
        history = History()
    history = history if path.is_dir() else History.of_base(name)
    return ExportSource(task.eval(), folder.root, history)


def with_long_texts(source: ExportSource, long_texts: LongTexts) -> ExportSource:
    task = source.task
    if "long_texts" not in accepted_options(task.data_class):
        raise UserError(f"task {task.name} has no --data.long_texts")
    if long_texts == task.spec.long_texts:
        return source
    task.built_spec = replace(task.spec, long_texts=long_texts)
    return _without_scores(source)


def with_threshold(source: ExportSource, threshold: float) -> ExportSource:
    task: Any = source.task
    if "threshold" not in task.prediction_options():
        raise UserError(f"task {task.name} has no --model.threshold")
    check_range("--model.threshold", threshold, above=0, below=1)
    if threshold == task.threshold:
        return source
    task.threshold = threshold
    return _without_scores(source)


def _without_scores(source: ExportSource) -> ExportSource:
    """The run's scores were measured with its own settings, so with others the card has none."""
    return replace(source, history=replace(source.history, scores={}, run_scores={}))
