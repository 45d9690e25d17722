"""Whatever one stage does, the others run, and the report says what happened."""

import subprocess
import sys
import textwrap

import pytest

from benchmarks.gpu_report import markdown
from benchmarks.gpu_report.runner import Round, Stage, run
from tests.helpers import ROOT, needs_linux

PRELUDE = """
import fcntl, os, subprocess, sys, time
from benchmarks.gpu_report.checks import attempt, record_row
def fine(): record_row("| Header |", "a row")
"""
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.fixture
def stage(tmp_path):
    def make(name, code="fine()", **options):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        return Stage(name, command, tmp_path, ENVIRONMENT, **options)

    return make


def run_and_report(rounds, folder, seconds=600):
    """Returns the outcomes by name, and each version of the report."""
    reports = []
    outcomes = run(rounds, seconds, folder, lambda x: reports.append(markdown.report("Title", x)))
    return {each.stage.name: each for each in outcomes}, reports


def test_each_way_to_fail_is_reported_and_stops_no_other_stage(stage, tmp_path):
    first = [
        stage("crash", "fine(); import ctypes; ctypes.string_at(0)"),
        stage("error", "fine(); sys.exit('x | y' * 2)"),
        stage("lack", "import no_such_package"),
        stage("partly", "with attempt('division'): 1 / 0\nfine()"),
        stage("empty", "pass"),
        stage("noisy", "print(*range(9000), sep='\\n'); os.write(1, b'\\xff'); sys.exit(1)"),
        stage("hindered", absent_tool="a-tool"),
        Stage("absent", [str(tmp_path / "no-program")], tmp_path),
    ]
    second = [stage("dependent", needs=["crash"]), stage("good")]
    outcomes, reports = run_and_report([Round(1, first), Round(1, second)], tmp_path)

    assert {name: each.status for name, each in outcomes.items()} == {
        **dict.fromkeys(["error", "lack", "partly", "empty", "noisy", "absent"], "failed"),
        **dict.fromkeys(["hindered", "dependent"], "skipped"),
        "crash": "crashed",
        "good": "passed",
    }
    assert [check.status for check in outcomes["partly"].checks] == ["failed", "passed"]
    for said in (
        "**Not passed:** 1 of 10 stages passed.",
        "| 1 passed | Segmentation fault",
        "in string_at",
        "exit status 1: x \\| yx \\| y |",
        "No module named 'no_such_package' |",
        "| 1 failed, 1 passed | ZeroDivisionError: division by zero |",
        "It checked nothing.",
        "a-tool is not installed.",
        "crash did not pass.",
        "lines are left out]\n8651\n",
        "| Header |\n| a row |",
    ):
        assert said in reports[-1]
    assert any("**crashed**" in x and "| good | **not run** |" in x for x in reports)
    assert not any("**Passed" in report for report in reports)


def test_an_absent_optional_tool_fails_only_a_report_that_has_nothing_else(stage, tmp_path):
    first = Round(1, [stage("build")])
    optional, other = stage("sanitizer", needs=["build"], absent_tool="a-tool"), stage("tests")
    _, reports = run_and_report([first, Round(1, [optional, other])], tmp_path)
    assert "**Passed:** 2 of 3 stages passed." in reports[-1]
    assert "| sanitizer | **skipped** | 0 |  | a-tool is not installed. |" in reports[-1]
    _, reports = run_and_report([first, Round(1, [optional])], tmp_path)
    assert "**Not passed:** 1 of 2 stages passed." in reports[-1]


def test_a_slow_build_may_outlast_its_share(stage, tmp_path):
    build = Round(0.01, [stage("build", "time.sleep(0.5); fine()")], overtime=100)
    rounds = [build, Round(100, [stage("tests", needs=["build"])]), Round(500, [stage("times")])]
    outcomes, _ = run_and_report(rounds, tmp_path)
    assert [each.status for each in outcomes.values()] == ["passed"] * 3


# Its child has a process group of its own, outlasts the first signal, and holds a lock.
HANG = """
def stuck_here():
    time.sleep(600)
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
command = ["sh", "-c", "trap '' ABRT; sleep 600"]
subprocess.Popen(command, pass_fds=[lock.fileno()], process_group=0)
fine()
"""


def wait_for_its_processes(folder):
    waiting = "import fcntl; fcntl.flock(lock := open('lock'), fcntl.LOCK_EX)"
    subprocess.run([sys.executable, "-c", waiting], cwd=folder, check=True, timeout=60)


@needs_linux
def test_a_hanging_stage_is_killed_whole_when_its_share_is_used(stage, tmp_path):
    rounds = [Round(5, [stage("hang", HANG + "stuck_here()")]), Round(595, [stage("later")])]
    outcomes, reports = run_and_report(rounds, tmp_path)
    assert [each.status for each in outcomes.values()] == ["timed out", "passed"]
    assert "| a row |" in reports[-1].split("## later")[0]
    assert "in stuck_here" in outcomes["hang"].output
    wait_for_its_processes(tmp_path)


@needs_linux
def test_an_interruption_stops_the_stages_and_is_reported(stage, tmp_path):
    waiting = "while not open('hang.jsonl').read(): time.sleep(0.01)"
    stages = [stage("hang", HANG + "stuck_here()"), stage("signal", waiting)]
    shown = []

    def show(outcomes):
        shown.append([each.status for each in outcomes])
        if shown[-1] == ["running", "failed", "not run"]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run([Round(1, stages), Round(1, [stage("later")])], 600, tmp_path, show)
    assert shown[-1] == ["interrupted", "failed", "not run"]
    wait_for_its_processes(tmp_path)


def test_pytests_results_outlast_its_crash_and_skips_are_no_pass(tmp_path):
    tests = """
        import os, pytest
        def test_good(): pass
        def test_skipped(): pytest.skip("no card")
        @pytest.mark.parametrize("n", range(55))
        def test_bad(n): assert 2 + 2 == 5
        def test_crash(): os.abort()
    """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(tests))
    (tmp_path / "test_lack.py").write_text("import no_such_package")
    command = [sys.executable, "-m", "pytest", "-p", "benchmarks.gpu_report.pytest_plugin"]
    chosen = {"all": "test_it.py", "skips": "test_it.py::test_skipped", "lack": "test_lack.py"}
    stages = [Stage(name, [*command, x], tmp_path, ENVIRONMENT) for name, x in chosen.items()]
    outcomes, reports = run_and_report([Round(1, stages)], tmp_path)
    assert [each.status for each in outcomes.values()] == ["crashed", "failed", "failed"]
    assert "55 failed, 1 passed, 1 skipped" in reports[-1]
    assert reports[-1].count("def test_bad(n)") == 1 and "- and 5 more" in reports[-1]
    assert "**Skipped:** no card" in reports[-1]
    assert outcomes["lack"].reason == "ModuleNotFoundError: No module named 'no_such_package'"
