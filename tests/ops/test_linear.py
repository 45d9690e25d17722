"""The extension's matrix product, whether or not this processor would choose it."""

import itertools

import pytest
import torch

from lit_bert.ops.devices import extension
from lit_bert.ops.linear import keeping_casts, linear
from lit_bert.ops.native import matmul
from tests.ops.accuracy import assert_accurate, assert_layout_free

pytestmark = pytest.mark.cpu_only

# Rows, inputs and outputs: a few rows, ragged tiles, several bands, several passes over k.
SHAPES = [(1, 1, 1), (7, 259, 65), (16, 96, 201), (131, 33, 517), (2101, 6, 19), (18, 3301, 70)]
# A short text, with an even and an odd number of vectors of rows.
SHAPES += [(30, 41, 199), (37, 70, 205)]


@pytest.fixture(autouse=True)
def ours(monkeypatch):
    monkeypatch.setattr(matmul, "_SLOW_IN_TORCH", {torch.float32, torch.bfloat16})


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def operands(rows, width, outputs):
    return torch.randn(rows, width), torch.randn(outputs, width), torch.randn(outputs)


@pytest.mark.parametrize("shape", [*SHAPES, (0, 4, 3)])
def test_against_fp64(instruction_set, dtype, shape):
    assert_accurate(linear, *(x.to(dtype) for x in operands(*shape)))


@pytest.mark.parametrize("shape", SHAPES)
def test_fp32_weights_under_autocast(instruction_set, shape):
    assert_accurate(torch.autocast("cpu", torch.bfloat16)(linear), *operands(*shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_layout_is_exact_on_integers(instruction_set, dtype, shape):
    """Each operand lies among NaNs, which any read past its edge would bring into the result."""

    def laid_out(x, dtype, transposed):
        x = x.T if transposed else x
        room = torch.full((len(x) + 2, x.shape[1] + 4), torch.nan, dtype=dtype)
        inner = room[1:-1, 2:-2].copy_(x)
        return inner.T if transposed else inner

    rows, width, outputs = shape
    a, b = torch.randint(-3, 4, (rows, width)), torch.randint(-3, 4, (width, outputs))
    expected, both = a.double() @ b.double(), (False, True)
    for a_t, b_t, b_dtype in itertools.product(both, both, {dtype, torch.float32}):
        left, right = laid_out(a, dtype, a_t), laid_out(b, b_dtype, b_t)
        assert torch.equal(matmul.product(left, right), expected.to(dtype))
        total = laid_out(torch.ones_like(expected), torch.float32, False)
        assert torch.equal(matmul.add_product(total, left, right).double(), expected + 1)
        assert total._base.isnan().sum() == total._base.numel() - total.numel()


@pytest.mark.parametrize(
    "shape", [(700, 300, 130), (130, 700, 900), (9, 300, 1000), (3, 300, 1000)]
)
def test_the_threads_change_no_bit(instruction_set, dtype, shape, threads):
    inputs, results = [x.to(dtype).requires_grad_() for x in operands(*shape)], []
    for count in (1, 2, 7):
        threads(count)
        out = linear(*inputs)
        results.append([out, *torch.autograd.grad(out, inputs, out)])
    assert all(
        torch.equal(a, b) for other in results for a, b in zip(results[0], other, strict=True)
    )


def test_mixed_precision_keeps_no_copy_of_the_weight():
    (x, weight, _), saved = operands(20, 8, 30), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x)
    with hooks, torch.autocast("cpu", torch.bfloat16):
        linear(x, weight.requires_grad_())
    assert [each.data_ptr() for each in saved if each.shape == weight.shape] == [weight.data_ptr()]


def test_casts_are_kept_only_where_asked():
    (x, weight, _), casts = operands(2, 8, 30), {}
    with torch.autocast("cpu", torch.bfloat16):
        with keeping_casts(casts):
            before = linear(x, weight)
            weight.mul_(2)
            assert torch.equal(linear(x, weight), before)
        assert casts[weight].dtype == torch.bfloat16
        torch.testing.assert_close(linear(x, weight), 2 * before, rtol=0.02, atol=0.05)


def test_with_no_inputs_the_bias_remains(instruction_set):
    bias = torch.randn(4)
    assert torch.equal(linear(torch.empty(3, 0), torch.empty(4, 0), bias), bias.expand(3, 4))


def test_non_contiguous(instruction_set, dtype):
    assert_layout_free(linear, torch.randn(9, 21).to(dtype), torch.randn(35, 21).to(dtype))


def test_only_fp32_can_be_added_to():
    x = torch.ones(2, 2, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="accumulate needs an fp32 out"):
        extension.Cpu().matmul(x, x, None, x.clone(), True)
