"""Records each test as a check. pytest itself shows failures only if it reaches its end."""

import pytest

from benchmarks.gpu_report.checks import Check, record


class Recorder:
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            record(_check(report))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            record(_check(report))


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # The workers of xdist send their reports here.
        config.pluginmanager.register(Recorder())


def _check(report: pytest.TestReport | pytest.CollectReport) -> Check:
    if report.passed:
        return Check("passed", report.nodeid)
    if isinstance(report.longrepr, tuple):  # A skip is a file, a line and a reason.
        return Check("skipped", report.nodeid, report.longrepr[2].removeprefix("Skipped: "))
    text = report.longreprtext
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    output = "".join(f"\n\n{title}:\n{content}" for title, content in report.sections)
    return Check("failed", report.nodeid, (errors or text.splitlines())[0], text + output)
