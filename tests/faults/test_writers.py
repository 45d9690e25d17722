"""Two commands that write one output give one whole result and one refusal."""

import json
import os

import lightning
import numpy as np
import optuna
import pytest

from lit_bert import load
from tests.faults.runs import (
    NEW,
    SWEEP,
    TEST,
    TINY,
    checkpoint,
    copy_of_run,
    hidden_files,
    into,
    run_trials_here,
    status_of,
)
from tests.helpers import json_lines, lit_bert, metrics


@pytest.fixture
def run(tmp_path_factory):
    return copy_of_run(tmp_path_factory)


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs a second command when the first calls a function, and collects its exit status."""

    def arrange(owner, name, *command):
        original, statuses = getattr(owner, name), []

        def interrupted(*arguments, **options):
            setattr(owner, name, original)
            statuses.append(status_of(*command))
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, interrupted)
        return statuses

    return arrange


def assert_refused(statuses, capsys, path):
    assert statuses == [2]
    (line,) = (x for x in capsys.readouterr().err.splitlines() if "error:" in x)
    assert "error: another" in line and str(path) in line
    assert not hidden_files(path.parent)


def test_two_exports(run, tmp_path, meanwhile, capsys):
    options = ("--format", "hf", "--output", tmp_path / "out")
    second = meanwhile(os, "fsync", "export", *checkpoint(run, "last"), *options)
    lit_bert("export", run, *options)
    assert_refused(second, capsys, tmp_path / "out")
    assert load(tmp_path / "out").predict(["很好"]) == load(run).predict(["很好"])


def test_the_second_predict_is_refused_before_the_first_has_begun(run, tmp_path, meanwhile, capsys):
    options = ("predict", *checkpoint(run, "best"), "--output", tmp_path / "out.jsonl")
    second = meanwhile(lightning.Trainer, "predict", *options, "--data.predict", TEST)
    lit_bert(*options, "--data.predict", NEW)
    assert_refused(second, capsys, tmp_path / "out.jsonl")
    assert len(json_lines(tmp_path / "out.jsonl")) == len(NEW.read_text("utf-8").splitlines())


def test_the_index_of_token_vectors_is_an_output_too(run, tmp_path, meanwhile, capsys):
    index = tmp_path / "out.tokens.jsonl"
    second = meanwhile(lightning.Trainer, "predict", "inspect", *TINY, "--output", index)
    embed = ("-c", "task/embed", "--model.pretrained", run, "--model.pooling", "tokens")
    lit_bert("predict", *embed, "--data.predict", NEW, "--output", tmp_path / "out.npy")
    assert_refused(second, capsys, index)
    assert json_lines(index)[-1]["end"] == len(np.load(tmp_path / "out.npy"))


@pytest.mark.parametrize("name", ["inspect", "report", "new-task"])
def test_the_other_commands(run, tmp_path, meanwhile, capsys, name):
    output = tmp_path / "mine"
    options = {
        "inspect": (*TINY, "--output", output),
        "report": (run, "--output", output),
        "new-task": ("mine", "--output", tmp_path),
    }[name]
    second = meanwhile(os, "fsync", name, *options)
    lit_bert(name, *options)
    assert_refused(second, capsys, output)
    assert output.exists()


def test_a_second_resume_is_refused_before_the_first_has_begun(run, meanwhile, capsys):
    resume = ("fit", *checkpoint(run, "last"), "--trainer.max_epochs")
    second = meanwhile(lightning.Trainer, "fit", *resume, 4)
    lit_bert(*resume, 3)
    assert_refused(second, capsys, run)
    assert metrics(run)["train/steps"] == 12


def test_two_fits_that_pick_a_folder_each_get_their_own(tmp_path, monkeypatch, meanwhile):
    monkeypatch.chdir(tmp_path)
    assert status_of("fit", *TINY, "--data.train", "absent.tsv") == 2
    assert not list(tmp_path.iterdir())
    second = meanwhile(lightning.Trainer, "fit", "fit", *TINY, "--trainer.max_steps", 2)
    lit_bert("fit", *TINY, "--trainer.max_steps", 1)
    assert second == [0]
    assert [metrics(tmp_path / f"runs/classify-{n}")["train/steps"] for n in (1, 2)] == [1, 2]


def test_two_sweeps(tmp_path, monkeypatch, meanwhile, capsys):
    run_trials_here(monkeypatch)
    sweep = (*SWEEP, "--trials", 1, *into(tmp_path / "sweep"))
    second = meanwhile(optuna.Study, "ask", *sweep)
    lit_bert(*sweep)
    assert_refused(second, capsys, tmp_path / "sweep")
    (trial,) = json.loads((tmp_path / "sweep/trials.json").read_text())
    assert trial["val/accuracy"] is not None
