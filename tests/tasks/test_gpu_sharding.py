"""FSDP on one GPU, as a single rank. This has NCCL, the streams and the GPU's optimizers."""

import lightning
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.plugins import MixedPrecision

from lit_bert import FSDP2Strategy
from lit_bert.training.distributed import is_sharded
from tests.cuda.tasks import make_task
from tests.helpers import trainer, weights
from tests.long_runs.sharded import gradients
from tests.tasks.test_gpu import device  # noqa: F401 (a fixture)


class ShardingAlways(FSDP2Strategy):
    def configure_ddp(self):
        self.shard_task()


def flat(tensors):
    return torch.cat([x.flatten().cpu() for x in tensors.values()])


class Recorder(lightning.Callback):
    def on_train_start(self, trainer, task):
        self.steps, self.was_sharded = [], all(map(is_sharded, task.parameters()))
        self.start = None if self.was_sharded else flat(task.state_dict())

    def on_train_batch_end(self, trainer, task, *_):
        self.steps.append(flat(gradients(task)))  # They have been clipped by now.


@pytest.fixture
def own_process_group():
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def fit(folder, name, accelerator, strategy, steps):
    """Trains in fp16 with a loss scale that does not overflow. It resumes the folder's run."""
    scaler = torch.amp.GradScaler(accelerator, init_scale=128)
    folder.mkdir(exist_ok=True)
    last = folder / "checkpoints/last.ckpt"
    trainer(
        folder,
        accelerator=accelerator,
        devices=1,
        strategy=strategy,
        plugins=MixedPrecision("16-mixed", accelerator, scaler),
        callbacks=[seen := Recorder()],
        gradient_clip_val=0.05,
        max_steps=steps,
        val_check_interval=1,
        limit_val_batches=1,
    ).fit(
        **make_task(name, folder, dropout=0.0, lr=1e-3, warmup=0, schedule="constant"),
        ckpt_path=last if last.exists() else None,
    )
    assert seen.was_sharded == (strategy != "auto")
    return seen


@pytest.mark.usefixtures("own_process_group")
def test_a_sharded_run_trains_and_resumes_as_a_plain_one(tmp_path, monkeypatch, device):  # noqa: F811
    if device == "cpu":  # It has no kernels for fp16.
        monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    for name in ("pretrain", "nezha"):  # AdamW and LAMB.
        plain, sharded = tmp_path / f"{name}-plain", tmp_path / f"{name}-sharded"
        expected = fit(plain, name, device, "auto", 3)
        first, resumed = (fit(sharded, name, device, ShardingAlways(), steps) for steps in (2, 3))
        for ours, theirs in zip(first.steps + resumed.steps, expected.steps, strict=True):
            assert ours.norm().item() == pytest.approx(0.05, rel=1e-3)
            assert (ours - theirs).norm() < 0.02 * theirs.norm()
        ours, theirs = (flat(weights(folder)) for folder in (sharded, plain))
        assert (ours - theirs).norm() < 0.1 * (theirs - expected.start).norm()
