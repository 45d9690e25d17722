"""Kills, full disks, second writers and losses that are not finite."""

import os
import random
import resource
import shutil
import signal
import sys
import threading
from functools import partial

import lightning
import pytest
import torch

from lit_bert import load, storage
from lit_bert.errors import UserError
from lit_bert.runs import interruptions
from lit_bert.runs.best import BestScore
from lit_bert.runs.files import lock_run_folder
from lit_bert.runs.folder import RunFolder
from tests.helpers import lit_bert, metrics, trainer, weights
from tests.long_runs.processes import assert_same_run, fit_command, run
from tests.tasks.test_training import fit, make

EVERY_STEP = ("--model.checkpoint_minutes", 1e-9, "--data.batch_size", 6)


def at_file_operation(folder, number, action):
    """Calls `action` before the numbered open, rename or removal in the folder, or before each."""
    seen = []

    def hook(event, arguments):
        if event in ("open", "os.rename", "os.remove") and str(arguments[0]).startswith(
            str(folder)
        ):
            seen.append(event)
            if len(seen) == number or number is None:
                action()

    sys.addaudithook(hook)


def die_after(seconds):
    die = partial(os.kill, os.getpid(), signal.SIGKILL)
    threading.Timer(seconds, die).start() if seconds else die()


def add_dot(path):
    with path.open("a") as file:
        file.write(".")


def test_twenty_kills(tmp_path):
    whole, count = tmp_path / "whole", tmp_path / "operations"
    counting = partial(at_file_operation, whole, None, partial(add_dot, count))
    assert run(fit_command(whole, *EVERY_STEP), prepare=counting) == [0]
    operations, draws, in_a_save = count.stat().st_size, random.Random(0), 0
    for trial in range(20):
        # Kill once in each twentieth of the run, at a file operation or some milliseconds later.
        number = int((trial + draws.random()) / 20 * operations) + 1
        delay = draws.uniform(0, 0.02) if trial % 2 and trial < 14 else 0
        folder = tmp_path / str(trial)
        killing = partial(at_file_operation, folder, number, partial(die_after, delay))
        assert run(fit_command(folder, *EVERY_STEP), prepare=killing) == [-signal.SIGKILL]
        in_a_save += any(folder.rglob(".*.partial"))
        if (folder / "model").exists():
            assert load(folder).predict(["房间很[MASK]净"])
        assert run(fit_command(folder, *EVERY_STEP)) == [0]
        assert_same_run(folder, whole)
    assert in_a_save >= 5


class Killed(BaseException):
    pass


@pytest.mark.parametrize("validate", [True, False])
def test_a_kill_after_the_last_checkpoint_is_made_good(tmp_path, monkeypatch, validate):
    def parts():
        made = make(validate=validate, lr=5e-3)
        made["datamodule"].val_share = 0.0
        made["datamodule"].hparams["val_share"] = 0.0
        return made

    def die(*_):
        raise Killed

    fit(tmp_path / "whole", parts(), max_epochs=1)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(RunFolder, "_save_model", die)
        fit(tmp_path / "run", parts(), max_epochs=1)
    assert not fit(
        tmp_path / "run", parts(), tmp_path / "run/checkpoints/last.ckpt", max_epochs=1
    ).rows
    assert metrics(tmp_path / "run") == metrics(tmp_path / "whole")
    ours, theirs = (load(tmp_path / name).state_dict() for name in ("run", "whole"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert (tmp_path / "run/checkpoints/best.ckpt").exists() == validate


def test_going_back_to_an_earlier_checkpoint_keeps_the_best(tmp_path):
    fit(tmp_path, make(lr=5e-3), saving=True, max_epochs=4)
    best, scores = weights(tmp_path, "best"), metrics(tmp_path)
    fit(tmp_path, make(lr=0.0), tmp_path / "1.ckpt", max_epochs=2)
    torch.testing.assert_close(weights(tmp_path, "best"), best, rtol=0, atol=0)
    assert metrics(tmp_path)["val/loss"] == scores["val/loss"]


def limit_files_to(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_full_disk_leaves_the_earlier_files(tmp_path, capsys):
    assert run(fit_command(tmp_path)) == [0]
    files = [*tmp_path.glob("checkpoints/*"), *tmp_path.glob("model/*"), tmp_path / "metrics.json"]
    before, longer = [file.read_bytes() for file in files], ("--trainer.max_epochs", 5)
    assert run(fit_command(tmp_path, *longer), prepare=partial(limit_files_to, 100_000)) == [2]
    assert "last.ckpt: File too large; what it held before is intact" in capsys.readouterr().err
    assert [file.read_bytes() for file in files] == before
    assert not any(tmp_path.rglob(".*"))
    assert run(fit_command(tmp_path, *longer)) == [0]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_is_replaced_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(storage, "_RENAME_EXCHANGE", 2**20)  # The system refuses this flag.
    for name in ("old", "new"):
        with storage.replacing(tmp_path / "model") as draft:
            draft.mkdir()
            (draft / name).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "new"]


def test_a_second_fit_cannot_write_beside_the_first(tmp_path, capsys):
    with lock_run_folder(tmp_path):
        assert run(fit_command(tmp_path)) == [2]
    assert "another fit is writing" in capsys.readouterr().err
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


class Poison(lightning.Callback):
    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        if trainer.global_step == 2:
            task.pooler.register_forward_hook(lambda _, __, out: out * torch.nan)


def test_a_loss_that_is_not_finite_stops_the_run_at_once(tmp_path):
    with pytest.raises(UserError, match="the loss is nan at step 3"):
        trainer(tmp_path, callbacks=[Poison()], max_epochs=1).fit(
            **make(batch_size=1, checkpoint_minutes=1e-9)
        )
    assert torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 2
    assert all(weight.isfinite().all() for weight in weights(tmp_path).values())


@pytest.mark.parametrize(("minutes", "steps"), [(30, [3, 6, 9, 10]), (0, [10])])
def test_checkpoints_by_time(tmp_path, monkeypatch, minutes, steps):
    parts, saved, save = make(batch_size=1, checkpoint_minutes=minutes), [], RunFolder.save_last
    clock = type("Clock", (), {"monotonic": lambda: parts["model"].global_step * 11 * 60})
    monkeypatch.setattr(interruptions, "time", clock)
    monkeypatch.setattr(sys.modules[RunFolder.__module__], "time", clock)
    monkeypatch.setattr(
        RunFolder, "save_last", lambda *x: saved.append(x[1].global_step) or save(*x)
    )
    fit(tmp_path, parts, max_epochs=1)
    assert saved == steps


def test_last_and_best_name_a_runs_checkpoints(tmp_path, capsys, classify_run):
    shutil.copytree(classify_run, tmp_path / "run")
    (tmp_path / "own.yaml").write_text(f"trainer: {{default_root_dir: {tmp_path / 'run'}}}")
    lit_bert("validate", "-c", tmp_path / "own.yaml", "--ckpt_path", "best")
    assert metrics(tmp_path / "run") == pytest.approx(metrics(classify_run))
    for options, message in (
        (["fit", "--ckpt_path", "last"], "needs the run's folder"),
        (["test", "--ckpt_path", "last", "--trainer.default_root_dir", tmp_path], "no checkpoint"),
    ):
        with pytest.raises(SystemExit):
            lit_bert(*options)
        assert message in capsys.readouterr().err


def test_the_same_weights_try_the_patience_once():
    best = BestScore()
    noted = [best.update(step, 0.5, {}, ties_win=False) for step in (0, 0, 1, 1, 2)]
    assert (noted, best.since_best) == ([True, False, False, False, False], 2)


def test_a_spawned_ranks_full_disk_is_one_line(tmp_path, capsys):
    command = fit_command(tmp_path, "--trainer.strategy", "ddp_fork", "--trainer.devices", 1)
    assert run(command, prepare=partial(limit_files_to, 100_000)) == [2]
    errors = capsys.readouterr().err
    assert "last.ckpt: File too large" in errors and "Traceback" not in errors
