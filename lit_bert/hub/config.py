"""config.json, to and from an `Architecture`."""

from typing import Any

from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture

_KEYS = {
    "layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "heads": "num_attention_heads",
    "ffn_size": "intermediate_size",
    "positions": "max_position_embeddings",
    "segments": "type_vocab_size",
    "norm_eps": "layer_norm_eps",
    "hidden_dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "init_std": "initializer_range",
}
_ACTIVATION_NAMES = {
    "gelu": ("gelu", "gelu_python"),
    "gelu_tanh": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "relu": ("relu",),
}
# Any other value would load without complaint and then give wrong results.
_ASSUMED = {
    "model_type": "bert",
    "position_embedding_type": "absolute",
    "use_relative_position": False,
    "is_decoder": False,
    "tie_word_embeddings": True,
}


def read_architecture(config: dict[str, Any], source: str) -> Architecture:
    for key, supported in _ASSUMED.items():
        if config.get(key, supported) != supported:
            raise UserError(f"{source} has {key} {config[key]!r}; supported: {supported!r}")
    activations = {name: ours for ours, names in _ACTIVATION_NAMES.items() for name in names}
    activation = config.get("hidden_act", "gelu")
    if activation not in activations:
        known = ", ".join(activations)
        raise UserError(f"{source} has hidden_act {activation!r}; supported: {known}")
    fields = {ours: config[theirs] for ours, theirs in _KEYS.items() if theirs in config}
    fields["activation"] = activations[activation]
    return Architecture(**fields)


def write_architecture(architecture: Architecture) -> dict[str, Any]:
    return {
        "model_type": "bert",
        "hidden_act": _ACTIVATION_NAMES[architecture.activation][0],
        **{theirs: getattr(architecture, ours) for ours, theirs in _KEYS.items()},
    }
