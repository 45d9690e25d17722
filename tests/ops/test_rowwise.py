"""LayerNorm, the activations and the matrix product."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from lit_bert import ops
from lit_bert.ops import dispatch
from tests.ops.accuracy import assert_accurate, assert_layout_free, run

SHAPES = [(1, 5), (67, 33), (3, 11, 768), (0, 16)]
ACTIVATIONS = ["gelu", "gelu_tanh", "relu", "silu"]


def norm_inputs(shape, dtype=torch.float32):
    bias, gamma, beta = torch.randn(3, shape[-1]).to(dtype)
    return (torch.randn(shape) + 3).to(dtype), bias, torch.randn(shape).to(dtype), gamma, beta


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("shape", SHAPES)
def test_layer_norm_against_fp64(instruction_set, dtype, shape, dropout):
    assert_accurate(lambda *x: ops.add_layer_norm(*x, 1e-5, dropout), *norm_inputs(shape, dtype))


@pytest.mark.parametrize("used", [slice(0, 2), slice(1, 2)], ids=["both", "sum"])
def test_layer_norm_passes_on_the_gradient_of_its_sum(instruction_set, dtype, used):
    *inputs, gamma, beta = norm_inputs((67, 33), dtype)
    assert_accurate(
        lambda *x: torch.cat(dispatch.add_layer_norm(*x, gamma, beta, 1e-5, 0.3)[used]), *inputs
    )


def test_layer_norm_alone(instruction_set, dtype):
    x, _, _, gamma, beta = norm_inputs((40, 50), dtype)
    assert_accurate(lambda x, *affine: ops.add_layer_norm(x, None, None, *affine), x, gamma, beta)


def test_layer_norm_without_beta(instruction_set, dtype):
    x, _, residual, gamma, beta = norm_inputs((40, 52), dtype)
    assert_accurate(lambda x, *more: ops.add_layer_norm(x, None, *more, None), x, residual, gamma)
    without, zero = (ops.add_layer_norm(x, None, None, gamma, each) for each in (None, beta * 0))
    assert torch.equal(without, zero)


@pytest.mark.parametrize("width", [21, 22, 24])
def test_layer_norm_non_contiguous(instruction_set, dtype, width):
    assert_layout_free(
        lambda *x: ops.add_layer_norm(*x, dropout=0.1), *norm_inputs((35, width), dtype)
    )


def test_layer_norm_formula(backend):
    x, bias, residual, gamma, beta = inputs = norm_inputs((4, 9))
    expected = F.layer_norm(x + bias + residual, (9,), gamma, beta, 0.5)
    torch.testing.assert_close(ops.add_layer_norm(*inputs, eps=0.5), expected)


def test_activation_checkpointing_replays_dropout():
    def norm(*x):
        return ops.add_layer_norm(*x, dropout=0.5)

    inputs = norm_inputs((8, 8))
    replayed = run(lambda *x: checkpoint(norm, *x, use_reentrant=False), inputs, "native")
    torch.testing.assert_close(replayed, run(norm, inputs, "native"), rtol=0, atol=0)
    assert not torch.equal(norm(*inputs), norm(*inputs))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_activation_against_fp64(instruction_set, dtype, shape, activation):
    x, bias = (torch.randn(shape) * 2).to(dtype), torch.randn(shape[-1]).to(dtype)
    assert_accurate(lambda *x: ops.bias_activation(*x, activation), x, bias)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(67, 66), (2, 3, 1040), (0, 16)])
def test_a_gated_activation_against_fp64(instruction_set, dtype, shape, activation):
    x, bias = (torch.randn(shape) * 2).to(dtype), torch.randn(shape[-1]).to(dtype)
    assert_accurate(lambda *x: ops.bias_activation(*x, activation, gated=True), x, bias)


@pytest.mark.parametrize("gated", [False, True])
def test_activation_without_a_bias(instruction_set, dtype, gated):
    x = torch.randn(35, 40).to(dtype)
    assert_accurate(lambda x: ops.bias_activation(x, None, gated=gated), x)


def test_the_first_half_is_the_one_that_is_activated(backend):
    x = torch.tensor([[-1.0, 2.0, 3.0, -4.0]])
    assert ops.bias_activation(x, None, "relu", gated=True).tolist() == [[0, -8]]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_at_the_extremes(instruction_set, activation):
    x = torch.tensor([[-1e10, -100.0, 100.0, 1e10, torch.nan]], requires_grad=True)
    out = ops.bias_activation(x, torch.zeros(5), activation)
    assert out[0, :4].tolist() == [0, 0, 100, 1e10]
    assert out[0, 4].isnan()
    assert torch.autograd.grad(out.sum(), x)[0][0, :4].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("width", "gated"), [(21, False), (22, False), (24, False), (20, True), (24, True)]
)
def test_activation_non_contiguous(instruction_set, dtype, width, gated):
    assert_layout_free(
        partial(ops.bias_activation, gated=gated),
        torch.randn(35, width).to(dtype),
        torch.randn(width).to(dtype),
    )
