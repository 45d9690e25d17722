"""`lit-bert info`: prints versions, the kernels with their self-check, and the configs."""

import platform
import re
from collections.abc import Iterator
from importlib.metadata import version
from itertools import product

import torch
import yaml

from lit_bert import __version__
from lit_bert.cli.commands import CommandParser
from lit_bert.cli.compose import CONFIGS
from lit_bert.errors import UserError
from lit_bert.ops import backend, self_check, stock_check
from lit_bert.ops.stock_attention import plans_for
from lit_bert.registry import declared_tasks
from lit_bert.training.precision import default_precision

_GROUPS = ("task", "variant", "size", "head", "masking", "pairs", "trainer", "recipes")
_SHAPE = "{layers} layers, {hidden_size} wide, {heads} heads."
_COLUMN = 22
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_HEAD_SIZE = 64  # Nearly every published model has it.


def main(options: list[str]) -> None:
    CommandParser("info").parse_args(options)
    print(_machine(), end="\n\n", flush=True)  # A broken kernel might end the process.
    checks = dict(_self_checks())
    sections = [_show_checks(checks), _own_tasks(), *map(_configs, _GROUPS)]
    print("\n\n".join(filter(None, sections)))
    if failed := [where for where, faults in checks.items() if any(faults.values())]:
        raise UserError(f"the self-check failed for {'; '.join(failed)}. Please report this output")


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


def _self_checks() -> Iterator[tuple[str, dict[str, str]]]:
    """For each device and dtype, what is wrong with each kernel that could run there."""
    types = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    for device, dtype in product(map(torch.device, types), _DTYPES):
        faults = {}
        if not backend.find_obstacle(device, dtype):
            for op in self_check.CASES:
                faults[op] = self_check.find_fault(op, device, dtype, _HEAD_SIZE)
        for plan in plans_for(device, dtype, _HEAD_SIZE):
            fault = stock_check.find_fault(plan, device, dtype, _HEAD_SIZE)
            faults[f"PyTorch's {plan.name} attention"] = fault
        if faults:
            yield f"{device}, {str(dtype).removeprefix('torch.')}", faults


def _show_checks(checks: dict[str, dict[str, str]]) -> str:
    lines = []
    for where, faults in checks.items():
        if passed := [name for name, fault in faults.items() if not fault]:
            lines.append(f"{where:<16}passed: {', '.join(passed)}")
        lines += [f"{where:<16}FAILED: {name} ({fault})" for name, fault in faults.items() if fault]
    return "\n".join(f"self-check   {line}" for line in lines or ["there are no kernels to check"])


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
