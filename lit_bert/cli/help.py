"""`--help` on one screen or two. jsonargparse's own, of some 700 lines, is `--help all`."""

import inspect
import json
import re
import shutil
import textwrap
from argparse import Action, ArgumentParser
from collections.abc import Iterable, Iterator
from typing import Literal, get_args, get_origin

from lit_bert.cli.commands import summary_of
from lit_bert.errors import UserError
from lit_bert.registry import TASKS, TaskClass
from lit_bert.training.datamodule import TaskData
from lit_bert.training.module import Task

_COLUMN = 30
_TRAINING = (
    *("model.pretrained", "model.lr", "model.freeze", "model.patience"),
    *("data.train", "data.val", "data.batch_size", "data.max_length"),
    *("trainer.max_epochs", "trainer.max_steps", "trainer.devices", "trainer.default_root_dir"),
)
_USING = ("model.pretrained", "data.batch_size", "trainer.devices")
_USUAL = {
    "fit": ("ckpt_path", *_TRAINING),
    "validate": ("ckpt_path", "data.val", *_USING),
    "test": ("ckpt_path", "data.test", *_USING),
    "predict": ("ckpt_path", "data.predict", "output", "output_format", *_USING),
    "inspect": ("rows", "output", "model.pretrained", "data.train", "data.val", "data.max_length"),
    "mine": (
        *("ckpt_path", "model.pretrained", "data.train", "data.corpus", "negatives", "margin"),
        *("output", "output_format", "data.query_column", "data.positive_column"),
        *("data.batch_size", "data.max_length"),
    ),
    "sweep": ("search", "trials", *_TRAINING),
}
_OBJECTIVE = ("pretraining.masking.unit", "pretraining.pairs")
_MORE = """\
More: --help WORD for the options with that in their name (model, data, trainer,
pretraining, lr, ...), and --help all for every one, with types and defaults."""
# Where the libraries' own words are long, or untrue under our defaults.
_OUR_WORDS = {
    "config": "A YAML file, or a name from `lit-bert info`, such as task/tag. Later files win.",
    "print_config": "Prints the composed YAML and stops. With =skip_default, only the changes.",
    "optimizer": "A torch optimizer by class_path, in place of AdamW. Its lr is the peak.",
    "lr_scheduler": "A torch scheduler by class_path, in place of --model.schedule.",
    "trainer.max_epochs": "The length of the run in epochs. By default the task's own number.",
    "trainer.max_steps": "The length of the run in optimizer steps, in place of epochs.",
    "trainer.devices": "A number or a list. By default one device; -c trainer/ddp takes all GPUs.",
    "trainer.default_root_dir": "The run's folder. By default a new one under runs/.",
    "trainer.precision": "By default bf16-mixed where it is fast, 16-mixed on a T4, or 32-true.",
    "trainer.callbacks": "Lightning's callbacks, by class. Add one with --trainer.callbacks+=.",
    "trainer.logger": "Lightning's loggers, by class name. By default CSV, under logs/.",
    "trainer.gradient_clip_val": "By default 1.0, or the variant's; 0 turns clipping off.",
}


def help_topic(options: list[str]) -> str | None:
    """The word after `--help`, which may be none; or None if no help is wanted."""
    for option, following in zip(options, [*options[1:], ""], strict=False):
        name, _, attached = option.partition("=")
        if name in ("-h", "--help"):
            return attached or ("" if following.startswith("-") else following)
    return None


def help_text(parser: ArgumentParser, command: str, task: TaskClass | None, topic: str) -> str:
    if topic == "all":
        return parser.format_help()
    # A group's name and each `.help` are options too, but set nothing.
    options = {action.dest: action for action in parser._actions}
    groups = {name.rpartition(".")[0] for name in options if not name.endswith(".help")}
    options = {k: v for k, v in options.items() if k not in groups and not k.endswith("help")}
    if topic:
        if not (found := [action for name, action in options.items() if topic in name]):
            raise UserError(f"no option has {topic!r} in its name; --help all lists them all")
        return "\n".join(_entries(found))

    usual = ["config", "print_config", *_USUAL[command]]
    lines = [f"usage: lit-bert {command} [-c CONFIG]... [--OPTION VALUE]...", ""]
    lines += [summary_of(command), ""]
    lines += _entries(options[name] for name in usual)
    if command == "mine":  # Its task is always `embed`, whose other options are for training.
        return "\n".join([*lines, "", _MORE])
    if task is None:
        lines += ["", "Add -c task/NAME to see that task's own options too. The tasks are:"]
        lines.append(", ".join(TASKS))
    elif own := [name for name in _own_options(task, options) if name not in usual]:
        lines += ["", f"Options of task {task.name}:", *_entries(options[name] for name in own)]
    return "\n".join([*lines, "", _MORE])


def _own_options(task: TaskClass, options: Iterable[str]) -> list[str]:
    """Those that not every task has."""
    own = {
        f"{group}.{name}"
        for group, kind, shared in (("model", task, Task), ("data", task.data_class, TaskData))
        for each in kind.__mro__
        if each not in shared.__mro__ and "__init__" in vars(each)
        for name in inspect.signature(vars(each)["__init__"]).parameters
    }
    own.add("model.layers")  # The tasks that predict tokens do not have it.
    found = [name for name in options if ".".join(name.split(".")[:2]) in own]
    used = task.data_class.pretraining_options
    return [*found, *(name for name in _OBJECTIVE if name.split(".")[1] in used)]


def _entries(actions: Iterable[Action]) -> Iterator[str]:
    width, indent = min(max(shutil.get_terminal_size((100, 0)).columns, 70), 110), " " * _COLUMN
    for action in actions:
        names = "  " + ", ".join(x for x in action.option_strings if not re.search("[+:]", x))
        lines = textwrap.wrap(_meaning(action), width - _COLUMN, break_on_hyphens=False)
        if lines and len(names) < _COLUMN - 1:
            names = names.ljust(_COLUMN) + lines.pop(0)
        yield from (names, *(indent + line for line in lines))


def _meaning(action: Action) -> str:
    if action.dest in _OUR_WORDS:
        return _OUR_WORDS[action.dest]
    text = " ".join((action.help or "").replace("%%", "%").replace("``", "`").split())
    text = re.sub(r"_EMPTY_HELP_|:\w+:(?=`)", "", text)  # jsonargparse's, and Sphinx's.
    if action.dest.startswith("trainer."):
        text = re.split(r"(?<=[a-z)`]{2}\.) ", text)[0]
    hint = getattr(action, "_typehint", None)
    literals = [each for each in (hint, *get_args(hint)) if get_origin(each) is Literal]
    notes = [" | ".join(map(str, get_args(x))) for x in literals if len(get_args(x)) > 1]
    if action.default not in (None, []):
        notes.append("default " + json.dumps(action.default, default=str).strip('"'))
    return f"{text} [{'; '.join(notes)}]".strip() if notes else text
