"""A stage's process records each check at once, so a crash or a hang loses no earlier result."""

import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

FILE_VARIABLE = "LIT_BERT_CHECKS_FILE"


@dataclass(frozen=True)
class Check:
    status: Literal["passed", "failed", "skipped"]
    name: str
    reason: str = ""  # Why it did not pass, in one line.
    traceback: str = ""
    header: str = ""  # The header of a Markdown table, in which `row` is shown.
    row: str = ""


def record(check: Check) -> None:
    with Path(os.environ[FILE_VARIABLE]).open("a", encoding="ascii") as file:
        file.write(json.dumps(asdict(check)) + "\n")


def record_row(header: str, *cells: object) -> None:
    """Record a check that passed, as a row of a table."""
    row = f"| {' | '.join(map(str, cells))} |"
    record(Check("passed", str(cells[0]), header=header, row=row))


def record_results(rows: Iterable[Any]) -> None:
    """Record the rows of a benchmark, which come from `benchmarks.table`."""
    for row in rows:
        record(Check("passed", row.work, header=row.HEADER, row=str(row)))


@contextmanager
def attempt(name: str) -> Iterator[None]:
    """Record an error as a failed check, and go on."""
    print(f"Starting {name}", file=sys.stderr)  # After a crash, the output shows what was running.
    try:
        yield
    except (Exception, SystemExit) as error:
        # `lit-bert` turns an error into an exit status.
        cause = (error.__context__ if isinstance(error, SystemExit) else None) or error
        first, *rest = f"{type(cause).__name__}: {cause}".strip().splitlines()
        reason = " ... ".join([first, *rest[-1:]])
        record(Check("failed", name, reason, traceback.format_exc()))


def read_checks(file: Path) -> list[Check]:
    *lines, _unfinished = file.read_text("ascii").split("\n")
    return [Check(**json.loads(line)) for line in lines]
