"""Compares a step of LoRA on BERT-base with our full fine-tuning, and with peft's LoRA."""

from collections.abc import Iterator

from benchmarks.models import random_bert
from benchmarks.settings import Settings
from benchmarks.step import Baseline
from benchmarks.table import Result
from benchmarks.training import SHORT, Comparison

_RANK = 8


def lora(settings: Settings) -> Iterator[Result]:
    """The texts and the batches are those of the `step` part's fine-tuning."""
    stock = Baseline("peft", reuse_memory=settings.reuse_memory, lora=_RANK)
    tuned = Baseline("peft, tuned", tuned=True, reuse_memory=True, lora=_RANK)
    with random_bert("classify", settings) as folder:
        shared = (settings, "classify", folder, settings.dtypes[0], SHORT, [stock, tuned])
        yield from Comparison(*shared, lora=_RANK).run()
