"""`FSDP2Strategy` with a plain Trainer. Each check runs in both ranks of one pair of processes."""

import copy
import pickle
from functools import partial

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import BaseFinetuning, EMAWeightAveraging, LambdaCallback
from lightning.pytorch.plugins import MixedPrecision

import lit_bert
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData
from lit_bert.training.distributed import own_shard
from tests.habits.runs import TEXTS, TRAIN, VAL, checkpoint
from tests.helpers import ARCHITECTURE, trainer, weights
from tests.long_runs.processes import run
from tests.long_runs.sharded import Gradients, OverflowingOnce, held_bytes


def fit(folder, task=None, strategy=None, reading=None, **options):
    lightning.seed_everything(1, verbose=False)
    task = task or Classify(architecture=ARCHITECTURE)
    settings = {"devices": 2, "max_epochs": 1, "num_sanity_val_steps": 0, **options}
    fitter = trainer(folder, strategy=strategy or lit_bert.FSDP2Strategy(), **settings)
    fitter.fit(
        task, ClassifyData(train=TRAIN, val=VAL, test=VAL, **(reading or {"batch_size": 16}))
    )
    return task


def assert_same_as_ddp(folder, make_task, make_options):
    for name, strategy in (("ddp", "ddp_find_unused_parameters_true"), ("fsdp", None)):
        fit(folder / name, make_task(architecture=ARCHITECTURE), strategy, **make_options())
    torch.testing.assert_close(weights(folder / "fsdp"), weights(folder / "ddp"), rtol=0, atol=1e-6)


def check_the_task_is_ordinary_afterwards(folder):
    task = fit(folder, callbacks=[Gradients()], enable_model_summary=True)
    fitter, data = task.trainer, task.trainer.datamodule
    torch.testing.assert_close(task.state_dict(), weights(folder), rtol=0, atol=0)
    assert task.predict(TEXTS) == lit_bert.load(folder).predict(TEXTS)
    for encoder in (copy.deepcopy(task.encoder), pickle.loads(pickle.dumps(task.encoder))):
        assert encoder.blocks[0].forward.__self__ is encoder.blocks[0]
    fitter.save_checkpoint(folder / "checkpoints/later.ckpt")
    states = [checkpoint(folder, x)["optimizer_states"][0]["state"] for x in ("later", "last")]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    (scores,) = fitter.test(task, data, ckpt_path="best", verbose=False)
    assert scores["test/loss"] == pytest.approx(fit_scores(folder)["val/loss"])
    # The run has ended, so it is sharded and made whole with no step in between.
    fitter.fit(task, data, ckpt_path=folder / "checkpoints/last.ckpt")
    torch.testing.assert_close(task.state_dict(), weights(folder), rtol=0, atol=0)
    before = copy.deepcopy(task.state_dict())
    fit(folder / "again", task, callbacks=[Gradients()])
    assert not any(torch.equal(x, before[name]) for name, x in task.state_dict().items())


def fit_scores(folder):
    (state,) = checkpoint(folder)["callbacks"].values()
    return state["best_scores"]


def check_each_rank_holds_half(folder):
    held = []
    note = LambdaCallback(on_train_batch_end=lambda x, *_: held.append(held_bytes(x)))
    task = fit(folder, callbacks=[note], val_check_interval=1)
    whole = 16 * sum(x.numel() for x in task.parameters())
    assert held == pytest.approx([whole / 2] * 2, rel=0.01)


def check_bf16(folder):
    assert_same_as_ddp(folder, Classify, lambda: {"precision": "bf16-mixed"})


def check_all_ranks_skip_a_step_that_overflows_in_one_shard(folder):
    scalers = []

    def options():
        scalers.append(torch.amp.GradScaler("cpu", init_scale=1024))
        return {"plugins": MixedPrecision("16-mixed", "cpu", scalers[-1])}

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIT_BERT_BACKEND", "reference")  # The CPU has no kernels for fp16.
        assert_same_as_ddp(folder, OverflowingOnce, options)
    assert [scaler.get_scale() for scaler in scalers] == [512, 512]


def check_ranks_with_different_numbers_of_windows(folder):
    """Under DDP the ranks would each cut their windows into their own number of passes."""
    reading = {"long_texts": "windows", "max_length": 8, "batch_size": 1}
    options = {"reading": reading, "limit_train_batches": 3, "limit_val_batches": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lit_bert.training.windows._FEWEST_TOKENS", 1)
        assert_same_as_ddp(folder, partial(Classify, dropout=0), lambda: options)


class Unfreeze(BaseFinetuning):
    def freeze_before_training(self, task):
        self.first = copy.deepcopy(task.encoder)
        self.freeze(task.encoder)

    def finetune_function(self, task, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(task.encoder, optimizer, lr=1e-3)


def check_layers_that_are_unfrozen_later_learn(folder):
    task = fit(folder, callbacks=[unfreeze := Unfreeze()], max_epochs=2)
    assert not any(map(torch.equal, task.encoder.parameters(), unfreeze.first.parameters()))


def check_validation_hooks_may_run_and_change_the_model(folder):
    def shrink(trainer, task):
        if trainer.is_global_zero:
            task.predict(TEXTS)
        task.encoder.blocks[0].qkv.weight.data.mul_(0.5)

    hook = LambdaCallback(on_validation_start=shrink)
    assert_same_as_ddp(folder, Classify, lambda: {"callbacks": [hook], "val_check_interval": 1})


def check_no_rank_saves_when_one_shard_has_diverged(folder):
    def spoil(trainer, task):
        if trainer.global_rank == 1:
            own_shard(task.encoder.embeddings.tokens.detach())[-1] = torch.nan

    with pytest.raises(UserError, match="training diverged"):
        fit(folder, callbacks=[LambdaCallback(on_train_epoch_end=spoil)], limit_val_batches=0)
    assert not (folder / "checkpoints/last.ckpt").exists()


class Scalar(Classify):
    def build(self):
        super().build()
        self.temperature = torch.nn.Parameter(torch.tensor(1.0))


class Manual(Classify):
    automatic_optimization = False


class KeptWeights(Classify):
    def setup(self, stage):
        self.kept = list(self.parameters())

    def configure_optimizers(self):
        return torch.optim.SGD(self.kept)


def check_refusals(folder):
    predicting = LambdaCallback(on_train_start=lambda _, task: task.predict(TEXTS))
    cases = {
        "EMAWeightAveraging needs whole weights": (Classify, [EMAWeightAveraging()]),
        "Adafactor needs whole weights": (partial(Classify, optimizer=torch.optim.Adafactor), []),
        "cannot shard the scalar temperature": (Scalar, []),
        "does not support manual optimization": (Manual, []),
        "not one of the shards": (KeptWeights, []),
        "the weights are sharded between steps": (Classify, [predicting]),
    }
    for number, (message, (make_task, callbacks)) in enumerate(cases.items()):
        with pytest.raises(UserError, match=message):
            fit(folder / str(number), make_task(architecture=ARCHITECTURE), callbacks=callbacks)


def run_checks(folder):
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check(folder / name)


def test_with_a_plain_trainer(tmp_path):
    assert run(ranks=2, prepare=partial(run_checks, tmp_path)) == [0, 0]
