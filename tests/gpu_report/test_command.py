"""`make gpu-report` on the CPU, in environments that have only the packages that it asks for."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu_report.jobs import packages
from benchmarks.gpu_report.stages import Plan
from benchmarks.rowwise import CASES
from benchmarks.table import read_speedups
from lit_bert.ops import self_check
from lit_bert.ops.devices import extension
from lit_bert.registry import TASKS
from tests.helpers import ROOT, needs_linux

pytestmark = needs_linux

STAGES = [stage.name for each in Plan("cpu", ROOT).rounds() for stage in each.stages]
NEED_ONLY_TORCH = (
    *("self-check", "op-tests", "memcheck", "op-times"),
    *("fallback-op-tests", "fallback-op-times"),
)
# These run another stage's program again, which is too slow for `make test`.
REPEATS = ("racecheck", "fallback-training", "fallback-step-times")
BIN = Path(sys.executable).parent
STAND_INS = {
    # A real build takes minutes, so setup.py gets the extension that the other tests use.
    "cmake": f"""
        for word; do case $word in -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=*)
            mkdir -p "${{word#*=}}" && cp {shlex.quote(extension.__file__)} "${{word#*=}}"
        esac; done
    """,
    "compute-sanitizer": """
        echo "========= $2, without the memory pool: $PYTORCH_NO_CUDA_MEMORY_CACHING"
        while [ "${1#--}" != "$1" ]; do shift 2 || exit; done
        exec "$@"
    """,
}


def with_dependencies(requirements):
    found, waiting = set(), [Requirement(each) for each in requirements]
    while waiting:
        requirement = waiting.pop()
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in found:
                found.add(key)
                needed = map(Requirement, distribution(key[0]).requires or [])
                waiting += [
                    x for x in needed if not x.marker or x.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in found}


def everything():
    return with_dependencies(packages.requirements())


def make_report(folder, *options, installed, programs=STAND_INS):
    """Returns the exit status, each stage's result, and each stage's section of the report."""
    environment = folder / "environment"
    venv.create(environment, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    for package in map(distribution, installed):
        for name in {file.parts[0] for file in package.files}:
            if not (site / name).exists():  # Packages may share a folder.
                (site / name).symlink_to(package.locate_file(name))
    for name, script in programs.items():
        (environment / "bin" / name).write_text(f"#!/bin/sh\n{script}")
        (environment / "bin" / name).chmod(0o755)

    file = folder / "report.md"
    arguments = shlex.join([*options, "--minutes=60", f"--output={file}"])
    result = subprocess.run(
        ["make", "gpu-report", f"PYTHON={environment / 'bin/python'}", f"ARGS={arguments}"],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
    )
    summary, *sections = file.read_text("utf-8").split("\n## ")
    print(summary, *sections, sep="\n## ")
    results = dict(re.findall(r"^\| ([a-z-]+) \| \**([a-z ]+?)\** \|", summary, re.MULTILINE))
    return result.returncode, results, dict(section.split(": ", 1) for section in sections)


def assert_timed_ops(section):
    baselines = {row.baseline for row in read_speedups(section)}
    assert {"SDPA", "gathered linear + cross-entropy"} < baselines


def assert_timed_steps(section):
    assert [row.baseline for row in read_speedups(section)] == ["stock", "tuned"]
    peaks = re.search(r"Peak memory.*?([\d,]+) MB \| ([\d,]+) MB", section).groups()
    assert min(int(peak.replace(",", "")) for peak in peaks) > 100
    assert "Matrix multiplications / our step" in section


def assert_trained(section, kernels):
    assert all(f"| {task} |" in section for task in TASKS)
    assert ("Using the slower PyTorch ops" in section) != kernels


def test_the_stages_pass(tmp_path):
    before = Path(extension.__file__).stat().st_mtime_ns
    stages = [name for name in STAGES if name not in (*NEED_ONLY_TORCH, *REPEATS)]
    code, results, sections = make_report(
        tmp_path, "--device=cpu", "--only", *stages, installed=everything()
    )
    assert (code, results) == (0, dict.fromkeys(stages, "passed"))
    assert Path(extension.__file__).stat().st_mtime_ns == before
    assert f"| Python | {sys.version.split()[0]}" in sections["machine"]
    assert f"| lightning | {distribution('lightning').version} |" in sections["packages"]
    assert_trained(sections["training"], kernels=True)
    assert_timed_steps(sections["step-times"])
    assert [row.baseline for row in read_speedups(sections["crf-times"])] == ["pytorch-crf"] * 4


@pytest.mark.install
def test_the_whole_report_passes_with_a_real_build(tmp_path):
    programs = {name: f'exec {shlex.quote(str(BIN / name))} "$@"' for name in ("cmake", "ninja")}
    code, results, sections = make_report(
        tmp_path, "--device=cpu", installed=everything(), programs=STAND_INS | programs
    )
    assert (code, results) == (0, dict.fromkeys(STAGES, "passed"))
    assert "Linking CXX shared module" in sections["build"]
    assert "========= racecheck" in sections["racecheck"]
    assert_trained(sections["fallback-training"], kernels=False)
    assert_timed_steps(sections["fallback-step-times"])


def test_missing_packages_are_named_and_cost_only_the_stages_that_need_them(tmp_path):
    installed = with_dependencies(
        ["torch", "pytest-xdist", "setuptools", "pybind11", "jsonargparse"]
    )
    code, results, sections = make_report(
        tmp_path,
        *("--device=cpu", "--only", "packages", "training", *NEED_ONLY_TORCH),
        installed=installed | {"numpy"},
    )
    assert code != 0
    assert results == {
        **dict.fromkeys(["machine", "build", *NEED_ONLY_TORCH], "passed"),
        **dict.fromkeys(["packages", "training"], "failed"),
    }
    named = set(re.findall(r"^- `([\w-]+)", sections["packages"], re.MULTILINE))
    assert {"chardet", "lightning", "transformers", "docstring-parser"} < named
    assert not named & installed
    assert "No module named" in sections["training"]

    assert all(f"| {op} | fp32 |" in sections["self-check"] for op in self_check.CASES)
    assert "========= memcheck, without the memory pool: 1" in sections["memcheck"]
    for name in ("op-times", "fallback-op-times"):
        assert_timed_ops(sections[name])
        assert ("Using the slower PyTorch ops" in sections[name]) == name.startswith("fallback")
    rowwise = [row for row in read_speedups(sections["op-times"]) if "PyTorch" in row.baseline]
    assert len(rowwise) == len(CASES)


def test_a_python_with_no_package_still_writes_the_report(tmp_path):
    code, results, sections = make_report(tmp_path, installed=[], programs={})
    assert code != 0
    failed = dict.fromkeys(["packages", "machine", "build"], "failed")
    assert results == dict.fromkeys(STAGES, "skipped") | failed
    assert all(f"`{each}`" in sections["packages"] for each in packages.requirements())


@pytest.mark.parametrize(
    ("version", "fits"), [("2.5.10", False), ("2.6", True), ("2.6.9+cu130", True), ("2.10", False)]
)
def test_a_version_is_compared_with_its_bounds(version, fits):
    assert packages.is_within(version, ">=2.6,<2.7") == fits
