"""What a task stores in its checkpoints and in `model/`."""

import inspect
import logging
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lit_bert import classes
from lit_bert.errors import UserError
from lit_bert.hub.folder import write_folder
from lit_bert.model.lora import merged
from lit_bert.runs.checkpoint import KEY, is_plain, plain
from lit_bert.storage import FORMAT_VERSION, NEWEST_FORMAT
from lit_bert.training import lora

if TYPE_CHECKING:
    from lit_bert.training.module import Task

log = logging.getLogger(__name__)


def python_only(kind: type) -> set[str]:
    """A task's arguments that name code. A checkpoint must not, so these are never stored."""
    return {"optimizer", "lr_scheduler"} - classes.users_options(kind)


def stored_options(module: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that can be stored, and passed to the module's class again."""
    kind: type = type(module)
    accepted = classes.accepted_options(kind)
    stored = {name: plain(value) for name, value in options.items() if name in accepted}
    for name, value in list(stored.items()):
        if not is_plain(value):
            del stored[name]
            _warn(kind, name, "is not saved: it must be a plain value, and __init__ call super()")
        elif isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            _warn(kind, name, "has keys that are not strings, and model/ will make strings of them")
    return stored


@cache  # Once is enough.
def _warn(kind: type, option: str, problem: str) -> None:
    log.warning("Warning: the option %s of %s %s.", option, kind.__name__, problem)


def own_options(module: Any) -> dict[str, Any]:
    """The options that the user's subclasses add to a task or a DataModule."""
    names = classes.users_options(type(module))  # type: ignore[arg-type]
    own = {name: value for name, value in module.hparams.items() if name in names}
    return stored_options(module, own)


def warn_of_dropped_options(task: "Task[Any]", trained: Mapping[str, Any], source: str) -> None:
    """`pretrained` gives only the weights, so a default may silently replace a trained option."""
    constructors = (vars(kind).get("__init__") for kind in reversed(type(task).__mro__))
    signatures = (inspect.signature(each) for each in constructors if each)
    defaults = {name: x.default for each in signatures for name, x in each.parameters.items()}
    for name, used in plain(task.prediction_options()).items():
        had = trained.get(name, used)
        had = used | had if isinstance(used, dict) else had  # A group may have gained options.
        if had != used and plain(task.hparams.get(name)) == plain(defaults.get(name)):
            warn_of_dropped_option(source, name, had)


def warn_of_dropped_option(source: str, name: str, saved: object) -> None:
    log.warning(
        "Warning: %s was saved with %s=%r, but the default is used; lit_bert.load keeps a "
        "model's options.",
        *(source, name, saved),
    )


def _identity(task: "Task[Any]") -> dict[str, Any]:
    """A subclass that keeps its parent's `name` can be told from it only by its class."""
    kind = type(task)
    if not classes.is_users_class(kind):
        return {"task": task.name}
    path = classes.class_path(kind)
    return {"task": task.name, "class": path, "is_subclass": "name" not in vars(kind)}


def check_stored_class(task_class: type, stored: Mapping[str, Any], source: str) -> None:
    """The parent of the class that was trained would silently give other predictions."""
    names = {kind.__qualname__ for kind in task_class.__mro__ if classes.is_users_class(kind)}
    if stored.get("is_subclass") and stored["class"].partition(":")[2] not in names:
        raise UserError(
            f"{source} was trained as {stored['class']}, not as {task_class.__name__}; use that "
            f"class, or on the command line add {classes.task_option(stored['class'])}"
        )


def _format_version(task: "Task[Any]") -> int:
    if task.needs_newest_format:
        return NEWEST_FORMAT
    spec = task.spec
    is_new = spec.long_texts != "start" or spec.tokenizer.settings.uses_jieba
    shape = spec.architecture
    has_new_layers = shape.position_scores != "none" or shape.convolution or shape.window
    return NEWEST_FORMAT if is_new or has_new_layers or not shape.is_transformer else FORMAT_VERSION


def add_to_checkpoint(task: "Task[Any]", checkpoint: dict[str, Any]) -> None:
    """Only plain values go in, so that the checkpoint loads with `weights_only=True`."""
    # Lightning does not record the arguments of an `__init__` that never calls `super()`.
    unseen = dict.fromkeys(classes.users_options(type(task)), ...)
    options = {**unseen, **task.hparams, "architecture": task.architecture, **task.spec.head}
    options |= task.prediction_options()  # A callback may have tuned a threshold since `__init__`.
    checkpoint["hyper_parameters"] = stored_options(task, options)
    if (data := task.trainer.datamodule) is not None:  # type: ignore[attr-defined]
        checkpoint["datamodule_hyper_parameters"] = stored_options(data, data.hparams)
    checkpoint.setdefault(KEY, {}).update(
        _identity(task),
        format_version=_format_version(task),
        precision=task.trained_precision,
        blueprint=task.spec.to_plain(),
    )
    if task.distiller:
        task.distiller.add_to_checkpoint(checkpoint)
    lora.add_to_checkpoint(task, checkpoint)


def stored_settings(task: "Task[Any]", without_details: Collection[str] = ()) -> dict[str, Any]:
    """What predictions depend on, beside the architecture, weights, labels and tokenizer."""
    spec = task.spec
    return {
        **_identity(task),
        "options": dict(spec.head),
        "prediction": stored_options(task, task.prediction_options()) | own_options(task),
        "paired": spec.paired,
        "details": {k: v for k, v in spec.details.items() if k not in without_details},
        "max_length": spec.max_length,
        **({} if spec.long_texts == "start" else {"long_texts": spec.long_texts}),
        "precision": task.trained_precision,
    }


def hub_use(task: "Task[Any]") -> str:
    """A folder must not claim that a transformers class computes the same as a changed model."""
    return "base" if classes.is_overridden(type(task), "build", "forward") else task.hub_use()


def save_folder(
    task: "Task[Any]",
    path: Path,
    weights: Mapping[str, Tensor] | None = None,
    without_details: Collection[str] = (),
) -> None:
    """Writes a folder in Hugging Face's format, with the task's own weights unless given others."""
    spec, notes = task.spec, stored_settings(task, without_details)
    notes["format_version"] = _format_version(task)
    weights = weights or task.state_dict()
    tensors = merged(weights)
    task.convert_weights(tensors, saving=True)
    use = hub_use(task)
    write_folder(
        *(path, spec.architecture, tensors, spec.tokenizer, use, spec.labels, notes),
        problem_type=task.hub_problem(),
        other_files=task.other_files(tensors) | lora.adapter_files(task, weights, tensors, use),
    )
