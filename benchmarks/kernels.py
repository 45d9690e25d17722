"""Attention and the masked-LM loss alone, forward and backward."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.timing import report, take_turns
from lit_bert import ops
from lit_bert.model.embeddings import relative_table

HEADS, DIM, VOCABULARY = 12, 64, 21128
NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16"}


def attention(rows: int, length: int, dtype: torch.dtype, dropout: float) -> None:
    """Rows are full, so skipping padding gains nothing. Each side has its own best layout."""
    qkv = torch.randn(rows * length, 3, HEADS, DIM, dtype=dtype, requires_grad=True)
    cu_seqlens = torch.arange(rows + 1, dtype=torch.int32) * length
    q, k, v = (
        torch.randn(rows, HEADS, length, DIM, dtype=dtype, requires_grad=True) for _ in "qkv"
    )
    grad = torch.randn(rows * length, HEADS, DIM, dtype=dtype)

    def ours() -> None:
        torch.autograd.grad(ops.attention(qkv, cu_seqlens, length, dropout=dropout), qkv, grad)

    def sdpa() -> None:
        out = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout)
        torch.autograd.grad(out, (q, k, v), grad.view(out.shape))

    work = f"Attention, {rows} x {length}, {NAMES[dtype]}, dropout {dropout:g}"
    report(work, "SDPA", *take_turns([ours, sdpa], rounds=11))


def relative_attention(rows: int, length: int, dtype: torch.dtype, dropout: float) -> None:
    """What NEZHA's positions cost, so the peer is our own kernel without them."""
    qkv = torch.randn(rows * length, 3, HEADS, DIM, dtype=dtype, requires_grad=True)
    cu_seqlens = torch.arange(rows + 1, dtype=torch.int32) * length
    grad = torch.randn(rows * length, HEADS, DIM, dtype=dtype)

    def run(table: Tensor | None) -> None:
        out = ops.attention(qkv, cu_seqlens, length, dropout=dropout, relative=table)
        torch.autograd.grad(out, qkv, grad)

    contenders = [partial(run, table) for table in (relative_table(64, DIM, qkv.device), None)]
    work = f"NEZHA attention, {rows} x {length}, {NAMES[dtype]}, dropout {dropout:g}"
    report(work, "our plain attention", *take_turns(contenders, rounds=21))


def mlm_loss(dtype: torch.dtype, tokens: int = 2048) -> None:
    """As in training: fp32 parameters, under autocast for bf16."""
    hidden = torch.randn(tokens, HEADS * DIM, dtype=dtype, requires_grad=True)
    weight = (torch.randn(VOCABULARY, HEADS * DIM) * 0.02).requires_grad_()
    bias = torch.zeros(VOCABULARY, requires_grad=True)
    labels = torch.randint(VOCABULARY, (tokens,))
    labels[torch.randperm(tokens)[round(tokens * 0.15) :]] = -100
    autocast = torch.autocast("cpu", enabled=dtype == torch.bfloat16, cache_enabled=False)

    def ours() -> Tensor:
        return ops.mlm_loss(hidden, weight, bias, labels)

    def dense() -> Tensor:
        return F.cross_entropy(F.linear(hidden, weight, bias), labels)

    def gathered() -> Tensor:
        labelled = labels != -100
        return F.cross_entropy(F.linear(hidden[labelled], weight, bias), labels[labelled])

    for name, peer, rounds in (("dense", dense, 5), ("gathered", gathered, 15)):
        contenders = [
            lambda loss=loss: torch.autograd.grad(autocast(loss)(), (hidden, weight, bias))
            for loss in (ours, peer)
        ]
        work = f"Masked-LM loss, {NAMES[dtype]}"
        report(work, f"{name} linear + cross-entropy", *take_turns(contenders, rounds))
