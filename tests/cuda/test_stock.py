"""What a GPU runs without our kernels."""

import re
from dataclasses import replace
from functools import partial
from itertools import product
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from lit_bert import ops
from lit_bert.model.cache import KeyValueCache
from lit_bert.model.transformer import Transformer
from lit_bert.ops import backend, reference, stock, stock_check
from lit_bert.ops.stock_attention import (
    FUSED_PLANS,
    AttentionPlan,
    EfficientPlan,
    FlashPlan,
    PaddedPlan,
)
from lit_bert.packed import Packed
from tests.cuda import stand_ins
from tests.cuda.emulation import posing_as_gpu
from tests.cuda.stand_ins import A100, T4
from tests.cuda.tasks import make_task
from tests.helpers import ARCHITECTURE
from tests.ops.accuracy import cu_seqlens, run
from tests.ops.test_attention import LENGTHS, PREFIXES, attend, make_qkv, make_table
from tests.ops.test_mlm_loss import make_case
from tests.ops.test_rowwise import norm_inputs
from tests.tasks.test_training import fit


@pytest.fixture(autouse=True)
def built_without_nvcc(notices):
    with posing_as_gpu(None):
        yield


def assert_like_the_reference(function, *inputs):
    inputs = [x.double() for x in inputs]
    torch.testing.assert_close(run(function, inputs, ""), run(function, inputs, "reference"))


@pytest.mark.parametrize("step", [None, 3, 200, -1])
@pytest.mark.parametrize("mask", PREFIXES)
def test_attention(mask, step):
    queries = step and torch.arange(0, sum(LENGTHS) if step > 0 else 0, abs(step))
    assert_like_the_reference(attend(prefix=PREFIXES[mask], queries=queries), make_qkv())


@pytest.mark.parametrize("window", [None, 3])
def test_relative_positions(window):
    assert_like_the_reference(attend(relative=make_table(5), window=window), make_qkv())


def test_layers_with_different_windows_share_their_plans():
    qkv, rows, plans = make_qkv(), (cu_seqlens(LENGTHS), max(LENGTHS), None, None, None), {}
    for window in (None, 3, 64, 3):
        found = stock.attention(qkv, *rows, 0.0, None, window, plans)
        torch.testing.assert_close(found, reference.attention(qkv, *rows, 0.0, None, window))
    assert len(plans) == 3


def test_the_mask_of_a_window_grows_with_the_tokens_and_not_their_square():
    plan = PaddedPlan(torch.empty(8192, 3, 1, 8), cu_seqlens([8192]), 8192, None, None, 64)
    assert plan.bias.numel() == 8192 * 256


def test_relative_positions_use_pytorchs_dropout(monkeypatch):
    qkv, table = make_qkv([9]), make_table(5)
    monkeypatch.setattr(F, "dropout", lambda x, rate: x * rate)
    scaled = attend([9], relative=table, dropout=0.25)(qkv)
    torch.testing.assert_close(scaled, attend([9], relative=table)(qkv) * 0.25)


def test_the_loss():
    inputs, labels = make_case()
    assert_like_the_reference(lambda *x: ops.mlm_loss(*x, labels, label_smoothing=0.1), *inputs)


def test_layer_norm():
    inputs = norm_inputs((7, 9))
    assert_like_the_reference(ops.add_layer_norm, *inputs)
    assert not torch.allclose(ops.add_layer_norm(*inputs, dropout=0.5), ops.add_layer_norm(*inputs))


@pytest.mark.parametrize(
    ("gpu", "precision", "kernel"),
    [(A100, "bf16-mixed", "flash"), (T4, "32-true", "padded efficient")],
)
def test_it_trains_on_fused_attention_with_one_notice(tmp_path, notices, gpu, precision, kernel):
    with stand_ins.posing_as(gpu):
        grads = fit(
            tmp_path, make_task("pretrain", tmp_path), max_steps=2, precision=precision
        ).grads
    assert all(grad.isfinite().all() and grad.any() for grad in grads[-1].values())
    assert [name for name, rate in stand_ins.calls if rate == 0.1] == [kernel] * 4
    assert len(notices) == 1 and "LIT_BERT_CUDA=1 pip install" in notices[0]
    assert "were not built" in backend.describe_gpu()


def make_encoder(layers=2, **options):
    return Transformer(replace(ARCHITECTURE, layers=layers, **options), vocab_size=50)


def make_rows(lengths=(9, 4, 6), device="cpu"):
    positions = torch.cat([torch.arange(length) for length in lengths]).to(device)
    return Packed(
        positions + 5, positions * 0, positions, cu_seqlens(lengths).to(device), max(lengths)
    )


@pytest.mark.parametrize(
    ("gpu", "dtype", "causal", "training", "kernels"),
    [
        (A100, torch.bfloat16, False, True, ["flash"] * 2),
        (A100, torch.bfloat16, True, True, ["flash", "flash", "padded efficient"]),
        (A100, torch.float32, False, False, ["efficient"] * 2),
        (T4, torch.float16, False, False, ["efficient"] * 2),
        (T4, torch.float16, False, True, ["padded efficient"] * 2),
        (T4, torch.float16, True, False, ["padded efficient"] * 2),
    ],
)
def test_which_kernels_a_model_runs(monkeypatch, gpu, dtype, causal, training, kernels):
    monkeypatch.delattr(F, "scaled_dot_product_attention")  # Only it could pick cuDNN.
    encoder, rows = make_encoder(causal=causal).to(dtype).train(training), make_rows()
    with stand_ins.posing_as(gpu), torch.set_grad_enabled(training):
        for _ in range(2):  # The first pass includes the self-check.
            stand_ins.calls.clear()
            assert encoder(rows, at=rows.ends).isfinite().all()
    assert [name for name, _ in stand_ins.calls] == kernels


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("gpu", [T4, A100])
def test_a_batch_builds_its_indices_once(monkeypatch, gpu, cached):
    encoder, rows = make_encoder(layers=5, causal=True).half().eval(), make_rows()

    def hidden():
        cache = KeyValueCache(torch.zeros(3, dtype=torch.int32), 12) if cached else None
        return encoder(rows, rows.ends, cache)

    with stand_ins.posing_as(gpu), torch.inference_mode():
        hidden()
        build = AttentionPlan.__init__
        with mock.patch.object(AttentionPlan, "__init__", autospec=True, side_effect=build) as spy:
            found = hidden()
        assert spy.call_count == 2  # The last layer has other queries.
        monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
        torch.testing.assert_close(found, hidden(), rtol=0, atol=0.01)


@pytest.mark.parametrize("kind", [*FUSED_PLANS, PaddedPlan], ids=lambda kind: kind.name)
def test_pytorchs_own_shape_rules_accept_each_call(kind):
    """Meta tensors have no values, so this also shows that no plan waits for the device."""
    rows, trains = make_rows((150, 4, 6), "meta"), kind is not EfficientPlan
    qkv = torch.empty(160, 3, 2, 16, dtype=torch.float16, device="meta", requires_grad=trains)
    for prefix, queries, window in product(
        [None, rows.lengths.int()], [None, rows.ends], [None, 2]
    ):
        if kind.serves(prefix is not None, queries is not None, trains, window is not None):
            out = kind(qkv, rows.cu_seqlens, 150, prefix, queries, window)(qkv, 0.1 * trains)
            assert out.shape == (160 if queries is None else 3, 2, 16)
            assert not trains or torch.autograd.grad(out.sum(), qkv)[0].shape == qkv.shape


def test_it_compiles_into_one_graph():
    qkv = make_qkv([5, 9], dtype=torch.float16)
    calls = [
        attend([5, 9], prefix=torch.tensor([2, 0], dtype=torch.int32), **options)
        for options in ({}, {"queries": torch.tensor([3, 13])}, {"window": 2})
    ]
    with stand_ins.posing_as(A100):
        for function in calls:
            compiled = torch.compile(function, backend="eager", fullgraph=True)
            torch.testing.assert_close(run(compiled, [qkv], ""), run(function, [qkv], ""))


def test_a_wrong_kernel_of_pytorchs_is_reported_once_and_not_used(monkeypatch, messages):
    right, qkv = stand_ins.attend, make_qkv([5, 9], dtype=torch.float16)
    monkeypatch.setattr(stand_ins, "attend", lambda q, k, v, *more: right(q, k, v.flip(0), *more))
    with stand_ins.posing_as(A100):
        for _ in range(2):
            stand_ins.calls.clear()
            found = run(attend([5, 9]), [qkv], "")
    assert stand_ins.calls == []
    torch.testing.assert_close(found, run(attend([5, 9]), [qkv], "reference"), rtol=0, atol=0.01)
    failed = re.findall(r"PyTorch's (.*) attention FAILED ITS SELF-CHECK", messages.text)
    assert failed == ["flash", "padded efficient"]


def test_the_self_check_sees_two_passes_drop_different_weights(monkeypatch):
    check = partial(stock_check.find_fault, FlashPlan, torch.device("cpu"), torch.bfloat16, 16)
    assert check() == ""
    right = stand_ins.forward
    monkeypatch.setattr(stand_ins, "forward", lambda *inputs: right(*inputs[:-1], lambda _: 0))
    assert "a relative error" in check()


def test_a_driver_that_is_too_old(notices):
    class Gpu:
        def __init__(self, *_):
            pass

        def architecture(self):
            raise RuntimeError("CUDA driver version is insufficient")

    with posing_as_gpu(Gpu):
        assert attend([3])(make_qkv([3])).isfinite().all()
    assert len(notices) == 1 and "driver version is insufficient" in notices[0]
