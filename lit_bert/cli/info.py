"""`lit-bert info`."""

import platform
from importlib.metadata import version

import torch

from lit_bert import __version__
from lit_bert.cli.compose import built_in_configs
from lit_bert.cli.hardware import default_precision
from lit_bert.ops import backend


def describe() -> str:
    lines = {"lit_bert": __version__, "python": platform.python_version()}
    lines |= {name: version(name) for name in ("torch", "lightning", "tokenizers")}
    lines["cpu kernels"] = backend.describe()
    lines["cpu threads"] = str(torch.get_num_threads())
    if torch.cuda.is_available():
        lines["gpu"] = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
        lines["gpu kernels"] = backend.describe_gpu()
    lines["precision"] = default_precision("auto")
    for name in built_in_configs():
        group, _, member = name.partition("/")
        lines[f"{group}/"] = f"{lines.get(f'{group}/', '')} {member}".strip()
    return "\n".join(f"{key:<13}{value}" for key, value in lines.items())
