"""`lit-bert info`: prints versions, the active kernels, and the available configs."""

import platform
import re
from importlib.metadata import version

import torch
import yaml

from lit_bert import __version__
from lit_bert.cli.commands import CommandParser
from lit_bert.cli.compose import CONFIGS
from lit_bert.ops import backend
from lit_bert.registry import declared_tasks
from lit_bert.training.precision import default_precision

_GROUPS = ("task", "variant", "size", "head", "masking", "pairs", "trainer", "recipes")
_SHAPE = "{layers} layers, {hidden_size} wide, {heads} heads."
_COLUMN = 22


def main(options: list[str]) -> None:
    CommandParser("info").parse_args(options)
    print("\n\n".join(filter(None, [_machine(), _own_tasks(), *map(_configs, _GROUPS)])))


def _machine() -> str:
    lines = {"lit_bert": __version__, "python": platform.python_version()}
    lines |= {name: version(name) for name in ("torch", "lightning", "tokenizers")}
    lines["cpu kernels"] = backend.describe()
    lines["cpu threads"] = str(torch.get_num_threads())
    if torch.cuda.is_available():
        lines["gpu"] = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
        lines["gpu kernels"] = backend.describe_gpu()
    lines["precision"] = default_precision("auto")
    return "\n".join(f"{key:<13}{value}" for key, value in lines.items())


def _configs(group: str) -> str:
    """List a group's configs with the first sentence of each file. Sizes also show their shape."""
    lines = []
    for path in sorted((CONFIGS / group).glob("*.yaml")):
        text = path.read_text("utf-8")
        about = re.split(r"(?<=\.)\s", text.removeprefix("# "))[0]
        if group == "size":
            about += " " + _SHAPE.format(**yaml.safe_load(text)["model"]["architecture"])
        lines.append(f"{f'{group}/{path.stem}':<{_COLUMN}} {about}")
    return "\n".join(lines)


def _own_tasks() -> str:
    """List the user's tasks from their declarations, without importing them."""
    tasks = sorted(declared_tasks().items())
    return "\n".join(f"{f'--task {name}':<{_COLUMN}} {task}" for name, task in tasks)
