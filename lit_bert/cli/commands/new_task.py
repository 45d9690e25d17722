"""`lit-bert new-task`: makes a project from the cookiecutter template in the package."""

import json
import os
import shlex
import shutil
import tempfile
from functools import partial
from pathlib import Path

from cookiecutter.exceptions import CookiecutterException
from cookiecutter.main import cookiecutter

from lit_bert.cli import shipped
from lit_bert.cli.commands import CommandParser
from lit_bert.errors import UserError
from lit_bert.storage import replacing
from lit_bert.terminal import printable
from lit_bert.write_errors import explain_write_errors

TEMPLATE = shipped("templates") / "task"


def main(options: list[str]) -> None:
    given = _parser().parse_args(options)
    folder = given.output.expanduser() / given.name
    with tempfile.TemporaryDirectory() as scratch:
        project = _generate(given.name, given.start, Path(scratch))
        with replacing(folder) as draft:
            if os.path.lexists(folder):
                raise UserError(f"{folder} exists already; choose another name or --output")
            shutil.copytree(project, draft, copy_function=partial(_copy, folder))
    code = folder / given.name / "task.py"
    print(printable(f"Wrote {folder}. The code to change is {code}. To train it as it is:"))
    print(printable(f"  cd {shlex.quote(str(folder))} && lit-bert fit -c config.yaml"))


def _generate(name: str, start: str, scratch: Path) -> Path:
    try:
        with explain_write_errors(f"the project's temporary copy in {scratch}"):
            project = cookiecutter(
                str(TEMPLATE),
                no_input=True,
                extra_context={"task_name": name, "start": start},
                output_dir=str(scratch / "output"),
                default_config={"replay_dir": str(scratch)},  # Its default is in the home folder.
            )
    except CookiecutterException as error:
        raise UserError(str(error)) from None
    return Path(project)


def _copy(folder: Path, source: str, target: str) -> None:
    """`copytree` would collect the errors of all files, and lose their kinds."""
    with explain_write_errors(folder):
        shutil.copy(source, target)


def _parser() -> CommandParser:
    questions = json.loads((TEMPLATE / "cookiecutter.json").read_text("utf-8"))
    starts = [questions["__prompts__"]["start"][start] for start in questions["start"]]
    parser = CommandParser("new-task", epilog="\n  ".join(["starting points:", *starts]))
    add = parser.add_argument
    add("name", help="the name of the task, its package and its folder, such as my_task")
    choices = questions["start"]
    add("--start", choices=choices, default=choices[0], help="the starting point; see below")
    add("-o", "--output", type=Path, default=Path(), metavar="DIR", help="the parent folder")
    return parser
