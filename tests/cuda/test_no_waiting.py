"""A training step never waits for the device. Here that is `meta`, which has no values to read."""

import contextlib

import lightning
import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lit_bert.cli.progress import RunProgress
from lit_bert.ops import backend
from tests.cuda.emulation import posing_as_gpu
from tests.cuda.tasks import INDEXING, TASKS, make_task
from tests.helpers import trainer

aten = torch.ops.aten


class Finished(BaseException):
    """Ends a run before it would save its weights."""


class Waits(TorchDispatchMode, lightning.Callback):
    """Counts, for each step, what would wait on a GPU. A value that is read is 1."""

    def __init__(self):
        super().__init__()
        self.by_step = [[]]

    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        if trainer.global_step == 3:
            raise Finished
        self.by_step.append([])

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, waits = kwargs or {}, self.by_step[-1]
        if op is aten._local_scalar_dense.default and args[0].is_meta:
            waits.append("a value is read")
            return 1
        if op is aten._to_copy.default and args[0].is_cpu and str(kwargs.get("device")) == "meta":
            waits += [] if kwargs.get("non_blocking") else ["a copy blocks"]
        if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_) and args[0].is_meta:
            indices = [x for x in args[1] if x is not None]
            waits += ["an index or value is copied" for x in (*indices, *args[2:3]) if x.is_cpu]
            waits += ["a mask is counted" for x in indices if x.dtype == torch.bool]
        return op(*args, **kwargs)


class HiddenCopies(TorchFunctionMode):
    """Spells out the copies from the host that are never dispatched."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.tensor and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        return function(*args, **kwargs)


class Meta(CPUAccelerator):
    def setup_device(self, device):
        pass


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # `meta` has no autocast.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    with posing_as_gpu(None, "meta"):
        yield Waits()


@pytest.mark.parametrize("kernels", ["ours", "stock"])
@pytest.mark.parametrize("name", TASKS | INDEXING)
def test_training_steps(tmp_path, monkeypatch, notices, waits, name, kernels):
    if kernels == "ours":
        monkeypatch.setattr(backend, "find_obstacle", lambda *_: "")
    options = {"accelerator": "auto", "strategy": SingleDeviceStrategy("meta", accelerator=Meta())}
    options |= {"callbacks": [waits, RunProgress()], "enable_progress_bar": True}
    run = trainer(tmp_path, max_steps=9, limit_val_batches=0, **options)
    run._teardown = lambda: None  # It would move the weights back.
    parts = make_task(name, tmp_path)
    parts["datamodule"].batch_size = 1  # So that no epoch ends.
    with waits, HiddenCopies(), pytest.raises(Finished):
        run.fit(**parts)
    _, first, *others = waits.by_step
    assert first == ["a value is read"] * 2  # The loss and the speed, for the progress bar.
    assert others == [[], []]
    assert len(notices) == (kernels == "stock")


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: float(x[0]),
        lambda x: x[torch.arange(2)],
        lambda x: torch.ones(2).to(x),
        lambda x: torch.tensor(1.0, device=x.device),
    ],
)
def test_a_wait_would_be_seen(waits, wait):
    with waits, HiddenCopies():
        wait(torch.empty(2, device="meta"))
    assert len(waits.by_step[0]) == 1
