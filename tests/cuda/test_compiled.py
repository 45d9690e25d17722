"""Checks what nvcc and ptxas report when they build the extension for every default target."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch

import setup
from lit_bert.ops.devices import extension
from tests.helpers import ROOT
from tests.install.building import run

pytestmark = pytest.mark.nvcc

REPORT = re.compile(
    r"Compiling entry function '(?P<kernel>\w+)' for 'sm_(?P<target>\d+)'.*?"
    r"(?P<stack>\d+) bytes stack frame, (?P<spilled>\d+) bytes spill stores.*?"
    r"Used (?P<registers>\d+) registers(?P<rest>[^\n]*)",
    re.DOTALL,
)


@pytest.fixture(scope="module")
def targets():
    known = setup.known_architectures(setup.find_nvcc())
    return {"75", "80", "86", "90"} | ({"100", "120"} if 120 in known else set())


@pytest.fixture(scope="module")
def build_log(tmp_path_factory, targets):
    """The log of `make setup`, or of a new build if that one was only for this machine's GPUs."""
    log = (ROOT / "build/extension.log").read_text()
    if {report["target"] for report in REPORT.finditer(log)} == targets:
        return log
    folder = tmp_path_factory.mktemp("extension")
    return run(
        *(sys.executable, "setup.py", "build_ext", "--build-lib", folder, "--build-temp", folder),
        cwd=ROOT,
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        CUDAFLAGS="-Xptxas=-v",
        TORCH_CUDA_ARCH_LIST=" ".join(str(int(target) / 10) for target in targets),
        LIT_BERT_CUDA="1",
    )


@pytest.fixture(scope="module")
def reports(build_log):
    return [match.groupdict() for match in REPORT.finditer(build_log)]


def test_there_is_no_warning(build_log):
    assert "Linking" in build_log
    assert "warning" not in build_log.lower()


def test_every_kernel_is_built_for_every_target(reports, targets):
    kernels = {report["kernel"] for report in reports}
    assert len([kernel for kernel in kernels if "Li64E" in kernel]) == 3 * 3  # Head size 64.
    assert {(r["kernel"], r["target"]) for r in reports} == {
        (kernel, target) for kernel in kernels for target in targets
    }


def test_no_kernel_spills_or_has_an_array_outside_its_registers(reports):
    assert [r for r in reports if int(r["spilled"]) or int(r["stack"])] == []


def test_all_shared_memory_is_dynamic_and_so_is_seen_by_the_emulator(reports):
    assert [report for report in reports if "smem" in report["rest"]] == []


def test_a_block_of_any_row_kernel_has_registers_enough(reports):
    rowwise = [report for report in reports if "Plan" not in report["kernel"]]
    assert max(int(report["registers"]) for report in rowwise) * 512 <= 65536


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_it_imports_without_a_gpu_and_says_why_it_cannot_run():
    with pytest.raises(RuntimeError, match=r"^CUDA: .*(driver|device)"):
        extension.Gpu(0, 0).architecture()
