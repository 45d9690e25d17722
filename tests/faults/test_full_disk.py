"""A write that fails ends in one line that names its path, and no result is lost to it."""

import builtins
import io
import json
import resource
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.faults.runs import (
    NEW,
    SWEEP,
    TEST,
    TINY,
    checkpoint,
    copy_of_run,
    hidden_files,
    into,
    refusal,
    run_trials_here,
    status_of,
)
from tests.helpers import lit_bert, metrics, needs_linux

pytestmark = needs_linux

FULL = "No space left on device"


@pytest.fixture
def run(tmp_path_factory):
    return copy_of_run(tmp_path_factory)


@contextmanager
def no_space_for(*words):
    """Sends what is written to any path with all these words to the device that is always full."""
    original = io.open

    def opener(file, mode="r", *arguments, **options):
        is_hit = mode[0] in "wa" and all(word in str(file) for word in words)
        return original("/dev/full" if is_hit else file, mode, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(io, "open", opener)
        patch.setattr(builtins, "open", opener)
        yield


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "name",
    ["config.yaml", "metrics.json", "logs/version_0/hparams.yaml", "logs/version_0/metrics.csv"],
)
def test_fit_names_the_file(tmp_path, capsys, name):
    with no_space_for(Path(name).name):
        line = refusal(capsys, "fit", *TINY, "--trainer.max_steps", 1, *into(tmp_path))
    assert f"cannot write {tmp_path / name}: {FULL}" in line
    assert not hidden_files(tmp_path)


def test_the_folder_of_the_users_logger_is_named(tmp_path, capsys):
    logger = ("--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", tmp_path / "mine")
    with no_space_for("mine", "metrics.csv"):
        line = refusal(capsys, "fit", *TINY, "--trainer.max_steps", 1, *into(tmp_path), *logger)
    assert str(tmp_path / "mine") in line and FULL in line


@pytest.mark.parametrize(
    ("command", "name"),
    [("test", "metrics.json"), ("test", "test_tables.json"), ("validate", "evaluations/val.json")],
)
def test_scores_are_printed_even_if_they_cannot_be_stored(run, capsys, command, name):
    with no_space_for(Path(name).name):
        assert status_of(command, *checkpoint(run, "best"), "--data.test", TEST) == 2
    printed = capsys.readouterr()
    assert "/accuracy" in printed.out
    assert f"cannot write {run / name}: {FULL}" in printed.err.splitlines()[-1]
    assert metrics(run)["train/steps"] == 8


@pytest.mark.parametrize("command", ["predict", "inspect", "new-task"])
def test_an_output_is_named(run, tmp_path, capsys, command):
    output = tmp_path / "mine"
    options = {
        "predict": (*checkpoint(run, "best"), "--data.predict", NEW, "--output", output),
        "inspect": (*TINY, "--output", output),
        "new-task": ("mine", "--output", tmp_path),
    }[command]
    with no_space_for(str(tmp_path), "mine"):
        assert f"cannot write {output}: {FULL}" in refusal(capsys, command, *options)
    assert not list(tmp_path.iterdir())


def test_standard_output_is_named(run, capsys, monkeypatch):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        line = refusal(capsys, "predict", *checkpoint(run, "best"), "--data.predict", NEW)
    assert f"cannot write standard output: {FULL}" in line


def test_the_copy_of_standard_input_is_named(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("很好\n".encode() * 9000)))
    with files_limited_to(50_000):
        line = refusal(capsys, "predict", *checkpoint(run, "best"), "--data.predict", "-")
    assert "cannot write" in line and f"{tmp_path}: File too large" in line


def test_a_full_disk_stops_a_sweep_which_then_retries_the_trial(tmp_path, monkeypatch, capsys):
    run_trials_here(monkeypatch)
    with no_space_for("trial-1", "best.ckpt"):
        assert status_of(*SWEEP, *into(tmp_path)) == 2
    assert f"trial-1/checkpoints/best.ckpt: {FULL}" in capsys.readouterr().err
    assert not (tmp_path / "trial-2").exists()
    lit_bert(*SWEEP, *into(tmp_path))
    table = json.loads((tmp_path / "trials.json").read_text())
    assert sorted(row["trial"] for row in table if row["val/accuracy"] is not None) == [1, 2]


def test_the_sweeps_own_store_is_named_and_can_be_used_later(tmp_path, monkeypatch, capsys):
    run_trials_here(monkeypatch)
    sweep = (*SWEEP, "--trials", 1, *into(tmp_path))
    with files_limited_to(50_000):
        assert f"cannot write {tmp_path / 'sweep.db'}" in refusal(capsys, *sweep)
    lit_bert(*sweep)
    assert metrics(tmp_path / "trial-1")["train/steps"] == 1
