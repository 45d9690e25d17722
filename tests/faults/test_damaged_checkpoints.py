"""A checkpoint that is damaged inside a tensor is refused, and costs a run as little as it can."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData
from tests.faults.runs import NEW, TEST, TINY, VAL, checkpoint, copy_of_run, into, refusal
from tests.helpers import ARCHITECTURE, lit_bert, metrics, trainer, weights


@pytest.fixture
def run(tmp_path_factory):
    return copy_of_run(tmp_path_factory)


def damage(path):
    """Flips the lowest bit of one weight."""
    stored = torch.load(path, weights_only=True)
    tensor = max(stored.get("state_dict", stored).values(), key=torch.numel)
    contents = bytearray(path.read_bytes())
    contents[contents.index(tensor.numpy().tobytes()) + 400] ^= 1
    path.write_bytes(contents)
    return path


def cut_short(path):
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize("command", ["fit", "validate", "predict", "export"])
def test_a_command_refuses_it_and_points_to_the_best(run, capsys, command):
    last = damage(run / "checkpoints/last.ckpt")
    inputs = ("--data.predict", NEW) if command == "predict" else ()
    line = refusal(capsys, command, "--ckpt_path", last, *inputs)
    assert f"{last} is damaged" in line and str(run / "checkpoints/best.ckpt") in line


@pytest.mark.parametrize("way", ["load", "load_from_checkpoint", "stream", "fit", "test"])
def test_python_refuses_it(run, way):
    last = run / "checkpoints/last.ckpt"
    load(last)  # That it was whole a moment ago counts for nothing.
    task, data = Classify(architecture=ARCHITECTURE), ClassifyData(train=TEST, val=VAL, test=TEST)
    with damage(last).open("rb") as stream, pytest.raises(UserError, match=r"last\.ckpt is dama"):
        if way in ("fit", "test"):
            getattr(trainer(run, max_epochs=3), way)(task, datamodule=data, ckpt_path=last)
        elif way == "load":
            load(last)
        else:
            Classify.load_from_checkpoint(stream if way == "stream" else last)


def test_the_weights_of_a_model_folder_are_checked_too(run):
    model = run / "model"
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    load(model)
    damage(model / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"pytorch_model\.bin is damaged"):
        load(model)


@pytest.mark.parametrize("harm", [damage, cut_short])
def test_a_damaged_best_is_rebuilt_on_resuming(run, capsys, harm):
    best, before = weights(run, "best"), metrics(run)
    harm(run / "checkpoints/best.ckpt")
    lit_bert("fit", *checkpoint(run, "last"), "--trainer.max_epochs", 3)
    assert "best.ckpt is damaged" in capsys.readouterr().err
    for source in (run, run / "checkpoints/best.ckpt"):
        torch.testing.assert_close(load(source).state_dict(), best, rtol=0, atol=0)
    lit_bert("validate", *checkpoint(run, "best"))
    assert metrics(run) == before | {"train/steps": 12}
    assert "no optimizer state" in refusal(capsys, "fit", *checkpoint(run, "best"))


def test_a_damaged_best_of_the_last_step_is_copied_again(tmp_path):
    lit_bert("fit", *TINY, "--trainer.max_steps", 1, *into(tmp_path))
    lit_bert("test", *checkpoint(tmp_path, "best"), "--data.test", TEST)
    best, before = tmp_path / "checkpoints/best.ckpt", metrics(tmp_path)
    whole = best.read_bytes()
    damage(best)
    lit_bert("fit", *checkpoint(tmp_path, "last"))
    assert (best.read_bytes() == whole, metrics(tmp_path)) == (True, before)


def test_with_no_model_to_rebuild_it_from_the_best_starts_again(run):
    cut_short(run / "checkpoints/best.ckpt")
    shutil.rmtree(run / "model")
    lit_bert("fit", *checkpoint(run, "last"), "--trainer.max_epochs", 3)
    for source in (run, run / "checkpoints/best.ckpt"):
        torch.testing.assert_close(load(source).state_dict(), weights(run), rtol=0, atol=0)


def test_a_damaged_checkpoint_does_not_block_the_export_of_the_model(run):
    cut_short(run / "checkpoints/best.ckpt")
    lit_bert("export", run, "--format", "hf", "--output", run / "out")
    assert load(run / "out").predict(["很好"]) == load(run).predict(["很好"])
