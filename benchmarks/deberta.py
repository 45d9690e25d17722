"""Compares a fine-tuning step of DeBERTa-v3-base at length 512 with transformers'."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import transformers

from benchmarks.models import random_model
from benchmarks.settings import Settings
from benchmarks.step import Baseline
from benchmarks.table import Result
from benchmarks.training import LONG, Comparison

_NAME = "DeBERTa-v3-base"
_CONFIG: dict[str, Any] = {
    "vocab_size": 128100,
    "hidden_size": 768,
    "pooler_hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}
_ROUNDS, _FULL_ROWS = 2, 2


def deberta(settings: Settings) -> Iterator[Result]:
    """Time real texts, which transformers pads, and then full rows, which nobody pads."""
    config = transformers.DebertaV2Config(**_CONFIG)
    auto_class = transformers.AutoModelForSequenceClassification
    settings = replace(settings, rounds=settings.rounds or _ROUNDS)
    stock = Baseline("stock", reuse_memory=settings.reuse_memory)
    tuned = Baseline("tuned", tuned=True, reuse_memory=True)
    with random_model(auto_class, config, "classify", settings) as folder:
        texts = Comparison(settings, "classify", folder, settings.dtypes[0], LONG, [stock], _NAME)
        yield from texts.run()
        yield from replace(texts, baselines=[stock, tuned], full_rows=_FULL_ROWS).run()
