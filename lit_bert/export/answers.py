"""Runs the card's code on sample texts, and compares its answers with those of `Task.predict`."""

import copy
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lit_bert.errors import UserError
from lit_bert.export.graph import TOLERANCE, Graph, own_outputs, quiet
from lit_bert.export.snippets import Snippet, snippet_for
from lit_bert.model.generation import Generation
from lit_bert.training.module import Task
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)

_NEW_TOKENS = 4  # The card's code has no key-value cache, so a whole text would take minutes.
# The card's code holds all of a layer's attention scores: gigabytes for ModernBERT's 8,192 tokens.
_LONGEST_ROW = 2048
_SENTENCES = (
    "李娜在2021年买了iPhone 12，花了5,999元。",
    "Zoë's café in São Paulo didn't open until 10:30.",
    "김민수는 어제 서울에서 부산까지 갔습니다.",
    "सीता कल दिल्ली से मुंबई पहुँची।",
    " Markup such as <s>this</s>, [SEP] or <|endoftext|>\tis  text 🙂\n",
)


@dataclass(frozen=True)
class AnswerCheck:
    inputs: int
    longest_text: int  # In characters.
    different: int  # The number of inputs that got another answer.
    new_tokens: int | None  # The limit on generated tokens, if the task generates.


def check_answers(task: Task[Any], folder: Path, with_onnx: bool) -> AnswerCheck:
    """Without ONNX, the task's own layers take the place of the library in the card's code."""
    task = copy.copy(task)
    task.trained_precision = None  # The card's code computes in fp32.
    new_tokens = _shorten_generation(task)
    snippet = snippet_for(task, "onnx" if with_onnx else None)
    names: dict[str, Any] = {"run": partial(_run_own_layers, Graph(task, own_outputs))}
    lengths, different = [], 0
    with chdir(folder), quiet():
        exec(snippet.code, names)
        for texts in _inputs(task.spec, snippet):
            try:
                [ours] = task.predict([texts if len(texts) > 1 else texts[0]])
            except UserError:  # A text with blanks is refused if it is too long.
                continue
            lengths.append(max(map(len, texts)))
            different += not _gives(names["predict"], texts, ours)
    if different:
        log.warning(
            "Warning: the card's code gave another answer than lit_bert for %s of %s inputs, and "
            "the card says so.",
            *(different, len(lengths)),
        )
    return AnswerCheck(len(lengths), max(lengths, default=0), different, new_tokens)


def _shorten_generation(task: Any) -> int | None:
    if not isinstance(options := getattr(task, "generation", None), Generation):
        return None
    most = min(options.limit(_NEW_TOKENS), _NEW_TOKENS)
    least = min(options.min_new_tokens, most)
    task.generation = replace(options, max_new_tokens=most, min_new_tokens=least)
    return most


def _run_own_layers(graph: Graph, ids: list[int], types: list[int]) -> list[NDArray[Any]]:
    inputs = [torch.tensor([row]) for row in (ids, [1] * len(ids), types)]
    with torch.inference_mode():
        return [x[0].numpy() for x in graph(*inputs[: len(graph.inputs)]).values()]


def _inputs(spec: Spec, snippet: Snippet) -> list[tuple[str, ...]]:
    """The model may know none of the scripts, so the longer texts are drawn from its vocabulary."""
    tokenizer, random = spec.tokenizer, np.random.default_rng(0)
    texts = ["", *_SENTENCES]
    for length in _long_lengths(spec):
        ids = random.choice(tokenizer.ordinary_ids, int(length)).tolist()
        texts.append(tokenizer.decode(ids) + _SENTENCES[0])
    if snippet.needs_blanks:
        texts = [f"{text[:7]} [MASK]{text[7:]}[MASK]" for text in texts]
    singles = [(text,) for text in texts]
    pairs = [*zip(texts[1:], texts, strict=False), (texts[-2], texts[-1])]
    return [each for each in (*singles, *pairs) if len(each) in snippet.text_counts]


def _long_lengths(spec: Spec) -> tuple[float, float]:
    """The tokens in a text that fits and in one that does not, unless the rows are very long."""
    if spec.max_length > _LONGEST_ROW:
        return _LONGEST_ROW / 8, _LONGEST_ROW / 2
    positions = spec.architecture.longest_row
    too_long = max(2.5 * spec.max_length, 1.1 * positions if positions < math.inf else 0)
    return 0.7 * spec.max_length, too_long


def _gives(predict: Callable[..., Any], texts: Sequence[str], ours: Mapping[str, Any]) -> bool:
    try:
        return _is_same(predict(*texts), ours)
    except Exception:  # The libraries' errors share no base class, and the weights are still good.
        return False


def _is_same(theirs: Any, ours: Any) -> bool:
    """Our record may have more keys, and its numbers may differ by rounding."""
    if isinstance(ours, Mapping):
        return all(_is_same(value, ours[key]) for key, value in theirs.items())
    if isinstance(ours, list):
        return len(theirs) == len(ours) and all(map(_is_same, theirs, ours))
    if isinstance(ours, float | np.ndarray):
        allowed = TOLERANCE * max(1, np.abs(ours).max())
        return np.shape(theirs) == np.shape(ours) and bool(np.abs(theirs - ours).max() <= allowed)
    return bool(theirs == ours)
