"""The spec: everything about a model except its weights.

The options and the training data decide the spec. The task builds its layers from it, and the
DataModule builds its rows from it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from lit_bert.config.optimizer import Optimization
from lit_bert.data.tokenization.long_texts import LongTexts
from lit_bert.data.tokenization.settings import AS_IN_BERT, TokenizerSettings
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.model.architecture import Architecture
from lit_bert.storage import from_stored
from lit_bert.terminal import printable


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The part of a spec that comes from the training data."""

    labels: tuple[str, ...] = ()
    paired: bool | None = None  # Whether a row has two texts. A model from the hub does not say.
    details: Mapping[str, Any] = field(default_factory=dict)  # Read it through a `Details` class.


@dataclass(frozen=True, kw_only=True)
class Spec(Schema):
    architecture: Architecture
    vocab_size: int
    tokenizer: Tokenizer
    max_length: int
    long_texts: LongTexts = "start"  # In the tasks that have this option.
    head: Mapping[str, Any] = field(default_factory=dict)  # The options that shape the head.

    # Each run sets these again, so they are not stored.
    optimizer: Optimization = field(default_factory=Optimization)
    reserved_positions: int = 0  # A prompt must leave this many free for generated tokens.
    loss: str | None = None  # The user's choice, in a task whose training rows depend on it.

    @property
    def schema(self) -> Schema:
        return self

    def with_head(self, **options: Any) -> Self:
        return replace(self, head={**self.head, **options})

    def with_head_defaults(self, **defaults: Any) -> Self:
        """Fills in the head options that the task has and the user left open."""
        unset = [name for name, value in self.head.items() if value is None]
        return self.with_head(**{name: defaults.get(name) for name in unset})

    def to_plain(self) -> dict[str, Any]:
        return {
            "architecture": asdict(self.architecture),
            "vocab_size": self.vocab_size,
            "tokenizer": self.tokenizer.to_json(),
            "tokenizer_settings": asdict(self.tokenizer.settings),
            "labels": list(self.labels),
            "paired": self.paired,
            "details": dict(self.details),
            "max_length": self.max_length,
            "long_texts": self.long_texts,
            "head": dict(self.head),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        architecture = Architecture(**plain["architecture"])
        stored = plain.get("tokenizer_settings")
        settings = from_stored(TokenizerSettings, stored) if stored else AS_IN_BERT
        tokenizer = Tokenizer.from_json(plain["tokenizer"], settings)
        labels = tuple(plain["labels"])
        converted = {"architecture": architecture, "tokenizer": tokenizer, "labels": labels}
        return from_stored(cls, {**plain, **converted})


@dataclass(frozen=True)
class Details:
    """A typed view of `Schema.details`, which each task subclasses.

    The field names are stored data. The defaults serve models that were saved without them.
    """

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return from_stored(cls, schema.details)


def unknown_label(name: str, labels: Sequence[str]) -> str:
    shown = [*labels[:20], "..."] if len(labels) > 20 else labels
    return f"unknown label {name!r}; the model has {printable(', '.join(shown)) or 'none'}"
