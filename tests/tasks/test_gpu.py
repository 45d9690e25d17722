"""What needs a real GPU, beside `pytest tests/ops --gpu cuda`. `make test-gpu` runs both."""

import lightning
import pytest
import torch

from lit_bert import load
from lit_bert.ops import backend, self_check
from tests.cuda import tasks as every
from tests.cuda.real_gpu import moved
from tests.helpers import metrics, trainer
from tests.ops.accuracy import run
from tests.ops.test_registration import every_input, every_op, op_arguments
from tests.tasks.test_training import TASKS, fit, make

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture
def device(pytestconfig):
    name = pytestconfig.getoption("accelerator")
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return name


def skip_without(precision, device="cuda"):
    if precision in ("bf16-mixed", torch.bfloat16) and not backend.has_bf16(device):
        pytest.skip("this device has no bf16")


@needs_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("op", self_check.CASES)
def test_the_self_check_passes(op, dtype):
    skip_without(dtype)
    assert backend.find_obstacle(torch.device("cuda", 0), dtype, op, head_size=64) == ""


def test_opcheck(device):
    for name, arguments in op_arguments(torch.float16 if device == "cuda" else torch.bfloat16):
        if name != "linear":
            on_gpu = [moved(x, device) for x in arguments]
            leaves = [
                x.detach().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
                for x in on_gpu
            ]
            results = torch.library.opcheck(getattr(torch.ops.lit_bert, name), tuple(leaves))
            assert set(results.values()) == {"SUCCESS"}, name


def test_compiles_into_one_graph(device):
    inputs = [x.to(device) for x in every_input()]
    compiled = torch.compile(every_op, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(run(compiled, inputs, "native"), run(every_op, inputs, "native"))


@needs_cuda
@pytest.mark.parametrize("op", self_check.CASES)
def test_a_side_stream_of_the_last_device(op):
    device = torch.device("cuda", torch.cuda.device_count() - 1)

    def results():
        trial = self_check.Trial(self_check.native, device, torch.float16)
        leaf = trial.leaf

        def late_leaf(*shape, **options):  # A kernel on another stream would run before the sum.
            x = leaf(*shape, **options)
            with torch.cuda.device(device):
                torch.cuda._sleep(20_000_000)
            return x + 1

        trial.leaf = late_leaf
        return trial.results(self_check.CASES[op](trial, 64))

    with torch.cuda.stream(torch.cuda.Stream(device)), torch.cuda.device(0):
        on_side = results()
    torch.testing.assert_close(on_side, results(), rtol=0, atol=0)


@pytest.mark.parametrize("name", every.TASKS)
def test_a_step_gives_the_gradients_of_the_cpu(tmp_path, device, name):
    cpu, gpu = (
        fit(
            tmp_path / folder,
            every.make_task(name, tmp_path, dropout=0.0),
            max_steps=1,
            accelerator=accelerator,
            devices=1,
        ).grads
        for folder, accelerator in (("expected", "cpu"), ("found", device))
    )
    torch.testing.assert_close(gpu, cpu, check_device=False)


class ForbidWaiting(lightning.Callback):
    """From the start of the second step to the end of the third."""

    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        torch.cuda.set_sync_debug_mode("error" if batch_idx in (1, 2) else "default")


@needs_cuda
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", every.TASKS)
def test_a_step_never_waits(tmp_path, name, precision):
    skip_without(precision)
    if (name, precision) == ("nezha", "16-mixed"):
        pytest.skip("LAMB waits to learn of an overflow")
    parts = every.make_task(name, tmp_path)
    options = {"precision": precision, "accelerator": "cuda", "devices": 1}
    parts["datamodule"].batch_size = 1  # So that no epoch ends.
    try:
        trainer(tmp_path, callbacks=[ForbidWaiting()], max_steps=4, **options).fit(**parts)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert parts["model"].global_step == 4


@pytest.mark.parametrize("kernels", ["ours", "stock"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", TASKS)
def test_learning(tmp_path, monkeypatch, device, name, precision, kernels):
    skip_without(precision, device)
    options = {"precision": precision, "accelerator": device, "devices": 1}
    if kernels == "stock":
        monkeypatch.setenv("LIT_BERT_BACKEND", "")
        monkeypatch.setattr(backend, "find_obstacle", lambda *_: "a test")
    fit(tmp_path / "untrained", make(name, lr=0.0), max_steps=1, **options)
    fit(tmp_path, make(name, lr=5e-3), max_epochs=20, **options)
    assert metrics(tmp_path)["val/loss"] < metrics(tmp_path / "untrained")["val/loss"] - 0.3
    assert len(load(tmp_path).to(device).predict(["房间很[MASK]净"])) == 1
