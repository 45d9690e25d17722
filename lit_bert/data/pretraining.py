"""Pretraining rows: windows of a corpus, made into sentence pairs and masked."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lit_bert.data.batch import Row
from lit_bert.data.corpus import Corpus
from lit_bert.data.masking import Masker, Masking
from lit_bert.data.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.packed import IGNORE

IS_NEXT, IS_RANDOM = 0, 1


@dataclass(frozen=True)
class Pretraining:
    """The pretraining objective.

    Args:
        masking: Which tokens are predicted.
        pairs: `nsp` adds next-sentence prediction to the masked-LM loss.
    """

    masking: Masking = field(default_factory=Masking)
    pairs: Literal["nsp", "none"] = "nsp"

    def __post_init__(self) -> None:
        if self.pairs not in ("nsp", "none"):
            raise UserError(f"pretraining.pairs must be nsp or none, not {self.pairs!r}")


class PretrainingRows:
    """The windows are fixed, so all epochs are equally long; cuts, partners and masks vary."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, max_length: int, objective: Pretraining
    ) -> None:
        self.corpus, self.tokenizer = corpus, tokenizer
        self.masker = Masker(objective.masking, tokenizer)
        self.paired = objective.pairs == "nsp"
        texts = 2 if self.paired else 1
        self.windows = np.array(corpus.windows(tokenizer.room(max_length, texts), shortest=texts))
        if self.paired and corpus.documents < 2:
            raise UserError(
                "next-sentence prediction needs at least two documents; part them with blank "
                "lines, or set --pretraining.pairs none"
            )

    def __len__(self) -> int:
        return len(self.windows)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        start, end = self.windows[index]
        if self.paired:
            *texts, label = self._draw_pair(start, end, random)
        else:
            texts, label = [self.corpus.tokens[start:end]], IGNORE
        ids, segments, candidates = self.tokenizer.join(*texts)
        return self.masker(Row(ids, segments, label), candidates, random)

    def _draw_pair(self, start: int, end: int, random: np.random.Generator) -> tuple[Ids, Ids, int]:
        """Cuts at a sentence, or within one if the window has no other, and may swap the rest.

        A false second text starts in the same way as the true one and is as long if its document
        allows, so that its form gives little away.
        """
        tokens, sentence_starts = self.corpus.tokens, self.corpus.sentence_starts
        low, high = np.searchsorted(sentence_starts, [start + 1, end])
        at_sentence = low < high
        if at_sentence:
            cut = sentence_starts[random.integers(low, high)]
        else:
            cut = random.integers(start + 1, max(end, start + 2))
        if cut < end and random.random() < 0.5:
            return tokens[start:cut], tokens[cut:end], IS_NEXT

        length = max(1, end - cut)
        own_start, own_end = self.corpus.document_around(start)
        other = int(random.integers(len(tokens) - (own_end - own_start)))
        other += (own_end - own_start) * (other >= own_start)
        other_start, other_end = self.corpus.document_around(other)
        other = max(other_start, min(other, other_end - length))
        if at_sentence:
            other = sentence_starts[np.searchsorted(sentence_starts, other, side="right") - 1]
        return tokens[start:cut], tokens[other : min(other + length, other_end)], IS_RANDOM
