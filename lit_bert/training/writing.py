"""Prepares a model to write its training targets: their characters, spacing and letter case."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lit_bert.data.tokenization.spelling import Spelling
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.vocabulary import with_characters

log = logging.getLogger(__name__)

Extension = tuple[Tokenizer, dict[int, list[int]]]  # And the pieces that each new token was.

_SAMPLE = 300_000  # Bytes of the targets. Learning from them takes a few seconds.
_CHECKED = 500  # Targets.
_MANY = 0.1


def shuffled(count: int) -> Iterator[int]:
    """Indices in an order that is the same for every run, for a sample of a sorted file."""
    return map(int, np.random.default_rng(0).permutation(count))


def sample_of(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """As many of the sources and targets as the spelling is learned from."""
    sample, room = [], _SAMPLE
    for source, target in pairs:
        sample.append((source, target[:room].strip()))
        if (room := room - len(target.encode(errors="replace"))) <= 0:
            break
    return sample


def add_characters(extension: Extension, targets: Iterable[str]) -> Extension:
    tokenizer, added = with_characters(extension[0], targets)
    if added:
        characters = sorted({tokenizer.token(index)[-1] for index in added})
        shown = " ".join(filter(str.isprintable, characters[:20]))
        log.info("Added %s characters that the vocabulary lacked: %s", len(characters), shown)
    return tokenizer, extension[1] | added


def spelling_details(sample: Sequence[tuple[str, str]], tokenizer: Tokenizer) -> dict[str, Any]:
    """Learns the spelling, and warns if even with it the targets cannot be written."""
    encoded = zip(tokenizer.encode([target for _, target in sample]), sample, strict=True)
    examples = [
        (tokenizer.decode(ids.tolist()).strip(), target, source)
        for ids, (source, target) in encoded
    ]
    spelling, checked = Spelling.learn(examples), examples[:_CHECKED]
    written = ((target, spelling.apply(decoded, source)) for decoded, target, source in checked)
    if wrong := [(target, ours) for target, ours in written if target != ours]:
        target, ours = min(wrong, key=lambda pair: len(pair[0]))
        log.warning(
            "Warning: the tokenizer cannot write %s of %s sampled training texts exactly; %r would "
            "be %r. --data.add_tokens adds what its vocabulary lacks.",
            *(len(wrong), len(checked), target[:100], ours[:100]),
        )
    stripped = sum(_count_marks(ours) < _count_marks(target) for ours, target, _ in checked)
    if stripped > _MANY * len(checked):
        log.warning(
            "Warning: the tokenizer strips accents and other marks, which generated text gets back "
            "only in words of the training data. A cased or multilingual model keeps them."
        )
    return spelling.to_details()


def _count_marks(text: str) -> int:
    return sum(unicodedata.category(x) == "Mn" for x in unicodedata.normalize("NFD", text))
