"""Timing in turns, and the table of results."""

import statistics
import time
from collections.abc import Callable, Sequence

HEADER = "| Work | Peer | Ours, ms | Peer, ms | Speed-up (quartiles) |\n|---|---|--:|--:|--:|"


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def take_turns(contenders: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """Each one's times, after a round of warming up."""
    laps = [[seconds(work) for work in contenders] for _ in range(rounds + 1)]
    return [list(times) for times in zip(*laps[1:], strict=True)]


def report(work: str, peer: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    """Medians. The ratio is taken within each round, which cancels the machine's slow drift."""
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    times = " | ".join(f"{statistics.median(each) * 1000:,.0f}" for each in (ours, theirs))
    print(f"| {work} | {peer} | {times} | {middle:.2f}x ({low:.2f}-{high:.2f}) |", flush=True)
