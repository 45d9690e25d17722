"""Runs the stages in rounds, each with a deadline, and judges how each stage ended."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.gpu_report.checks import FILE_VARIABLE, Check, read_checks

_POLL_SECONDS = 0.05
_STOP_SECONDS = 1.0  # The time that stopped processes get to print their tracebacks.


@dataclass(frozen=True)
class Stage:
    name: str
    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    needs: Sequence[str] = ()  # Earlier stages that must have passed.
    absent_tool: str = ""  # An optional program that it needs, and that this machine lacks.


@dataclass(frozen=True)
class Round:
    """Stages that run side by side. A round also gets the time that earlier rounds did not use."""

    share: float
    stages: Sequence[Stage]
    overtime: float = 0  # What it may take from the later rounds, in the unit of `share`.


@dataclass
class Outcome:
    stage: Stage
    status: str = "not run"
    reason: str = ""
    seconds: float = 0.0
    checks: list[Check] = field(default_factory=list)
    output: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "passed"


def has_passed(outcomes: Sequence[Outcome]) -> bool:
    """An optional tool may be absent, unless nothing but the stages' preparations is then left."""
    needed = {name for each in outcomes for name in each.stage.needs}
    possible = [each for each in outcomes if not each.stage.absent_tool]
    has_result = any(each.stage.name not in needed for each in possible)
    return has_result and all(each.passed for each in possible)


class Job:
    """A running stage. It has a session of its own, which holds every process that it starts."""

    def __init__(self, outcome: Outcome, scratch: Path) -> None:
        self.outcome, self.began, stage = outcome, time.monotonic(), outcome.stage
        self.checks = scratch / f"{stage.name}.jsonl"
        self.log = scratch / f"{stage.name}.log"
        self.checks.write_text("")
        own = {FILE_VARIABLE: str(self.checks), "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
        with self.log.open("wb") as log:  # A pipe could fill up, or be held open by an orphan.
            self.process = subprocess.Popen(
                stage.command,
                cwd=stage.folder,
                env={**os.environ, **stage.environment, **own},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        outcome.status = "running"

    def signal(self, number: signal.Signals) -> None:
        """Signal each process group of the session. Ninja, for one, gives each compiler its own."""
        groups = {self.process.pid}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # It has just ended.
                if os.getsid(int(process.name)) == self.process.pid:
                    groups.add(os.getpgid(int(process.name)))
        for group in groups:
            with suppress(OSError):
                os.killpg(group, number)

    def finish(self, verdict: tuple[str, str] | None = None) -> None:
        """This never waits, because a process that is stuck in a GPU's driver may never die."""
        self.signal(signal.SIGKILL)
        outcome = self.outcome
        outcome.seconds = time.monotonic() - self.began
        outcome.checks = read_checks(self.checks)
        outcome.output = self.log.read_text("utf-8", errors="replace")
        code = self.process.poll()
        outcome.status, outcome.reason = verdict or _verdict(code or 0, outcome)


def _verdict(code: int, outcome: Outcome) -> tuple[str, str]:
    if code < 0:
        return "crashed", signal.strsignal(-code) or f"signal {-code}"
    if reasons := [check.reason for check in outcome.checks if check.status == "failed"]:
        return "failed", reasons[0]
    if code:
        last_line = outcome.output.strip().rpartition("\n")[2]
        return "failed", f"exit status {code}: {last_line}"
    if not any(check.status == "passed" for check in outcome.checks):
        return "failed", "It checked nothing."
    return "passed", ""


def run(
    rounds: Sequence[Round], seconds: float, scratch: Path, show: Callable[[list[Outcome]], None]
) -> list[Outcome]:
    """Run the stages within `seconds`, and call `show` whenever the state of one changes."""
    outcomes = {stage.name: Outcome(stage) for each in rounds for stage in each.stages}
    end = time.monotonic() + seconds
    unit = seconds / sum(each.share for each in rounds)

    def changed() -> None:
        show(list(outcomes.values()))

    for number, each in enumerate(rounds):
        later = sum(x.share for x in rounds[number + 1 :])
        # After overtime, all later rounds become shorter in proportion.
        unit = min(unit, (end - time.monotonic()) / (each.share + later))
        deadline = end - unit * max(later - each.overtime, later / 2)
        jobs: list[Job] = []
        try:
            jobs += _start(each.stages, outcomes, scratch)
            changed()
            while jobs and time.monotonic() < deadline - _STOP_SECONDS:
                time.sleep(_POLL_SECONDS)
                for job in [job for job in jobs if job.process.poll() is not None]:
                    job.finish()
                    jobs.remove(job)
                    changed()
        except BaseException:
            _stop(jobs, "interrupted", "The report was stopped.")
            raise
        else:
            _stop(jobs, "timed out", "It hung, or needs more --minutes.")
        finally:
            changed()
    return list(outcomes.values())


def _start(stages: Sequence[Stage], outcomes: dict[str, Outcome], scratch: Path) -> Iterator[Job]:
    for stage in stages:
        outcome = outcomes[stage.name]
        unmet = [f"{name} did not pass." for name in stage.needs if not outcomes[name].passed]
        absent = stage.absent_tool and f"{stage.absent_tool} is not installed."
        if reason := absent or " ".join(unmet):
            outcome.status, outcome.reason = "skipped", reason
            continue
        try:
            yield Job(outcome, scratch)
        except OSError as error:
            outcome.status, outcome.reason = "failed", str(error)


def _stop(jobs: Sequence[Job], status: str, reason: str) -> None:
    for job in jobs:
        job.signal(signal.SIGABRT)  # Python's fault handler then prints where each thread is.
    time.sleep(_STOP_SECONDS if jobs else 0)
    for job in jobs:
        job.finish((status, reason))
