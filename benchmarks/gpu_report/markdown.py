"""The report: a summary, and then each stage's tables, failures and output."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from benchmarks.gpu_report.checks import Check
from benchmarks.gpu_report.runner import Outcome, has_passed

# One bad kernel can fail every later test, so each kind of failure is shown once.
_KINDS, _NAMES = 30, 50
_FIRST_LINES, _LAST_LINES, _WIDTH = 150, 350, 400


def report(title: str, outcomes: Sequence[Outcome]) -> str:
    sections = (part for each in outcomes if each.checks or each.output for part in _section(each))
    return "\n\n".join([f"# {title}", summary(outcomes), *sections]) + "\n"


def summary(outcomes: Sequence[Outcome]) -> str:
    passed = sum(each.passed for each in outcomes)
    verdict = "Passed" if has_passed(outcomes) else "Not passed"
    return "\n".join(
        [
            f"**{verdict}:** {passed} of {len(outcomes)} stages passed.\n",
            "| Stage | Result | Seconds | Checks | Reason |\n|---|---|--:|---|---|",
            *map(_summary_row, outcomes),
        ]
    )


def _summary_row(outcome: Outcome) -> str:
    counts = Counter(check.status for check in outcome.checks)
    cells = (
        outcome.stage.name,
        outcome.status if outcome.passed else f"**{outcome.status}**",
        f"{outcome.seconds:.0f}",
        ", ".join(f"{count} {status}" for status, count in sorted(counts.items())),
        outcome.reason[:_WIDTH].replace("|", "\\|"),
    )
    return f"| {' | '.join(cells)} |"


def _section(outcome: Outcome) -> Iterator[str]:
    yield f"## {outcome.stage.name}: {outcome.status}"
    tables: dict[str, list[str]] = defaultdict(list)
    kinds: dict[tuple[str, str], list[Check]] = defaultdict(list)
    for check in outcome.checks:
        if check.status != "passed":
            kinds[check.status, check.reason].append(check)
        elif check.row:
            tables[check.header].append(check.row)
    for header, rows in tables.items():
        yield "\n".join([header, *rows])
    for number, checks in enumerate(kinds.values()):
        yield f"**{checks[0].status.capitalize()}:** {checks[0].reason[:_WIDTH]}"
        names = [f"- `{check.name}`" for check in checks[:_NAMES]]
        more = [f"- and {len(checks) - _NAMES} more"] if len(checks) > _NAMES else []
        yield "\n".join(names + more)
        if checks[0].traceback and number < _KINDS:
            yield _fenced(checks[0].traceback)
    yield f"<details{'' if outcome.passed else ' open'}><summary>Command and output</summary>"
    yield _fenced(f"$ {shlex.join(outcome.stage.command)}\n{outcome.output}")
    yield "</details>"


def _fenced(text: str) -> str:
    """Keep both ends of a long text: the first error, and the state at the end."""
    lines = [line[:_WIDTH] for line in text.strip().splitlines()]
    if (extra := len(lines) - _FIRST_LINES - _LAST_LINES) > 0:
        lines[_FIRST_LINES:-_LAST_LINES] = [f"[{extra} lines are left out]"]
    return "\n".join(["````text", *lines, "````"])
