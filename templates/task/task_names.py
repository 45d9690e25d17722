"""Rejects a bad task name at the prompt. A hook would run only after the folder was created.

This file imports nothing from lit_bert, because cookiecutter may run in another environment.
"""

import keyword
import re
import sys
from importlib.metadata import entry_points, packages_distributions

from cookiecutter.exceptions import FailedHookException
from jinja2 import Environment
from jinja2.ext import Extension

BUILT_IN = (
    *("classify", "embed", "lm", "pretrain", "relate", "rerank"),
    *("segment", "seq2seq", "span", "tag"),
)
_FOLDERS = ("build", "data", "dist", "runs", "tests")
_IMPORTED = ("lit_bert", "lightning", "numpy", "torch", "test")  # Python's own list omits "test".


def _problem(name: str) -> str | None:
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,38}[a-z0-9])?", name):
        return "use up to 40 characters from a-z, 0-9 and _; start with a letter; do not end with _"
    if keyword.iskeyword(name):
        return "it is a Python keyword"
    if name in BUILT_IN:
        return "lit_bert has a task of that name"
    if name in _FOLDERS:
        return "the project needs a folder of that name"
    installed = packages_distributions().keys() - entry_points(group="lit_bert.tasks").names
    if name in {*sys.stdlib_module_names, *_IMPORTED, *installed}:
        return "it would hide the module of that name"
    return None


def usable_as_task_name(name: str) -> str:
    if problem := _problem(name):
        # cookiecutter prints only a few error types without a traceback, and this one fits best.
        raise FailedHookException(f"{name!r} cannot name a task: {problem}")
    return name


class TaskNames(Extension):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        environment.filters["usable_as_task_name"] = usable_as_task_name
