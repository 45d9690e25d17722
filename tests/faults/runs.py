"""One tiny run, and ways to use it, for the tests of what a run folder stores."""

import shutil
import subprocess
from functools import cache

import pytest

from lit_bert.cli.main import main
from tests.helpers import SAMPLES, SMALL, lit_bert

VAL, TEST, NEW = (SAMPLES / f"reviews_{x}" for x in ("val.tsv", "test.tsv", "new.txt"))
TINY = ("-c", "task/classify", *SMALL, "--data.train", TEST, "--data.val", VAL)
SWEEP = ("sweep", *TINY, "--trainer.max_steps", 1, "--search", "model.lr=[1e-3,2e-3]")


def into(folder):
    return "--trainer.default_root_dir", folder


def checkpoint(run, name):
    return "--ckpt_path", run / f"checkpoints/{name}.ckpt"


def tied_validation(base):
    """Each text has both labels, so the accuracy never improves on that of step 4 of 8."""
    texts = NEW.read_text("utf-8").splitlines()
    rows = (f"{text}\t{label}\n" for text in texts for label in ("negative", "positive"))
    (val := base / "both_labels.tsv").write_text("".join(["text\tlabel\n", *rows]), "utf-8")
    return val


@cache
def _trained(base):
    options = ("--data.val", tied_validation(base), "--trainer.max_epochs", 2, "--model.lr", 5e-3)
    lit_bert("fit", *TINY, *options, *into(base / "best_before_last"))
    return base / "best_before_last"


def copy_of_run(tmp_path_factory):
    trained = _trained(tmp_path_factory.getbasetemp())
    return shutil.copytree(trained, tmp_path_factory.mktemp("copy") / "run")


def refusal(capsys, *command):
    """The line of error that the command ends with."""
    capsys.readouterr()
    with pytest.raises(SystemExit, match="2"):
        lit_bert(*command)
    (line,) = (x for x in capsys.readouterr().err.splitlines() if "error:" in x)
    return line


def status_of(*command):
    try:
        lit_bert(*command)
    except SystemExit as stop:
        return stop.code
    return 0


def run_trials_here(monkeypatch):
    """Runs a sweep's trials in this process, which saves their imports."""

    def call(command):
        try:
            main(command[3:])
        except SystemExit as stop:
            return stop.code
        return 0

    monkeypatch.setattr(subprocess, "call", call)


def hidden_files(folder):
    return [path for path in folder.rglob(".*") if path.name != ".gitignore"]
