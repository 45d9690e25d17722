"""Times GPLinker's head against bert4torch's: its loss and backward pass, in fp32."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from benchmarks.settings import Settings
from benchmarks.table import Fraction, Result, Speedup
from benchmarks.timing import take_turns
from benchmarks.workers import forget_peak_memory, in_subprocess, peak_memory
from lit_bert.cli.environment import tune_allocator
from lit_bert.model.pointer import GlobalPointer

Step = Callable[[], list[Tensor]]  # Returns the loss and its gradients.

_HEAD_SIZE, _TRIPLES, _ROUNDS = 64, 5, 3


def steps(
    efficient: bool, predicates: int, rows: int, length: int, width: int
) -> tuple[Step, Step]:
    """Our step and bert4torch's, on the same weights. No row has padding."""
    from bert4torch import layers
    from bert4torch.losses import SparseMultilabelCategoricalCrossentropy

    torch.manual_seed(0)
    hidden = torch.randn(rows, length, width, requires_grad=True)
    ours, theirs, our_gold, their_gold = torch.nn.ModuleList(), torch.nn.ModuleList(), [], []
    for types, for_spans in ((2, True), (predicates, False), (predicates, False)):
        shared = efficient and not for_spans
        options = {"efficient": shared, "rotary": for_spans, "triangle": for_spans}
        ours.append(GlobalPointer(width, types, head_size=_HEAD_SIZE, **options))
        kind = layers.EfficientGlobalPointer if shared else layers.GlobalPointer
        theirs.append(kind(width, types, _HEAD_SIZE, RoPE=for_spans, tril_mask=for_spans))
        our_gold.append(gold := _random_gold(rows, types, length))
        their_gold.append(_padded_cells(gold, rows, types, length))
    for their_weight, weight in zip(theirs.parameters(), ours.parameters(), strict=True):
        their_weight.detach().copy_(weight)
    # The first token is [CLS]. bert4torch's loss pads with the pair (0, 0), and leaves it out.
    mask = torch.ones(rows, length, dtype=torch.int64).index_fill(1, torch.tensor(0), 0)
    allowed, their_loss = mask.bool().flatten(), SparseMultilabelCategoricalCrossentropy(True)

    def with_gradients(losses: list[Tensor], head: torch.nn.Module) -> list[Tensor]:
        loss = torch.stack(losses).sum()
        return [loss, *torch.autograd.grad(loss, [hidden, *head.parameters()])]

    def our_step() -> list[Tensor]:
        losses = [
            layer.loss(hidden.flatten(0, 1), [length] * rows, gold, allowed, allowed)  # type: ignore[operator]
            for layer, gold in zip(ours, our_gold, strict=True)
        ]
        return with_gradients(losses, ours)

    def their_step() -> list[Tensor]:
        losses = [
            their_loss(layer(hidden, mask).flatten(2), cells).sum()
            for layer, cells in zip(theirs, their_gold, strict=True)
        ]
        return with_gradients(losses, theirs)

    return our_step, their_step


def _random_gold(rows: int, types: int, length: int) -> Tensor:
    row = torch.arange(rows).repeat_interleave(_TRIPLES)
    kind = torch.randint(types, row.shape)
    start, end = torch.randint(1, length, (2, len(row))).sort(0).values
    gold: Tensor = torch.unique(torch.stack([row, kind, start, end], 1), dim=0)
    return gold


def _padded_cells(gold: Tensor, rows: int, types: int, length: int) -> Tensor:
    row, kind, start, end = gold.T
    cells = torch.zeros(rows, types, _TRIPLES, dtype=torch.int64)
    cells[row, kind, torch.arange(len(gold)) % _TRIPLES] = start * length + end
    return cells


def added_memory(step: Step) -> int:
    with suppress(AttributeError):  # Free memory that glibc has kept would hide part of the step's.
        ctypes.CDLL(None).malloc_trim(0)
    forget_peak_memory()
    before = peak_memory()
    step()
    return peak_memory() - before


def against_bert4torch(
    efficient: bool,
    rounds: int,
    predicates: int = 170,
    rows: int = 8,
    length: int = 256,
    width: int = 768,
) -> Iterator[Result]:
    contenders = steps(efficient, predicates, rows, length, width)
    # The default allocator returns what is freed, so it shows the memory in use. Our settings then
    # spare both sides the page faults, of which bert4torch would have far more.
    our_memory, their_memory = map(added_memory, contenders)
    tune_allocator()
    work = f"GPLinker's loss and backward, {'efficient' if efficient else 'plain'} form"
    notes = f"{predicates} predicates, {rows} x {length} tokens"
    our_times, their_times = take_turns(contenders, rounds)
    yield Speedup.of(work, "bert4torch", our_times, their_times, notes)
    if their_memory:  # Only Linux reports it.
        yield Fraction(work, "Memory / bert4torch's", [our_memory], [their_memory], "MB", notes)


def gplinker(settings: Settings) -> Iterator[Result]:
    run = partial(in_subprocess, against_bert4torch, reuse_memory=False)
    for efficient in (True, False):
        yield from run(efficient, settings.rounds or _ROUNDS)
