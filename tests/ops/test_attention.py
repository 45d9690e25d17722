import pytest
import torch
import torch.nn.functional as F

from lit_bert import ops
from tests.helpers import needs_linux, python
from tests.ops.accuracy import assert_accurate, assert_layout_free, cu_seqlens, run

LENGTHS = [97, 0, 1, 257, 64, 0, 15]
PREFIXES = {
    "bert": None,
    "gpt": torch.zeros(len(LENGTHS), dtype=torch.int32),
    "unilm": torch.tensor([40, 0, 1, 130, 63, 0, 0], dtype=torch.int32),
}


def attend(lengths=LENGTHS, **options):
    return lambda qkv: ops.attention(qkv, cu_seqlens(lengths), max(lengths, default=0), **options)


def make_qkv(lengths=LENGTHS, dim=16, dtype=torch.float32):
    return torch.randn(sum(lengths), 3, 2, dim).to(dtype)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("mask", PREFIXES)
def test_against_fp64(instruction_set, dtype, mask, dropout):
    assert_accurate(attend(prefix=PREFIXES[mask], dropout=dropout), make_qkv(dim=64, dtype=dtype))


@pytest.mark.parametrize("dim", [1, 7, 33, 80, 128])
def test_any_head_size(instruction_set, dtype, dim):
    assert_accurate(attend([3, 101], dropout=0.2), make_qkv([3, 101], dim, dtype))


def test_a_long_row_of_large_scores(instruction_set, dtype):
    assert_accurate(attend([1025]), make_qkv([1025], dtype=dtype) * 4)


@pytest.mark.parametrize("lengths", [[], [0], [0, 0]])
def test_no_tokens(instruction_set, dtype, lengths):
    assert_accurate(attend(lengths), make_qkv(lengths, dtype=dtype))


@pytest.mark.parametrize("step", [3, 200])
@pytest.mark.parametrize("mask", PREFIXES)
def test_some_queries(instruction_set, dtype, mask, step):
    queries, qkv = torch.arange(0, sum(LENGTHS), step), make_qkv(dtype=dtype)
    options = {"prefix": PREFIXES[mask], "dropout": 0.1}
    assert_accurate(attend(queries=queries, **options), qkv)
    whole = run(attend(**options), [qkv], "native")[0]
    torch.testing.assert_close(
        run(attend(queries=queries, **options), [qkv], "native")[0], whole[queries]
    )


def make_table(reach, dim=16):
    return torch.randn(2 * reach + 1, dim).bfloat16()  # The same values in every dtype.


@pytest.mark.parametrize("reach", [1, 5, 64, 300])
@pytest.mark.parametrize("mask", PREFIXES)
def test_relative_positions(instruction_set, dtype, mask, reach):
    options = {"prefix": PREFIXES[mask], "dropout": 0.1, "relative": make_table(reach, 33)}
    assert_accurate(attend(**options), make_qkv(dim=33, dtype=dtype))


@pytest.mark.parametrize("step", [3, 41, 200])
@pytest.mark.parametrize("mask", PREFIXES)
def test_relative_positions_of_some_queries(instruction_set, dtype, mask, step):
    options = {"prefix": PREFIXES[mask], "queries": torch.arange(0, sum(LENGTHS), step)}
    assert_accurate(attend(relative=make_table(20), **options), make_qkv(dtype=dtype))


@pytest.mark.parametrize("dim", [32, 64, 128])
def test_everything_at_once_at_the_usual_head_sizes(instruction_set, dtype, dim):
    queries = torch.arange(sum(LENGTHS))[torch.rand(sum(LENGTHS)) < 0.8]
    options = {"prefix": PREFIXES["unilm"], "queries": queries, "relative": make_table(40, dim)}
    assert_accurate(attend(dropout=0.1, **options), make_qkv(dim=dim, dtype=dtype))


@pytest.mark.parametrize("prefix", [0, 31, 32, 33, 63, 64, 65, 128])
def test_edges_of_tiles(instruction_set, dtype, prefix):
    lengths = [128, 63, 65, 64, 129]
    prefixes = torch.tensor(lengths, dtype=torch.int32).clamp(max=prefix)
    assert_accurate(attend(lengths, prefix=prefixes), make_qkv(lengths, dtype=dtype))


@pytest.mark.parametrize("window", [1, 7, 64])
@pytest.mark.parametrize("mask", PREFIXES)
def test_a_window(instruction_set, dtype, mask, window):
    options = {"prefix": PREFIXES[mask], "dropout": 0.1, "window": window}
    assert_accurate(attend(**options), make_qkv(dtype=dtype))


@pytest.mark.parametrize(("step", "reach"), [(1, 30), (3, 5), (90, 5)])
def test_a_window_with_everything_else(instruction_set, dtype, step, reach):
    options = {"prefix": PREFIXES["unilm"], "queries": torch.arange(5, sum(LENGTHS), step)}
    options |= {"relative": make_table(reach, 64), "dropout": 0.1, "window": 21}
    assert_accurate(attend(**options), make_qkv(dim=64, dtype=dtype))


def test_the_narrowest_and_the_widest_window(instruction_set, dtype):
    qkv = make_qkv([3, 130], dtype=dtype)
    torch.testing.assert_close(attend([3, 130], window=0)(qkv), qkv[:, 2])
    assert torch.equal(attend([3, 130], window=2**30 - 1)(qkv), attend([3, 130])(qkv))


@pytest.mark.cpu_only
@pytest.mark.parametrize(("window", "step"), [(33, 1), (33, 2), (1, 4), (None, 2)])
def test_a_long_row_is_cut_into_parts(instruction_set, dtype, window, step):
    options = {"queries": torch.arange(0, 1105, step) if step > 1 else None, "window": window}
    assert_accurate(attend([1105], **options), make_qkv([1105], dtype=dtype)[:, :, :1])


def test_tiles_outside_the_window_are_never_read(instruction_set, dtype):
    """A tile that was read and then masked would still spread its NaN, forward or backward."""
    qkv = make_qkv([448], dtype=dtype)
    qkv[:64] = qkv[384:] = torch.nan
    for result in run(attend([448], window=20), [qkv], "native"):
        assert result[192:256].isfinite().all()


def test_many_short_rows(instruction_set, dtype):
    lengths = torch.randint(4, (70,)).tolist()
    assert_accurate(attend(lengths, dropout=0.1), make_qkv(lengths, dtype=dtype))


def test_a_row_never_reads_another(instruction_set, dtype):
    qkv = make_qkv([5, 70, 5], dtype=dtype)
    qkv[:5] = qkv[75:] = torch.nan
    for result in run(attend([5, 70, 5], relative=make_table(3)), [qkv], "native"):
        assert result[5:75].isfinite().all()


def test_relative_positions_against_the_formula(backend):
    qkv, table = make_qkv([30]).requires_grad_(), make_table(4).float()
    q, k, v = qkv.unbind(1)
    offsets = torch.stack(
        [torch.stack([table[min(max(j - i, -4), 4) + 4] for j in range(30)]) for i in range(30)]
    )[:, :, None]
    probs = (torch.einsum("ihd,ijhd->ihj", q, k + offsets) / 4).softmax(-1)
    expected = torch.einsum("ihj,ijhd->ihd", probs, v + offsets)
    out, grad = attend([30], relative=table)(qkv), torch.randn_like(expected)
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, qkv, grad) for x in (out, expected)))


def test_no_queries(instruction_set, dtype):
    assert_accurate(attend(queries=torch.arange(0)), make_qkv(dtype=dtype))


def test_non_contiguous(instruction_set, dtype):
    assert_layout_free(attend([5, 70]), make_qkv([5, 70], dtype=dtype))


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("prefix", [0, 4, 9])
def test_the_mask_rule_against_sdpa(backend, prefix, window):
    qkv = make_qkv([3, 9])
    visible = torch.tensor([[j < max(prefix, i + 1) for j in range(9)] for i in range(9)])
    if window:
        visible = visible.triu(-window).tril(window)
    expected = F.scaled_dot_product_attention(*qkv[3:].permute(1, 2, 0, 3), attn_mask=visible)
    out = attend([3, 9], prefix=torch.tensor([3, prefix], dtype=torch.int32), window=window)(qkv)
    torch.testing.assert_close(out[3:], expected.transpose(0, 1))


def test_dropout_is_unbiased_and_fresh(backend):
    # With uniform attention and one-hot values, the output is the probabilities after dropout.
    qkv = torch.zeros(128, 3, 4, 128)
    qkv[:, 2] = torch.eye(128)[:, None]
    first, second = (attend([128], dropout=0.25)(qkv) * 128 for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    dropped = (first == 0).float()
    assert dropped.mean() == pytest.approx(0.25, abs=0.01)
    for other in (*(dropped.roll(1, dim) for dim in range(3)), second == 0):
        assert (dropped * other).mean() == pytest.approx(0.25**2, abs=0.005)


@pytest.mark.parametrize(
    ("lengths", "window"),
    [(LENGTHS, None), *(pytest.param([1100], n, marks=pytest.mark.cpu_only) for n in (None, 99))],
)
def test_threads_do_not_change_the_result(dtype, lengths, window):
    qkv, threads, results = make_qkv(lengths, dtype=dtype), torch.get_num_threads(), []
    try:
        for count in (1, 2, 3, 3):
            torch.set_num_threads(count)
            results.append(run(attend(lengths, dropout=0.1, window=window), [qkv], "native"))
    finally:
        torch.set_num_threads(threads)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


@pytest.mark.cpu_only
@needs_linux
def test_no_score_matrix_is_stored():
    script = """
import torch, lit_bert
from tests.ops.memory import peak_megabytes
def peak_after(length):
    qkv = torch.randn(length, 3, 1, 8, requires_grad=True)
    lit_bert.ops.attention(qkv, torch.tensor([0, length]).int(), length).sum().backward()
    return peak_megabytes()
start = peak_after(64)
print(peak_after(16384) - start)
"""
    assert int(python("-c", script).stdout) < 100  # MB. The scores would take 1,024.
