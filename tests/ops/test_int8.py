"""The int8 kernels must give the bits of the reference, which must be close to fp64."""

import pytest
import torch
import torch.nn.functional as F

from lit_bert.ops import int8_reference as reference
from lit_bert.ops.devices import EXACT_CPU
from lit_bert.ops.int8 import int8_linear, quantize_linear
from lit_bert.ops.native import int8 as kernels
from tests.ops.instruction_sets import each_instruction_set

pytestmark = pytest.mark.cpu_only

# Rows, inputs and outputs. The last three are shared by threads, by columns or in bands of rows.
SHAPES = [(0, 8, 3), (1, 1, 1), (5, 26, 7), (7, 312, 65), (13, 384, 200), (4, 768, 130)]
SHAPES += [(200, 130, 40)]


def same_weights(a, b):
    return all(map(torch.equal, a[:4], b[:4])) and a[4:] == b[4:]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_instruction_set_gives_the_bits_of_the_reference(shape, monkeypatch):
    rows, inputs, outputs = shape
    x = torch.randn(rows, 2 * inputs)[:, :inputs] * torch.randn(rows, 1).mul(4).exp()
    layer = torch.randn(outputs, inputs), torch.randn(outputs) if rows % 2 else None
    with monkeypatch.context() as patch:
        patch.setenv("LIT_BERT_BACKEND", "reference")
        weight = quantize_linear(*layer)
        expected = int8_linear(x, weight)
    for name in each_instruction_set():
        assert same_weights(quantize_linear(*layer), weight), name
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert torch.equal(int8_linear(x, weight), expected), (name, threads)
        assert torch.equal(int8_linear(x[-1:], weight), expected[-1:]), name


def test_the_largest_sums_neither_saturate_nor_wrap():
    """Each row meets itself and its negative, with all its length in the first few values."""
    width, ones = 64, torch.ones(64)
    dense = (torch.arange(width) < torch.arange(1, 65)[:, None]).float()
    pairs = dense.view(-1, 16, 4).mT.flatten(1)  # The values that one instruction adds come first.
    rotated = torch.cat(
        [dense, pairs, dense * torch.rand(64, width), dense * torch.randn(64, width)]
    )
    x = reference._rotate(torch.cat([rotated, -rotated]))  # It is its own inverse, up to a factor.
    words, steps = kernels.quantize_weights(x, ones)
    weight = reference.Int8Weight(reference.pack(words), steps, steps * 0, ones, width, len(x))
    tokens, weights = reference.quantize(x, ones, False)[0], reference.unpack(weight).float()
    by_group = torch.einsum("tgk,ogk->tog", tokens.view(-1, 2, 32), weights.view(-1, 2, 32))
    assert 32000 < by_group.abs().max() < 2**15
    assert weights.view(-1, 2, 16).sum(1).abs().max() == 128
    for name in each_instruction_set():
        assert torch.equal(int8_linear(x, weight), reference.int8_linear(x, weight)), name


@pytest.mark.parametrize("kind", ["normal", "outlier", "positive"])
@pytest.mark.parametrize("width", [312, 384, 768])
def test_the_error_is_small_even_with_outliers(width, kind):
    x, weight, bias = torch.randn(50, width), torch.randn(70, width), torch.randn(70)
    if kind == "outlier":  # Without the rotation, the error would be 10% of the rest.
        x[:, 5], weight[:, 5] = 50, weight[:, 5] / 50
    x = x.abs() + 3 if kind == "positive" else x
    expected = F.linear(x.double(), weight.double(), bias.double())
    error = int8_linear(x, quantize_linear(weight, bias)) - expected
    assert error.norm() < 0.02 * expected.norm()


def test_zeros_and_values_that_are_not_finite():
    weight, bias = torch.randn(4, 70), torch.randn(4)
    weight[0], weight[:, 3] = 0, 0
    x = torch.randn(4, 70)
    x[0], x[1, 69], x[2, 0] = 0, torch.nan, torch.inf
    for _ in each_instruction_set():
        out = int8_linear(x, quantize_linear(weight, bias))
        assert torch.equal(out[0], bias)
        assert not out[1:3].isfinite().any()
        assert out[3, 0] == bias[0]
        torch.testing.assert_close(out[3], weight @ x[3] + bias, atol=0.5, rtol=0)


def test_any_leading_dimensions_and_a_lower_precision():
    x, weight = torch.randn(2, 3, 8).bfloat16(), quantize_linear(torch.randn(5, 8), None)
    with torch.autocast("cpu"):
        out = int8_linear(x, weight)
    assert torch.equal(out, int8_linear(x.float().view(6, 8), weight).view(2, 3, 5))


def test_opcheck():
    arguments = torch.randn(5, 8), *quantize_linear(torch.randn(3, 8), None)
    results = torch.library.opcheck(torch.ops.lit_bert.int8_linear, arguments)
    assert set(results.values()) == {"SUCCESS"}


def test_the_bindings_refuse_what_would_go_out_of_bounds():
    x, weight = torch.randn(2, 8), quantize_linear(torch.randn(8, 8), None)
    with pytest.raises(ValueError, match="x has the wrong shape"):
        int8_linear(x[:, :7], weight)
    with pytest.raises(ValueError, match="packed has the wrong shape"):
        EXACT_CPU.int8_linear(x, weight._replace(outputs=65), torch.empty(2, 65))
    norm, narrow = (torch.ones(8), None, 1e-5), quantize_linear(torch.randn(7, 8), None)
    with pytest.raises(ValueError, match="the layers must fit each other"):
        kernels.after_attention(x, x, weight, norm, narrow, "gelu", weight, norm, True)
