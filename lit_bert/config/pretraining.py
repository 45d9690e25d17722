"""The `pretraining:` group of options."""

from dataclasses import astuple, dataclass, field, replace
from operator import attrgetter
from types import SimpleNamespace
from typing import Literal, Self

from lit_bert.config.groups import check_choices, check_range, check_shares
from lit_bert.config.optimizer import Optimization
from lit_bert.errors import UserError


@dataclass(frozen=True)
class Shares:
    """The fraction of the masked units that each kind gets, until the row has no more of it.

    By default every unit is equally likely. Kinds that you leave out split the remainder equally.

    Args:
        token: The fraction for Chinese characters and other words outside any phrase or entity.
        phrase: The fraction for phrases.
        entity: The fraction for entities.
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
    """Which tokens the model has to predict.

    Args:
        rate: The fraction of each sequence's tokens to predict.
        mask: The fraction of the predicted tokens that is replaced with [MASK].
        random: The fraction that is replaced with a random token. The rest stay unchanged.
        unit: What is masked as a whole. `entity` is ERNIE's mix of entities, phrases and tokens.
        copies: Reuse this many fixed sets of masks in turn. By default each epoch has new masks.
        ngram: The maximum number of words in an n-gram. The length n is drawn with weight 1 / n.
        dictionary: Files of words to add to the Chinese word segmenter's dictionary.
        segmented: Set this if the corpus already has spaces between its Chinese words.
        lexicon: Files that list entities, one per line.
        phrase_lexicon: Files that list phrases, one per line.
        shares: How unit `entity` divides the masks among tokens, phrases and entities.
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
        check_range("masking.rate", self.rate, above=0, at_most=1)
        check_range("masking.copies", self.copies, at_least=1)
        check_range("masking.ngram", self.ngram, at_least=1)
        if not (min(self.mask, self.random) >= 0 and self.mask + self.random <= 1):
            raise UserError(
                "masking.mask and masking.random must be 0 or more, and add up to at most 1"
            )
        word_units = ("word", "ngram", "entity")
        for name, is_set, units in (
            ("ngram", self.ngram != Masking.ngram, ("ngram",)),
            ("dictionary", self.dictionary, word_units),
            ("segmented", self.segmented, word_units),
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
            raise UserError("masking.dictionary has no effect with masking.segmented")


@dataclass(frozen=True)
class Mix:
    """How often UniLM uses each kind of attention mask, as relative weights.

    Args:
        bidirectional: The weight of the mask in which every token sees all tokens.
        left_to_right: The weight of the mask in which a token sees only the tokens before it.
        seq2seq: The weight of the mask that is bidirectional in the first text and left-to-right
            in the second.
        right_to_left: The weight of the mask in which a token sees only the tokens after it. By
            default it takes half of the weight of `left_to_right`, as in the paper.
    """

    bidirectional: float = 1.0
    left_to_right: float = 1.0
    seq2seq: float = 1.0
    right_to_left: float | None = None

    def __post_init__(self) -> None:
        check_shares(self.weights(), "pretraining.mix")

    def weights(self) -> tuple[float, float, float, float]:
        if self.right_to_left is None:
            return self.bidirectional, self.left_to_right / 2, self.seq2seq, self.left_to_right / 2
        return self.bidirectional, self.left_to_right, self.seq2seq, self.right_to_left


@dataclass(frozen=True)
class Detection:
    """ELECTRA's replaced-token detection.

    Args:
        generator_size: The generator's width, as a fraction of the model's. By default a quarter,
            or a third from a hidden size of 768.
        weight: The weight of the discriminator's loss. The generator's is 1.
    """

    generator_size: float | None = None
    weight: float = 50.0

    def __post_init__(self) -> None:
        check_range("detection.generator_size", self.generator_size, above=0, at_most=1)
        check_range("detection.weight", self.weight, above=0)


@dataclass(frozen=True)
class Context:
    """The neighbours that skip-gram and GloVe learn a token's vector from.

    Args:
        window: The number of tokens on each side. Nearer ones count for more.
        negatives: In skip-gram, the number of random tokens for each true neighbour.
        subsampling: Skip-gram drops some of each token that makes up more of the text than about
            this fraction. 0 drops none.
        full_count: In GloVe, a pair that is counted less often than this has a lower weight.
    """

    window: int = 5
    negatives: int = 5
    subsampling: float = 1e-3
    full_count: float = 100.0

    def __post_init__(self) -> None:
        check_range("context.window", self.window, at_least=1)
        check_range("context.negatives", self.negatives, at_least=1)
        check_range("context.subsampling", self.subsampling, at_least=0, below=1)
        check_range("context.full_count", self.full_count, above=0)


ObjectiveName = Literal["mlm", "unilm", "mass", "electra", "skipgram", "glove", "elmo"]

_MASKED = ("mlm", "unilm", "mass", "electra")
# The objectives on which each of these options has an effect.
_OBJECTIVES_OF = {
    "masking": _MASKED,
    "mix": ("unilm",),
    "detection": ("electra",),
    "context.window": ("skipgram", "glove"),
    "context.negatives": ("skipgram",),
    "context.subsampling": ("skipgram",),
    "context.full_count": ("glove",),
}
_DEFAULT_GROUPS = SimpleNamespace(
    masking=Masking(), mix=Mix(), detection=Detection(), context=Context()
)


@dataclass(frozen=True)
class Pretraining:
    """The pretraining objective and its optimizer. `-c variant/...` sets these options.

    Args:
        masking: Which tokens the model has to predict.
        pairs: Adds next-sentence (nsp) or sentence-order (sop) prediction to the loss.
        objective: `mlm` predicts masked tokens. `unilm` does so under a mix of attention masks.
            `mass` generates one masked span. `electra` detects replaced tokens. `skipgram` and
            `glove` train static vectors, and `elmo` a two-way LSTM language model.
        mix: How often objective `unilm` uses each kind of attention mask.
        packing: `windows` cuts each document to length. `sentences` keeps sentences whole, and
            for `mlm` without pairs it fills a sequence from several documents.
        max_length: Tokens per sequence, up to the model's limit. `--data.max_length` overrides it.
        optimizer: The optimizer's settings.
        detection: The settings of objective `electra`.
        context: The settings of objectives `skipgram` and `glove`.
        validation: How validation and test rows are masked. With `standard`, losses of different
            variants compare: 15% of single tokens, seen from both sides. `own` is as in training.
    """

    masking: Masking = field(default_factory=Masking)
    pairs: Literal["sop", "nsp", "none"] = "nsp"
    objective: ObjectiveName = "mlm"
    mix: Mix = field(default_factory=Mix)
    packing: Literal["windows", "sentences"] = "windows"
    max_length: int | None = None
    optimizer: Optimization = field(default_factory=Optimization)
    detection: Detection = field(default_factory=Detection)
    context: Context = field(default_factory=Context)
    validation: Literal["standard", "own"] = "standard"

    def __post_init__(self) -> None:
        check_choices(self, "pretraining")
        check_range("pretraining.max_length", self.max_length, at_least=3)
        for name, objectives in _OBJECTIVES_OF.items():
            read = attrgetter(name)
            if self.objective not in objectives and read(self) != read(_DEFAULT_GROUPS):
                raise UserError(
                    f"pretraining.{name} is for objective {' or '.join(objectives)}, not "
                    f"{self.objective}"
                )
        takes_pairs = self.objective in ("mlm", "unilm")
        if self.pairs != "none" and not (takes_pairs and self.mix.bidirectional):
            cause = "mix.bidirectional 0" if takes_pairs else f"objective {self.objective}"
            raise UserError(
                f"pretraining.pairs {self.pairs} needs bidirectional pairs of texts, and with "
                f"pretraining.{cause} there are none; set --pretraining.pairs none"
            )
        if self.objective == "mass" and self.masking.unit == "ngram":
            raise UserError(
                "pretraining.objective mass masks one long span, so it cannot use masking.unit "
                "ngram; choose token, word or entity"
            )

    def for_validation(self) -> Self:
        """A model that never learns to fill in a mask from both sides keeps its own rows."""
        is_comparable = self.objective in ("mlm", "unilm", "electra") and self.mix.bidirectional
        if self.validation == "own" or not is_comparable:
            return self
        mix = Mix(left_to_right=0, seq2seq=0) if self.objective == "unilm" else self.mix
        return replace(self, masking=Masking(), mix=mix)
