"""Opens the model to serve, with the `--model.*` and `--data.*` options that the user typed."""

import inspect
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lit_bert.classes import import_users_module
from lit_bert.cli.lightning_cli import Parser
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.registry import TaskClass, import_task, load_as, stored_task, task_for_foreign_model
from lit_bert.runs.checkpoint import KEY, names_checkpoint, read_checkpoint
from lit_bert.tasks import Rerank
from lit_bert.tasks.rerank.folder import is_reranker
from lit_bert.training.datamodule import TaskData
from lit_bert.training.loading import load_pretrained
from lit_bert.training.module import Task

log = logging.getLogger(__name__)

Options = dict[str, Any]

# Of the options that every DataModule has, the others are about files or about training.
_FOR_PREDICTION = {"max_length", "keep_columns"}
_FOR_NEW_TASKS = {"tokenizer", "lowercase"}  # A trained model has its own.


def open_model(name: str, task_name: str | None, typed: list[str]) -> tuple[Task[Any], Options]:
    """Returns the task, and the options for each call of its `predict`."""
    path = Path(name).expanduser()
    given = import_task(task_name) if task_name else None
    if names_checkpoint(path):
        checkpoint = read_checkpoint(path)
        kind = given or stored_task(checkpoint[KEY], path)
        return _trained(path, kind, checkpoint["hyper_parameters"], typed)
    if (last := path / "checkpoints/last.ckpt").is_file() and not (path / "model").is_dir():
        raise UserError(f"{name} has no model/ yet; to serve it as it stands, give {last}")
    folder = ModelFolder.open(name)
    if folder.notes and (given is None or given.name == folder.notes["task"]):
        kind = given or stored_task(folder.notes, name)
        return _trained(folder.root, kind, folder.notes.get("prediction", {}), typed)
    if given is None and is_reranker(folder):
        log.info("%s has one output. If it is for regression, add --task classify.", name)
        given = Rerank
    kind = given or task_for_foreign_model(folder)
    model, data = _parse(kind, typed, _FOR_PREDICTION | _FOR_NEW_TASKS)
    task = kind(pretrained=name, **model)
    load_pretrained(task, folder, kind.data_class(**data))
    return task.eval(), data


def _trained(
    path: Path, kind: TaskClass, stored: Mapping[str, Any], typed: list[str]
) -> tuple[Task[Any], Options]:
    model, data = _parse(kind, typed, _FOR_PREDICTION)
    for name, value in model.items():  # The rest of a group, such as `generation`, stays as it was.
        if isinstance(value, dict) and isinstance(stored.get(name), dict):
            model[name] = stored[name] | value
    return load_as(path, kind, **model), data


def _parse(kind: TaskClass, typed: list[str], shared: set[str]) -> tuple[Options, Options]:
    """Only the typed options are returned, because a default must not replace a model's own."""
    if not typed:
        return {}, {}
    for name, _, value in (option.partition("=") for option in typed):
        if name in ("--model.pretrained", "--model.revision"):
            raise UserError(f"serve takes no {name}; give MODEL or MODEL@REVISION")
        if name == "--model.head" and ":" in value:
            import_users_module(value.partition(":")[0])
    parser = Parser(prog="lit-bert serve")
    parser.add_class_arguments(kind, "model", fail_untyped=False)
    unused = inspect.signature(TaskData.__init__).parameters.keys() - shared
    parser.add_class_arguments(kind.data_class, "data", fail_untyped=False, skip=unused)
    found = parser.parse_args(typed, defaults=False).as_dict()
    return found.get("model", {}), found.get("data", {})


def place(task: Task[Any], accelerator: str, precision: str | None) -> None:
    """Moves the task to its device, and sets the precision that it predicts in."""
    if task.quantize:
        if accelerator not in ("auto", "cpu") or precision not in (None, "32-true"):
            raise UserError("--model.quantize int8 is for CPUs, and needs fp32 as its precision")
        return
    task.to(_device_for(accelerator))
    task.trained_precision = precision or task.trained_precision


def _device_for(accelerator: str) -> torch.device:
    has = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    wanted = {"auto": ("cuda", "cpu"), "gpu": ("cuda", "mps")}.get(accelerator, (accelerator,))
    if not (found := next(filter(has.get, wanted), None)):
        raise UserError(f"--trainer.accelerator is {accelerator}, but torch sees no such device")
    return torch.device(found)
