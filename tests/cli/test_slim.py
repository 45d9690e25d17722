"""`lit-bert slim` removes checkpoints only where that loses nothing but the means to resume."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from lit_bert import load
from lit_bert.cli.main import main
from lit_bert.errors import UserError
from lit_bert.runs.files import lock_run_folder
from tests.helpers import SAMPLES, lit_bert, metrics

TEST = SAMPLES / "reviews_test.tsv"


@pytest.fixture
def run(tmp_path, classify_run):
    return shutil.copytree(classify_run, tmp_path / "run")


def files(run):
    return {str(x.relative_to(run)): x.read_bytes() for x in run.rglob("*") if x.is_file()}


def slim(*options):
    main(["slim", *map(str, options)])


def refusal(capsys, command, *options):
    with pytest.raises(SystemExit):
        command(*options)
    return capsys.readouterr().err


def test_only_the_two_checkpoints_go_and_the_model_still_works(run, capsys):
    for name in ("checkpoints/earlier_best.ckpt", "checkpoints/mine.ckpt", "notes.txt"):
        (run / name).write_text("mine")
    before, answers = files(run), load(run / "checkpoints/best.ckpt").predict(["很好"])
    slim(run, "--dry_run")
    assert files(run) == before and "Would remove" in capsys.readouterr().err
    slim(run)
    said = capsys.readouterr().err
    assert "cannot be resumed" in said and "earlier_best.ckpt stays too" in said
    for name in ("best", "last"):
        assert f"Removing {run}/checkpoints/{name}.ckpt" in said
        del before[f"checkpoints/{name}.ckpt"]
    after = files(run)
    assert b"cannot be resumed" in after.pop("checkpoints/REMOVED.txt") and after == before
    slim(run)
    assert "no checkpoints to remove" in capsys.readouterr().err

    assert load(run).predict(["很好"]) == answers
    as_folder = ["-c", "task/classify", "--trainer.default_root_dir", run]
    lit_bert("test", *as_folder, "--model.pretrained", run, "--data.test", TEST)
    assert {"test/accuracy", "val/accuracy"} <= metrics(run).keys()
    lit_bert("report", run)
    lit_bert("export", run, "--format", "hf")
    assert "val/accuracy" in (run / "export-hf/README.md").read_text("utf-8")

    best = run / "checkpoints/best.ckpt"
    for command in (
        ("test", "--ckpt_path", best, "--data.test", TEST),
        ("fit", *as_folder, "--data.train", TEST, "--ckpt_path", "last"),
        ("export", run, "--ckpt_path", "best"),
    ):
        assert "lit-bert slim has removed" in refusal(capsys, lit_bert, *command)
    again = refusal(capsys, lit_bert, "fit", *as_folder, "--data.train", TEST)
    assert "already holds model" in again and "resume" not in again.partition("already")[2]
    for opening in (load, type(load(run)).load_from_checkpoint):
        with pytest.raises(UserError, match="lit-bert slim has removed"):
            opening(best)


def change_a_weight(run):
    weights = load_file(path := run / "model/model.safetensors")
    save_file({**weights, "classifier.bias": weights["classifier.bias"] + 0.01}, path)


def swap_the_labels(run):
    config = json.loads((path := run / "model/config.json").read_text())
    path.write_text(json.dumps(config | {"id2label": {0: "positive", 1: "negative"}}))


def stop_early(run):
    (run / "metrics.json").write_text("{}")


def stop_before_saving_the_best(run):
    last = torch.load(path := run / "checkpoints/last.ckpt")
    last["callbacks"]["RunFolder"]["best_step"] = last["global_step"] = 1000
    torch.save(last, path)
    (run / "metrics.json").write_text('{"train/steps": 1000}')


def remove_the_tokenizer(run):
    for path in (run / "model").iterdir():
        if path.name not in ("config.json", "model.safetensors"):
            path.unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (change_a_weight, "does not have the weights of"),
        (lambda run: shutil.rmtree(run / "model"), "does not have the weights of"),
        (lambda run: (run / "model/model.safetensors").write_text("cut"), "not have the weights"),
        (remove_the_tokenizer, "has usable weights"),
        (swap_the_labels, "other labels or tokens"),
        (lambda run: (run / "checkpoints/best.ckpt").write_text("cut"), "is damaged"),
        (stop_early, "before its end"),
        (stop_before_saving_the_best, "last.ckpt has the best weights"),
    ],
)
def test_nothing_goes_unless_the_model_is_safe(run, capsys, spoil, message):
    spoil(run)
    before = files(run)
    assert message in refusal(capsys, slim, run)
    assert files(run) == before


def test_a_run_in_progress_is_refused_and_a_stopped_one_needs_a_flag(run, capsys):
    stop_early(run)
    with lock_run_folder(run):
        assert "a fit is still writing" in refusal(capsys, slim, run, "--unfinished")
    for place in (run / "model", run.parent):
        assert f"try {run}\n" in refusal(capsys, slim, place)
    slim(run, "--unfinished")
    assert not list(run.rglob("*.ckpt"))
