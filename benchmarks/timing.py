"""Timing in turns, and the table of results."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

HEADER = "| Work | Peer | Ours, ms | Peer, ms | Speed-up (quartiles) |\n|---|---|--:|--:|--:|"


def now() -> float:
    """The time, once the GPU, if one is in use, has done all that it was given."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    began = now()
    for _ in range(repeats):
        work()
    return (now() - began) / repeats


def take_turns(contenders: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """Each one's times, after a round of warming up. A GPU gets ten calls at a time."""
    repeats = 10 if torch.cuda.is_initialized() else 1  # type: ignore[no-untyped-call]
    laps = [[seconds(work, repeats) for work in contenders] for _ in range(rounds + 1)]
    return [list(times) for times in zip(*laps[1:], strict=True)]


def report(work: str, peer: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    """Medians. The ratio is taken within each round, which cancels the machine's slow drift."""
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    medians = [statistics.median(each) * 1000 for each in (ours, theirs)]
    times = " | ".join(f"{ms:,.0f}" if ms >= 10 else f"{ms:.2f}" for ms in medians)
    print(f"| {work} | {peer} | {times} | {middle:.2f}x ({low:.2f}-{high:.2f}) |", flush=True)
