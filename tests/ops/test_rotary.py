from functools import partial

import pytest
import torch

from lit_bert import ops
from tests.ops.accuracy import assert_accurate, assert_layout_free

LAYOUTS = pytest.mark.parametrize("adjacent", [False, True], ids=["halves", "adjacent"])


def make_table(tokens, dim):
    return ops.rotary_table(torch.randint(8192, (tokens,)), dim, 10000.0)


@LAYOUTS
@pytest.mark.parametrize(
    ("tokens", "heads", "dim", "values"),
    [(35, 7, 64, False), (3, 2, 26, True), (3, 1, 88, True), (1, 1, 2, False), (0, 2, 8, False)],
)
def test_against_fp64(instruction_set, dtype, tokens, heads, dim, values, adjacent):
    rotate = partial(ops.rotate, table=make_table(tokens, dim), adjacent=adjacent, values=values)
    assert_accurate(rotate, torch.randn(tokens, 3, heads, dim).to(dtype))


@pytest.mark.parametrize("dim", [12, 16])
def test_non_contiguous(instruction_set, dtype, dim):
    table = make_table(5, 16)[..., : dim // 2]
    assert_layout_free(partial(ops.rotate, table=table), torch.randn(5, 3, 2, dim).to(dtype))


@LAYOUTS
@pytest.mark.parametrize("values", [False, True])
def test_a_pair_turns_like_a_complex_number(backend, adjacent, values):
    qkv, positions = torch.randn(4, 3, 2, 6), torch.tensor([0, 1, 7, 2])
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if adjacent else ([0, 1, 2], [3, 4, 5])
    angles = positions[:, None] * torch.tensor([1, 0.1, 0.01]) / 2
    expected = torch.complex(qkv[..., real], qkv[..., imaginary])
    expected[:, : 2 + values] *= (1j * angles).exp()[:, None, None]
    table = ops.rotary_table(positions, 6, 1000.0, stretch=2.0)
    out = ops.rotate(qkv, table, adjacent=adjacent, values=values)
    torch.testing.assert_close(torch.complex(out[..., real], out[..., imaginary]), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", ["full_attention", "sliding_attention"])
def test_the_last_positions_of_modernbert_match_transformers(kind):
    from transformers.models.modernbert import modeling_modernbert as theirs

    config, positions = theirs.ModernBertConfig(), torch.arange(8100, 8192)
    qkv = torch.randn(len(positions), 3, 2, 64)
    cos, sin = theirs.ModernBertRotaryEmbedding(config)(qkv, positions[None], kind)
    expected = theirs.apply_rotary_pos_emb(qkv[None, :, 0], qkv[None, :, 1], cos, sin, 2)
    with torch.autocast("cpu", torch.bfloat16):
        table = ops.rotary_table(positions, 64, config.rope_parameters[kind]["rope_theta"])
    found = ops.rotate(qkv, table)[:, :2]
    torch.testing.assert_close(found, torch.stack(expected, 2)[0], rtol=0, atol=1e-5)
