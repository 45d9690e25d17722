"""The GlobalPointer layer, beside bert4torch's on the same weights."""

import math

import pytest
import torch
from bert4torch.layers import EfficientGlobalPointer
from bert4torch.layers import GlobalPointer as PlainGlobalPointer
from bert4torch.losses import (
    MultilabelCategoricalCrossentropy,
    SparseMultilabelCategoricalCrossentropy,
)
from torch.testing import assert_close

from lit_bert.model import pointer
from lit_bert.model.pointer import GlobalPointer

WIDTH, TYPES, SIZE = 24, 5, 16
LENGTHS = [19, 1, 7, 12]
REAL = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
SPANS = [[0, 0, 1, 1], [0, 0, 1, 18], [0, 4, 1, 18], [0, 4, 3, 5], [3, 2, 0, 11]]
LINKS = [*SPANS, [0, 3, 17, 2], [3, 2, 11, 0]]


@pytest.fixture(params=["native", "reference"])
def backend(request, monkeypatch):
    """Also makes the plain form take two types at a time."""
    monkeypatch.setenv("LIT_BERT_BACKEND", request.param)
    monkeypatch.setattr(pointer, "CHUNK_VALUES", sum(LENGTHS) * 2 * 2 * SIZE)


def new_layer(**options):
    torch.manual_seed(0)
    layer = GlobalPointer(WIDTH, TYPES, 0.2, head_size=SIZE, **options)
    for name, weight in layer.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(weight, std=0.2)
    return layer, torch.randn(*REAL.shape, WIDTH, requires_grad=True)


def dense_loss(scores, gold):
    labels = torch.zeros_like(scores).index_put_(tuple(gold.T), torch.tensor(1.0))
    mean = MultilabelCategoricalCrossentropy()(scores.flatten(2), labels.flatten(2))
    return mean * len(scores) * TYPES


def sparse_loss(scores, gold):
    """GPLinker's loss, in which the pair (0, 0) is padding."""
    cells = torch.zeros(len(scores), TYPES, len(gold), dtype=torch.int64)
    row, kind, start, end = gold.T
    cells[row, kind, torch.arange(len(gold))] = start * scores.shape[-1] + end
    return SparseMultilabelCategoricalCrossentropy(mask_zero=True)(scores.flatten(2), cells).sum()


@pytest.mark.parametrize("efficient", [False, True], ids=["plain", "efficient"])
@pytest.mark.parametrize("for_spans", [True, False], ids=["spans", "gplinker"])
def test_loss_gradients_and_decoding_equal_bert4torch(backend, efficient, for_spans):
    ours, hidden = new_layer(efficient=efficient, rotary=for_spans, triangle=for_spans)
    kind = EfficientGlobalPointer if efficient else PlainGlobalPointer
    theirs = kind(WIDTH, TYPES, SIZE, RoPE=for_spans, tril_mask=for_spans)
    with torch.no_grad():
        for their_weight, weight in zip(theirs.parameters(), ours.parameters(), strict=True):
            their_weight.copy_(weight)
    # Their sparse loss leaves out the pair (0, 0), so both sides leave out the first token.
    allowed = REAL if for_spans else REAL & (torch.arange(REAL.shape[1]) > 0)
    masks = allowed[REAL], allowed[REAL]
    gold = torch.tensor(SPANS if for_spans else [x for x in LINKS if 0 not in x[2:]])

    scores = theirs(hidden, allowed.long())
    expected = (dense_loss if for_spans else sparse_loss)(scores.clamp(min=-1e12), gold)
    loss = ours.loss(hidden[REAL], LENGTHS, gold, *masks)
    assert_close(loss, expected)
    assert_close(
        torch.autograd.grad(loss / 3, [hidden, *ours.parameters()]),
        torch.autograd.grad(expected / 3, [hidden, *theirs.parameters()]),
    )

    decoded = ours.decode(hidden[REAL], LENGTHS, *masks, limit=10**9)
    found = [[row, *pair[:3]] for row, pairs in enumerate(decoded) for pair in pairs]
    assert len(found) > 300
    assert found == (scores > 0).nonzero().tolist()
    assert_close(torch.tensor([x.score for pairs in decoded for x in pairs]), scores[scores > 0])
    assert_close(ours(hidden, allowed, allowed).clamp(min=-1e9), scores.clamp(min=-1e9))


@pytest.mark.parametrize("efficient", [False, True], ids=["plain", "efficient"])
@pytest.mark.parametrize("triangle", [True, False])
def test_masks_and_the_longest_span_decide_which_pairs_count(backend, efficient, triangle):
    layer, hidden = new_layer(efficient=efficient, triangle=triangle, max_span=4)
    may_start, may_end = REAL & (torch.rand(2, *REAL.shape) < 0.7)
    may_start[0, 3] = may_end[0, 5] = True
    masks = may_start[REAL], may_end[REAL]
    scores = layer(hidden, may_start, may_end)
    distances = torch.arange(REAL.shape[1]) - torch.arange(REAL.shape[1])[:, None]
    near = (distances < 4) & (distances >= (0 if triangle else -3))
    allowed = (may_start[:, None, :, None] & may_end[:, None, None] & near).expand_as(scores)
    assert torch.equal(scores > -1e9, allowed)

    gold = torch.tensor(LINKS + LINKS)
    expected = dense_loss(scores.clamp(min=-1e12), gold[allowed[tuple(gold.T)]])
    assert_close(layer.loss(hidden[REAL], LENGTHS, gold, *masks), expected)

    decoded = layer.decode(hidden[REAL], LENGTHS, *masks, threshold=0.5, limit=6)
    for pairs, row in zip(decoded, scores.detach(), strict=True):
        best = row[row > 0.5].sort(descending=True).values[:6]
        assert_close(torch.tensor(sorted((x.score for x in pairs), reverse=True)), best)
        assert all(math.isclose(row[x[:3]], x.score, abs_tol=1e-5) for x in pairs)
    assert len(decoded[0]) == 6


@pytest.mark.parametrize("efficient", [False, True], ids=["plain", "efficient"])
@pytest.mark.parametrize("lengths", [[], [0, 0], [0, 39]])
def test_a_batch_without_pairs_gives_every_weight_a_zero_gradient(backend, efficient, lengths):
    layer, _ = new_layer(efficient=efficient)
    hidden = torch.randn(sum(lengths), WIDTH, requires_grad=True)
    nowhere = torch.zeros(len(hidden), dtype=torch.bool)
    loss = layer.loss(hidden, lengths, torch.zeros(0, 4, dtype=torch.int64), nowhere)
    assert loss == 0
    assert not any(x.any() for x in torch.autograd.grad(loss, [hidden, *layer.parameters()]))
    assert layer.decode(hidden, lengths, nowhere) == [[] for _ in lengths]


@pytest.mark.parametrize("efficient", [False, True], ids=["plain", "efficient"])
def test_bf16_stays_close_to_fp32(backend, efficient):
    layer, hidden = new_layer(efficient=efficient)
    results = []
    for in_bf16 in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            loss = layer.loss(hidden[REAL], LENGTHS, torch.tensor(SPANS))
        assert loss.dtype == torch.float32
        results.append([loss, *torch.autograd.grad(loss, [hidden, *layer.parameters()])])
    for exact, rounded in zip(*results, strict=True):
        assert 0 < (exact - rounded).norm() < 0.03 * exact.norm()


def test_a_retained_graph_gives_the_same_gradients_again(backend):
    layer, hidden = new_layer()
    loss = layer.loss(hidden[REAL], LENGTHS, torch.tensor(SPANS)) / 3
    leaves = [hidden, *layer.parameters()]
    assert_close(*(torch.autograd.grad(loss, leaves, retain_graph=keep) for keep in (True, False)))


@pytest.mark.parametrize(
    ("pair", "message"),
    [([0, 5, 0, 0], "types must be in"), ([1, 0, 0, 1], "no row"), ([4, 0, 0, 0], "no row")],
)
def test_a_pair_outside_the_batch_is_refused(pair, message):
    layer, hidden = new_layer()
    with pytest.raises(ValueError, match=message):
        layer.loss(hidden[REAL], LENGTHS, torch.tensor([pair]))
