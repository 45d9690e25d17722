"""Lists the versions of the packages that the stages need, and names all that are missing."""

import importlib
import operator
import re
import time
import tomllib
from collections.abc import Iterator
from importlib import metadata

from benchmarks.gpu_report import ROOT
from benchmarks.gpu_report.checks import Check, attempt, record, record_row

_TOOLS = ("pytest", "scikit-learn", "transformers")
_UNUSED = ("cookiecutter", "cmake", "ninja")  # The last two may be the system's programs.
_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[(.*?)\])?([^;]*);?(.*)")
_BOUNDS = {">=": operator.ge, "<": operator.lt}


def _parts(requirement: str) -> tuple[str, str, str, str]:
    """Return the name, extras, bounds and marker. `packaging` may itself be missing."""
    name, extras, bounds, marker = _REQUIREMENT.findall(requirement)[0]
    return re.sub(r"[_.]", "-", name.lower()), extras, bounds.strip(), marker.strip()


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    tools = [
        x for x in project["project"]["optional-dependencies"]["dev"] if _parts(x)[0] in _TOOLS
    ]
    listed = [*project["project"]["dependencies"], *project["build-system"]["requires"], *tools]
    return [each for each in listed if _parts(each)[0] not in _UNUSED]


def installed(name: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=name)), None)


def is_within(version: str, bounds: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    pairs = re.findall(r"(>=|<)([\d.]+)", bounds)
    return all(_BOUNDS[sign](numbers(version), numbers(bound)) for sign, bound in pairs)


def missing_below(name: str, extras: str, seen: set[str]) -> Iterator[str]:
    """Find what an installed package lacks. Requirements for only some platforms are left out."""
    markers = ["", *(f"extra == '{extra}'" for extra in extras.split(","))]
    for requirement in metadata.requires(name) or []:
        needed, its_extras, bounds, marker = _parts(requirement)
        if marker.replace('"', "'") in markers and needed not in seen:
            seen.add(needed)
            if installed(needed):
                yield from missing_below(needed, its_extras, seen)
            else:
                yield f"{needed}{bounds} (for {name})"


def main() -> None:
    missing, seen = [], {_parts(each)[0] for each in requirements()}
    for requirement in requirements():
        name, extras, bounds, _ = _parts(requirement)
        if not (version := installed(name)):
            missing.append(requirement)
            continue
        if is_within(version, bounds):
            record_row("| Package | Version |\n|---|---|", name, version)
        else:
            missing.append(f"{requirement} (found {version})")
        missing += missing_below(name, extras, seen)
    for each in missing:
        record(Check("failed", each, f"Missing, or of the wrong version: {', '.join(missing)}"))
    # The first import reads a cold disk and may compile bytecode. Here the build hides that time.
    for module in ("torch", "lightning", "transformers.models.bert.modeling_bert"):
        with attempt(f"import {module}"):
            began = time.monotonic()
            importlib.import_module(module)
            seconds = f"{time.monotonic() - began:.1f}"
            record_row("| First import | Seconds |\n|---|--:|", module, seconds)


if __name__ == "__main__":
    main()
