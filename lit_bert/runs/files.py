"""Chooses and locks a run's folder, and reads its settings and scores."""

import itertools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from lit_bert import locks
from lit_bert.data.io.files import is_our_model, read_json_object, read_text
from lit_bert.errors import UserError
from lit_bert.runs.checkpoint import was_removed
from lit_bert.storage import check_format
from lit_bert.write_errors import explain_write_errors

CHOOSE_ANOTHER = "choose another --trainer.default_root_dir"
LOCK = ".lock"
METRICS = "metrics.json"
MODEL_METRICS = "model_metrics.json"  # It exists while metrics.json has other weights' scores.


def new_run_folder(task_name: str, create: bool = True) -> Path:
    """The first free numbered folder. Creating it keeps it from a run that starts at once."""
    for number in itertools.count(1):
        folder = Path(f"runs/{task_name}-{number}")
        if not os.path.lexists(folder) and (not create or _create(folder)):
            break
    return folder


def _create(folder: Path) -> bool:
    with explain_write_errors(folder, CHOOSE_ANOTHER):
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not os.path.lexists(folder):  # Its parent is a broken link.
                raise
            return False
    return True


@contextmanager
def numbered_folder(task_name: str, create: bool = True) -> Iterator[Path]:
    """A `new_run_folder` that is given up if the command ends before it has written anything."""
    had_runs = os.path.lexists("runs")
    folder = new_run_folder(task_name, create)
    try:
        yield folder
    finally:
        with suppress(OSError):
            if create:
                folder.rmdir()
            if create and not had_runs:
                folder.parent.rmdir()


def refuse_to_overwrite(folder: Path, resumed: Path | None) -> None:
    """Raise an error if the folder holds a model or a checkpoint of another run."""
    resumes_this_run = resumed is not None and resumed.resolve().is_relative_to(folder.resolve())
    for name in ("checkpoints/last.ckpt", "checkpoints/best.ckpt", "model"):
        is_ours = resumes_this_run and (name != "model" or is_our_model(folder / name))
        if (folder / name).exists() and not is_ours:
            last = folder / "checkpoints/last.ckpt"
            hint = "" if resumed or was_removed(last) else f", or resume it with --ckpt_path {last}"
            raise UserError(f"{folder} already holds {name}; {CHOOSE_ANOTHER}{hint}")


def lock_run_folder(folder: Path, command: str = "fit") -> AbstractContextManager[object]:
    """Keeps other runs out of the folder while a Trainer or a sweep writes to it."""
    return locks.locked(folder / LOCK, folder, _in_use(folder, command))


def reserve_run_folder(folder: Path, command: str = "fit") -> AbstractContextManager[object]:
    """Takes that lock for a whole command, before it prepares its data."""
    return locks.reserved(folder / LOCK, folder, _in_use(folder, command))


def _in_use(folder: Path, command: str) -> str:
    return f"another {command} is writing to {folder}; {CHOOSE_ANOTHER}"


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def read_run_config(run: Path) -> dict[str, Any]:
    """The latest config that `fit` wrote. A file with no format version is the user's own."""
    paths = (run / name for name in ("config.yaml", "config.resolved.yaml"))
    for path in sorted(filter(Path.is_file, paths), key=lambda path: -path.stat().st_mtime):
        config = read_yaml(path)
        if isinstance(config, dict) and {"task", "format_version"} <= config.keys():
            check_format(config["format_version"], path)
            return config
    return {}


def read_run_json(path: Path) -> dict[str, Any]:
    """A run that has not finished may lack the file."""
    return read_json_object(path) if path.exists() else {}


def read_metrics(run: Path | None) -> dict[str, Any]:
    return read_run_json(run / METRICS) if run else {}


def read_model_metrics(run: Path | None) -> dict[str, Any]:
    """The metrics of the run's `model/`, even if other weights have been scored since."""
    if run and (run / MODEL_METRICS).exists():
        return read_run_json(run / MODEL_METRICS)
    return read_metrics(run)
