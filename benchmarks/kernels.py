"""Times attention and the masked-LM loss alone, forward and backward."""

import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from benchmarks import rowwise
from benchmarks.settings import DIM, HEADS
from benchmarks.table import NAMES, Speedup
from benchmarks.timing import take_turns
from lit_bert import ops
from lit_bert.model.attention import relative_table
from lit_bert.ops.backend import has_bf16

VOCABULARY = 21128

Cases = dict[str, list[partial[Iterator[Speedup]]]]  # The timings of each part.


def autocast_to(dtype: torch.dtype, device: str) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device, dtype if mixed else None, enabled=mixed, cache_enabled=False)


def attention_inputs(
    device: str, rows: int, length: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `qkv`, `cu_seqlens` and the output's gradient."""
    qkv = torch.randn(rows * length, 3, HEADS, DIM, dtype=dtype, device=device, requires_grad=True)
    cu_seqlens = torch.arange(rows + 1, dtype=torch.int32, device=device) * length
    return qkv, cu_seqlens, torch.randn(rows * length, HEADS, DIM, dtype=dtype, device=device)


def attention(
    device: str, rows: int, length: int, dtype: torch.dtype, dropout: float, mask: str = ""
) -> Iterator[Speedup]:
    """All sequences are full, so packing gains nothing. Each side uses its best memory layout.

    The mask is empty, `causal`, or `UniLM` with the first half of each sequence as the source.
    """
    qkv, cu_seqlens, grad = attention_inputs(device, rows, length, dtype)
    prefix = {"": length, "causal": 0, "UniLM": length // 2}[mask]
    prefixes = torch.full((rows,), prefix, dtype=torch.int32, device=device) if mask else None
    positions = torch.arange(length, device=device)
    visible = positions < (positions[:, None] + 1).clamp(min=prefix)
    padded, packed = (
        [torch.randn(*shape, DIM, dtype=dtype, device=device, requires_grad=True) for _ in "qkv"]
        for shape in ((rows, HEADS, length), (rows * length, HEADS))
    )

    def ours() -> None:
        torch.autograd.grad(ops.attention(qkv, cu_seqlens, length, prefixes, dropout), qkv, grad)

    def sdpa() -> None:
        q, k, v = padded
        given = visible if mask == "UniLM" else None
        out = F.scaled_dot_product_attention(q, k, v, given, dropout, is_causal=mask == "causal")
        torch.autograd.grad(out, padded, grad.view(out.shape))

    def varlen() -> None:
        q, k, v = packed
        out = varlen_attn(q, k, v, cu_seqlens, cu_seqlens, length, length)
        torch.autograd.grad(out, packed, grad)

    baselines = {"SDPA": sdpa}
    # `varlen_attn` is FlashAttention, which needs Ampere and 16 bits, and here has no dropout.
    if qkv.is_cuda and has_bf16("cuda") and dtype != torch.float32 and not (dropout or mask):
        baselines["`varlen_attn`"] = varlen
    ours_times, *baseline_times = take_turns([ours, *baselines.values()], rounds=11)
    work = f"{mask} attention".strip()
    work = f"{work[0].upper()}{work[1:]}, {rows} x {length}, {NAMES[dtype]}, dropout {dropout:g}"
    if qkv.is_cuda:  # Count as FlashAttention does: 2 + 5 matmuls, over the unmasked scores.
        flops = 7 * 2 * rows * HEADS * DIM * int(visible.sum())
        work += f", {flops / statistics.median(ours_times) / 1e12:.0f} TFLOP/s"
    for name, times in zip(baselines, baseline_times, strict=True):
        yield Speedup.of(work, name, ours_times, times)


def relative_attention(
    device: str, rows: int, length: int, dtype: torch.dtype, dropout: float
) -> Iterator[Speedup]:
    """Measure the cost of NEZHA's relative positions. The baseline is our kernel without them."""
    qkv, cu_seqlens, grad = attention_inputs(device, rows, length, dtype)

    def run(table: Tensor | None) -> None:
        out = ops.attention(qkv, cu_seqlens, length, dropout=dropout, relative=table)
        torch.autograd.grad(out, qkv, grad)

    contenders = [partial(run, table) for table in (relative_table(64, DIM, qkv.device), None)]
    work = f"NEZHA attention, {rows} x {length}, {NAMES[dtype]}, dropout {dropout:g}"
    relative, plain = take_turns(contenders, rounds=21)
    yield Speedup.of(work, "our plain attention", relative, plain)


def mlm_loss(
    device: str, dtype: torch.dtype, tokens: int = 2048, vocabulary: int = VOCABULARY
) -> Iterator[Speedup]:
    """As in training, the parameters are fp32, and 16-bit dtypes use autocast."""
    hidden = torch.randn(tokens, HEADS * DIM, dtype=dtype, device=device, requires_grad=True)
    weight = (torch.randn(vocabulary, HEADS * DIM, device=device) * 0.02).requires_grad_()
    bias = torch.zeros(vocabulary, device=device, requires_grad=True)
    labels = torch.randint(vocabulary, (tokens,), device=device)
    labels[torch.randperm(tokens, device=device)[round(tokens * 0.15) :]] = -100
    autocast = autocast_to(dtype, device)
    positions = (labels != -100).nonzero()[:, 0]

    def ours() -> Tensor:
        if hidden.is_cuda:  # The loader knows the positions, so neither side synchronizes.
            return ops.mlm_loss(hidden[positions], weight, bias, labels[positions])
        return ops.mlm_loss(hidden, weight, bias, labels)

    def dense() -> Tensor:
        return F.cross_entropy(F.linear(hidden, weight, bias), labels)

    def gathered() -> Tensor:
        labelled = positions if hidden.is_cuda else labels != -100
        return F.cross_entropy(F.linear(hidden[labelled], weight, bias), labels[labelled])

    for name, baseline, rounds in (("dense", dense, 5), ("gathered", gathered, 15)):
        contenders = [
            lambda loss=loss: torch.autograd.grad(autocast(loss)(), (hidden, weight, bias))
            for loss in (ours, baseline)
        ]
        work = f"Masked-LM loss, {NAMES[dtype]}"
        our_times, times = take_turns(contenders, rounds)
        yield Speedup.of(work, f"{name} linear + cross-entropy", our_times, times)


def cpu_cases(fast_dtypes: Sequence[torch.dtype]) -> Cases:
    dtypes, dropouts = (torch.float32, torch.bfloat16), (0.1, 0)
    return {
        "attention": [
            partial(attention, "cpu", *shape, dtype, dropout)
            for dtype, dropout, shape in product(dtypes, dropouts, ((16, 128), (4, 512)))
        ],
        "nezha": [
            partial(relative_attention, "cpu", 4, 512, dtype, dropout)
            for dtype, dropout in product(dtypes, dropouts)
        ],
        "loss": [partial(mlm_loss, "cpu", dtype) for dtype in reversed(fast_dtypes)],
    }


def gpu_cases(dtype: torch.dtype, device: str = "cuda", shrink: int = 1) -> Cases:
    """`shrink` divides the sizes, so that a CPU can try these cases too."""
    short, long = (256 // shrink, 128 // shrink), (64 // shrink, 512 // shrink)
    timed = partial(attention, device)
    return {
        "attention": [
            *(partial(timed, *shape, dtype, p) for p, shape in product((0.1, 0), (short, long))),
            *(partial(timed, *long, dtype, 0.1, mask) for mask in ("causal", "UniLM")),
            partial(timed, *long, torch.float32, 0.1),
        ],
        "nezha": [partial(relative_attention, device, *long, dtype, 0.1)],
        "loss": [partial(mlm_loss, device, dtype, 16384 // shrink, VOCABULARY // shrink)],
        "rowwise": [partial(case, device, dtype, 32768 // shrink**2) for case in rowwise.CASES],
    }


def on_device(
    device: str, parts: Sequence[str], dtypes: Sequence[torch.dtype]
) -> Iterator[Speedup]:
    for part, cases in (gpu_cases(dtypes[0]) if device == "cuda" else cpu_cases(dtypes)).items():
        if part in parts:
            for case in cases:
                yield from case()
