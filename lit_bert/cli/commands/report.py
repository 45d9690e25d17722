"""`lit-bert report`: writes a run's web page."""

import logging
from pathlib import Path

from lit_bert.cli.commands import CommandParser
from lit_bert.cli.output import check_output, opened
from lit_bert.errors import UserError
from lit_bert.report.page import SIGNATURE, render
from lit_bert.report.run import Run

log = logging.getLogger(__name__)


def main(options: list[str]) -> None:
    parser = CommandParser("report")
    parser.add_argument("run", metavar="RUN", help="the run folder; the run may still be training")
    parser.add_argument("-o", "--output", metavar="FILE", help="by default RUN/report.html, or -")
    arguments = parser.parse_args(options)
    run = Run.open(Path(arguments.run).expanduser())
    target = check_output(arguments.output or str(run.path / "report.html"), [])
    if target and target.is_file() and not _may_replace(target):
        raise UserError(f"{target} is not a report, and would be lost; choose another --output")
    with opened(target, "w") as stream:
        stream.write(render(run))
    if target:
        log.info("The report is in %s.", target)


def _may_replace(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1024)
    return not head or SIGNATURE.encode() in head
