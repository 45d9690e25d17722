"""The masker: picks the tokens to predict, and hides them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lit_bert.data.batch import Row
from lit_bert.data.tokenizer import Tokenizer
from lit_bert.errors import UserError


@dataclass(frozen=True)
class Masking:
    """Which tokens are predicted. They are drawn anew in each epoch.

    Args:
        rate: The share of a row's tokens to predict.
        mask: The share of those that become [MASK].
        random: The share that become a random token. The rest stay as they are.
    """

    rate: float = 0.15
    mask: float = 0.8
    random: float = 0.1

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise UserError(f"masking.rate must be above 0 and at most 1, not {self.rate}")
        if min(self.mask, self.random) < 0 or self.mask + self.random > 1:
            raise UserError("masking.mask and masking.random must be shares that add to at most 1")


class Masker:
    def __init__(self, masking: Masking, tokenizer: Tokenizer) -> None:
        self.masking = masking
        self.mask_id = tokenizer.mask_id
        self.replacements = tokenizer.ordinary_ids

    def __call__(self, row: Row, candidates: NDArray[np.int64], random: np.random.Generator) -> Row:
        # Rounding at random keeps the rate true for short rows too.
        count = max(1, int(self.masking.rate * len(candidates) + random.random()))
        chosen = np.sort(random.permutation(candidates)[:count])
        fate = random.random(len(chosen))
        replaced = chosen[fate >= 1 - self.masking.random]
        ids = row.ids.copy()
        ids[chosen[fate < self.masking.mask]] = self.mask_id
        ids[replaced] = random.choice(self.replacements, len(replaced))
        return Row(ids, row.segments, row.label, chosen, row.ids[chosen])
