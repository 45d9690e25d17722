"""Builds with compilers that lack an instruction set. LIT_BERT_OLD_CXX names an old compiler."""

import os
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.install.building import copy_of_source, run

pytestmark = [
    pytest.mark.install,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several sets"),
]

OP_TESTS = [f"tests/ops/test_{name}.py" for name in ("softmax", "rowwise", "linear", "mlm_loss")]
OP_TESTS += ["tests/ops/test_attention.py::test_everything_at_once_at_the_usual_head_sizes"]


def built_sets(compiler, folder, tests=OP_TESTS):
    """Builds a copy of the source and tests its kernels. Returns the sets that `info` lists."""
    source = copy_of_source(folder / "source")
    tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def python(*arguments):
        return run(sys.executable, *arguments, cwd=source, CXX=str(compiler), PATH=tools)

    assert "warning:" not in python("setup.py", "build_ext", "--inplace")
    python("-m", "pytest", *tests)
    info = python("-m", "lit_bert", "info")
    listed = re.search(r"cpu kernels +native, \w+ \(available: (.+); built: (.+)\)", info)
    available, built = (names.split(", ") for names in listed.groups())
    assert set(available) <= set(built)
    return built


def test_an_old_compiler_builds_correct_kernels(tmp_path):
    if not (compiler := os.environ.get("LIT_BERT_OLD_CXX") or shutil.which("g++-9")):
        pytest.skip("there is no g++-9 on the PATH; set LIT_BERT_OLD_CXX to an old compiler")
    assert {"avx512", "avx2", "portable"} <= set(built_sets(compiler, tmp_path))


def test_the_sets_whose_flags_are_rejected_are_left_out(tmp_path):
    """Without AVX2, the choice at run time differs on nearly every x86 processor."""
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-mavx*) exit 1;; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    assert built_sets(compiler, tmp_path) == ["portable"]


def test_the_vnni_kernels_on_stand_ins_for_their_instructions(tmp_path):
    """In this build every set is available, and the int8 tests compare all that are."""
    compiler = Path(__file__).with_name("stand_ins") / "compiler"
    tests = ["tests/ops/test_int8.py", "tests/tasks/test_int8_encoders.py"]
    assert {"avx_vnni", "avx512_vnni"} <= set(built_sets(compiler, tmp_path, tests))
