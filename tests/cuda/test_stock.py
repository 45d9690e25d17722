"""What a GPU runs without our kernels."""

import pytest
import torch
import torch.nn.functional as F

from lit_bert import ops
from lit_bert.ops import backend
from tests.cuda.emulation import posing_as_gpu
from tests.cuda.tasks import make_task
from tests.ops.accuracy import run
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


def test_relative_positions():
    assert_like_the_reference(attend(relative=make_table(5), dropout=0.1), make_qkv())


def test_the_loss():
    inputs, labels = make_case()
    assert_like_the_reference(lambda *x: ops.mlm_loss(*x, labels, label_smoothing=0.1), *inputs)


def test_layer_norm():
    inputs = norm_inputs((7, 9))
    assert_like_the_reference(ops.add_layer_norm, *inputs)
    assert not torch.allclose(ops.add_layer_norm(*inputs, dropout=0.5), ops.add_layer_norm(*inputs))


def test_it_trains_on_fused_attention_with_one_notice(tmp_path, monkeypatch, notices):
    rates, attention = [], F.scaled_dot_product_attention
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda *x: rates.append(x[4]) or attention(*x)
    )
    grads = fit(tmp_path, make_task("pretrain", tmp_path), max_steps=2).grads
    assert all(grad.isfinite().all() and grad.any() for grad in grads[-1].values())
    assert rates == [0.1] * 4
    assert len(notices) == 1 and "LIT_BERT_CUDA=1 pip install" in notices[0]
    assert "were not built" in backend.describe_gpu()


def test_a_driver_that_is_too_old(notices):
    class Gpu:
        def __init__(self, *_):
            pass

        def architecture(self):
            raise RuntimeError("CUDA driver version is insufficient")

    with posing_as_gpu(Gpu):
        assert attend([3])(make_qkv([3])).isfinite().all()
    assert len(notices) == 1 and "driver version is insufficient" in notices[0]
