"""The masker: picks whole units to predict, and hides them."""

from dataclasses import astuple, dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from lit_bert.data.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.options import check_choices, check_shares

if TYPE_CHECKING:  # It brings in torch, which the processes that tokenise can do without.
    from lit_bert.data.batch import Row

Marks = NDArray[np.uint8]  # A `Unit` for each token.
Positions = NDArray[np.int64]


class Unit(IntEnum):
    """The kind of unit that a token opens, unless it goes on with the one before."""

    GOES_ON = 0
    TOKEN = 1
    PHRASE = 2
    ENTITY = 3


@dataclass(frozen=True)
class Shares:
    """The share of the masked units that is of each kind, while a row has any of that kind left.

    With none given, every unit is as likely as any other. Those left out divide what remains of 1.

    Args:
        token: A Chinese character, or a word of another script, outside any phrase or entity.
        phrase: A phrase.
        entity: An entity.
    """

    token: float | None = None
    phrase: float | None = None
    entity: float | None = None

    def __post_init__(self) -> None:
        check_shares(self.weights(), "masking.shares")

    def weights(self) -> list[float]:
        shares = astuple(self)
        rest = max(0, 1 - sum(filter(None, shares))) / max(1, shares.count(None))
        return [rest if share is None else share for share in shares]


@dataclass(frozen=True)
class Masking:
    """Which tokens are predicted.

    Args:
        rate: The share of a row's tokens to predict.
        mask: The share of those that become [MASK].
        random: The share that become a random token. The rest stay as they are.
        unit: What is masked whole. `entity` is ERNIE's mix of entities, phrases and tokens.
        copies: Static masks: this many sets, used in turn. By default each epoch has new ones.
        ngram: The most words in an n-gram; n is drawn with weight 1 / n.
        dictionary: Files of words to add to the Chinese segmenter's own.
        segmented: Whether the corpus has spaces between its Chinese words.
        lexicon: Files of entities, one a line.
        phrase_lexicon: Files of phrases.
        shares: Of the kinds of unit under `entity`.
    """

    rate: float = 0.15
    mask: float = 0.8
    random: float = 0.1
    unit: Literal["token", "word", "ngram", "entity"] = "token"
    copies: int | None = None
    ngram: int = 3
    dictionary: str | list[str] | None = None
    segmented: bool = False
    lexicon: str | list[str] | None = None
    phrase_lexicon: str | list[str] | None = None
    shares: Shares = field(default_factory=Shares)

    def __post_init__(self) -> None:
        check_choices(self, "masking")
        if not 0 < self.rate <= 1:
            raise UserError(f"masking.rate must be above 0 and at most 1, not {self.rate}")
        if not (min(self.mask, self.random) >= 0 and self.mask + self.random <= 1):
            raise UserError("masking.mask and masking.random must be shares that add to at most 1")
        for name in ("copies", "ngram"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise UserError(f"masking.{name} must be at least 1, not {getattr(self, name)}")
        of_words = ("word", "ngram", "entity")
        for name, is_set, units in (
            ("ngram", self.ngram != Masking.ngram, ("ngram",)),
            ("dictionary", self.dictionary, of_words),
            ("segmented", self.segmented, of_words),
            ("lexicon", self.lexicon, ("entity",)),
            ("phrase_lexicon", self.phrase_lexicon, ("entity",)),
            ("shares", self.shares != Shares(), ("entity",)),
        ):
            if is_set and self.unit not in units:
                raise UserError(
                    f"masking.{name} has no effect with masking.unit {self.unit}; it needs "
                    f"--pretraining.masking.unit {' or '.join(units)}"
                )
        if self.dictionary and self.segmented:
            raise UserError(
                "masking.dictionary is for the segmenter, which masking.segmented replaces"
            )


class Masker:
    def __init__(self, masking: Masking, tokenizer: Tokenizer) -> None:
        self.masking = masking
        self.mask_id = tokenizer.mask_id
        self.replacements = tokenizer.ordinary_ids
        weights = 1 / np.arange(1, masking.ngram + 1)
        self.ngram_odds = np.cumsum(weights / weights.sum())

    def __call__(
        self, row: "Row", candidates: Positions, marks: Marks, random: np.random.Generator
    ) -> "Row":
        """`marks` cuts the candidates into units."""
        if self.masking.unit == "ngram":
            marks = self._join_words(candidates, marks, random)
        opens = np.flatnonzero(marks)
        sizes = np.diff(opens, append=len(marks))
        # The unit that would overrun the budget is taken with the odds that keep the rate true.
        slack = random.random()
        order = self._order(marks[opens], random)
        spent = np.cumsum(sizes[order]) - slack * sizes[order]
        count = np.searchsorted(spent, self.masking.rate * len(candidates), side="right")
        picked = np.zeros(len(opens), bool)
        picked[order[:count]] = True
        if count == 0 and len(order):  # A row too short for its budget still gets a target.
            picked[order[sizes[order].argmin()]] = True
        chosen = np.repeat(picked, sizes)
        positions = candidates[chosen]
        return replace(
            row,
            ids=self.hide(row.ids, positions, random),
            target_positions=positions,
            targets=row.ids[positions],
            unmasked=row.ids,
            marks=marks[chosen],
        )

    def hide(self, ids: Ids, positions: Positions, random: np.random.Generator) -> Ids:
        """Each token draws its own fate, as in BERT."""
        fate = random.random(len(positions))
        replaced = positions[fate >= 1 - self.masking.random]
        ids = ids.copy()
        ids[positions[fate < self.masking.mask]] = self.mask_id
        ids[replaced] = random.choice(self.replacements, len(replaced))
        return ids

    def _order(self, kinds: Marks, random: np.random.Generator) -> Positions:
        order = random.permutation(len(kinds))
        if self.masking.shares == Shares():
            return order
        # Each kind's units arrive at random times, at a rate that is its share.
        times = np.full(len(kinds), np.inf)
        for kind, share in enumerate(self.masking.shares.weights(), Unit.TOKEN):
            if share:
                units = order[kinds[order] == kind]
                times[units] = random.exponential(1 / share, len(units)).cumsum()
        return times.argsort()[: np.isfinite(times).sum()]

    def _join_words(
        self, candidates: Positions, marks: Marks, random: np.random.Generator
    ) -> Marks:
        """Groups the words into n-grams, none of which reaches across a separator."""
        words = np.flatnonzero(marks)
        lengths = 1 + np.searchsorted(self.ngram_odds[:-1], random.random(len(words)))
        firsts = lengths.cumsum()
        joined = np.where(np.diff(candidates, prepend=-2) > 1, Unit.TOKEN, Unit.GOES_ON)
        joined[words[firsts[firsts < len(words)]]] = Unit.TOKEN
        return joined.astype(np.uint8)
