import pytest
import torch
import torch.nn.functional as F

from lit_bert import ops
from lit_bert.ops.native import loss, matmul
from tests.helpers import needs_linux, python
from tests.ops.accuracy import assert_accurate, assert_layout_free


def make_case(rows=75, width=19, vocabulary=33, dtype=torch.float32):
    labels = torch.randint(vocabulary, (rows,)).masked_fill(torch.rand(rows) < 0.5, -100)
    # Logits near -20 would be swamped by a lane of padding that was left at zero.
    tensors = (
        torch.randn(rows, width),
        torch.randn(vocabulary, width) / 3,
        torch.randn(vocabulary) - 20,
    )
    return [x.to(dtype) for x in tensors], labels


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("vocabulary", [1, 33, 50257])
def test_against_fp64(instruction_set, dtype, vocabulary, smoothing):
    inputs, labels = make_case(rows=21, vocabulary=vocabulary, dtype=dtype)
    assert_accurate(lambda *x: ops.mlm_loss(*x, labels, label_smoothing=smoothing), *inputs)


@pytest.mark.parametrize("products", ["ours", "torch"])
def test_many_chunks(instruction_set, dtype, products, monkeypatch):
    monkeypatch.setattr(loss, "CHUNK_LOGITS", 33 * 4)
    monkeypatch.setattr(loss, "GPU_CHUNK_LOGITS", 40 * 4)
    monkeypatch.setattr(matmul, "_SLOW_IN_TORCH", {dtype} if products == "ours" else set())
    inputs, labels = make_case(dtype=dtype)
    assert_accurate(lambda *x: ops.mlm_loss(*x, labels), *inputs)


def test_without_bias(instruction_set, dtype):
    (hidden, weight, _), labels = make_case(dtype=dtype)
    assert_accurate(lambda *x: ops.mlm_loss(*x, None, labels), hidden, weight)


def test_non_contiguous(instruction_set, dtype):
    inputs, labels = make_case(dtype=dtype)
    assert_layout_free(lambda *x: ops.mlm_loss(*x, labels.repeat_interleave(2)[::2]), *inputs)


def test_a_shifted_batch_against_dense_cross_entropy(backend):
    (hidden, weight, bias), labels = make_case()
    hidden, labels = hidden.view(5, 15, -1)[:, :-1], labels.view(5, 15)[:, 1:]
    expected = F.cross_entropy(F.linear(hidden, weight, bias).mT, labels, label_smoothing=0.1)
    torch.testing.assert_close(
        ops.mlm_loss(hidden, weight, bias, labels, label_smoothing=0.1), expected
    )


def test_accuracy_takes_the_first_of_equal_logits(instruction_set, backend):
    logits = torch.zeros(5, 37)
    logits[0, 36] = logits[1, 20] = logits[1, 35] = logits[2, 5] = logits[2, 18] = 1
    labels = torch.tensor([36, 20, 18, 0, -100])
    _, accuracy = ops.mlm_loss(logits, torch.eye(37), None, labels, return_accuracy=True)
    assert accuracy == 0.75


@pytest.mark.parametrize("rows", [0, 4])
def test_no_label_gives_zero_with_the_graph_intact(backend, rows):
    inputs = [x.requires_grad_() for x in make_case(rows)[0]]
    result = ops.mlm_loss(*inputs, torch.full((rows,), -100))
    assert result == 0
    assert all((grad == 0).all() for grad in torch.autograd.grad(result, inputs))


def test_backward_can_run_twice():
    inputs, labels = make_case()
    result = ops.mlm_loss(*(x.requires_grad_() for x in inputs), labels) * 3
    first = [grad.clone() for grad in torch.autograd.grad(result, inputs, retain_graph=True)]
    torch.testing.assert_close(list(torch.autograd.grad(result, inputs)), first)


@pytest.mark.cpu_only
@needs_linux
def test_logits_past_int32_are_neither_held_nor_wrong():
    script = """
import torch, lit_bert
from tests.ops.memory import peak_megabytes
torch.manual_seed(0)
hidden, weight = torch.randn(43000, 1, requires_grad=True), torch.randn(50257, 1)
labels = torch.randint(50257, (43000,))
def peak_after(rows):
    hidden.grad = None
    (lit_bert.ops.mlm_loss(hidden[-rows:], weight, None, labels[-rows:]) * rows).backward()
    return peak_megabytes(), hidden.grad[-1].item()
(start, alone), (end, among_all) = peak_after(1), peak_after(43000)
print(end - start, alone, among_all)
"""
    megabytes, alone, among_all = map(float, python("-c", script).stdout.split())
    assert megabytes < 200  # The logits would take 8,244.
    assert among_all == pytest.approx(alone, rel=1e-5)
