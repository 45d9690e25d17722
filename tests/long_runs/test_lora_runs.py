"""LoRA in a run that is resumed, and on several ranks."""

import shutil

import torch
from lightning import Callback

from tests.helpers import REVIEWS, SAMPLES, lit_bert, weights
from tests.long_runs.processes import assert_same_run, run


class CopiesTheRun(Callback):
    """Copies the run's folder as a kill after the validation at step 2 would leave it."""

    def on_train_batch_start(self, trainer, *_):
        root = trainer.default_root_dir
        if trainer.global_step == 2 and root.endswith("whole"):
            shutil.copytree(root, root.removesuffix("whole") + "resumed")


def test_resuming_is_exact_without_the_base_model(tmp_path, pretrain_run):
    whole, resumed, corpus = tmp_path / "whole", tmp_path / "resumed", SAMPLES / "corpus_val.txt"
    shutil.copytree(pretrain_run / "model", tmp_path / "base")
    lit_bert(
        *("fit", "-c", "task/pretrain", "--model.pretrained", tmp_path / "base", "--model.lora", 2),
        *("--data.train", corpus, "--data.val", corpus, "--data.batch_size", 2),
        *("--data.max_length", 64, "--trainer.max_steps", 4, "--trainer.val_check_interval", 2),
        *(f"--trainer.callbacks+={__name__}.CopiesTheRun", "--trainer.default_root_dir", whole),
    )
    shutil.rmtree(tmp_path / "base")
    lit_bert("fit", "--ckpt_path", resumed / "checkpoints/last.ckpt")
    assert_same_run(resumed, whole)
    for file in ("adapter_config.json", "adapter_model.safetensors"):
        ours, theirs = ((x / "model/adapter" / file).read_bytes() for x in (resumed, whole))
        assert ours == theirs


def test_ddp_and_fsdp_train_as_one_process_does(tmp_path, pretrain_run):
    """An embedder has no weight to train outside its blocks."""
    tasks = {"classify": REVIEWS, "embed": ("--data.train", SAMPLES / "faq_train.csv")}

    def command(task, name, batch_size, *options):
        return (
            *("fit", "-c", f"task/{task}", *options, *tasks[task], "--data.batch_size", batch_size),
            *("--model.pretrained", pretrain_run, "--model.lora", 3, "--model.dropout", 0),
            *("--model.lr", 1e-3, "--trainer.max_steps", 3),
            *("--trainer.default_root_dir", tmp_path / task / name),
        )

    parallel = [
        command(task, name, 4, "-c", f"trainer/{name}", "--trainer.devices", 2)
        for task in tasks
        for name in ("ddp", "fsdp")
    ]
    assert run(*parallel, ranks=2) == [0, 0]
    for task in tasks:
        lit_bert(*command(task, "alone", 8))
        alone = weights(tmp_path / task / "alone")
        assert alone["encoder.blocks.0.qkv.lora_b"].abs().max() > 1e-3
        for name in ("ddp", "fsdp"):
            torch.testing.assert_close(weights(tmp_path / task / name), alone, rtol=0, atol=2e-5)
            assert (tmp_path / task / name / "model/adapter").is_dir()
