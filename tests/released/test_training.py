"""Seeded training, with dropout on, still takes the steps that it took in earlier commits."""

from pathlib import Path

import pytest
import torch
import yaml

from lit_bert import load
from lit_bert.data.tokenization.alignment import truncate
from lit_bert.data.tokenization.settings import AS_IN_BERT
from tests.released import observe
from tests.released.cases import (
    CURVES,
    FORMAT_1,
    FORMAT_1_RUNS,
    FORMAT_1_STOPPED,
    RUNS,
    STOPPED,
)
from tests.released.compare import assert_matches, assert_same_predictions, assert_same_training

pytestmark = [
    pytest.mark.usefixtures("in_archive"),
    pytest.mark.skipif(
        not torch.backends.mkl.is_available(),
        reason="without MKL, as on ARM, PyTorch draws other dropout masks from the same seed",
    ),
]


def stored_training(name):
    """A stored run's own log is its curve. Its test scores came from a later command."""
    training = observe.training(f"runs/{name}")
    metrics = {k: v for k, v in training["metrics"].items() if not k.startswith("test/")}
    return training | {"metrics": metrics}


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_config_trains_the_same_run(expected, name, tmp_path, monkeypatch):
    # A new model truncates a pair as transformers does, which may keep one other token.
    monkeypatch.setattr(
        "lit_bert.tasks.classify.data.truncate",
        lambda texts, room, _: truncate(texts, room, AS_IN_BERT),
    )
    observe.fit(tmp_path, "-c", f"runs/{name}/config.yaml")
    assert_same_training(observe.training(tmp_path), stored_training(name))
    assert_matches(observe.layout(tmp_path), observe.layout(f"runs/{name}"), tolerance=1e-12)
    predictions = observe.predictions(tmp_path, RUNS[name].inputs)
    assert_same_predictions(predictions, expected["runs"][name]["best"])


def test_a_stored_config_that_reads_a_lower_layer_gains_no_pooler(tmp_path):
    config = yaml.safe_load(Path("runs/regression/config.yaml").read_text(encoding="utf-8"))
    config["model"] |= {"layers": 1, "pooling": "cls"}
    (tmp_path / "stored.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    observe.fit(tmp_path / "run", "-c", tmp_path / "stored.yaml", "--trainer.max_steps", 1)
    task = load(tmp_path / "run")
    assert len(task.encoder.blocks) == 2 and task.head.pooler is None


@pytest.mark.parametrize("commit", [FORMAT_1])
@pytest.mark.parametrize("name", FORMAT_1_RUNS)
def test_a_config_of_format_1_trains_the_same_run(name, tmp_path):
    observe.fit(tmp_path, "-c", f"runs/{name}/config.yaml")
    assert_same_training(observe.training(tmp_path), stored_training(name))


@pytest.mark.parametrize("name", CURVES)
def test_typed_options_give_the_same_curve(expected, name, tmp_path):
    # The release trained on [UNK] for each character of the targets that the vocabulary lacked.
    as_released = ["--data.add_characters", "false"] if name == "seq2seq" else []
    as_released += ["--model.head_init", "bert"]
    if name == "pretrain":
        as_released += ["--pretraining.mix.right_to_left=0", "--pretraining.validation=own"]
    observe.fit(tmp_path, *CURVES[name].arguments, *as_released)
    stored = dict(expected["curves"][name])
    assert_matches(observe.layout(tmp_path), stored.pop("layout"), tolerance=1e-12)
    assert_same_training(observe.training(tmp_path), stored)


def test_training_from_python_gives_the_same_run(tmp_path):
    observe.fit_from_python(tmp_path)
    assert_same_training(observe.training(tmp_path), stored_training("python"))
    assert_matches(observe.layout(tmp_path), observe.layout("runs/python"), tolerance=1e-12)


def test_a_run_from_python_resumes_for_another_epoch(expected, copy_of):
    folder = copy_of("runs/python")
    observe.fit_from_python(folder, folder / "checkpoints/last.ckpt")
    assert_same_training(observe.training(folder), expected["python_resumed"])


@pytest.mark.parametrize("name", STOPPED)
def test_a_run_that_was_stopped_within_an_epoch_resumes(expected, name, copy_of):
    folder = copy_of(f"stopped/{name}")
    observe.resume(folder)
    assert_same_training(observe.training(folder), expected["resumed"][name])


@pytest.mark.parametrize("commit", [FORMAT_1])
@pytest.mark.parametrize("name", FORMAT_1_STOPPED)
def test_a_run_of_format_1_resumes_with_the_same_losses(expected, name, copy_of):
    """The release already numbered the logged steps differently, and chose the best afresh."""

    def values(training):
        return {key: [value for _, value in curve] for key, curve in training["curves"].items()}

    folder = copy_of(f"stopped/{name}")
    observe.resume(folder)
    assert_matches(values(observe.training(folder)), values(expected["resumed"][name]))
    config = yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))
    assert config["format_version"] > 1
    assert config["model"]["head_init"] == "bert"  # So that this file trains the same run again.
