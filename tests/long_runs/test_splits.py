"""The result does not depend on the number of ranks, nor on accumulation."""

import json
import os
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.loops import _TrainingEpochLoop

from tests.helpers import BASELINES, SAMPLES, SMALL, json_lines, metrics
from tests.long_runs import sabotage
from tests.long_runs.processes import fit_command, run
from tests.tasks.test_training import fit, make

FILES = {
    "pretrain": "corpus_val.txt",
    "lm": "corpus_val.txt",
    "classify": "reviews_val.tsv",
    "tag": "entities_val.txt",
    "segment": "words_val.txt",
    "relate": "relations_val.jsonl",
    "span": "questions_val.jsonl",
    "seq2seq": "titles_val.tsv",
    "rerank": "faq_val.csv",
}
RECORDER = f"--trainer.callbacks+={__name__}.Recorder"


class Recorder(lightning.Callback):
    """Records the rows of each step, and the gradients of the first step."""

    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        self.indices = batch.indices

    def on_before_backward(self, trainer, task, loss):
        with Path(trainer.default_root_dir, "rows.jsonl").open("a") as file:
            file.write(json.dumps([trainer.global_step, self.indices]) + "\n")

    def on_before_optimizer_step(self, trainer, task, optimizer):
        if trainer.is_global_zero and trainer.global_step == 0:
            grads = {name: parameter.grad for name, parameter in task.named_parameters()}
            torch.save(grads, f"{trainer.default_root_dir}/grads.pt")


def rows_by_step(folder):
    steps = {}
    for step, indices in json_lines(folder / "rows.jsonl"):
        steps[step] = sorted([*steps.get(step, []), *indices])
    return steps


def odd_file(folder, task):
    """Writes nine examples. With batches of eight, one rank has no rows in the last batch."""
    separator = "\n\n" if task in ("pretrain", "lm", "tag") else "\n"
    records = (SAMPLES / FILES[task]).read_text("utf-8").split(separator)
    path = folder / FILES[task]
    header_lines = 1 if path.suffix in (".tsv", ".csv") else 0
    path.write_text(separator.join(records[: header_lines + 9]), "utf-8")
    return path


def assert_same_records(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same_records(*pair)
    else:
        assert ours == pytest.approx(theirs, abs=1e-5)


def test_objectives_that_draw_samples_are_the_same_on_two_ranks(tmp_path, subtests):
    file, variants = odd_file(tmp_path, "pretrain"), ("electra", *BASELINES)

    def command(variant, ranks):
        return (
            *("fit", "-c", "task/pretrain", "-c", f"variant/{variant}", *SMALL, RECORDER),
            *("--data.train", file, "--data.val", file, "--data.batch_size", 8 // ranks),
            *("--data.max_length", 64, "--model.dropout", 0, "--trainer.max_steps", 2),
            *("--optimizer", "SGD", "--trainer.default_root_dir", tmp_path / f"{variant}{ranks}"),
        )

    for ranks in (1, 2):
        assert run(*(command(variant, ranks) for variant in variants), ranks=ranks) == [0] * ranks
    for variant in variants:
        with subtests.test(variant):
            one, two = tmp_path / f"{variant}1", tmp_path / f"{variant}2"
            grads = [torch.load(folder / "grads.pt") for folder in (two, one)]
            torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-5)
            assert metrics(two) == pytest.approx(metrics(one), rel=1e-5)


@pytest.mark.parametrize("task", FILES)
def test_one_process_two_ranks_and_accumulation(tmp_path, task):
    file, texts = odd_file(tmp_path, task), tmp_path / "texts.txt"
    texts.write_text("".join(f"{'房间很' * n}[MASK]干净\n" for n in range(9)), "utf-8")
    inputs = file if task in ("span", "rerank") else texts

    def commands(name, rows, *options):
        folder = ("--trainer.default_root_dir", tmp_path / name, "--data.batch_size", rows)
        # The weights are large, so that rounding cannot change which label wins.
        model = ("-c", f"task/{task}", *SMALL, "--model.architecture.init_std", 0.3)
        data = ("--data.train", file, "--data.val_share", 0, "--model.dropout", 0, RECORDER)
        source = ("--ckpt_path", tmp_path / "one/checkpoints/last.ckpt", *folder)
        return (
            ("fit", *model, *data, *folder, "--trainer.max_epochs", 1, *options),
            ("test", *source, "--data.test", file),
            (
                "predict",
                *source,
                "--data.predict",
                inputs,
                "--output",
                tmp_path / name / "out.jsonl",
            ),
        )

    accumulating = commands("accumulated", 4, "--trainer.accumulate_grad_batches", 2)
    assert run(*commands("one", 8), *accumulating) == [0]
    assert run(*commands("two", 4), ranks=2) == [0, 0]
    one = tmp_path / "one"
    assert metrics(one)["test/examples"] == len(json_lines(one / "out.jsonl")) == 9
    for other in (tmp_path / "two", tmp_path / "accumulated"):
        assert rows_by_step(other) == rows_by_step(one)
        grads = [torch.load(folder / "grads.pt") for folder in (other, one)]
        torch.testing.assert_close(*grads, rtol=0, atol=1e-5)
        assert metrics(other) == pytest.approx(metrics(one), rel=1e-5)
        assert_same_records(json_lines(other / "out.jsonl"), json_lines(one / "out.jsonl"))


def first_moments(folder):
    checkpoint = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)
    return [state["exp_avg"] for state in checkpoint["optimizer_states"][0]["state"].values()]


@pytest.mark.parametrize("task", ["classify", "pretrain"])
def test_two_ranks_that_also_accumulate_and_validate(tmp_path, task):
    file = odd_file(tmp_path, task)

    def command(name, *options):
        return (
            *("fit", "-c", f"task/{task}", *SMALL, "--data.train", file, "--data.val", file),
            *("--model.dropout", 0, "--model.lr", 1e-4, "--trainer.gradient_clip_val", 0),
            *("--trainer.max_epochs", 2, "--trainer.default_root_dir", tmp_path / name, *options),
        )

    assert run(command("one", "--data.batch_size", 8)) == [0]
    accumulating = ("--data.batch_size", 2, "--trainer.accumulate_grad_batches", 2)
    assert run(command("two", *accumulating), ranks=2) == [0, 0]
    one, two = tmp_path / "one", tmp_path / "two"
    # Clipping and Adam's update would both hide a gradient of the wrong scale. The moments show it.
    torch.testing.assert_close(first_moments(two), first_moments(one), rtol=0, atol=1e-6)
    assert metrics(two) == pytest.approx(metrics(one), rel=1e-5)
    assert metrics(two)["val/examples"] == 9


def test_vectors_from_two_ranks(tmp_path, pretrain_run):
    model = ("-c", "task/embed", "--model.pretrained", pretrain_run, "--data.batch_size", 4)
    for ranks in (1, 2):
        files = (
            "--data.predict",
            odd_file(tmp_path, "classify"),
            "--output",
            tmp_path / f"{ranks}.npy",
        )
        assert run(("predict", *model, *files), ranks=ranks) == [0] * ranks
    one, two = np.load(tmp_path / "1.npy"), np.load(tmp_path / "2.npy")
    assert len(one) == 9
    np.testing.assert_allclose(two, one, atol=1e-5)


@pytest.mark.parametrize("option", ["batch_size", "batch_tokens"])
def test_resuming_on_another_number_of_ranks_takes_the_same_rows(tmp_path, monkeypatch, option):
    def command(name, ranks):
        size = {"batch_size": 4, "batch_tokens": 150}[option] // ranks
        return fit_command(tmp_path / name, f"--data.{option}", size, RECORDER, sabotage.OPTION)

    assert run(command("whole", 1)) == [0]
    for ranks, step, status in ((2, 2, 143), (1, 4, 143), (2, 0, 0)):
        monkeypatch.setenv("SIGNAL", f"SIGTERM {step} 0")
        assert run(command("run", ranks), ranks=ranks) == [status] * ranks
    assert rows_by_step(tmp_path / "run") == rows_by_step(tmp_path / "whole")


def forbid_waiting_in_steps():
    """With NCCL a barrier waits for the GPU, as does Lightning's broadcast of its stop flag."""
    advance = _TrainingEpochLoop.advance

    def guarded(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("barrier", "broadcast"):
                patch.setattr(torch.distributed, name, lambda *_, **__: os._exit(9))
            advance(*arguments)

    _TrainingEpochLoop.advance = guarded


def test_a_step_has_no_barrier(tmp_path):
    assert run(fit_command(tmp_path), ranks=2, prepare=forbid_waiting_in_steps) == [0, 0]


def test_a_layout_that_the_launcher_contradicts_is_refused(tmp_path, capsys):
    assert run(fit_command(tmp_path, "--trainer.devices", 3), ranks=2) == [2, 2]
    assert "--trainer.devices is 3, but the job was started with 2" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["pretrain", "classify"])
def test_activation_checkpointing_changes_no_gradient(tmp_path, name):
    grads, kept = [], []
    for wanted in (False, True):
        parts, sizes = make(name, checkpoint_activations=wanted), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, sizes=sizes: sizes.append(x.numel()) or x, lambda x: x
        ):
            grads.append(fit(tmp_path / str(wanted), parts, max_steps=2).grads)
        kept.append(sum(sizes))
    torch.testing.assert_close(*grads, rtol=0, atol=0)
    assert kept[1] < kept[0] * 0.6


def test_one_slurm_task_starts_its_own_ranks(tmp_path, monkeypatch, capsys):
    for name, value in {"NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert run(fit_command(tmp_path, "--trainer.strategy", "ddp_fork", "--trainer.devices", 2)) == [
        0
    ]
    assert metrics(tmp_path)["train/steps"] == 10


def test_validation_by_time_is_for_one_device(tmp_path, capsys):
    timed = ("--trainer.val_check_interval", "00:00:10:00")
    assert run(fit_command(tmp_path / "one", *timed)) == [0]
    assert run(fit_command(tmp_path / "two", *timed), ranks=2) == [2, 2]
    assert "cannot be a time on several devices" in capsys.readouterr().err
