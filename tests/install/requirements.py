"""The versions that pyproject.toml allows, and those that constraints.txt pins."""

import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.helpers import ROOT

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
_EXTRAS = SETTINGS["project"]["optional-dependencies"]


def _by_name(lines):
    return {canonicalize_name(each.name): each for each in map(Requirement, lines)}


def version_after(operator, requirement):
    versions = [each.version for each in requirement.specifier if each.operator == operator]
    assert len(versions) == 1, f"{requirement} needs one {operator}"
    return Version(versions[0])


FOR_DEVELOPERS = _by_name(_EXTRAS["dev"])
FOR_USERS = _by_name(
    SETTINGS["build-system"]["requires"]
    + SETTINGS["project"]["dependencies"]
    + [line for extra, lines in _EXTRAS.items() if extra != "dev" for line in lines]
)
_PINS = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
PINNED = {name: version_after("==", pin) for name, pin in _by_name(_PINS).items()}
