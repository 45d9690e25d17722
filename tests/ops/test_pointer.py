"""GlobalPointer's loss and decoding: the CPU's kernels, and the blocks that a GPU runs."""

import contextlib
import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lit_bert.ops import pointer_reference
from lit_bert.ops.pointer import pointer_decode, pointer_loss
from tests.ops.accuracy import assert_accurate, assert_layout_free, run

TYPES = 3
NO_GOLD = torch.zeros(0, 4, dtype=torch.int64)
# The heads, their size, the lengths, and the bounds of `end - start`. A tile is 48 x 256.
CASES = {
    "square": (TYPES, 64, [49, 0, 1, 17], (None, None)),
    "triangle": (TYPES, 26, [3, 259], (0, None)),
    "shared head": (1, 7, [257, 48], (None, None)),
    "band": (1, 16, [300, 5], (-20, 37)),
    "off the diagonal": (TYPES, 1, [70, 4], (5, 1000)),
    "below the diagonal": (1, 8, [270], (-60, -50)),
}


def problem(heads, dim, lengths, dtype=torch.float32, types=TYPES):
    """Some gold pairs are repeated, masked, outside the band, or of other types."""
    torch.manual_seed(0)
    tokens = sum(lengths)
    qk, bias = torch.randn(tokens, heads, 2, dim).to(dtype), torch.randn(tokens, types, 2)
    bias[torch.rand(tokens, types, 2) < 0.2] = -math.inf
    gold = [
        [row, int(torch.randint(-1, types + 1, ())), *torch.randint(length, (2,)).tolist()]
        for row, length in enumerate(lengths)
        for _ in range(min(length, 60))
    ]
    corners = [[row, 0, i, n - 1] for row, n in enumerate(lengths) if n for i in (0, n - 1)]
    return qk, bias, torch.tensor(gold + corners + gold[:9])


def all_scores(qk, bias, lengths, low=None, high=None):
    """Each row's `[types, starts, ends]`, straight from the definition."""
    for some_qk, some_bias in zip(qk.split(lengths), bias.split(lengths), strict=True):
        q, k = some_qk.double().unbind(2)
        scores = torch.einsum("ihd,jhd->hij", q, k) / math.sqrt(qk.shape[-1])
        scores = scores + some_bias[..., 0].T[:, :, None] + some_bias[..., 1].T[:, None]
        band = torch.ones(len(q), len(q), dtype=torch.bool)
        band = band.triu(-len(q) if low is None else low).tril(len(q) if high is None else high)
        yield scores.where(band, -math.inf)


def defined_loss(qk, bias, lengths, gold, *band):
    total = 0
    for row, scores in enumerate(all_scores(qk, bias, lengths, *band)):
        for kind, square in enumerate(scores):
            is_gold = torch.zeros_like(square, dtype=torch.bool)
            is_gold[*gold[(gold[:, 0] == row) & (gold[:, 1] == kind), 2:].T] = True
            for x in (square[~is_gold], -square[is_gold & square.isfinite()]):
                total = total + x.exp().sum().log1p()
    return total


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("squares", [1, 5], ids=["rows apart", "rows together"])
def test_the_blocks_follow_the_definition(case, squares, monkeypatch):
    heads, dim, lengths, band = CASES[case]
    lengths = [length // 4 for length in lengths]
    band = [None if x is None else x // 4 for x in band]
    monkeypatch.setattr(pointer_reference, "BLOCK_SCORES", squares * max(lengths) ** 2)
    qk, bias, gold = problem(heads, dim, lengths, torch.float64)
    ours, defined = (
        run(lambda *x, f=f: f(*x, lengths, gold, *band), [qk, bias.double()], "reference")
        for f in (pointer_loss, defined_loss)
    )
    assert_close(ours, defined)
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    assert_decodes(qk, bias, lengths, band, 0.5, 40)


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", CASES)
def test_the_kernels(instruction_set, dtype, case):
    heads, dim, lengths, band = CASES[case]
    qk, bias, gold = problem(heads, dim, lengths, dtype)
    assert_accurate(lambda *x: pointer_loss(*x, lengths, gold, *band), qk, bias)
    for threshold, limit in ((3.0, 5000), (-math.inf, 33)):
        assert_decodes(qk, bias, lengths, band, threshold, limit)


def assert_decodes(qk, bias, lengths, band, threshold, limit):
    found = zip(*pointer_decode(qk, bias, lengths, threshold, limit, *band), strict=True)
    for (scores, cells), truth in zip(found, all_scores(qk, bias, lengths, *band), strict=True):
        scores, cells = scores[scores > -math.inf].double(), cells[scores > -math.inf]
        best = truth[truth > threshold].sort().values[-limit:]
        assert_close(scores.sort().values, best, atol=1e-5, rtol=0)
        places = torch.unravel_index(cells, (bias.shape[1], max(lengths), max(lengths)))
        assert_close(scores, truth[places], atol=1e-5, rtol=0)
        assert len(cells.unique()) == len(cells)


def test_a_confident_gold_pair_does_not_swamp_the_others(backend):
    """Subtracting e^60 from the sum of all pairs would leave nothing of them."""
    qk, bias = torch.zeros(2, 1, 2, 1), torch.full((2, 1, 2), -5.0, requires_grad=True)
    qk[0, 0, 0], qk[1, 0, 1] = 7, 10
    loss = pointer_loss(qk, bias, [2], torch.tensor([[0, 0, 0, 1]]))
    assert loss.item() == pytest.approx(math.log1p(3 * math.exp(-10)), rel=1e-5)
    expected = torch.tensor([1.0, 2, 2, 1]) / (math.exp(10) + 3)
    assert_close(torch.autograd.grad(loss, bias)[0].flatten(), expected, atol=0, rtol=1e-5)


@pytest.mark.cpu_only
def test_scores_of_any_size_are_safe_and_nan_is_not_hidden(instruction_set):
    qk, bias, gold = problem(TYPES, 16, [60, 9])
    assert_accurate(lambda *x: pointer_loss(*x, [60, 9], gold), qk * 100, bias * 1000)
    qk[50, 1, 0, 3] = math.nan
    assert pointer_loss(qk, torch.zeros_like(bias), [60, 9], gold).isnan()


@pytest.mark.cpu_only
def test_any_layout():
    qk, bias, gold = problem(TYPES, 16, [20, 9])
    assert_layout_free(lambda *x: pointer_loss(*x, [20, 9], gold), qk, bias)


@pytest.mark.cpu_only
def test_the_threads_change_nothing_even_with_ties():
    lengths = [100, 30]
    qk, bias, gold = problem(8, 4, lengths, types=8)
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        cells = pointer_decode(qk * 0, bias.round(), lengths, 0.0, 50)[1].sort().values
        loss = run(lambda *x: pointer_loss(*x, lengths, gold), [qk, bias], "native")
        results.append([cells, *loss])
    assert all(map(torch.equal, *results))


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        out = op(*args, **(kwargs or {}))
        sizes = [x.numel() for x in tree_leaves(out) if isinstance(x, torch.Tensor)]
        self.elements = max([self.elements, *sizes])
        return out


@pytest.mark.parametrize("heads", [1, 40])
def test_no_tensor_holds_all_scores(backend, heads, monkeypatch):
    monkeypatch.setattr(pointer_reference, "BLOCK_SCORES", 10 * 48 * 48)
    lengths = [48, 31]
    qk, bias, gold = problem(heads, 2, lengths, types=40)
    with Largest() as largest:
        pointer_loss(qk.requires_grad_(), bias, lengths, gold).backward()
        pointer_decode(qk, bias, lengths, 0.0, 10)
    assert bias.numel() <= largest.elements < 40 * 48 * 48 / 2


def test_a_gpu_runs_the_blocks_without_reading_a_value(monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())  # For `meta`.
    qk, bias, gold = (x.to("meta") for x in problem(TYPES, 4, [5, 2]))
    pointer_loss(qk.requires_grad_(), bias, [5, 2], gold, 0).backward()
    assert qk.grad.shape == qk.shape


@pytest.mark.parametrize(
    ("wrong", "name"),
    [
        ({"qk": torch.zeros(5, 3, 4)}, "qk"),
        ({"qk": torch.zeros(5, 3, 2, 0)}, "qk"),
        ({"bias": torch.zeros(5, 2, 2)}, "bias"),
        ({"lengths": [2, 2]}, "lengths"),
        ({"lengths": [6, -1]}, "lengths"),
        ({"gold": NO_GOLD[:, :3]}, "gold"),
        ({"gold": torch.tensor([[0, 0, -1, 1]])}, "gold"),
        ({"low": 2, "high": 1}, "low"),
    ],
)
def test_an_error_names_the_argument(wrong, name):
    right = {"qk": torch.zeros(5, 3, 2, 4), "bias": torch.zeros(5, 3, 2), "lengths": [2, 3]}
    with pytest.raises(ValueError, match=f"^{name} "):
        pointer_loss(**{**right, "gold": NO_GOLD, **wrong})
