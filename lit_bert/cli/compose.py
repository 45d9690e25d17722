"""Puts a command's settings in order: the checkpoint's, then `-c` files, then typed options."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lit_bert.classes import accepted_options, class_path, import_users_module
from lit_bert.cli import shipped
from lit_bert.data.holdout import split_options
from lit_bert.data.io.options import READ_OPTIONS
from lit_bert.errors import UserError
from lit_bert.registry import TASKS, TaskClass, import_task, stored_task
from lit_bert.runs.checkpoint import KEY, read_checkpoint, refuse_removed
from lit_bert.runs.files import read_yaml
from lit_bert.storage import FORMAT_VERSION, check_format
from lit_bert.terminal import printable_json

CONFIGS = shipped("configs")

# For each of these `--model.*` options, what the releases did that lacked it.
EARLIER_DEFAULTS = {"head_init": "bert", "unread_layers": "keep"}

_OPTIMIZER_KEYS = ("optimizer", "lr_scheduler")


def built_in_configs() -> list[str]:
    return sorted(f"{path.parent.name}/{path.stem}" for path in CONFIGS.glob("*/*.yaml"))


def find_config(name: str) -> Path:
    for path in (Path(name).expanduser(), CONFIGS / name, CONFIGS / f"{name}.yaml"):
        if path.is_file():
            return path
    known = built_in_configs()
    similar = [config for config in known if config.split("/")[0] == name.split("/")[0]]
    raise UserError(f"-c {name}: no such file or built-in config ({', '.join(similar or known)})")


@dataclass(frozen=True)
class Composition:
    """What must be known before there is a parser, since the task decides which options exist."""

    task: str | None  # A name, or `package.module:Class`.
    task_class: TaskClass | None
    files: list[Path]
    checkpoint_path: Path | None
    checkpoint: dict[str, Any] | None
    inherited: dict[str, Any]
    typed: list[str]

    @classmethod
    def scan(cls, command: str, options: list[str]) -> Self:
        found, typed = take_options(options, "-c --config", "--ckpt_path", "--task")
        files = [find_config(name) for name in found["config"]]
        top: dict[str, Any] = {}
        root = None
        for contents in map(_read_config, files):
            _import_classes(contents)
            top |= {key: value for key, value in contents.items() if value is not None}
            if isinstance(trainer := contents.get("trainer"), dict):
                root = trainer.get("default_root_dir") or root
        _import_classes(_typed_classes(typed))
        task = [top.get("task"), *found["task"]][-1] or ("embed" if command == "mine" else None)
        task_class = import_task(task) if task else None
        name = [top.get("ckpt_path"), *found["ckpt_path"]][-1]
        root = _typed_value(typed, "--trainer.default_root_dir") or root
        path = _find_checkpoint(str(name), root, command) if name else None
        if not path:
            return cls(task, task_class, files, None, None, {}, typed)
        checkpoint = read_checkpoint(path)
        ours = checkpoint[KEY]
        if command == "fit" and "optimizer_states" not in checkpoint:
            raise UserError(
                f"{path} has no optimizer state to resume from; give another checkpoint, or start "
                "a new run with --model.pretrained RUN"
            )
        if task_class and task_class.name != ours["task"]:
            raise UserError(
                f"{path} is of task {ours['task']}, not {task}; to start another task from its "
                "weights, give its run as --model.pretrained"
            )
        if ":" not in (task or ""):  # A name does not tell a subclass from its parent.
            task_class = stored_task(ours, path)
            was_given_by_class = ":" in ours.get("config", {}).get("task", "")
            is_by_class = ours.get("is_subclass") or (was_given_by_class and not task)
            task = class_path(task_class) if is_by_class else ours["task"]
        inherited = _inherit(checkpoint, command)
        _refuse_imports({k: v for k, v in inherited.items() if k != "trainer"}, path)
        return cls(task, task_class, files, path, checkpoint, inherited, typed)

    def required_task(self) -> TaskClass:
        if self.task_class is None:
            choices = ", ".join(f"-c task/{name}" for name in TASKS)
            raise UserError(f"choose a task: {choices}, --task module:Class or --ckpt_path")
        return self.task_class

    def check_parts(self, task: TaskClass) -> None:
        """Refuses a head, a masking or a pair objective that the task would not use."""
        for file in (file for file in self.files if file.parent.parent == CONFIGS):
            part, used = file.parent.name, task.data_class.pretraining_options
            is_foreign = part == "head" and read_yaml(file)["model"].keys() - accepted_options(task)
            if is_foreign or (part in ("masking", "pairs") and part not in used):
                raise UserError(f"task {task.name} has no {part}/{file.stem}; see lit-bert info")

    def inherited_arguments(self) -> list[str]:
        # The parser reads this as YAML, which refuses raw control characters.
        text = printable_json(json.dumps(self.inherited, ensure_ascii=False))
        return [f"--config={text}"] if self.inherited else []

    def arguments(self) -> list[str]:
        configs = self.inherited_arguments()
        if self.inherited:
            configs += self._defaults_of_its_release(self.inherited)
        for file in self.files:
            if "format_version" in (contents := read_yaml(file)):
                configs += self._defaults_of_its_release(contents)
            configs.append(f"--config={file}")
        checkpoint = [f"--ckpt_path={self.checkpoint_path}"] if self.checkpoint_path else []
        return [*configs, f"--task={self.task}", *checkpoint, *self.typed]

    def _defaults_of_its_release(self, config: dict[str, Any]) -> list[str]:
        """A run's config lists every option. One from before an option must train as it did."""
        lacking = accepted_options(self.required_task()) - set(config.get("model") or {})
        earlier = [f"--model.{name}={x}" for name, x in EARLIER_DEFAULTS.items() if name in lacking]
        if (pretraining := config.get("pretraining")) and "validation" not in pretraining:
            earlier.append("--pretraining.validation=own")
            if pretraining.get("objective") == "unilm":
                earlier.append("--pretraining.mix.right_to_left=0")
        return earlier


def _class_paths(config: Any) -> Iterator[str]:
    if isinstance(config, dict) and isinstance(config.get("class_path"), str):
        yield config["class_path"]
    if isinstance(config, dict | list):
        for value in config.values() if isinstance(config, dict) else config:
            yield from _class_paths(value)


def _typed_classes(typed: list[str]) -> dict[str, Any]:
    """The typed options that name a class, in the form that a config file would have."""
    classes = {
        name: {"class_path": _typed_value(typed, f"--{name} --{name}.class_path")}
        for name in _OPTIMIZER_KEYS
    }
    return {"model": {"head": _typed_value(typed, "--model.head")}, **classes}


def _import_classes(config: dict[str, Any]) -> None:
    """Imports the heads and optimizers that the user named, also from the working folder."""
    model = config.get("model")
    head = model.get("head") if isinstance(model, dict) else None
    if isinstance(head, str) and ":" in head:
        import_users_module(head.partition(":")[0])
    for path in _class_paths([config.get(name) for name in ("model", "data", *_OPTIMIZER_KEYS)]):
        if re.fullmatch(r"[\w.]+\.\w+", path) and not Path(path).is_file():
            import_users_module(path.rpartition(".")[0])


def _refuse_imports(inherited: dict[str, Any], checkpoint: Path) -> None:
    """The parser would import each `class_path`, and a checkpoint must not choose a module."""
    for path in _class_paths(inherited):
        if path.rpartition(".")[0] not in sys.modules:
            raise UserError(
                f"{checkpoint} names the class {path}, and a checkpoint may not choose code to "
                "import; give that option again, or add the run's config.yaml with -c"
            )


def take_options(arguments: list[str], *options: str) -> tuple[dict[str, list[str]], list[str]]:
    """Returns each option's values, and the other arguments. An option may list its spellings."""
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for option in options:
        scanner.add_argument(*option.split(), action="append", default=[])
    try:
        found, others = scanner.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    return vars(found), others


def _typed_value(typed: list[str], option: str) -> str | None:
    (values,) = take_options(typed, option)[0].values()
    return values[-1] if values else None


def _find_checkpoint(name: str, root: str | None, command: str) -> Path | None:
    """`fit` starts afresh if there is no `last`, so that a requeued job needs no other command."""
    if name not in ("last", "best") or Path(name).is_file():
        return Path(name).expanduser()
    if not root:
        raise UserError(f"--ckpt_path {name} needs the run's folder as --trainer.default_root_dir")
    path = Path(str(root)).expanduser() / f"checkpoints/{name}.ckpt"
    refuse_removed(path)
    return None if (command, name) == ("fit", "last") and not path.exists() else path


def _read_config(path: Path) -> dict[str, Any]:
    """Only the keys that choose the task are used from here. The parser reads the rest."""
    contents = read_yaml(path)
    if not isinstance(contents, dict):
        raise UserError(f"{path} must hold options, such as `model: {{lr: 3e-5}}`")
    check_format(contents.get("format_version", FORMAT_VERSION), path)
    return contents


def _inherit(checkpoint: dict[str, Any], command: str) -> dict[str, Any]:
    ours = checkpoint[KEY]
    if "config" in ours:
        config = dict(ours["config"])
    else:  # Trained from Python.
        data = dict(checkpoint["datamodule_hyper_parameters"])
        model, seed = checkpoint["hyper_parameters"], ours.get("seed", 42)
        config = {"model": model, "data": data, "seed_everything": seed}
        if "pretraining" in data:
            config["pretraining"] = data.pop("pretraining")
    config["data"] = config["data"] | split_options(config["data"])
    if command in ("test", "predict"):  # The stored options describe other files.
        for name in (*READ_OPTIONS, "layout", "offsets", "ends"):
            config["data"].pop(name, None)
    trainer = config.get("trainer", {})
    if command == "fit":
        kept = trainer.keys() - {"default_root_dir"}
        if "NODE_RANK" not in os.environ:  # The run would wait for nodes that nobody has started.
            kept -= {"num_nodes"}
    else:
        kept = trainer.keys() & {"precision"}
        config = {key: value for key, value in config.items() if key not in _OPTIMIZER_KEYS}
    return {**config, "trainer": {key: trainer[key] for key in trainer if key in kept}}
