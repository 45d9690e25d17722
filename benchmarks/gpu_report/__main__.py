import argparse
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu_report import ROOT, markdown
from benchmarks.gpu_report.runner import Outcome, has_passed, run
from benchmarks.gpu_report.stages import Plan, copy_checkout, only

_STAGES_SHARE = 0.97  # The rest of the time is for starting, and for removing the scratch folder.


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_report",
        description="Builds, tests and times lit_bert on this machine's GPU, and writes a report. "
        "It uses the packages that this Python has, and needs no network.",
    )
    parser.add_argument(
        "--device",
        choices=("cuda", "cpu"),
        default="cuda",
        help="cpu tries out the report itself, at sizes that are too small to time",
    )
    parser.add_argument(
        "--output", type=Path, default=ROOT / "build/gpu-report.md", help="the file to write"
    )
    parser.add_argument("--minutes", type=float, default=8, help="the time limit (default: 8)")
    names = [stage.name for each in Plan("cuda", ROOT).rounds() for stage in each.stages]
    parser.add_argument(
        "--only",
        choices=names,
        nargs="+",
        metavar="STAGE",
        help=f"run only these stages, and those that they need: {', '.join(names)}",
    )
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error("--minutes must be more than 0")
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.write_text("")  # An earlier report must not be taken for this one.
    except OSError as error:
        parser.error(f"cannot write {options.output}: {error.strerror}")
    return options


class Display:
    """Keeps the report on disk current, and prints each change of a stage's state."""

    def __init__(self, title: str, file: Path) -> None:
        self.title, self.file = title, file
        self.shown: dict[str, str] = {}

    def __call__(self, outcomes: Sequence[Outcome]) -> None:
        self.file.write_text(markdown.report(self.title, outcomes), "utf-8", errors="replace")
        for outcome in outcomes:
            name = outcome.stage.name
            if outcome.status != self.shown.get(name, "not run"):
                self.shown[name] = outcome.status
                print(f"{name}: {outcome.status}", flush=True)


def main() -> None:
    began, options = time.monotonic(), parse_options()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # The stages have their own sessions, so only an orderly exit stops them.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump could take minutes.
    where = "a GPU" if options.device == "cuda" else "the CPU, as a trial of the report"
    title = f"lit_bert on {where}, {time.strftime('%Y-%m-%d %H:%M %Z')}"
    if options.only:
        title += f", only {', '.join(options.only)}"
    with tempfile.TemporaryDirectory(prefix="gpu-report-", ignore_cleanup_errors=True) as scratch:
        plan = Plan(options.device, Path(scratch))
        for folder in (plan.built, plan.unbuilt):
            copy_checkout(folder)
        seconds = options.minutes * 60 * _STAGES_SHARE - (time.monotonic() - began)
        rounds = only(options.only, plan.rounds()) if options.only else plan.rounds()
        outcomes = run(rounds, seconds, plan.scratch, Display(title, options.output))
    print(f"\n{markdown.summary(outcomes)}\n\nThe report is in {options.output}")
    sys.exit(0 if has_passed(outcomes) else 1)


if __name__ == "__main__":
    main()
