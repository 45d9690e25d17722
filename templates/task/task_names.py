"""Refuses a bad name as the answers are read. A hook would run only once a folder had been made.

It imports nothing of lit_bert, as cookiecutter may be in an environment of its own.
"""

import keyword
import re
import sys
from importlib.metadata import entry_points, packages_distributions

from cookiecutter.exceptions import FailedHookException
from jinja2 import Environment
from jinja2.ext import Extension

BUILT_IN = ("classify", "embed", "lm", "pretrain", "segment", "seq2seq", "span", "tag")
_FOLDERS = ("build", "data", "dist", "runs", "tests")
_IMPORTED = ("lit_bert", "lightning", "numpy", "torch", "test")  # The last is Python's, unlisted.


def _fault(name: str) -> str | None:
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,38}[a-z0-9])?", name):
        return "use up to 40 of a-z, 0-9 and _, with a letter first and no _ last, as in my_task"
    if keyword.iskeyword(name):
        return "it is a keyword of Python"
    if name in BUILT_IN:
        return "lit_bert has a task of that name"
    if name in _FOLDERS:
        return "the project needs a folder of that name"
    installed = packages_distributions().keys() - entry_points(group="lit_bert.tasks").names
    if name in {*sys.stdlib_module_names, *_IMPORTED, *installed}:
        return "it would hide the module of that name"
    return None


def usable_as_task_name(name: str) -> str:
    if fault := _fault(name):
        # Of the errors that cookiecutter prints with no traceback, this is the nearest.
        raise FailedHookException(f"{name!r} cannot name a task: {fault}")
    return name


class TaskNames(Extension):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        environment.filters["usable_as_task_name"] = usable_as_task_name
