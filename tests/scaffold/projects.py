"""Makes projects, and runs commands in their folders."""

import subprocess
import sys

from lit_bert.cli.main import main
from tests.helpers import ON_CPU


def new_task(parent, name, start="sequence"):
    main(["new-task", name, "--start", start, "--output", str(parent)])
    return parent / name


def tool(folder, *command, status=0):
    """Python's -P keeps the folder off the path, as it is for the `lit-bert` script."""
    arguments = [sys.executable, "-P", "-m", *map(str, command)]
    result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def fit(folder, *options):
    return tool(folder, "lit_bert", "fit", "-c", "config.yaml", *ON_CPU, *options)
