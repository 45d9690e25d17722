"""The extension as nvcc builds it for every default target, with warnings as errors."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pybind11
import pytest
import torch

import setup
from tests.helpers import ROOT, python

pytestmark = pytest.mark.nvcc

BUILD = ROOT / "build/cuda"
TARGETS = {"75", "80", "86", "89", "90"}
REPORT = re.compile(
    r"Compiling entry function '(?P<kernel>\w+)' for 'sm_(?P<target>\d+)'.*?"
    r"(?P<stack>\d+) bytes stack frame, (?P<spilled>\d+) bytes spill stores.*?"
    r"Used (?P<registers>\d+) registers(?P<rest>[^\n]*)",
    re.DOTALL,
)


@pytest.fixture(scope="module")
def build_log():
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_COMPILE_WARNING_AS_ERROR": "ON",
        "CMAKE_CUDA_COMPILER": setup.find_nvcc(),
        "CMAKE_CUDA_ARCHITECTURES": ";".join(
            setup.cmake_architectures(setup.DEFAULT_ARCHITECTURES)
        ),
        "CMAKE_CUDA_FLAGS": "-Xptxas=-v",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    tools = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    configure = [
        "-G",
        "Ninja",
        "-S",
        ROOT,
        "-B",
        BUILD,
        *(f"-D{k}={v}" for k, v in options.items()),
    ]
    for arguments in (configure, ["--build", BUILD, "--clean-first"]):
        result = subprocess.run(["cmake", *arguments], env=tools, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    (BUILD / "build.log").write_text(result.stdout)
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def reports(build_log):
    return [match.groupdict() for match in REPORT.finditer(build_log)]


def test_there_is_no_warning(build_log):
    assert "Linking" in build_log
    assert "warning" not in build_log.lower()


def test_every_kernel_is_built_for_every_target(reports):
    kernels = {report["kernel"] for report in reports}
    assert len([kernel for kernel in kernels if "Li64E" in kernel]) == 3 * 3  # Head size 64.
    assert {(r["kernel"], r["target"]) for r in reports} == {
        (kernel, target) for kernel in kernels for target in TARGETS
    }


def test_no_kernel_spills_or_has_an_array_outside_its_registers(reports):
    assert [r for r in reports if int(r["spilled"]) or int(r["stack"])] == []


def test_all_shared_memory_is_dynamic_and_so_is_seen_by_the_emulator(reports):
    assert [report for report in reports if "smem" in report["rest"]] == []


def test_a_block_of_any_row_kernel_has_registers_enough(reports):
    rowwise = [report for report in reports if "Plan" not in report["kernel"]]
    assert max(int(report["registers"]) for report in rowwise) * 512 <= 65536


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_it_imports_without_a_gpu_and_says_why_it_cannot_run(build_log):
    script = f"""
import sys
sys.path.insert(0, {str(BUILD)!r})
import _C
try:
    _C.Gpu(0, 0).architecture()
except RuntimeError as error:
    print(error)
"""
    assert re.match(r"CUDA: .*(driver|device)", python("-c", script).stdout)
