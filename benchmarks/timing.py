"""Times several functions in alternating rounds."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import torch

Texts = TypeVar("Texts")

# A pause, in seconds. Idle threads spin for a while, and would slow down the next contender.
SETTLING = 0.2


def now() -> float:
    """Return the time, after waiting for the GPU if one is in use."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object], repeats: int = 1, pause: float = 0) -> float:
    if pause:
        time.sleep(pause)
    began = now()
    for _ in range(repeats):
        work()
    return (now() - began) / repeats


def take_turns(
    contenders: Sequence[Callable[[], object]], rounds: int, warm_up: int = 1, pause: float = 0
) -> list[list[float]]:
    """Return each contender's times after the warm-up. On a GPU, a time averages ten calls."""
    repeats = 10 if torch.cuda.is_initialized() else 1  # type: ignore[no-untyped-call]
    laps = [[seconds(work, repeats, pause) for work in contenders] for _ in range(warm_up + rounds)]
    return [list(times) for times in zip(*laps[warm_up:], strict=True)]


def fastest(ways: Mapping[str, Callable[[Texts], object]], texts: Texts, pause: float = 0) -> str:
    """Return the name of the fastest way to process the texts."""
    if len(ways) == 1:
        return next(iter(ways))
    times = take_turns([partial(way, texts) for way in ways.values()], 2, warm_up=0, pause=pause)
    return min(zip(map(min, times), ways, strict=True))[1]
