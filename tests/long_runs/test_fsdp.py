"""Sharded ranks train as one process does, and their checkpoints are the usual ones."""

import pytest
import torch
from lightning.pytorch.strategies import ModelParallelStrategy, StrategyRegistry
from safetensors.torch import load_file
from torch.nn.utils import get_total_norm

import lit_bert as package
from lit_bert.errors import UserError
from lit_bert.training.trainer_checks import check_strategy
from tests.habits.runs import TEXTS, USERS_CODE, checkpoint
from tests.helpers import SMALL, lit_bert, metrics, trainer, weights
from tests.long_runs import sabotage
from tests.long_runs.processes import assert_same_run, fit_command, run
from tests.long_runs.test_splits import assert_same_records, odd_file
from tests.tasks.test_training import make

FSDP = ("-c", "trainer/fsdp")
HELPERS = "tests.long_runs.sharded"
LAMB = ("--pretraining.optimizer.name", "lamb")
RECOMPUTING = ("--model.checkpoint_activations", "true")
DEEPER = ("--model.architecture.layers", 3)
CLIP = 0.05

# Each case has the task whose sample it reads, and its options.
CASES = {
    "adamw": ("pretrain", "--model.lr", 1e-4),
    "lamb": ("pretrain", *LAMB, "--model.lr", 1e-3),
    "electra": ("pretrain", "-c", "variant/electra", "--optimizer", "SGD"),
    "elmo": ("pretrain", "-c", "variant/elmo", "--optimizer", "SGD", *RECOMPUTING),
    "albert": ("classify", "-c", "variant/albert", *RECOMPUTING),
    "deberta": ("tag", "-c", "variant/deberta", "--model.architecture.convolution=3", *RECOMPUTING),
    "lm": ("lm", "-c", "variant/gpt2_ml", *RECOMPUTING),
    "seq2seq": ("seq2seq", "-c", "variant/gpt2", "--model.generation.max_new_tokens", 5),
    "classify": ("classify", "-c", "head/mix", "--trainer.accumulate_grad_batches", 2),
    "tag": ("tag", "-c", "head/crf"),
    "relate": ("relate", "--optimizer", "SGD"),
    "segment": ("segment", *DEEPER, "--model.freeze", 1, "--model.layers", 2),
    # The gradient of this head's bias is 0 but for rounding, which Adam would blow up to a step.
    "span": ("span", "--trainer.gradient_clip_algorithm", "value", "--optimizer", "SGD"),
    "custom": ("tag", "--task", f"{USERS_CODE}:Tagger", "--optimizer", f"{HELPERS}.Normalized"),
    "awkward": ("classify", "--task", f"{HELPERS}:Awkward", *DEEPER),
}


def command(folder, case, ranks):
    """Nine examples, so that one rank has no rows in the last step and in the last validation."""
    task, *options = CASES[case]
    file = odd_file(folder, task)
    return (
        *("fit", "-c", f"task/{task}", *SMALL, "--model.dropout", 0, *options),
        *("--model.architecture.init_std", 0.1),  # The gradients are then far above the clip.
        *("--data.train", file, "--data.val", file, "--data.batch_size", 4 // ranks),
        *("--data.max_length", 64, "--trainer.max_epochs", 1, "--trainer.val_check_interval", 2),
        *("--trainer.gradient_clip_val", CLIP, "--trainer.num_sanity_val_steps", 1),
        f"--trainer.callbacks+={HELPERS}.Gradients",
        *("--trainer.default_root_dir", folder / case / str(ranks), *(FSDP if ranks > 1 else ())),
    )


def assert_close(ours, theirs, atol):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=atol)


def norms(steps):
    return [float(get_total_norm(x.values())) for step in steps for x in step.values()]


def assert_close_checkpoints(ours, theirs):
    assert_close(ours["state_dict"], theirs["state_dict"], 1e-6)
    assert_close(ours["optimizer_states"][0]["state"], theirs["optimizer_states"][0]["state"], 1e-6)


def test_every_task_trains_as_in_one_process(tmp_path, subtests):
    """All cases run in one pair of processes, which is far cheaper than a pair for each."""
    for ranks in (2, 1):
        assert run(*(command(tmp_path, case, ranks) for case in CASES), ranks=ranks) == [0] * ranks
    for case in CASES:
        with subtests.test(case):
            one, two = tmp_path / case / "1", tmp_path / case / "2"
            ours, theirs = (torch.load(folder / "gradients.pt") for folder in (two, one))
            assert_close(ours, theirs, 1e-5)
            assert norms(ours) == pytest.approx(norms(theirs), rel=1e-5)
            raw, clipped, *_ = norms(ours)
            assert clipped < raw
            assert metrics(two) == pytest.approx(metrics(one), rel=1e-5)
            for name in ("last", "best"):
                assert_close_checkpoints(checkpoint(two, name), checkpoint(one, name))
            assert_close(*(load_file(x / "model/model.safetensors") for x in (two, one)), 1e-6)
    check_the_checkpoint_serves_one_process(tmp_path)


def check_the_checkpoint_serves_one_process(runs):
    file = odd_file(runs, "classify")
    one, two = runs / "classify/1", runs / "classify/2"
    source = ("--ckpt_path", two / "checkpoints/best.ckpt")
    lit_bert("test", *source, "--data.test", file)
    assert metrics(two)["test/loss"] == pytest.approx(metrics(one)["val/loss"], rel=1e-5)
    lit_bert("export", *source, "--format", "hf", "--output", runs / "exported")
    for model in (source[1], runs / "exported"):
        assert_same_records(package.load(model).predict(TEXTS), package.load(one).predict(TEXTS))


@pytest.mark.parametrize("options", [(), LAMB], ids=["adamw", "lamb"])
def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, options):
    """The signal goes to the second rank, and the first rank's timer asks for saves too."""
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    options = (*FSDP, *options, "--trainer.gradient_clip_val", CLIP, "--trainer.max_steps", 6)
    monkeypatch.setenv("SIGNAL", "SIGTERM 3 1")
    stopping = fit_command(stopped, *options, sabotage.OPTION, "--model.checkpoint_minutes", 1e-9)
    assert run(fit_command(whole, *options), stopping, ranks=2) == [143, 143]
    assert checkpoint(stopped)["global_step"] == 3
    resuming = ("fit", "--ckpt_path", stopped / "checkpoints/last.ckpt")
    assert run((*resuming, "--model.checkpoint_minutes", 30), ranks=2) == [0, 0]
    assert "FSDP2Strategy" in (stopped / "config.yaml").read_text()
    assert_same_run(stopped, whole)


def test_a_run_moves_between_strategies_and_numbers_of_ranks(tmp_path):
    """With three ranks the shards are uneven, and some are empty."""

    def leg(name, ranks, steps, *options):
        settings = (*LAMB, "--model.dropout", 0, "--model.lr", 1e-3, "--model.warmup", 0)
        limits = ("--data.batch_size", 6 // ranks, "--trainer.max_steps", steps)
        constant = ("--model.schedule", "constant", "--trainer.max_epochs", 9)
        return fit_command(tmp_path / name, *settings, *limits, *constant, *options)

    assert run(leg("moved", 1, 1, *FSDP)) == [0]
    assert run(leg("moved", 3, 3), ranks=3) == [0] * 3
    best = ("--ckpt_path", tmp_path / "moved/checkpoints/best.ckpt")
    commands = (leg("moved", 2, 4, "-c", "trainer/ddp"), leg("moved", 2, 6, *FSDP))
    assert run(*commands, ("validate", *best, *FSDP), ranks=2) == [0, 0]
    assert run(leg("moved", 1, 7, "--trainer.strategy", "auto")) == [0]
    assert run(leg("whole", 1, 7)) == [0]
    assert_close_checkpoints(checkpoint(tmp_path / "moved"), checkpoint(tmp_path / "whole"))
    assert all(type(x) is torch.Tensor for x in weights(tmp_path / "moved").values())


def test_only_sound_strategies_are_accepted(tmp_path):
    names = set(StrategyRegistry)
    unsound = {name for name in names if not name.startswith(("ddp", "single_"))}
    assert unsound >= {"fsdp", "fsdp_cpu_offload", "deepspeed", "xla"}
    for name in names - unsound:
        check_strategy(name)
    for name in unsound:
        with pytest.raises(UserError, match=f"the strategy {name} would give wrong"):
            check_strategy(name)
    with pytest.raises(UserError, match=r"ModelParallelStrategy.*lit_bert\.FSDP2Strategy"):
        trainer(tmp_path, strategy=ModelParallelStrategy(), devices=1).fit(**make())
