"""The package allows only the libraries and compilers that it works with.

The slow tests of `make test-install` install the lower bounds, and build with old compilers.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pybind11
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.helpers import ROOT


def allowed_versions(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["onnx"]
    return next(each.specifier for each in map(Requirement, lines) if each.name == name)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("jsonargparse", "4.49.0"),  # Its `dump` has no `skip_unset`, so `fit` crashes.
        ("onnxscript", "0.5.7"),  # It lacks a module that torch's ONNX exporter imports.
        ("lightning-utilities", "0.11.3"),  # It imports pkg_resources, which setuptools dropped.
    ],
)
def test_a_version_that_fails_is_not_allowed(name, version):
    assert version not in allowed_versions(name)


def test_lightning_is_capped_at_the_pinned_minor_version():
    """Its private names may change in any minor version; see lit_bert/lightning_internals.py."""
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = next(Version(pin.split("==")[1]) for pin in pins if pin.startswith("lightning=="))
    allowed = allowed_versions("lightning")
    assert pinned in allowed
    assert f"{pinned.major}.{pinned.minor + 1}" not in allowed
    assert f"{pinned.major}.{pinned.minor - 1}.99" not in allowed


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several instruction sets")
def test_the_build_uses_no_flag_that_the_compiler_lacks(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-mavx512bf16*) exit 1;; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = [
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    subprocess.run(
        [shutil.which("cmake", path=tools), "-G", "Ninja", "-S", ROOT, "-B", tmp_path, *options],
        env={
            **os.environ,
            "PATH": tools,
            "CXX": str(compiler),
            "CMAKE_EXPORT_COMPILE_COMMANDS": "1",
        },
        check=True,
    )
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    flags = {flag for each in commands for flag in each["command"].split()}
    assert "-mavx512f" in flags
    assert "-mavx512bf16" not in flags
