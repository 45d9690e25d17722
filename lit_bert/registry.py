"""Finds a task's class, and `lit_bert.load`.

A checkpoint cannot choose what is imported. A task's name leads to a module only through an entry
point of an installed package or of the working folder, and a class path only if the user gave it.
"""

import os
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from lit_bert.classes import defined_class, import_users_module, subclasses, task_option
from lit_bert.data.io.files import read_text
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.modules import readable_modules
from lit_bert.hub.weights import WEIGHT_FILES
from lit_bert.runs.checkpoint import KEY, read_checkpoint, refuse_removed
from lit_bert.tasks import (
    LM,
    Classify,
    Embed,
    Pretrain,
    Relate,
    Rerank,
    Segment,
    Seq2Seq,
    SpanQA,
    Tag,
)
from lit_bert.training.loading import load_pretrained, restore
from lit_bert.training.module import Task
from lit_bert.training.quantizing import quantize_if_asked
from lit_bert.training.saving import check_stored_class

TaskClass = type[Task[Any]]

TASKS: dict[str, TaskClass] = {
    task.name: task
    for task in (Classify, Embed, LM, Pretrain, Relate, Rerank, Segment, Seq2Seq, SpanQA, Tag)
}
_BASE: Any = Task  # mypy refuses an abstract class where a class is expected.
GROUP = "lit_bert.tasks"


@dataclass(frozen=True)
class DeclaredTask:
    name: str
    target: str  # module:Class
    project: Path | None = None  # None if it is installed.

    def __str__(self) -> str:
        return f"{self.target} ({f'in {self.project}' if self.project else 'installed'})"

    def load(self) -> TaskClass:
        if self.project and str(self.project) not in sys.path:
            sys.path.insert(0, str(self.project))  # It stays, for the processes that are spawned.
        if not EntryPoint.pattern.match(self.target):
            raise UserError(f"task {self.name!r} is declared as {self}; write module:Class")
        entry = EntryPoint(self.name, self.target, GROUP)
        module = import_users_module(entry.module)
        task = _checked(getattr(module, entry.attr or "", None), f"task {self.name!r}, {self},")
        if task.name != self.name:
            raise UserError(f"task {self.name!r} is {self}, whose `name` is {task.name!r}")
        return task


def declared_tasks() -> dict[str, DeclaredTask]:
    """The working folder comes first, then Python's path, and then the installed packages."""
    found = {each.name: DeclaredTask(each.name, each.value) for each in entry_points(group=GROUP)}
    for folder in reversed([Path.cwd(), *map(Path, sys.path)]):
        found |= {each.name: each for each in _of_project(folder.absolute())}
    return found


def _of_project(folder: Path) -> list[DeclaredTask]:
    path = folder / "pyproject.toml"
    # A model folder may be a stranger's, and working in it must not run their code.
    if not path.is_file() or any((folder / name).exists() for name in WEIGHT_FILES):
        return []
    try:
        tasks = tomllib.loads(read_text(path))["project"]["entry-points"][GROUP]
    except (KeyError, TypeError):
        return []
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    return [DeclaredTask(name, str(target), folder) for name, target in tasks.items()]


def _checked(found: object, description: str) -> TaskClass:
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise UserError(f"{description} is not a task class")
    if missing := sorted(found.__abstractmethods__ | found.data_class.__abstractmethods__):
        raise UserError(f"{description} does not define {', '.join(missing)}")
    return found


def task_named(name: object) -> TaskClass:
    """A built-in task, else one that the program has defined, else a declared one."""
    if isinstance(name, str) and name:
        defined = (kind for kind in subclasses(_BASE) if vars(kind).get("name") == name)
        if task := TASKS.get(name) or next(defined, None):
            return task
    declared = declared_tasks()
    if isinstance(name, str) and name in declared:
        return declared[name].load()
    raise UserError(
        f"there is no task {name!r}; the tasks are {', '.join(TASKS | declared)}. For one from "
        "another project, work in that project's folder, pip install it, or give module:Class"
    )


def import_task(given: str) -> TaskClass:
    """The task that the user gave, by name or as `package.module:Class`."""
    if ":" not in str(given):
        return task_named(given)
    module, _, name = given.partition(":")
    found = getattr(import_users_module(module), name, None) or defined_class(given, _BASE)
    return _checked(found, given)


def stored_task(stored: Mapping[str, Any], source: object) -> TaskClass:
    """The class that a checkpoint or a model folder was trained as."""
    path = stored.get("class")
    found: TaskClass | None = defined_class(path, _BASE) if path else None
    if found and found.name == stored["task"]:
        return found
    missing = UserError(
        f"{source} was trained as the class {path}, which is missing. In Python, import its "
        f"module first; on the command line, add {task_option(path)}"
    )
    try:
        by_name = task_named(stored["task"])  # This may import the project that defines the class.
    except UserError as error:
        raise UserError(f"{error}. {missing}") if path else error from None
    if not stored.get("is_subclass"):
        return by_name
    if not (found := defined_class(str(path), by_name)):
        raise missing
    return found


def task_for_foreign_model(folder: ModelFolder) -> TaskClass:
    """The task that a model from the hub has a head for."""
    if folder.use:
        return TASKS[folder.use]
    lacks_lm_head = not folder.has_weights("mlm.bias") and folder.architecture.lm_transform
    if lacks_lm_head or _is_embedder(folder):
        return Embed
    return LM if folder.architecture.causal else Pretrain


def _is_embedder(folder: ModelFolder) -> bool:
    return any(module.kind == "Pooling" for module in readable_modules(folder.root))


def load(path: str | os.PathLike[str], **options: Any) -> Task[Any]:
    """The trained task of a run folder, a `model/` folder or a checkpoint, on the CPU.

    `options` are `--model.*` options, such as `threshold` or `prompt`, to replace the model's own.
    """
    return load_as(Path(path).expanduser(), None, **options)


def _trained_class(stored: Mapping[str, Any], path: Path, given: TaskClass | None) -> TaskClass:
    task = given or stored_task(stored, path)
    check_stored_class(task, stored, str(path))  # Its parent would not even take its options.
    return task


def load_as(path: Path, given: TaskClass | None, **options: Any) -> Task[Any]:
    if path.is_file():
        checkpoint = read_checkpoint(path)
        if given and given.name != (trained := checkpoint[KEY]["task"]):
            raise UserError(f"{path} is of task {trained}; to use it as {given.name}, give its run")
        kind = _trained_class(checkpoint[KEY], path, given)
        task = kind(**checkpoint["hyper_parameters"] | options)
        restore(task, checkpoint)
        task.load_state_dict(checkpoint["state_dict"])
        quantize_if_asked(task)
        return task.eval()
    refuse_removed(path)
    if not path.is_dir():
        raise UserError(f"there is no run folder or checkpoint {path}")
    folder = ModelFolder.open(str(path))
    if not (folder.notes or _is_embedder(folder)):
        raise UserError(f"{path} was not written by lit_bert; use it as --model.pretrained")
    kind = _trained_class(folder.notes, path, given) if folder.notes else given or Embed
    task = kind(**folder.notes.get("prediction", {}) | options)
    task.pretrained = task.hparams["pretrained"] = str(path)
    load_pretrained(task, folder)
    return task.eval()
