"""What describes a model type: a set of config keys, and a map of weight names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from lit_bert.model.architecture import Architecture

Names = Mapping[str, str | tuple[str, ...]]
Values = dict[str, Any]  # Those of config.json, or those of the fields of `Architecture`.

# The suffix of the transformers class name for each fine-tuning task.
TASK_CLASSES = {
    "classify": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "span": "ForQuestionAnswering",
}
# The names that a config may use for each activation. We write the first.
ACTIVATIONS = {
    "gelu": ("gelu", "gelu_python"),
    "gelu_tanh": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "relu": ("relu",),
    "silu": ("silu", "swish"),
}


@dataclass(frozen=True)
class Family:
    """A model type's config keys and weight names.

    A name map goes from a prefix of our weight name to a prefix of Hugging Face's. `{n}` is the
    block's index and `{next}` is `n + 1`. `last` stands for the final block, where that block is an
    exception. If one of our weights maps to several, it is their concatenation.
    """

    model_type: str  # As in config.json.
    classes: Mapping[str, str]  # The transformers class for each use. `base` has no head.
    keys: Mapping[str, str]  # The config key of each `Architecture` field.
    # Other config keys for the same fields, which transformers prefers if they are present.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # The keys of an older spelling, which count only where the newer ones are absent.
    older_keys: Mapping[str, str] = field(default_factory=dict)
    # Default values of `Architecture` fields, where they differ from BERT's.
    implied: Mapping[str, Any] = field(default_factory=dict)
    # Config values that we require. With others, the model would compute wrong results.
    assumed: Mapping[str, Any] = field(default_factory=dict)
    # For settings that are not one key for one field. `read` gets the config and the fields so far,
    # and returns more fields. `write` returns more of the config.
    read: Callable[[Values, Values], Values] = lambda config, fields: {}
    write: Callable[[Architecture], Values] = lambda architecture: {}
    token_keys: Mapping[str, str] = field(default_factory=dict)  # Copies of `special_ids`' keys.
    # Matches the classes in `auto_map` that are this type's original code, which we need not run.
    original_code: str | None = None
    activations: Mapping[str, tuple[str, ...]] = field(default_factory=ACTIVATIONS.copy)
    prefixes: tuple[str, ...] = ("",)  # Names in `body` may have any of these. We write the first.
    body: Names = field(default_factory=dict)  # The encoder and the pooler.
    heads: Names = field(default_factory=dict)  # These names have no prefix.
    task_heads: Mapping[str, Names] = field(default_factory=dict)  # Those that differ in one task.
    # The names in a loaded model, where they differ from those in its files. peft goes by these.
    renamed_on_loading: Names = field(default_factory=dict)
    zero_if_absent: tuple[str, ...] = ()  # Our names of the head biases that some files lack.
    # The prefixes under which some files have a masked-LM head that is not read, and why not.
    unread_lm_heads: Mapping[str, str] = field(default_factory=dict)
    # The tensors that transformers expects among the weights, though they are not trained.
    constants: Callable[[Architecture], dict[str, Tensor]] = lambda architecture: {}
    gates_second_half: bool = False  # We activate the first half of `ffn_in`.
    transposed: bool = False  # Whether the blocks' matrices are stored as `[in, out]`.
    spellings: Mapping[str, str] = field(default_factory=dict)  # For `.weight` and `.bias`.
    pooling: str = "cls"  # The pooling of the sequence classifier.
    pairs: str = "nsp"  # The objective of the sentence-pair head.

    def hub_class(self, use: str) -> str:
        """If the type has no pretraining class, the pair head is saved in a masked-LM model."""
        use = "masked_lm" if use == "pretrain" and use not in self.classes else use
        return self.classes.get(use, self.classes["base"])

    def pooling_of(self, architecture: Architecture) -> str:
        is_chosen = "classifier_pooling" in self.keys
        return architecture.classifier_pooling if is_chosen else self.pooling


class UnsupportedSetting(Exception):
    """Says what a config has. The reader puts the model's name before it."""

    def __init__(self, key: str, value: object, supported: str) -> None:
        super().__init__(f"{key} {value!r}; supported: {supported}")


def read_activation(key: str, name: object, activations: Mapping[str, tuple[str, ...]]) -> str:
    for ours, names in activations.items():
        if name in names:
            return ours
    known = ", ".join(each for names in activations.values() for each in names)
    raise UnsupportedSetting(key, name, known)


def classes_of(stem: str, **others: str) -> dict[str, str]:
    usual = {"base": "Model", "masked_lm": "ForMaskedLM", **TASK_CLASSES}
    return {use: stem + ending for use, ending in (usual | others).items()}


def block_names(layer: str, *theirs: str | tuple[str, ...]) -> Names:
    """Map the weight names of one block. `theirs` are their names for `parts`, in that order."""
    parts = ("qkv", "attention_out", "attention_norm", "ffn_in", "ffn_out", "ffn_norm")
    pieces = ((each,) if isinstance(each, str) else each for each in theirs)
    return {
        f"blocks.{{n}}.{part}": tuple(layer + name for name in names)
        for part, names in zip(parts, pieces, strict=True)
    }


def without(keys: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: key for name, key in keys.items() if name not in names}
