"""Training steps of `lit-bert fit` beside transformers', with their peak memory and their limit."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

import torch
import transformers

from benchmarks import fit, limit, step
from benchmarks.grouping import grouped_like
from benchmarks.models import random_bert
from benchmarks.settings import LEARNING_RATE, PRECISIONS, Settings
from benchmarks.step import Peer, padded
from benchmarks.table import NAMES, Result, Share, Speedup, Spread
from benchmarks.timing import SETTLING
from benchmarks.workers import Pipe, worker
from lit_bert.data.batch import Batch

USUAL, LONG = 128, 512

_WORK = {"pretrain": "Pretraining", "classify": "Fine-tuning"}
# Rows in a batch, steps of warming up, and timed steps. In fp32, 16 long rows would not leave room
# for two contenders in 24 GB.
_SIZES = {("cpu", USUAL): (16, 2, 5), ("cpu", LONG): (8, 1, 3), ("cuda", USUAL): (64, 5, 31)}
# By task, dtype and whether the peer is tuned.
_BARS = {
    ("pretrain", torch.bfloat16, False): 2.0,
    ("pretrain", torch.bfloat16, True): 1.6,
    ("classify", torch.bfloat16, False): 2.5,
    ("classify", torch.bfloat16, True): 1.8,
    ("pretrain", torch.float32, False): 2.5,
    ("classify", torch.float32, False): 2.5,
}


@dataclass
class Laps:
    """One contender's timed steps."""

    seconds: list[float] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    peak: int = 0

    def add(self, seconds: float, peak: int, batch: Batch) -> None:
        self.seconds.append(seconds)
        self.batches.append(batch)
        self.peak = peak

    @property
    def tokens(self) -> int:
        return sum(len(batch.packed.ids) for batch in self.batches)

    @property
    def rate(self) -> float:
        return self.tokens / sum(self.seconds)

    @property
    def seconds_a_token(self) -> list[float]:
        return [x / len(b.packed.ids) for x, b in zip(self.seconds, self.batches, strict=True)]

    @property
    def padding(self) -> float:
        return 1 - self.tokens / sum(len(b.labels) * b.packed.max_len for b in self.batches)


@dataclass
class Race:
    settings: Settings
    task: str
    folder: Path
    dtype: torch.dtype
    length: int
    peers: Sequence[Peer]

    def run(self) -> Iterator[Result]:
        ours, theirs, limits = self._take_turns()
        work = f"{_WORK[self.task]}, {NAMES[self.dtype]}, length {self.length}"
        has_bars = (self.settings.device, self.length) == ("cpu", USUAL)
        for peer, laps in theirs.items():
            bar = _BARS.get((self.task, self.dtype, peer.tuned)) if has_bars else None
            yield _speedup(work, peer, ours, laps, bar)
        for peer, laps in theirs.items():
            if not peer.tuned and laps.peak:
                measure, goal = f"Peak memory, of {peer.name}'s", "at most 80%" * has_bars
                yield Share(work, measure, [ours.peak], [laps.peak], "MB", goal)
        if limits:
            rate = statistics.median(flops / seconds for flops, seconds in limits)
            products, notes = [seconds for _, seconds in limits], f"{rate / 1e9:,.0f} GFLOP/s"
            measure, goal = "The products alone, of our step", "at least 75%" * has_bars
            yield Share(work, measure, products, ours.seconds, bar=goal, notes=notes)

    def _take_turns(self) -> tuple[Laps, dict[Peer, Laps], list[tuple[int, float]]]:
        """Our laps, each peer's, and the FLOPs and the seconds of each step's products."""
        device, config = self.settings.device, transformers.BertConfig(**self.settings.config)
        size, warm_up, rounds = _SIZES[device, self.length]
        rounds, pause = self.settings.rounds or rounds, SETTLING * (device == "cpu")
        ours, theirs, limits = Laps(), {peer: Laps() for peer in self.peers}, []
        with tempfile.TemporaryDirectory() as run, ExitStack() as stack:

            def start(serve: Callable[..., None], *arguments: object, reuse: bool = True) -> Pipe:
                return stack.enter_context(worker(serve, *arguments, reuse_memory=reuse))

            our_pipe = start(fit.serve, self._options(size, run))
            # Once is enough for a setting, so only beside stock.
            limit_pipe = None if self.peers[0].tuned else start(limit.serve, self.dtype, device)
            shared = (self.task, self.folder, self.dtype, device)
            pipes = {p: start(step.serve, p, *shared, reuse=p.reuse_memory) for p in self.peers}
            epoch = our_pipe.receive()
            timed = list(islice(cycle(epoch), warm_up * size, (warm_up + rounds) * size))
            grouped = grouped_like(timed, epoch, size)
            for peer, pipe in pipes.items():
                pipe.ask([padded(batch) for batch in grouped if peer.tuned])

            for lap in range(-warm_up, rounds):
                time.sleep(pause)
                seconds, peak, batch = our_pipe.ask()
                if lap >= 0:
                    ours.add(seconds, peak, batch)
                if lap >= 0 and limit_pipe:
                    time.sleep(pause)
                    layers = limit.dense_layers(config, batch)
                    limits.append((limit.flops(layers), limit_pipe.ask(layers)))
                for peer, pipe in pipes.items():
                    # Warming up on the longest batch leaves the allocator with all that it needs.
                    given = grouped[max(lap, 0)] if peer.tuned else batch
                    time.sleep(pause)
                    seconds, peak = pipe.ask(padded(given))
                    if lap >= 0:
                        theirs[peer].add(seconds, peak, given)
        return ours, theirs, limits

    def _options(self, batch_size: int, run: str) -> dict[str, object]:
        return {
            "task": self.task,
            "model.pretrained": self.folder,
            "model.lr": LEARNING_RATE,
            "model.warmup": 0,
            "data.train": self.settings.file(self.task),
            "data.batch_size": batch_size,
            "data.max_length": self.length,
            "trainer.accelerator": self.settings.device,
            "trainer.devices": 1,
            "trainer.precision": PRECISIONS[self.dtype],
            "trainer.max_steps": 10000,  # It is stopped long before.
            "trainer.limit_val_batches": 0,
            "trainer.enable_checkpointing": "false",  # A sample's epoch ends after a few steps.
            "trainer.default_root_dir": run,
        }


def _speedup(work: str, peer: Peer, ours: Laps, theirs: Laps, bar: float | None) -> Speedup:
    steps = len(ours.seconds)
    notes = (
        f"{ours.rate:,.0f} against {theirs.rate:,.0f} tokens/s; {ours.tokens / steps:,.0f} tokens "
        f"a step; the peer has {theirs.padding:.0%} padding"
    )
    row = Speedup.of(work, peer.name, ours.seconds, theirs.seconds, bar, notes)
    if not peer.tuned:
        return row
    # Its batches run from long to short, so no one round is typical, and the totals are compared.
    spread = Spread.of(theirs.seconds_a_token, ours.seconds_a_token)
    ours_ms, peer_ms = (1000 * ours.tokens / steps / laps.rate for laps in (ours, theirs))
    ratio = spread._replace(middle=ours.rate / theirs.rate)
    return replace(row, ours_ms=ours_ms, peer_ms=peer_ms, ratio=ratio)


def training(
    settings: Settings, length: int = USUAL, tasks: Sequence[str] = tuple(_WORK)
) -> Iterator[Result]:
    """All start from the same random encoder, and use dropout, clipping and AdamW."""
    stock = Peer("stock", reuse_memory=settings.reuse_memory)
    tuned = [Peer("tuned", tuned=True, reuse_memory=True)]
    tuned += [replace(tuned[0], name="tuned and compiled", compiled=True)] * settings.compile
    best, *others = settings.dtypes
    heats = [(best, [stock, *tuned]), *((dtype, [stock]) for dtype in others)]
    if length == LONG:  # The peers might not fit in memory together.
        heats = [(best, [peer]) for peer in (stock, *tuned)]
    for task in tasks:
        with random_bert(task, settings) as folder:
            for dtype, peers in heats:
                yield from Race(settings, task, folder, dtype, length, peers).run()
