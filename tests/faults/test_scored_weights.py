"""The scores of other weights never pass for those of the model that is shipped."""

import json

import pytest

from tests.faults.runs import TEST, checkpoint, copy_of_run, into
from tests.helpers import lit_bert, metrics

NOTE = "scores are of other weights"


@pytest.fixture
def run(tmp_path_factory):
    return copy_of_run(tmp_path_factory)


def loss_of(run, name):
    lit_bert("test", *checkpoint(run, name), "--data.test", TEST)
    return f"{metrics(run)['test/loss']:.4f}"


def page(run):
    lit_bert("report", run)
    return (run / "report.html").read_text("utf-8")


def test_the_card_has_the_scores_of_the_exported_weights(run):
    best, last = loss_of(run, "best"), loss_of(run, "last")
    lit_bert("export", run, "--format", "hf", "--output", run / "out")
    card = (run / "out/README.md").read_text("utf-8")
    assert best in card and last not in card


def test_the_report_says_so_until_the_model_is_scored_again(run):
    before = metrics(run)
    lit_bert("validate", *checkpoint(run, "last"))
    assert NOTE in page(run)
    assert json.loads((run / "model_metrics.json").read_text()) == before != metrics(run)
    lit_bert("validate", *checkpoint(run, "best"))
    assert NOTE not in page(run) and not (run / "model_metrics.json").exists()


def test_the_weights_decide_and_not_the_files_name(run, tmp_path):
    (run / "checkpoints/last.ckpt").rename(tmp_path / "best.ckpt")
    lit_bert("test", "--ckpt_path", tmp_path / "best.ckpt", "--data.test", TEST, *into(run))
    assert NOTE in page(run)
    model = ("-c", "task/classify", "--model.pretrained", run)
    lit_bert("test", *model, "--data.test", TEST, *into(run))
    assert NOTE not in page(run)


def test_a_run_that_resumes_without_validation_has_no_stale_best(run):
    best = (run / "checkpoints/best.ckpt").read_bytes()
    unvalidated = ("--data.val", "null", "--trainer.limit_val_batches", 0)
    lit_bert("fit", *checkpoint(run, "last"), *unvalidated, "--trainer.max_epochs", 3)
    assert "val/loss" not in metrics(run) and not (run / "checkpoints/best.ckpt").exists()
    assert (run / "checkpoints/earlier_best.ckpt").read_bytes() == best
