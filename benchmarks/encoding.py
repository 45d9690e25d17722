"""Compares embedding, from raw sentences to vectors, with sentence-transformers."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.models import predicting_in
from benchmarks.settings import Settings
from benchmarks.table import NAMES, Result, Speedup
from benchmarks.timing import SETTLING, fastest, take_turns
from lit_bert.errors import UserError
from lit_bert.hub.locate import locate_model
from lit_bert.tasks import ClassifyData, Embed

Encode = Callable[[list[str]], NDArray[np.float32]]

_TEXTS = 500
_ROUNDS = 7
_BATCH_SIZES = (16, 32, 64, 128)  # The baseline uses its fastest, and we use our default.


def encoding(settings: Settings) -> Iterator[Result]:
    try:
        folder = locate_model(settings.embedder)
    except UserError as error:
        yield f"Encoding was skipped: {error}."
        return
    examples = ClassifyData(val=settings.file("encode")).examples("val")
    sentences = list(dict.fromkeys(text for example in examples for text in example.texts))
    texts, dtype = sentences[:: max(1, len(sentences) // _TEXTS)][:_TEXTS], settings.dtypes[0]
    task = predicting_in(dtype, Embed(pretrained=folder))

    def ours(texts: list[str]) -> NDArray[np.float32]:
        return np.stack([record["vector"] for record in task.predict(texts)])

    ways = _baselines(folder, dtype)
    best = fastest(ways, texts, SETTLING)
    difference = np.abs(ours(texts) - ways[best](texts)).max()  # This is the warm-up too.
    our_times, their_times = take_turns(
        [partial(ours, texts), partial(ways[best], texts)],
        settings.rounds or _ROUNDS,
        warm_up=0,
        pause=SETTLING,
    )
    work = f"Encoding, {NAMES[dtype]}, {len(texts)} sentences"
    notes = f"{best}; the vectors differ by up to {difference:.1g}"
    yield Speedup.of(work, "sentence-transformers", our_times, their_times, notes)


def _baselines(folder: Path, dtype: torch.dtype) -> dict[str, Encode]:
    """Each way to run that library, by name. It sorts the texts by length itself."""
    from sentence_transformers import SentenceTransformer  # It takes seconds to import.

    model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": dtype})
    return {
        f"{NAMES[dtype]} weights, batches of {size}": partial(model.encode, batch_size=size)
        for size in _BATCH_SIZES
    }
