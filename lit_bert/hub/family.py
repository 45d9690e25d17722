"""What must be said of a Hugging Face model type for us to read and write it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Names = Mapping[str, str | tuple[str, ...]]

# How the name of transformers' class for each fine-tuning task ends.
TASK_CLASSES = {
    "classify": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "span": "ForQuestionAnswering",
}
# A config's names for each activation. We write the first.
ACTIVATIONS = {
    "gelu": ("gelu", "gelu_python"),
    "gelu_tanh": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "relu": ("relu",),
}


@dataclass(frozen=True)
class Family:
    """
    Weight names go from the start of ours to the start of theirs. `{n}` is the block's number and
    `{next}` the one after, and `last` names the final block where that is an exception. Given
    several of theirs, ours is their concatenation.

    Args:
        model_type: As in config.json.
        classes: The transformers class for each use, of which `base` has no head.
        keys: The config key of each `Architecture` field.
        implied: The fields' values where there is no key, if they are not BERT's.
        assumed: Config values without which we would load the model and compute it wrongly.
        activations: See `ACTIVATIONS`.
        prefixes: What may stand before the names in `body`. We write the first.
        body: The names of the encoder and pooler.
        heads: Those of the heads, which take no prefix.
        classifier: Those that differ in a sequence classifier.
        transposed: Whether the blocks' matrices are stored as `[in, out]`.
        spellings: The ends of their names, where those are not `.weight` and `.bias`.
        pooling: What its sequence classifier reads.
        pairs: What its pair head is trained on.
    """

    model_type: str
    classes: Mapping[str, str]
    keys: Mapping[str, str]
    implied: Mapping[str, Any] = field(default_factory=dict)
    assumed: Mapping[str, Any] = field(default_factory=dict)
    activations: Mapping[str, tuple[str, ...]] = field(default_factory=ACTIVATIONS.copy)
    prefixes: tuple[str, ...] = ("",)
    body: Names = field(default_factory=dict)
    heads: Names = field(default_factory=dict)
    classifier: Names = field(default_factory=dict)
    transposed: bool = False
    spellings: Mapping[str, str] = field(default_factory=dict)
    pooling: str = "cls"
    pairs: str = "nsp"

    def hub_class(self, use: str) -> str:
        """With no pair head in transformers, ours is extra weights beside the masked-LM's."""
        use = "masked_lm" if use == "pretrain" and use not in self.classes else use
        return self.classes.get(use, self.classes["base"])
