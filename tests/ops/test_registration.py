"""The ops as PyTorch sees them: opcheck, compilation, autocast, and the choice of backend."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from lit_bert import ops
from lit_bert.errors import UserError
from lit_bert.ops import backend
from tests.helpers import python
from tests.ops.accuracy import cu_seqlens, run

CPU_OPS = ("linear", "pointer")


def op_arguments(dtype):
    def x(*shape, dtype=dtype, grad=True):
        return torch.randn(shape, dtype=dtype, requires_grad=grad)

    def parameter(*shape):
        return x(*shape, dtype=torch.float32)

    seed, rows, labels = torch.tensor(7), cu_seqlens([2, 3]), torch.tensor([1, -100, 6, 0, 2])
    prefix, queries = torch.tensor([0, 2], dtype=torch.int32), torch.tensor([0, 3, 4])
    qkv, out, y = x(5, 3, 2, 4, grad=False), x(5, 2, 4, grad=False), x(5, 4, grad=False)
    chain = (parameter(5, 3), rows, parameter(3), parameter(3, 3), parameter(3))
    fixed_chain, tags = [each.detach() for each in chain], torch.tensor([1, 0, 2, 2, 0])
    qk, biases, gold = x(5, 3, 2, 4), parameter(5, 3, 2), torch.tensor([[1, 2, 0, 1]])
    pairs, terms = (qk.detach(), biases.detach(), rows), torch.ones(2, 3, 2) * 9
    return [
        ("attention", (x(5, 3, 2, 4), rows, None, None, None, 0.0, seed)),
        ("attention", (x(5, 3, 2, 4), rows, prefix, queries, y, 0.1, seed, 1)),
        (
            "attention_backward",
            (qkv, rows, prefix, None, y, seed, out, torch.ones(5, 2, 2) * 9, out, 0.1, 1),
        ),
        ("rotate", (x(5, 3, 2, 4), torch.randn(5, 2, 2), True, False, False)),
        ("masked_softmax", (x(2, 3, 5), torch.rand(3, 5) < 0.7, 0.5)),
        ("masked_softmax_backward", (y, y, 0.5)),
        ("mlm_loss", (x(5, 4), parameter(7, 4), parameter(7), labels, 0.1, True)),
        ("mlm_loss", (y, x(7, 4, grad=False), None, labels, 0.0, False)),
        (
            "add_layer_norm",
            (x(5, 4), parameter(4), x(5, 4), parameter(4), parameter(4), 1e-5, 0.1, seed),
        ),
        ("add_layer_norm", (x(5, 4), None, None, parameter(4), None, 1e-5, 0.0, seed)),
        ("mlm_loss_backward", (torch.randn(7, 4), torch.tensor(0.5))),
        ("add_layer_norm_backward", (y, torch.ones(5, 2), torch.ones(4), seed, y, y, 0.1)),
        ("bias_activation", (x(5, 4), parameter(4), "gelu")),
        ("bias_activation", (x(5, 4), None, "silu", True)),
        ("bias_activation_backward", (y, torch.ones(4), y, "gelu_tanh")),
        ("bias_activation_backward", (y, None, y[:, :2], "silu", True)),
        ("linear", (x(5, 4), x(3, 4), parameter(3), dtype)),
        ("linear", (x(5, 4), parameter(3, 4), None, dtype)),
        ("crf_loss", (*chain, tags, True)),
        ("crf_loss", (*fixed_chain, tags, False)),
        ("crf_decode", tuple(fixed_chain)),
        ("pointer_loss", (qk, biases, rows, gold, 0, 3)),
        ("pointer_loss_backward", (*pairs, gold, terms, torch.tensor(0.5), -1, 1)),
        ("pointer_decode", (*pairs, 0.0, 4, 0, 3, 3)),
    ]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[pytest.mark.cpu_only] if name.startswith(CPU_OPS) else [])
        for case, (name, _) in enumerate(op_arguments(torch.float32))
    ],
)
def test_opcheck(dtype, case):
    name, arguments = op_arguments(dtype)[case]
    results = torch.library.opcheck(getattr(torch.ops.lit_bert, name), arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.cpu_only
@pytest.mark.parametrize("shapes", [[(3, 2)], [None, (3, 2, 4), (3, 2, 4)]])
def test_opcheck_with_scores_by_distance(shapes):
    qkv, *tables = (x and torch.randn(x, requires_grad=True) for x in [(5, 3, 2, 4), *shapes])
    options = (cu_seqlens([2, 3]), None, None, None, 0.1, torch.tensor(7), None)
    buckets = torch.tensor([2, 0, 1], dtype=torch.int32)
    results = torch.library.opcheck(torch.ops.lit_bert.attention, (qkv, *options, buckets, *tables))
    assert set(results.values()) == {"SUCCESS"}


def every_op(qkv, weight, vector):
    rows = torch.tensor([0, 2, 5], dtype=torch.int32, device=qkv.device)
    table = ops.rotary_table(torch.tensor([0, 1, 0, 1, 2], device=qkv.device), 4, 100.0)
    x = ops.attention(ops.rotate(qkv, table), rows, 3, dropout=0.1, window=1).flatten(1)
    x = ops.add_layer_norm(ops.bias_activation(x, vector), vector, x, vector, vector, dropout=0.1)
    x = ops.masked_softmax(x, torch.arange(8, device=x.device) < 6)
    return ops.mlm_loss(x, weight, None, torch.tensor([1, -100, 6, 0, 2], device=x.device))


def every_input():
    return torch.randn(5, 3, 2, 4), torch.randn(7, 8), torch.randn(8)


def test_compiles_into_one_graph():
    inputs, compiled = every_input(), torch.compile(every_op, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(run(compiled, inputs, "native"), run(every_op, inputs, "native"))


@pytest.mark.parametrize("name", ["native", "reference"])
def test_autocast(gpu, name):
    inputs, half = every_input(), torch.float16 if gpu else torch.bfloat16
    results = run(torch.autocast("cpu", half)(every_op), inputs, name)
    assert {x.dtype for x in results} == {torch.float32}
    exact = run(every_op, inputs, name)
    assert results[0] != exact[0]
    torch.testing.assert_close(results, exact, rtol=0.05, atol=0.02)


def test_a_second_derivative_is_refused():
    x = torch.randn(3, 4, requires_grad=True)
    (grad,) = torch.autograd.grad(ops.bias_activation(x, x[0]).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


def test_a_tracer_sees_the_ops():
    traced = make_fx(lambda x, bias: ops.bias_activation(x, bias))(*every_input()[1:])
    inputs = every_input()[1:]
    torch.testing.assert_close(traced(*inputs), ops.bias_activation(*inputs))


def test_a_dtype_without_a_kernel_falls_back_and_says_so_once(monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", "")
    notices = []
    monkeypatch.setattr(backend.log, "warning", lambda *message: notices.append(message[1]))
    backend._announce.cache_clear()
    for _ in range(2):
        assert every_op(*(x.double() for x in every_input())).dtype == torch.float64
    assert notices == ["there are no kernels for torch.float64"]


def test_native_makes_the_fallback_an_error():
    with pytest.raises(UserError, match=r"LIT_BERT_BACKEND=native.*float64"):
        every_op(*(x.double() for x in every_input()))


def test_an_unknown_backend(monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", "fast")
    with pytest.raises(UserError, match="LIT_BERT_BACKEND must be"):
        every_op(*every_input())


def test_without_the_extension_the_reference_runs():
    script = """
import sys, torch
sys.modules["lit_bert._C"] = None
import lit_bert
print(lit_bert.ops.masked_softmax(torch.zeros(2), torch.tensor(True)).tolist())
"""
    result = python("-c", script, LIT_BERT_BACKEND="")
    assert result.stdout == "[0.5, 0.5]\n"
    assert "pip install ." in result.stderr
