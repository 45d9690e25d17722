"""`lit-bert slim`: removes a finished run's checkpoints."""

from functools import partial
from pathlib import Path

from lit_bert.classes import import_users_module
from lit_bert.cli.commands import CommandParser

_EPILOG = """\
It removes checkpoints/last.ckpt and best.ckpt, and nothing else, after checking that model/
opens and has the best weights. The run can then not be resumed."""


def main(options: list[str]) -> None:
    parser = CommandParser("slim", _EPILOG)
    add = parser.add_argument
    add("run", metavar="RUN", help="the run folder")
    add("--dry_run", action="store_true", help="only check the run, and say what would be removed")
    add("--unfinished", action="store_true", help="also slim a run that was stopped before its end")
    add("--task", metavar="CLASS", help="your task, as package.module:Class")
    add("--model.head", dest="head", metavar="CLASS", help="your tagging head, as module:Class")
    given = parser.parse_args(options)
    # Imported late, so that help comes at once.
    from lit_bert.registry import import_task, load_as
    from lit_bert.runs.slimming import slim

    if given.head and ":" in given.head:
        import_users_module(given.head.partition(":")[0])
    load = partial(load_as, given=import_task(given.task) if given.task else None)
    slim(Path(given.run).expanduser(), load, given.dry_run, given.unfinished)
