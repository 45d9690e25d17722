"""Locks keep writers apart, but block neither a run's helpers nor the successor of a killed one."""

import errno
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import lightning
import pytest

from lit_bert import storage
from lit_bert.errors import ResourceError
from lit_bert.runs.results import add_metrics
from lit_bert.tasks import Classify, ClassifyData
from tests.faults.runs import TEST, checkpoint, copy_of_run, hidden_files, tied_validation
from tests.helpers import ARCHITECTURE, lit_bert, metrics, trainer


def test_a_test_beside_a_fit_stores_its_scores(tmp_path_factory):
    run = copy_of_run(tmp_path_factory)

    class Tester(lightning.Callback):
        def on_train_start(self, *_):
            lit_bert("test", *checkpoint(run, "best"), "--data.test", TEST)

    task = Classify(architecture=ARCHITECTURE)
    data = ClassifyData(train=TEST, val=tied_validation(tmp_path_factory.getbasetemp()))
    resumed = trainer(run, callbacks=[Tester()], max_epochs=3)
    resumed.fit(task, data, ckpt_path=run / "checkpoints/last.ckpt")
    assert (metrics(run)["test/examples"], metrics(run)["train/steps"]) == (60, resumed.global_step)


def test_writers_of_metrics_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: add_metrics(tmp_path, {str(number): number}), range(12)))
    assert metrics(tmp_path) == {str(number): number for number in range(12)}
    assert not hidden_files(tmp_path)


def test_the_next_writer_clears_what_a_killed_one_left(tmp_path):
    with storage.replacing(tmp_path / "first/out") as outer, storage.replacing(outer) as inner:
        inner.write_text("half")
        shutil.copytree(tmp_path / "first", tmp_path / "killed")  # A kill would leave this.
    assert hidden_files(tmp_path / "killed")
    storage.write_json(tmp_path / "killed/out", "whole")
    assert [path.name for path in (tmp_path / "killed").iterdir()] == ["out"]


def test_a_reservation_lets_in_only_its_own_writer(tmp_path):
    with storage.reserving(tmp_path / "out"):
        storage.write_json(tmp_path / "out", 1)
        (tmp_path / "link").symlink_to("out")
        with pytest.raises(ResourceError, match="link"), storage.reserving(tmp_path / "link"):
            pass


def test_without_locks_each_writer_still_gives_a_whole_result(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with storage.replacing(tmp_path / "out") as first:
        first.mkdir()
        (first / "weights").write_text("first")
        with storage.replacing(tmp_path / "out") as second:
            second.mkdir()
            (second / "labels").write_text("second")
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "weights"]
