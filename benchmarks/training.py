"""Compares the time and peak memory of `lit-bert fit`'s training steps with transformers'."""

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
from benchmarks.grouping import grouped_like, in_batches
from benchmarks.models import random_bert
from benchmarks.settings import Settings
from benchmarks.step import Baseline, padded
from benchmarks.table import NAMES, Fraction, Quartiles, Result, Speedup
from benchmarks.timing import SETTLING
from benchmarks.workers import Pipe, worker
from lit_bert.data.batch import Batch, collate

SHORT, LONG = 128, 512

_WORK = {"pretrain": "Pretraining", "classify": "Fine-tuning"}
# The batch size, the warm-up steps and the timed steps. In fp32, two contenders with 16 long
# sequences each would not fit in 24 GB.
_SIZES = {
    ("cpu", SHORT): (16, 2, 5),
    ("cpu", LONG): (8, 1, 3),
    ("cuda", SHORT): (64, 5, 31),
    ("cuda", LONG): (64, 5, 21),
}
_SAMPLE_ROWS = 50  # Each sample has at least this many sequences to train on.


@dataclass
class Timings:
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
    def seconds_per_token(self) -> list[float]:
        return [x / len(b.packed.ids) for x, b in zip(self.seconds, self.batches, strict=True)]

    @property
    def padding(self) -> float:
        return 1 - self.tokens / sum(len(b.labels) * b.packed.max_len for b in self.batches)


@dataclass
class Comparison:
    settings: Settings
    task: str
    folder: Path
    dtype: torch.dtype
    length: int
    baselines: Sequence[Baseline]
    model: str = ""  # Its name in the table, if it is not BERT.
    full_rows: int = 0  # If set, a batch to classify has this many rows, each of the whole length.
    lora: int | None = None  # Our rank. Our full fine-tuning then takes turns too.

    def run(self) -> Iterator[Result]:
        ours, full, theirs, limits = self._take_turns()
        work = f"{_WORK[self.task]}, {NAMES[self.dtype]}, length {self.length}"
        work += f", {self.model}" if self.model else ""
        work += f", {self.full_rows} full rows" if self.full_rows else ""
        if self.lora:
            work += f", LoRA of rank {self.lora}"
            yield Speedup.of(work, "our full fine-tuning", ours.seconds, full.seconds)
            if full.peak:
                measure = "Peak memory, ours / our full fine-tuning"
                yield Fraction(work, measure, [ours.peak], [full.peak], "MB")
        for baseline, timings in theirs.items():
            yield _speedup(work, baseline, ours, timings)
        for baseline, timings in theirs.items():
            if not baseline.tuned and timings.peak:
                yield Fraction(
                    work, f"Peak memory, ours / {baseline.name}", [ours.peak], [timings.peak], "MB"
                )
        if limits:
            rate = statistics.median(flops / seconds for flops, seconds in limits)
            matmuls = [seconds for _, seconds in limits]
            notes = f"{rate / 1e9:,.0f} GFLOP/s"
            yield Fraction(
                work, "Matrix multiplications / our step", matmuls, ours.seconds, notes=notes
            )

    def _take_turns(
        self,
    ) -> tuple[Timings, Timings, dict[Baseline, Timings], list[tuple[int, float]]]:
        """Return our timings, ours without LoRA, each baseline's, and the matmuls' work."""
        device, config = self.settings.device, transformers.BertConfig(**self.settings.config)
        size, warm_up, rounds = _SIZES[device, self.length]
        size, rounds = self.full_rows or size, self.settings.rounds or rounds
        pause = SETTLING if device == "cpu" else 0
        ours, theirs, limits = Timings(), {baseline: Timings() for baseline in self.baselines}, []
        full, full_pipe = Timings(), None
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

            def start(serve: Callable[..., None], *arguments: object, reuse: bool = True) -> Pipe:
                return stack.enter_context(worker(serve, *arguments, reuse_memory=reuse))

            file = self._training_file((warm_up + rounds) * size, Path(folder))
            shared = (self.task, self.folder, self.dtype, device)
            options = fit.options(*shared, file, size, self.length, Path(folder, "run"))
            if self.lora:
                elsewhere = {"trainer.default_root_dir": Path(folder, "full")}
                full_pipe = start(fit.serve, options | elsewhere)
                full_pipe.receive()
                options["model.lora"] = self.lora
            our_pipe = start(fit.serve, options)
            # BERT's matmuls need timing only once, so they run together with stock.
            has_limit = not (self.baselines[0].tuned or self.model or self.lora)
            limit_pipe = start(limit.serve, self.dtype, device) if has_limit else None
            pipes = {p: start(step.serve, p, *shared, reuse=p.reuse_memory) for p in self.baselines}
            epoch = our_pipe.receive()
            timed = list(islice(cycle(epoch), warm_up * size, (warm_up + rounds) * size))
            grouped = grouped_like(timed, epoch, size)
            # On a GPU, cuDNN builds a plan for each new shape. A long run has seen them all.
            seen = in_batches(timed, size) if device == "cuda" else []
            ungrouped = [collate(rows, range(size)) for rows in seen]
            for baseline, pipe in pipes.items():
                pipe.ask([padded(batch) for batch in (grouped if baseline.tuned else ungrouped)])

            for lap in range(-warm_up, rounds):
                time.sleep(pause)
                seconds, peak, batch = our_pipe.ask()
                if lap >= 0:
                    ours.add(seconds, peak, batch)
                if full_pipe:
                    time.sleep(pause)
                    turn = full_pipe.ask()
                    if lap >= 0:
                        full.add(*turn)
                if lap >= 0 and limit_pipe:
                    time.sleep(pause)
                    layers = limit.dense_layers(config, batch)
                    limits.append((limit.flops(layers), limit_pipe.ask(layers)))
                for baseline, pipe in pipes.items():
                    # Warming up on the longest batch leaves the allocator with all that it needs.
                    given = grouped[max(lap, 0)] if baseline.tuned else batch
                    time.sleep(pause)
                    seconds, peak = pipe.ask(padded(given))
                    if lap >= 0:
                        theirs[baseline].add(seconds, peak, given)
        return ours, full, theirs, limits

    def _training_file(self, rows: int, folder: Path) -> Path:
        """Repeat a sample, so that no timed step has a short batch or the end of an epoch."""
        file = self.settings.file(self.task)
        if self.full_rows:
            words = " ".join(file.read_text("utf-8")[: 8 * self.length].replace('"', " ").split())
            examples = "".join(f"{row % 2}\t{row} {words}\n" for row in range(rows + _SAMPLE_ROWS))
            (folder / "full.tsv").write_text(f"label\ttext\n{examples}", "utf-8")
            return folder / "full.tsv"
        if self.settings.data:
            return file
        lines = file.read_text("utf-8").splitlines(keepends=True)
        header, body = (lines[:1], lines[1:]) if file.suffix == ".tsv" else ([], [*lines, "\n"])
        repeated = folder / file.name
        repeated.write_text("".join(header + body * (rows // _SAMPLE_ROWS + 1)), "utf-8")
        return repeated


def _speedup(work: str, baseline: Baseline, ours: Timings, theirs: Timings) -> Speedup:
    steps = len(ours.seconds)
    notes = (
        f"{ours.rate:,.0f} against {theirs.rate:,.0f} tokens/s; {ours.tokens / steps:,.0f} tokens "
        f"per step; the baseline has {theirs.padding:.0%} padding"
    )
    row = Speedup.of(work, baseline.name, ours.seconds, theirs.seconds, notes)
    if not baseline.tuned:
        return row
    # The tuned batches go from long to short, so no round is typical. Compare the totals instead.
    quartiles = Quartiles.of(theirs.seconds_per_token, ours.seconds_per_token)
    ours_ms, baseline_ms = (1000 * ours.tokens / steps / timings.rate for timings in (ours, theirs))
    ratio = quartiles._replace(middle=ours.rate / theirs.rate)
    return replace(row, ours_ms=ours_ms, baseline_ms=baseline_ms, ratio=ratio)


def training(
    settings: Settings, length: int = SHORT, tasks: Sequence[str] = tuple(_WORK)
) -> Iterator[Result]:
    """All contenders start from the same random encoder, and use dropout, clipping and AdamW."""
    stock = Baseline("stock", reuse_memory=settings.reuse_memory)
    tuned = [Baseline("tuned", tuned=True, reuse_memory=True)]
    if settings.compile:
        tuned.append(replace(tuned[0], name="tuned and compiled", compiled=True))
    best, *others = settings.dtypes
    groups = [(best, [stock, *tuned]), *((dtype, [stock]) for dtype in others)]
    if length == LONG:  # The baselines might not fit in memory together.
        groups = [(best, [baseline]) for baseline in (stock, *tuned)]
    for task in tasks:
        with random_bert(task, settings) as folder:
            for dtype, baselines in groups:
                yield from Comparison(settings, task, folder, dtype, length, baselines).run()
