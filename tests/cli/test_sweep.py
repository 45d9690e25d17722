import json
import subprocess

import optuna
import pytest
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from lit_bert.cli.commands.sweep import read_space
from lit_bert.cli.main import main
from tests.helpers import REVIEWS, SMALL, lit_bert, metrics


def sweep(folder, *options):
    lit_bert(
        "sweep",
        "-c",
        "task/classify",
        *SMALL,
        *REVIEWS,
        "--trainer.default_root_dir",
        folder,
        *options,
    )
    return json.loads((folder / "trials.json").read_text())


@pytest.fixture
def fits(monkeypatch):
    """Runs the trials in this process, and can cut one short."""
    commands = []

    def call(command):
        commands.append(command)
        if len(commands) == call.killed_at:
            return -9
        try:
            main(command[3:])
        except SystemExit as exit:
            return exit.code
        return 0

    call.commands, call.killed_at = commands, None
    monkeypatch.setattr(subprocess, "call", call)
    return call


def test_the_default_is_berts_grid_but_for_typed_options():
    space = read_space([], [])
    assert [values.choices for values in space.values()] == [
        ("16", "32"),
        ("5e-5", "3e-5", "2e-5"),
        ("2", "3", "4"),
    ]
    assert list(read_space([], ["--trainer.max_steps", "9", "--data.batch_size=4"])) == ["model.lr"]


def test_the_forms_of_a_search():
    assert read_space(
        ["a=1e-5..1e-3", "b=0.0..0.3", "c=1..4", "d=cls,mean", "e=[-1,[-2,-1]]"], []
    ) == {
        "a": FloatDistribution(1e-5, 1e-3, log=True),
        "b": FloatDistribution(0, 0.3),
        "c": IntDistribution(1, 4),
        "d": CategoricalDistribution(["cls", "mean"]),
        "e": CategoricalDistribution(["-1", "[-2, -1]"]),
    }


def test_a_grid_survives_a_kill_and_a_divergence(tmp_path, fits, capsys):
    options, fits.killed_at = ["--search", "model.lr=[0,5e-3,1e20]", "--trainer.max_epochs", 4], 2
    with pytest.raises(SystemExit):
        sweep(tmp_path, *options)
    table = sweep(tmp_path, *options)
    assert [(row["trial"], row["model.lr"]) for row in table] == [
        (2, "5e-3"),
        (1, "0"),
        (3, "1e20"),
    ]
    assert [row["val/accuracy"] for row in table[::2]] == [
        metrics(tmp_path / "trial-2")["val/accuracy"],
        None,
    ]
    assert len(fits.commands) == 4
    assert "failed" in capsys.readouterr().out
    assert [path.parent.name for path in tmp_path.glob("*/model")] == ["trial-2"]

    lit_bert("fit", "-c", tmp_path / "best.yaml", "--trainer.default_root_dir", tmp_path / "again")
    assert metrics(tmp_path / "again") == metrics(tmp_path / "trial-2")
    with pytest.raises(SystemExit):
        sweep(tmp_path, *options, "--model.dropout", 0)
    assert "another --model.dropout" in capsys.readouterr().err


def test_a_range_is_sampled_and_can_be_extended(tmp_path, fits):
    options = ["--search", "model.lr=1e-4..1e-2", "--trainer.max_steps", 1]
    first, more = (sweep(tmp_path, *options, "--trials", trials) for trials in (2, 3))
    assert all(row in more for row in first)
    assert len({row["model.lr"] for row in more}) == len(fits.commands) == 3


def test_a_sweep_from_before_head_init_goes_on_with_the_heads_that_it_had(tmp_path, fits):
    options = ["--search", "model.lr=1e-4..1e-2", "--trainer.max_steps", 1]
    sweep(tmp_path, *options, "--trials", 1)
    study = optuna.load_study(study_name="sweep", storage=f"sqlite:///{tmp_path}/sweep.db")
    settings = study.user_attrs["settings"]
    del settings["model.head_init"], settings["model.unread_layers"]
    study.set_user_attr("settings", settings)
    for trials in (2, 3):
        sweep(tmp_path, *options, "--trials", trials)
    for option in ("--model.head_init=bert", "--model.unread_layers=keep"):
        assert [option in each for each in fits.commands] == [False, True, True]


def test_the_default_grid_has_higher_rates_for_lora(tmp_path, fits, classify_run):
    lora = ("--model.pretrained", classify_run, "--model.lora", 2)
    table = sweep(tmp_path, *lora, "--data.batch_size", 4, "--trainer.max_steps", 1, "--trials", 1)
    assert table[0]["model.lr"] in ("5e-4", "3e-4", "2e-4")


def test_part_of_a_grid_repeats_no_point_and_a_trial_killed_twice_has_failed(tmp_path, fits):
    options, fits.killed_at = ["--trainer.max_steps", 1, "--trials", 4], 1
    with pytest.raises(SystemExit):
        sweep(tmp_path, *options)
    fits.killed_at = 2
    table = sweep(tmp_path, *options)
    assert len({(row["model.lr"], row["data.batch_size"]) for row in table}) == 4
    assert (table[-1]["trial"], table[-1]["val/accuracy"]) == (1, None)


def test_a_trial_is_a_real_process(tmp_path):
    sweep(tmp_path, "--search", "model.pooling=[max]", "--trainer.max_steps", 1)
    assert yaml.safe_load((tmp_path / "best.yaml").read_text())["model"]["pooling"] == "max"


@pytest.mark.parametrize(
    "search", ["model.rate=[1,2]", "model.pooling=[cls,median]", "model.lr", "model.lr=3..1"]
)
def test_a_bad_search_is_refused_before_any_training(tmp_path, fits, search):
    with pytest.raises(SystemExit):
        sweep(tmp_path / "sweep", "--search", search)
    assert not fits.commands
    assert not (tmp_path / "sweep").exists()
