"""What an sdist and a wheel hold, and building with no compiler. Nothing is downloaded."""

import ast
import sys
import tarfile
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from tests.helpers import ROOT
from tests.install.building import check_main_job, copy_of_source, run
from tests.install.requirements import FOR_DEVELOPERS, FOR_USERS, PINNED, version_after

BUILD = (sys.executable, "-m", "build", "--no-isolation")
NO_COMPILER = {"PATH": str(Path(sys.executable).parent), "CXX": "no-such-compiler"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the source. Its dist/ has an sdist, and a wheel without kernels made from that."""
    folder = copy_of_source(tmp_path_factory.mktemp("packaging") / "source")
    run(*BUILD, cwd=folder, LIT_BERT_NATIVE="0", **NO_COMPILER)
    return folder


def files_under(folder, *names):
    found = (path for name in names for path in (folder / name).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in found if path.suffix != ".pyc"}


def test_every_dependency_is_pinned():
    missing = {*FOR_USERS, *FOR_DEVELOPERS} - set(PINNED)
    assert not missing, f"add these to constraints.txt: {', '.join(sorted(missing))}"


def test_every_dependency_has_a_lower_bound_that_its_pin_meets():
    for name, requirement in FOR_USERS.items():
        assert version_after(">=", requirement) <= PINNED[name]
        assert PINNED[name] in requirement.specifier


def test_every_imported_library_is_a_dependency():
    """A library that only comes with another one has no lower bound of ours."""
    imported = set()
    for path in (ROOT / "lit_bert").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"lit_bert"}:
        assert set(map(canonicalize_name, providers[module])) & set(FOR_USERS), module


def test_nothing_is_left_out(source):
    with tarfile.open(next(source.glob("dist/*.tar.gz"))) as sdist:
        in_sdist = {name.partition("/")[2] for name in sdist.getnames()}
    assert files_under(source, "csrc", "lit_bert", "configs", "templates") <= in_sdist
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        in_wheel = {name for name in wheel.namelist() if ".dist-info/" not in name}
    shipped = {f"lit_bert/{name}" for name in files_under(source, "configs", "templates")}
    assert in_wheel == files_under(source, "lit_bert") | shipped


def test_with_no_compiler_it_says_how_to_go_on(source):
    said = run(*BUILD, "--wheel", cwd=source, fails=True, **NO_COMPILER)
    assert "need a C++17 compiler, and CXX=no-such-compiler was not found" in said
    assert "LIT_BERT_NATIVE=0 pip install ." in said and "Traceback" not in said


def test_without_kernels_it_trains_on_the_reference_ops(source, tmp_path):
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    environment = {"PYTHONPATH": str(tmp_path / "site"), "LIT_BERT_BACKEND": ""}
    said = check_main_job([sys.executable, "-m", "lit_bert"], tmp_path, **environment)
    assert said.count("Using the slower PyTorch ops") == 1
