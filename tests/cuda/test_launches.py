"""What only the emulator can show: streams, devices, shared memory and the order of threads."""

import pytest
import torch

from lit_bert import ops
from lit_bert.ops import self_check
from tests.cuda.emulation import emulating
from tests.cuda.real_gpu import relaying_to
from tests.ops.accuracy import assert_accurate
from tests.ops.test_attention import attend, make_qkv
from tests.ops.test_crf import decode, loss_of, make_case
from tests.ops.test_registration import every_input, every_op

pytestmark = pytest.mark.nvcc


def run_case(op, dtype=torch.float16, head_size=64):
    trial = self_check.Trial(self_check.native, torch.device("cpu"), dtype)
    return trial.results(self_check.CASES[op](trial, head_size))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("op", self_check.CASES)
def test_the_order_of_threads_changes_no_bit(emulator, op, dtype):
    results = []
    for order in emulator.Order.__members__.values():
        emulator.use_order(order)
        results.append(run_case(op, dtype))
    assert len(results) == 3
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_every_launch_is_on_the_current_stream_of_the_tensors_device(emulator):
    stream = torch.cuda.current_stream()
    stream.device_index, stream.cuda_stream = 1, 0xABC0
    every_op(*(x.requires_grad_() for x in every_input())).backward()
    assert {(launch.device, launch.stream) for launch in emulator.take_launches()} == {(1, 0xABC0)}
    assert emulator.current_device() == 0


def test_a_crf_takes_four_launches_for_any_lengths(emulator):
    decode(make_case(3, [1])[0], [1])  # The self-check runs now.
    for lengths in ([1], [40, 0, 7]):
        inputs, tags = make_case(3, lengths)
        emulator.take_launches()
        loss_of(tags, lengths)(*(x.requires_grad_() for x in inputs)).backward()
        assert len(emulator.take_launches()) == 3
        decode(inputs, lengths)
        assert len(emulator.take_launches()) == 1


def test_a_launch_that_is_refused_raises(emulator):
    assert attend([1])(torch.zeros(1, 3, 1, 8)).isfinite().all()
    with pytest.raises(RuntimeError, match="attention_forward: invalid configuration"):
        attend([1])(torch.zeros(1, 3, 65536, 8))


# In KB for a block, from the CUDA programming guide. The last four all run the code for sm_80.
SHARED_MEMORY = {"sm_75": {"75": 64}, "sm_80": {"80": 163, "86": 99, "89": 99, "90": 227}}


@pytest.mark.parametrize("variant", SHARED_MEMORY)
def test_shared_memory_fits_each_target(variant):
    with emulating(variant) as emulator:
        for dtype in (torch.float32, torch.float16):
            for dim in (32, 64, 128):
                attend([1])(make_qkv([1], dim, dtype).requires_grad_()).sum().backward()
        most = max(launch.shared_bytes for launch in emulator.take_launches())
    assert 48 * 1024 < most <= min(SHARED_MEMORY[variant].values()) * 1024


def test_hidden_tiles_are_never_read(emulator):
    """As the empty slots of a cache are, which may hold anything."""
    qkv, prefix = make_qkv([300], dtype=torch.float16), torch.tensor([20], dtype=torch.int32)
    qkv[70:] = torch.nan
    assert attend([300], prefix=prefix, queries=torch.arange(70))(qkv).isfinite().all()


def test_unlabelled_rows_may_hold_anything(emulator):
    hidden, labels = torch.randn(3, 8), torch.tensor([1, -100, 0])
    hidden[1] = torch.inf
    weight = torch.randn(5, 8, requires_grad=True)
    loss = ops.mlm_loss(hidden, weight, None, labels)
    assert loss.isfinite() and torch.autograd.grad(loss, weight)[0].isfinite().all()


def test_fp16_keeps_the_gradients_of_rare_tokens(emulator):
    hidden, weight, labels = torch.randn(4, 8).half(), torch.randn(64, 8).half(), torch.arange(4)
    bias = torch.linspace(0, -16, 64).half().float()

    def rare_gradients(dtype):
        leaf = bias.to(dtype).requires_grad_()
        loss = torch.nn.functional.cross_entropy((hidden @ weight.T / 8).to(dtype) + leaf, labels)
        return torch.autograd.grad(loss, leaf)[0]

    exact, leaf = rare_gradients(torch.float64), bias.clone().requires_grad_()
    ours = torch.autograd.grad(ops.mlm_loss(hidden / 8, weight, leaf, labels), leaf)[0]
    assert exact[-1] < torch.finfo(torch.float16).smallest_normal * 2**-10
    torch.testing.assert_close(ours[4:], exact[4:].float(), rtol=0.02, atol=0)


def test_the_relay_to_a_real_gpu_keeps_values_and_gradients(emulator):
    with relaying_to("cpu"):
        assert_accurate(attend([5, 9]), make_qkv([5, 9], 40, torch.float16)[..., 1:17])
    assert len(emulator.take_launches()) == 3
