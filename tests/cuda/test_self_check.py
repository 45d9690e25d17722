"""A kernel's check at its first use."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from lit_bert import ops
from lit_bert.errors import UserError
from lit_bert.ops import devices, self_check
from tests.cuda.emulation import emulating
from tests.ops.accuracy import run
from tests.ops.test_attention import attend, make_qkv
from tests.ops.test_registration import every_input, every_op

pytestmark = pytest.mark.nvcc


@pytest.mark.parametrize("dtype", self_check._TOLERANCES, ids=str)
@pytest.mark.parametrize(
    ("op", "head_size"),
    [*((op, 64) for op in self_check.CASES), *(("attention", size) for size in (1, 26, 128))],
)
def test_a_right_kernel_passes_with_room_to_spare(op, head_size, dtype):
    with emulating("sm_80"):
        error = self_check.measure_error(op, torch.device("cpu"), dtype, head_size)
    assert 0 < error < self_check._TOLERANCES[dtype] / 3


def test_it_runs_once_and_draws_no_random_number(emulator):
    inputs, counts, before = every_input(), [], torch.get_rng_state()
    for _ in range(3):
        ops.bias_activation(*inputs[1:])
        counts.append(len(emulator.take_launches()))
    assert counts == [1 + 16, 1, 1]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode(),
        torch.autocast("cpu", torch.float16),
        lambda f: lambda *x: checkpoint(f, *x, use_reentrant=False),
        lambda f: torch.compile(f, backend="aot_eager", fullgraph=True),
    ],
    ids=["inference", "autocast", "checkpoint", "compile"],
)
def test_the_first_use_may_be_in_any_mode(emulator, mode):
    torch.compiler.reset()
    loss = mode(every_op)(*(x.requires_grad_() for x in every_input()))
    if loss.requires_grad:
        loss.backward()
    assert loss.isfinite()
    assert len(emulator.take_launches()) > 20  # The call itself makes 12 at most.


def spoil(emulator, monkeypatch, kernel, how):
    def spoilt(self, *arguments):
        getattr(emulator.Gpu, kernel)(self, *arguments)
        how(arguments)

    monkeypatch.setattr(devices, "Gpu", type("Spoilt", (emulator.Gpu,), {kernel: spoilt}))


def fail_to_launch(_):
    raise RuntimeError("too many resources requested for launch")


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (lambda arguments: arguments[-1][-1, 2].zero_(), "a relative error of 0."),
        (lambda arguments: arguments[-1][7, 1, 1, 3].fill_(torch.nan), "a relative error of nan"),
        (fail_to_launch, "too many resources"),
    ],
)
def test_a_wrong_kernel_is_reported_once_and_not_used(emulator, monkeypatch, notices, how, cause):
    with monkeypatch.context() as patch:
        spoil(emulator, patch, "attention_backward", how)
        qkv = make_qkv([9])
        expected = run(attend([9]), [qkv], "reference")
        for _ in range(2):
            emulator.take_launches()
            torch.testing.assert_close(run(attend([9]), [qkv], ""), expected)
        assert emulator.take_launches() == []
        assert len(notices) == 1
        assert "attention FAILED ITS SELF-CHECK" in notices[0] and cause in notices[0]
        with pytest.raises(UserError, match="SELF-CHECK"):
            run(attend([9]), [qkv], "native")
        ops.masked_softmax(qkv, torch.tensor(True))
        assert emulator.take_launches(), "the other ops keep their kernels"


@pytest.mark.parametrize(
    ("variant", "dtype", "dim", "reason"),
    [("sm_75", torch.bfloat16, 16, "capability 8.0"), ("sm_80", torch.float32, 136, "wider than")],
)
def test_what_has_no_kernel_falls_back(notices, variant, dtype, dim, reason):
    with emulating(variant) as emulator:
        assert attend([9])(make_qkv([9], dim, dtype)).isfinite().all()
        assert emulator.take_launches() == []
    assert len(notices) == 1 and reason in notices[0]
