"""Whole training steps on the emulated kernels."""

import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from torch.utils._python_dispatch import TorchDispatchMode

from lit_bert import ops
from tests.cuda.emulation import emulating
from tests.cuda.tasks import TASKS, make_task
from tests.ops.test_mlm_loss import make_case
from tests.tasks.test_training import fit

pytestmark = pytest.mark.nvcc


def step(folder, monkeypatch, name, backend, **options):
    """The loss and all gradients, with dropout."""
    monkeypatch.setenv("LIT_BERT_BACKEND", backend)
    parts = make_task(name, folder)
    (grads,) = fit(folder / backend, parts, max_steps=1, **options).grads
    return parts["model"].trainer.callback_metrics["train/loss"], grads


def fp16(scale):
    return MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))


@pytest.mark.parametrize("name", TASKS)
def test_a_step_gives_the_loss_and_gradients_of_the_reference(tmp_path, monkeypatch, name):
    expected = step(tmp_path, monkeypatch, name, "reference")
    with emulating("sm_80") as emulator:
        torch.testing.assert_close(step(tmp_path, monkeypatch, name, "native"), expected)
        assert emulator.take_launches()


@pytest.mark.parametrize("name", ["pretrain", "nezha", "gpt2"])
@pytest.mark.parametrize(
    ("variant", "half"), [("sm_75", "fp16"), ("sm_80", "fp16"), ("sm_80", "bf16")]
)
def test_a_step_in_half_precision(tmp_path, monkeypatch, name, variant, half):
    eps = 2**-10 if half == "fp16" else 2**-7
    options = {"plugins": fp16(1024.0)} if half == "fp16" else {"precision": "bf16-mixed"}
    expected_loss, expected = step(tmp_path, monkeypatch, name, "reference")
    with emulating(variant):
        loss, grads = step(tmp_path, monkeypatch, name, "native", **options)
    torch.testing.assert_close(loss, expected_loss, rtol=eps, atol=0)
    for key, grad in expected.items():
        assert (grads[key] - grad).norm() < 8 * eps * grad.norm(), key


def test_loss_scaling_skips_an_overflow_and_clips_the_true_gradients(tmp_path, emulator):
    parts, plugin, norms = make_task("pretrain", tmp_path), fp16(2.0**24), []
    task, clip = parts["model"], parts["model"].configure_gradient_clipping

    def note_norms(*arguments, **options):
        before = torch.nn.utils.get_total_norm([p.grad for p in task.parameters()])
        clip(*arguments, **options)
        norms.append((before, torch.nn.utils.get_total_norm([p.grad for p in task.parameters()])))

    task.configure_gradient_clipping = note_norms
    fit(
        tmp_path,
        parts,
        max_steps=12,
        plugins=plugin,
        gradient_clip_val=0.1,
        accumulate_grad_batches=2,
    )
    taken = [(float(before), float(after)) for before, after in norms if before.isfinite()]
    optimizer = task.trainer.optimizers[0]
    assert optimizer.defaults["fused"]
    assert 0 < len(taken) < 12
    assert plugin.scaler.get_scale() == 2.0 ** (24 - (12 - len(taken)))
    assert {int(state["step"]) for state in optimizer.state.values()} == {len(taken)}
    assert all(
        0.1 < before < 10 and after == pytest.approx(0.1, rel=1e-3) for before, after in taken
    )
    assert all(parameter.isfinite().all() for parameter in task.parameters())


def test_the_loss_reads_no_value(emulator):
    """On `meta`, where the other tests of waiting run, an op's own body is left out."""
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op.overloadpacket.__name__)
            return op(*args, **(kwargs or {}))

    inputs, labels = make_case(dtype=torch.float16)
    with Recorder():
        ops.native.mlm_loss.run(*inputs, labels, 0.1, True)
    assert "mm" in seen
    assert not seen & {"nonzero", "_local_scalar_dense", "index", "index_put_", "masked_select"}
