import pytest
import yaml

from lit_bert.report.curves import Curves
from lit_bert.report.run import Run
from lit_bert.tasks import Classify, ClassifyData
from tests.helpers import ARCHITECTURE, SAMPLES, lit_bert, metrics, trainer
from tests.report.pages import fit, report

EVERY_STEP = ("--trainer.log_every_n_steps", 1)


def resume(run, epochs):
    lit_bert("fit", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs", epochs)


def test_csv_has_each_step_once_over_resumptions(tmp_path):
    fit(tmp_path, *EVERY_STEP, "--model.lr", 1e-3)
    resume(tmp_path, 2)
    resume(tmp_path, 3)
    curves = Curves.read(tmp_path)
    assert sorted(curves.series["train/loss"]) == list(range(1, 13))
    assert (sorted(curves.series["val/loss"]), curves.resumed_at) == ([4, 8, 12], [4, 8])
    options = yaml.safe_load((tmp_path / "logs/version_0/hparams.yaml").read_text())
    assert (options["model"]["lr"], options["data"]["batch_size"]) == (1e-3, 16)


def test_lightnings_default_logger_from_python_and_a_later_validation(tmp_path):
    task, own = Classify(architecture=ARCHITECTURE), trainer(tmp_path, logger=True, max_epochs=1)
    data = ClassifyData(train=SAMPLES / "reviews_val.tsv", val=SAMPLES / "reviews_test.tsv")
    own.fit(task, data)
    own.validate(task, data, verbose=False)
    run = Run.open(tmp_path)
    assert (list(run.curves.series["val/loss"]), run.scored_step, run.is_finished) == ([4], 4, True)


def test_tensorboard_gets_all_and_the_run_keeps_its_curves(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logger = (
        *("--trainer.logger", "TensorBoardLogger", "--trainer.logger.save_dir", tmp_path),
        *("--trainer.logger.name", "board", "--trainer.logger.version", "one"),
    )
    run = fit(tmp_path / "run", *EVERY_STEP, *logger)
    resume(run, 2)
    test = ("--data.test", SAMPLES / "reviews_test.tsv")
    lit_bert("test", "--ckpt_path", run / "checkpoints/best.ckpt", *test, *logger)

    events = reading.EventAccumulator(str(tmp_path / "board/one")).Reload()
    for name, series in Curves.read(run).series.items():
        assert {e.step + 1: e.value for e in events.Scalars(name)} == pytest.approx(series)
    assert [event.step for event in events.Scalars("train/lr")] == list(range(8))
    assert events.Scalars("test/loss")[0].value == pytest.approx(metrics(run)["test/loss"])
    assert yaml.safe_load((tmp_path / "board/one/hparams.yaml").read_text())["task"] == "classify"
    assert "Loss" in report(run).charts
