"""The commands work with the oldest version of everything that pyproject.toml allows.

LIT_BERT_LOWEST names a folder that keeps the environment for the next run. torch has its pinned
version unless LIT_BERT_LOWEST_TORCH is 1, because another version may be a download of gigabytes.
"""

import os
import platform
import sys
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from tests.helpers import ROOT
from tests.install.building import copy_of_source, run
from tests.install.requirements import FOR_USERS, PINNED, SETTINGS, version_after

OLDEST_PYTHON = SpecifierSet(SETTINGS["project"]["requires-python"].replace(">=", "==") + ".*")


@pytest.mark.install
@pytest.mark.skipif(
    platform.python_version() not in OLDEST_PYTHON,
    reason=f"the oldest versions have wheels for Python{OLDEST_PYTHON}",
)
def test_every_command_works_at_the_lower_bounds(tmp_path):
    versions = {name: version_after(">=", each) for name, each in FOR_USERS.items()}
    if os.environ.get("LIT_BERT_LOWEST_TORCH") != "1":
        versions["torch"] = PINNED["torch"]
    # The extras of a requirement come with the package itself, below.
    exact = [f"{name}=={version}" for name, version in versions.items()]

    environment = Path(os.environ.get("LIT_BERT_LOWEST") or tmp_path).resolve() / "environment"
    if not environment.exists():
        run(sys.executable, "-m", "venv", environment, cwd=tmp_path)
    variables = {
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",  # For CMake and ninja.
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "LIT_BERT_BACKEND": "native",
    }

    def python(*arguments):
        run(environment / "bin/python", "-m", *arguments, cwd=tmp_path, **variables)

    install = ("pip", "install", "--no-compile", *exact)
    python(*install, f"pytest=={PINNED['pytest']}")
    python(*install, "--no-build-isolation", copy_of_source(tmp_path / "source"))
    # These options keep the checkout off the path, so that the installed package is tested.
    alone = ("--config-file", os.devnull, "--noconftest", "--import-mode=importlib")
    python("pytest", *alone, "--rootdir", tmp_path, ROOT / "tests/install/every_command.py")
