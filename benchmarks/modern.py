"""Compares ModernBERT-base with transformers: fine-tuning, and prediction on its longest row."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.models import predicting_in, random_model
from benchmarks.settings import Settings
from benchmarks.step import Baseline
from benchmarks.table import NAMES, Fraction, Result, Speedup
from benchmarks.timing import SETTLING, now
from benchmarks.training import SHORT, Comparison
from benchmarks.workers import Pipe, forget_peak_memory, peak_memory, worker
from lit_bert.tasks import Classify

Predict = Callable[[str], list[float]]  # From a text to the probabilities of the labels.

_NAME = "ModernBERT-base"
_ROUNDS = 2


def _ours(folder: Path, dtype: torch.dtype, length: int) -> Predict:
    task = predicting_in(dtype, Classify(pretrained=folder))
    return lambda text: list(task.predict([text], max_length=length)[0]["scores"].values())


def _theirs(folder: Path, dtype: torch.dtype, length: int) -> Predict:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=dtype)

    @torch.inference_mode()
    def predict(text: str) -> list[float]:
        row = tokenizer(text, truncation=True, max_length=length, return_tensors="pt")
        logits = model(row.input_ids, row.attention_mask).logits
        return list(logits[0].float().softmax(-1).tolist())

    return predict


def _serve(pipe: Pipe, load: Callable[..., Predict], *arguments: Any) -> None:
    """For each text, send the time, the peak memory beyond the loaded model's, and the answer."""
    predict = load(*arguments)
    predict("a")  # This reads the weights, which both sides only map at first.
    forget_peak_memory()
    loaded = peak_memory()
    pipe.send(None)
    while True:
        text, began = pipe.receive(), now()
        answer = predict(text)
        pipe.send((now() - began, peak_memory() - loaded, answer))


def longest_row(settings: Settings, folder: Path, length: int) -> Iterator[Result]:
    """Our allocator settings save time but may cost memory, so transformers runs both ways."""
    dtype, whole = settings.dtypes[0], settings.file("classify").read_text("utf-8")
    text = (whole * (4 * length // len(whole) + 1))[: 4 * length]  # Both sides cut it.
    contenders = {"ours": (_ours, True), "stock": (_theirs, False), "tuned": (_theirs, True)}
    laps: dict[str, list[Any]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        pipes = {
            name: stack.enter_context(worker(_serve, load, folder, dtype, length, reuse_memory=x))
            for name, (load, x) in contenders.items()
        }
        for pipe in pipes.values():
            pipe.receive()
        for name in [*pipes] * (settings.rounds or _ROUNDS):
            time.sleep(SETTLING)
            laps[name].append(pipes[name].ask(text))
    work = f"Prediction, {NAMES[dtype]}, 1 x {length}, {_NAME}"
    our_times, our_peaks, our_answers = zip(*laps.pop("ours"), strict=True)
    for name, theirs in laps.items():
        times, peaks, answers = zip(*theirs, strict=True)
        gap = (torch.tensor(our_answers) - torch.tensor(answers)).abs().max()
        yield Speedup.of(work, name, our_times, times, f"probabilities differ by {gap:.1g}")
        if peaks[-1]:
            measure = f"Peak memory beyond the weights, ours / {name}"
            yield Fraction(work, measure, our_peaks[-1:], peaks[-1:], "MB")


def modern_bert(settings: Settings) -> Iterator[Result]:
    config = transformers.ModernBertConfig(classifier_pooling="mean")
    auto_class = transformers.AutoModelForSequenceClassification
    baselines = [
        Baseline("stock", reuse_memory=settings.reuse_memory),
        Baseline("tuned", tuned=True, reuse_memory=True),
    ]
    with random_model(auto_class, config, "classify", settings) as folder:
        dtype = settings.dtypes[0]
        yield from Comparison(settings, "classify", folder, dtype, SHORT, baselines, _NAME).run()
        yield from longest_row(settings, folder, config.max_position_embeddings)
