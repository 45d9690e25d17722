"""Compares the training steps of an embedder with sentence-transformers', also in chunks."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from benchmarks import fit
from benchmarks.models import random_bert
from benchmarks.settings import MINILM_CONFIG, Settings
from benchmarks.step import Baseline, Stepper
from benchmarks.table import NAMES, Fraction, Result, Speedup
from benchmarks.timing import SETTLING, seconds
from benchmarks.workers import Pipe, forget_peak_memory, peak_memory, worker
from lit_bert.tasks import EmbedData

Pair = Sequence[str]

_PEER = "sentence-transformers"
_BATCH, _LARGE_BATCH, _LENGTH = 32, 1024, 256
_WARM_UP, _ROUNDS = 2, 5
_PAIRS = {"sentence_pairs": "pairs of sentences", "passages": "questions and passages"}


def _serve_peer(pipe: Pipe, folder: Path, dtype: torch.dtype, chunk_size: int | None) -> None:
    """For each batch of pairs, send a step's time, its peak memory and its padding.

    Tokenizing is not timed, although that library's trainer does it in every step.
    """
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import losses

    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    model.max_seq_length = _LENGTH
    loss: torch.nn.Module = losses.MultipleNegativesRankingLoss(model)
    if chunk_size:
        loss = losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=chunk_size)
    stepper = Stepper(Baseline(_PEER), model, dtype)
    stepper.loss = lambda _, columns: loss(list(columns.values()), None)
    forget_peak_memory()
    pipe.send(None)
    while True:
        texts = zip(("query", "positive"), zip(*pipe.receive(), strict=True), strict=True)
        columns: dict[str, Any] = {name: model.preprocess(list(each)) for name, each in texts}
        mask = torch.cat([column["attention_mask"].flatten() for column in columns.values()])
        padding = 1 - float(mask.float().mean())
        pipe.send((seconds(partial(stepper.step, columns)), peak_memory(), padding))


@dataclass
class Contenders:
    """Each starts from the same model, and has InfoNCE, dropout, clipping and fused AdamW."""

    settings: Settings
    model: Path
    pairs: list[Pair]
    file: Path
    stack: ExitStack

    def ours(self, batch_size: int, chunk_size: int | None = None) -> Pipe:
        run = Path(tempfile.mkdtemp(dir=self.file.parent))
        shared = "embed", self.model, self.settings.dtypes[0], "cpu"
        options = fit.options(*shared, self.file, batch_size, _LENGTH, run)
        options["model.chunk_size"] = chunk_size or "null"
        return self._started(fit.serve, options, reuse_memory=True)

    def peer(self, chunk_size: int | None = None) -> Pipe:
        arguments = self.model, self.settings.dtypes[0], chunk_size
        return self._started(_serve_peer, *arguments, reuse_memory=self.settings.reuse_memory)

    def _started(self, *job: Any, reuse_memory: bool) -> Pipe:
        pipe = self.stack.enter_context(worker(*job, reuse_memory=reuse_memory))
        pipe.receive()
        return pipe

    def pairs_of(self, indices: Sequence[int]) -> list[Pair]:
        return [self.pairs[index] for index in indices]


@contextmanager
def _contenders(settings: Settings, use: str, fewest: int) -> Iterator[Contenders]:
    """Too few pairs are repeated with a number before each text, so that no text recurs."""
    settings = replace(settings, config=MINILM_CONFIG)
    examples = EmbedData(train=settings.file(use)).examples("train")
    pairs: list[Pair] = [example.texts[:2] for example in examples]
    if len(pairs) < fewest:
        repeated = enumerate(islice(cycle(pairs), fewest))
        pairs = [[f"{number} {text}" for text in pair] for number, pair in repeated]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        file = Path(folder, "pairs.jsonl")
        lines = (json.dumps({"query": query, "positive": positive}) for query, positive in pairs)
        file.write_text("\n".join(lines))
        model = stack.enter_context(random_bert("embed", settings, use))
        yield Contenders(settings, model, pairs, file, stack)


def _step(pipe: Pipe, pairs: list[Pair] | None = None) -> Any:
    time.sleep(SETTLING)
    return pipe.ask(pairs)


def embed_training(settings: Settings) -> Iterator[Result]:
    rounds = settings.rounds or _ROUNDS
    for use in _PAIRS:
        fewest = (_WARM_UP + rounds + 1) * _BATCH
        with _contenders(settings, use, fewest) as contenders:
            ours, peer, laps = contenders.ours(_BATCH), contenders.peer(), []
            for _ in range(_WARM_UP + rounds):
                our_time, _, batch = _step(ours)
                their_time, _, padding = _step(peer, contenders.pairs_of(batch.indices))
                laps.append((our_time, their_time, len(batch.packed.ids), padding))
        our_times, their_times, tokens, paddings = zip(*laps[_WARM_UP:], strict=True)
        work = f"Training an embedder, {NAMES[settings.dtypes[0]]}, {_BATCH} {_PAIRS[use]}"
        notes = (
            f"{sum(tokens) / rounds:,.0f} tokens per step; "
            f"the baseline has {sum(paddings) / rounds:.0%} padding"
        )
        yield Speedup.of(work, _PEER, our_times, their_times, notes)


def caching(settings: Settings) -> Iterator[Result]:
    """The second large step is timed, because only then does the optimizer's state exist."""
    size = _LARGE_BATCH
    with _contenders(settings, "sentence_pairs", 3 * size) as contenders:
        small, large = contenders.ours(_BATCH), contenders.ours(size, _BATCH)
        peer = contenders.peer(_BATCH)
        for _ in range(_WARM_UP):
            _step(peer, contenders.pairs_of(_step(small)[2].indices))
        _step(large)
        # Half of the small steps come before the large one and half after, in case of drift.
        steps = [_step(small) for _ in range(size // _BATCH // 2)]
        our_time, our_peak, batch = _step(large)
        steps += [_step(small) for _ in range(size // _BATCH - len(steps))]
        their_time, their_peak, _ = _step(peer, contenders.pairs_of(batch.indices))
    times, peaks, _ = zip(*steps, strict=True)
    work = f"Gradient caching, {NAMES[settings.dtypes[0]]}, {size:,} pairs in chunks of {_BATCH}"
    yield Speedup.of(work, _PEER, [our_time], [their_time])
    yield Fraction(
        work, f"Time / that of as many pairs in batches of {_BATCH}", [our_time], [sum(times)]
    )
    if our_peak:
        yield Fraction(
            work, f"Peak memory / that of a batch of {_BATCH}", [our_peak], [peaks[-1]], "MB"
        )
        yield Fraction(work, f"Peak memory, ours / {_PEER}", [our_peak], [their_peak], "MB")
