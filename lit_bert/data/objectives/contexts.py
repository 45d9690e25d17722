"""The rows that static vectors learn from: which tokens stand near which."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lit_bert.config.pretraining import Pretraining
from lit_bert.data.batch import Row
from lit_bert.data.corpus.corpus import Corpus
from lit_bert.data.objectives.masking import Unit
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.tokens import Int64Array
from lit_bert.errors import UserError

Floats = NDArray[np.float64]

_BLOCK = 1 << 20  # Tokens that are counted at once. A corpus may be larger than the memory.
_NOISE_POWER = 0.75  # word2vec draws negatives by this power of their frequency.
_WEIGHT_POWER = 0.75  # GloVe's alpha.


def _blocks(corpus: Corpus) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, len(corpus.tokens), _BLOCK))


def _is_known(tokenizer: Tokenizer) -> NDArray[np.bool_]:
    """For each id. `[UNK]` stands for many words, so it learns no vector."""
    return np.isin(np.arange(tokenizer.size), tokenizer.ordinary_ids)


class SkipGramRows:
    """Stretches of text with some frequent tokens dropped. A target's values are its negatives."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, max_length: int, objective: Pretraining
    ) -> None:
        self.corpus, self.context = corpus, objective.context
        self.windows = corpus.windows(max_length)
        parts = (np.bincount(corpus.tokens[x], minlength=tokenizer.size) for x in _blocks(corpus))
        counts = sum(parts) * _is_known(tokenizer)
        if not counts.any():
            raise UserError("the vocabulary has none of the text's tokens")
        noise = np.cumsum(counts**_NOISE_POWER)
        self.noise_cdf = noise / noise[-1]
        self.keep_rates = (counts > 0).astype(float)
        if self.context.subsampling:  # As in word2vec's code, which differs from its paper.
            rarity = self.context.subsampling * counts.sum() / counts.clip(min=1)
            self.keep_rates *= np.sqrt(rarity) + rarity
        self.sizes: Int64Array = np.diff(self.windows)[:, 0]

    def __len__(self) -> int:
        return len(self.windows)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        text = self.corpus.tokens[slice(*self.windows[index])]
        kept = text[random.random(len(text)) < self.keep_rates[text]]
        ids = kept if len(kept) else text[:1]  # A token that stands alone adds nothing to the loss.
        draws = random.random((len(ids), self.context.negatives))
        negatives = np.searchsorted(self.noise_cdf, draws, side="right").astype(float)
        places = np.arange(len(ids))
        return Row(ids, ids * 0, target_positions=places, targets=ids, target_values=negatives)


def count_pairs(corpus: Corpus, tokenizer: Tokenizer, window: int) -> tuple[Int64Array, Floats]:
    """The pairs of tokens that stand near each other in a document, as `first * size + second`.

    A pair at the distance d counts 1 / d, in both orders.
    """
    is_known, size = _is_known(tokenizer), tokenizer.size
    pairs: Int64Array = np.empty(0, np.int64)
    counts: Floats = np.empty(0)
    for block in _blocks(corpus):
        ids = corpus.tokens[block.start : block.stop + window].astype(np.int64)
        places = block.start + np.arange(len(ids))
        documents = np.searchsorted(corpus.document_starts, places, side="right")
        new_pairs, new_counts = [pairs], [counts]
        for distance in range(1, min(window + 1, len(ids))):
            left, right = ids[:-distance][:_BLOCK], ids[distance:][:_BLOCK]
            counted = (documents[:-distance] == documents[distance:])[:_BLOCK]
            counted &= is_known[left] & is_known[right]
            low, high = np.minimum(left, right)[counted], np.maximum(left, right)[counted]
            new_pairs.append(low * size + high)
            new_counts.append((1 + (low == high)) / distance)
        pairs, numbers = np.unique(np.concatenate(new_pairs), return_inverse=True)
        counts = np.bincount(numbers, np.concatenate(new_counts)).astype(float)
    low, high = np.divmod(pairs, size)
    differ = low != high
    return np.append(pairs, (high * size + low)[differ]), np.append(counts, counts[differ])


class GloveRows:
    """A row is not a text, but some of the pairs: a token, and its neighbour as the target.

    A target's values are the logarithm of the pair's count, and its weight in the loss.
    """

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, max_length: int, objective: Pretraining
    ) -> None:
        self.corpus, self.context = corpus, objective.context
        self.vocab_size, self.length = tokenizer.size, max_length
        pairs, counts = count_pairs(corpus, tokenizer, self.context.window)
        if not len(pairs):
            raise UserError("no document has two known tokens near each other")
        order = np.random.default_rng(0).permutation(len(pairs))
        self.pairs, self.counts = pairs[order], counts[order]
        self.sizes: Int64Array = np.diff([*range(0, len(pairs), max_length), len(pairs)])

    def __len__(self) -> int:
        return len(self.sizes)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        part = slice(index * self.length, (index + 1) * self.length)
        ids, neighbours = (x.astype(np.int32) for x in np.divmod(self.pairs[part], self.vocab_size))
        counts = self.counts[part]
        # The biases absorb a constant. With this one, a small validation set has the same scale.
        per_million = counts * 1e6 / len(self.corpus.tokens)
        weights = np.minimum(counts / self.context.full_count, 1) ** _WEIGHT_POWER
        return Row(
            ids,
            ids * 0,
            target_positions=np.arange(len(ids)),
            targets=neighbours,
            target_values=np.stack([np.log(per_million), weights], axis=1),
            unmasked=neighbours,
            marks=np.full(len(ids), Unit.TOKEN, np.uint8),
        )
