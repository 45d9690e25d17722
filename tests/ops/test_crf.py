"""The CRF's loss and best path, against pytorch-crf."""

import math
import os
from unittest import mock

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from lit_bert.ops import crf
from tests.ops.accuracy import assert_accurate, assert_layout_free, cu_seqlens, run

LENGTHS = [5, 0, 1, 9, 2, 0, 7, 3, 4, 1, 6, 2, 8, 3, 0]  # More than two threads take in one turn.


def make_case(count, lengths=LENGTHS, scale=2.0, forbidden=None):
    """Returns the emissions, the start, transition and end scores, and the tags.

    If anything is forbidden, it is most transitions that the tags do not use, and every way into
    the last tag."""
    shapes = [sum(lengths), count], [count], [count, count], [count]
    emissions, start, transitions, end = (torch.randn(shape) * scale for shape in shapes)
    tags = torch.randint(count - (forbidden is not None), [sum(lengths)])
    if forbidden is not None:
        illegal = torch.rand(count, count) < 0.75
        illegal[:, -1] = True
        illegal[tags[:-1], tags[1:]] = False
        transitions[illegal] = start[-1] = forbidden
    return (emissions, start, transitions, end), tags


def loss_of(tags, lengths=LENGTHS):
    return lambda emissions, *weights: crf.crf_loss(emissions, lengths, *weights, tags)


def decode(inputs, lengths=LENGTHS):
    return crf.crf_decode(inputs[0], lengths, *inputs[1:])


def stock_crf(emissions, weights, lengths):
    """Returns pytorch-crf with these weights, its emissions and mask, and the way to pad."""
    torchcrf = pytest.importorskip("torchcrf")  # A GPU machine may have only torch.
    with torch.random.fork_rng(devices=[]):  # `run` draws the loss's gradient after this.
        stock = torchcrf.CRF(emissions.shape[1])
    names = "start_transitions", "transitions", "end_transitions"
    stock._parameters = dict(zip(names, weights, strict=True))

    def pad(x):
        return pad_sequence(x.split([n for n in lengths if n]))

    return stock, pad(emissions), pad(torch.ones(len(emissions), dtype=torch.bool)), pad


def stock_loss_of(tags, lengths=LENGTHS):
    def loss(emissions, *weights):
        stock, padded, mask, pad = stock_crf(emissions, weights, lengths)
        return -stock(padded, pad(tags), mask)

    return loss


def stock_decode(inputs, lengths=LENGTHS):
    stock, padded, mask, _ = stock_crf(inputs[0], inputs[1:], lengths)
    return [tag for path in stock.decode(padded, mask) for tag in path]


def assert_right(inputs, tags, lengths=LENGTHS):
    assert_accurate(loss_of(tags, lengths), *inputs)
    with mock.patch.dict(os.environ, LIT_BERT_BACKEND="reference"):
        expected = decode(inputs, lengths)
    assert torch.equal(decode(inputs, lengths), expected)


def test_a_small_case():
    assert_right(*make_case(37, forbidden=-1e4))


@pytest.mark.parametrize("forbidden", [None, -1e4, -math.inf])
def test_the_reference_is_pytorch_crf(monkeypatch, forbidden):
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    inputs, tags = make_case(7, forbidden=forbidden)
    finite = [x.double().clamp(min=-1e4) for x in inputs]  # pytorch-crf makes NaN of -inf.
    found = run(loss_of(tags), [x.double() for x in inputs], "reference")
    torch.testing.assert_close(found, run(stock_loss_of(tags), finite, "reference"))
    assert decode(inputs).tolist() == stock_decode(inputs)


@pytest.mark.parametrize("count", [1, 2, 16, 33, 81])
def test_against_fp64(instruction_set, count):
    assert_right(*make_case(count))


def test_more_tags_than_a_block_has_threads(instruction_set):
    assert_right(*make_case(1031, [3, 1], forbidden=-1e4), [3, 1])


@pytest.mark.parametrize("forbidden", [-1e4, -math.inf])
@pytest.mark.parametrize("scale", [2, 30, 1000])
def test_scores_whose_exponentials_underflow(instruction_set, scale, forbidden):
    inputs, tags = make_case(19, scale=scale, forbidden=forbidden)
    inputs[0][torch.arange(len(tags)), (tags + 1) % 19] = forbidden
    assert_right(inputs, tags)


def test_the_best_path_may_be_far_behind_for_a_while(instruction_set):
    """No tag leads to another. The second starts 500 behind, and ends 100 ahead."""
    emissions = torch.tensor([[0.0, -500], [0, 0], [0, 600]])
    inputs = emissions, torch.zeros(2), torch.eye(2).log(), torch.zeros(2)
    leaves = [x.requires_grad_() for x in inputs]
    loss = loss_of(torch.zeros(3).long(), [3])(*leaves)
    assert loss == 100
    grads = [grad.tolist() for grad in torch.autograd.grad(loss, leaves)]
    assert grads == [[[-1, 1]] * 3, [-1, 1], [[-2, 0], [0, 2]], [-1, 1]]
    assert decode(inputs, [3]).tolist() == [1, 1, 1]


def test_a_long_sequence_loses_no_precision():
    inputs, tags = make_case(5, [2000], forbidden=-1e4)
    inputs[0].add_(20)  # In fp32, sums of the whole sequence would keep only two decimals.
    exact = run(loss_of(tags, [2000]), [x.double() for x in inputs], "reference")
    for ours, truth in zip(run(loss_of(tags, [2000]), inputs, "native"), exact, strict=True):
        assert (ours - truth).abs().max() < 1e-5 * truth.abs().max()


@pytest.mark.parametrize("offset", [0, 2**24])
@pytest.mark.parametrize("count", [3, 70])
def test_ties_are_broken_as_in_pytorch_crf(instruction_set, count, offset):
    """The offset makes further ties, where a sum is rounded."""
    emissions, *weights = (x.round() for x in make_case(count, scale=0.6)[0])
    inputs = emissions + offset * (torch.rand(len(emissions), 1) < 0.3), *weights
    assert decode(inputs).tolist() == stock_decode(inputs)


def test_the_reference_breaks_ties_as_pytorch_crf(monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    inputs = [x.round() for x in make_case(5, scale=0.6)[0]]
    assert decode(inputs).tolist() == stock_decode(inputs)


@pytest.mark.parametrize("lengths", [[], [0, 0], [1]])
def test_batches_with_no_transition(backend, lengths):
    inputs, tags = make_case(3, lengths)
    leaves = [x.requires_grad_() for x in inputs]
    loss = loss_of(tags, lengths)(*leaves)
    assert (loss > 0) == (lengths == [1])
    assert torch.equal(torch.autograd.grad(loss, leaves)[2], torch.zeros(3, 3))
    assert decode(inputs, lengths).shape == tags.shape


def test_any_precision_computes_in_fp32(backend, dtype):
    inputs, tags = make_case(9)
    inputs = [x.to(dtype) for x in inputs]
    with torch.autocast("cpu"):
        loss = loss_of(tags)(*inputs)
    assert loss.dtype == torch.float32
    assert loss == loss_of(tags)(*(x.float().requires_grad_() for x in inputs))


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_an_overflow_reaches_the_loss_and_the_gradient(instruction_set, value):
    """Loss scaling relies on that."""
    inputs, tags = make_case(19)
    inputs[0][8, 3] = value
    loss, grad_emissions, *_ = run(loss_of(tags), inputs, "native")
    assert not loss.isfinite() and not grad_emissions.isfinite().all()
    assert set(decode(inputs).tolist()) <= set(range(19))


@pytest.mark.cpu_only
def test_it_compiles_into_one_graph():
    inputs, tags = make_case(4)
    compiled = torch.compile(loss_of(tags), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(*(run(x, inputs, "native") for x in (compiled, loss_of(tags))))


def test_any_layout():
    inputs, tags = make_case(6)
    assert_layout_free(loss_of(torch.stack([tags, tags], 1)[:, 0]), *inputs)
    assert torch.equal(decode([torch.stack([x, x], -1)[..., 0] for x in inputs]), decode(inputs))


@pytest.mark.cpu_only
def test_the_number_of_threads_changes_no_bit(instruction_set):
    (inputs, tags), results = make_case(150, scale=20, forbidden=-1e4), []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append(run(loss_of(tags), inputs, "native"))
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("emissions", torch.zeros(3)),
        ("emissions", torch.zeros(3, 0)),
        ("lengths", [1, 1]),
        ("lengths", [4, -1]),
        ("start", torch.zeros(3)),
        ("transitions", torch.zeros(2, 3)),
        ("end", torch.zeros(2, device="meta")),
        ("tags", torch.zeros(3).int()),
        ("tags", torch.tensor([0, 2, 1])),
        ("tags", torch.tensor([0, -100, 1])),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    (emissions, start, transitions, end), tags = make_case(2, [3])
    arguments = {"emissions": emissions, "start": start, "transitions": transitions, "end": end}
    with pytest.raises(ValueError, match=f"^{name} must"):
        crf.crf_loss(**arguments | {"lengths": [3], "tags": tags, name: value})


@pytest.mark.gpu_only
@pytest.mark.parametrize("tag", [-100, -1, 5, 2**40])
def test_an_unchecked_tag_gives_nan(tag):
    (emissions, *weights), tags = make_case(5, [4])
    tags[1] = tag
    assert crf.native.crf_loss(emissions, cu_seqlens([4]), *weights, tags, True)[0].isnan()


@pytest.mark.gpu_only
def test_unchecked_lengths_stay_in_bounds():
    (emissions, *weights), tags = make_case(5, [20])
    before = loss_of(tags, [20])(emissions, *weights)
    rows = torch.tensor([-7, 3, 2**31 - 1, -(2**31), 25, 12, 2, 20, 21], dtype=torch.int32)
    crf.native.crf_loss(emissions, rows, *weights, tags, True)
    crf.native.crf_decode(emissions, rows, *weights)
    assert loss_of(tags, [20])(emissions, *weights) == before
