"""Attention with MPNet's bias and DeBERTa's tables. Only the CPU has a kernel for them."""

import pytest
import torch

from lit_bert import ops
from lit_bert.ops import reference, stock
from tests.ops.accuracy import assert_accurate, assert_layout_free, cu_seqlens, run
from tests.ops.test_attention import make_qkv, make_table

pytestmark = pytest.mark.cpu_only

MPNET, DEBERTA = ("bias",), ("key_table", "query_table")
ALL = (*MPNET, *DEBERTA)
ROWS = 41


def make_buckets(reach=120):
    """As in DeBERTa, near distances have their own buckets, and far ones share. Two are unused."""
    distances = torch.arange(-reach, reach + 1)
    return (ROWS // 2 - distances.sign() * (3 * distances.abs()).sqrt().int()).int()


def attend(names, lengths, buckets=None, **options):
    buckets = make_buckets() if buckets is None else buckets

    def function(qkv, *tables):
        terms = ops.DistanceScores(buckets, **dict(zip(names, tables, strict=True)))
        longest = max(lengths, default=0)
        return ops.attention(qkv, cu_seqlens(lengths), longest, by_distance=terms, **options)

    return function


def make_inputs(names, lengths, dim=16, dtype=torch.float32):
    shapes = [(ROWS, 2) if name == "bias" else (ROWS, 2, dim) for name in names]
    return make_qkv(lengths, dim, dtype), *(torch.randn(shape).to(dtype) for shape in shapes)


def check(names, dtype, lengths, dim=16, **options):
    assert_accurate(attend(names, lengths, **options), *make_inputs(names, lengths, dim, dtype))


def test_against_the_formula(backend):
    buckets, inputs = make_buckets(9), make_inputs(ALL, [30])

    def formula(qkv, bias, key_table, query_table):
        q, k, v = qkv.unbind(1)
        b = buckets[
            torch.tensor([[min(max(j - i, -9), 9) + 9 for j in range(30)] for i in range(30)])
        ]
        products = q[:, None] * k + q[:, None] * key_table[b] + k * query_table[b]
        scores = products.sum(-1) / (3 * 16) ** 0.5 + bias[b]
        return torch.einsum("ijh,jhd->ihd", scores.softmax(1), v)

    found = run(attend(ALL, [30], buckets), inputs, ops.backend.requested())
    torch.testing.assert_close(found, run(formula, inputs, ""))


@pytest.mark.parametrize("names", [MPNET, DEBERTA], ids=["mpnet", "deberta"])
def test_against_fp64(instruction_set, dtype, names):
    """The three long sequences have the masks of BERT, GPT and UniLM."""
    lengths, prefix = [140, 0, 1, 130, 110], torch.tensor([140, 0, 1, 0, 45], dtype=torch.int32)
    check(names, dtype, lengths, dim=17, buckets=make_buckets(30), prefix=prefix, dropout=0.1)


@pytest.mark.parametrize("name", DEBERTA)
def test_one_table_alone(instruction_set, dtype, name):
    check([name], dtype, [130], dim=64)


@pytest.mark.parametrize("lengths", [[2, 7, 8, 9, 15, 16, 17], [63, 64, 65, 95, 96, 97]])
def test_edges_of_vectors_and_tiles(instruction_set, dtype, lengths):
    check(ALL, dtype, lengths, dim=3)


@pytest.mark.parametrize("reach", [0, 1, 200])
def test_buckets_in_any_order(instruction_set, reach):
    buckets = torch.randint(ROWS, (2 * reach + 1,), dtype=torch.int32)
    # With one bucket, the other two tables shift all of a query's scores alike, and change nothing.
    check(ALL if reach else ["query_table"], torch.float32, [130], buckets=buckets)


@pytest.mark.parametrize("share", [0, 0.02, 0.9])
def test_some_queries_with_everything_else(instruction_set, dtype, share):
    lengths, prefix = [40, 170], torch.tensor([7, 100], dtype=torch.int32)
    options = {"queries": torch.arange(210)[torch.rand(210) < share], "relative": make_table(5, 4)}
    check(ALL, dtype, lengths, dim=4, prefix=prefix, window=70, dropout=0.1, **options)


def test_a_long_row_is_cut_into_parts(instruction_set):
    check(ALL, torch.float32, [530], dim=4, window=33)


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_no_tokens(lengths):
    check(ALL, torch.float32, lengths)


def test_non_contiguous():
    buckets = make_buckets().repeat_interleave(2)[::2]
    assert_layout_free(attend(ALL, [5, 70], buckets), *make_inputs(ALL, [5, 70]))


def test_autocast_keeps_the_gradients_in_fp32():
    function, inputs = attend(ALL, [5, 70]), make_inputs(ALL, [5, 70])
    out, *grads = run(torch.autocast("cpu", torch.bfloat16)(function), inputs, "native")
    assert out.dtype == torch.bfloat16
    torch.testing.assert_close(grads, run(function, inputs, "native")[1:], rtol=0.05, atol=0.1)


def test_a_row_never_reads_another(instruction_set):
    qkv, *tables = make_inputs(ALL, [70, 70, 5])
    qkv[:70] = qkv[140:] = torch.nan
    for result in run(attend(ALL, [70, 70, 5]), [qkv, *tables], "native")[:2]:
        assert result[70:140].isfinite().all()


def test_several_groups_of_sequences_are_summed():
    check(ALL, torch.float32, torch.randint(40, 60, (41,)).tolist())


def test_threads_do_not_change_the_result(dtype):
    lengths, results = [1100, 30, 0, 200, 400], []
    inputs = make_inputs(ALL, lengths, dtype=dtype)
    for count in (1, 2, 3):
        torch.set_num_threads(count)  # A fixture restores it.
        results.append(run(attend(ALL, lengths, dropout=0.1), inputs, "native"))
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_compiles_into_one_graph():
    rows, buckets, inputs = cu_seqlens([2, 9]), make_buckets(4), make_inputs(ALL, [2, 9])

    def function(qkv, *tables):
        return ops.attention(qkv, rows, 9, by_distance=ops.DistanceScores(buckets, *tables))

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(run(compiled, inputs, "native"), run(function, inputs, "native"))


def test_a_gpu_keeps_no_scores_for_the_backward_pass(monkeypatch):
    monkeypatch.setattr(stock, "on_gpu", lambda _: True)
    inputs, saved = make_inputs(ALL, [100]), []
    options = (cu_seqlens([100]), 100, None, None, None, 0.2, None)

    def through(backend):
        def function(qkv, *tables):
            terms = ops.DistanceScores(make_buckets(), *tables)
            return backend.attention(qkv, *options, by_distance=terms)

        return run(function, inputs, "")

    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = through(stock)
    assert sum(x.numel() for x in saved) < 2 * 100 * 100
    torch.testing.assert_close(found, through(reference))
