"""DeBERTa-v2, which is the type of DeBERTa-v3 and mDeBERTa too."""

from dataclasses import replace

from lit_bert.hub.families.bert import BERT, BERT_KEYS, read_projection
from lit_bert.hub.families.family import (
    ACTIVATIONS,
    Family,
    UnsupportedSetting,
    Values,
    classes_of,
    read_activation,
    without,
)
from lit_bert.model.architecture import Architecture

_BOTH_TERMS = ["p2c", "c2p"]  # Position to content, and content to position.
# These two activations may also be tanh.
_ACTIVATION_KEYS = {"pooler_activation": "pooler_hidden_act", "convolution_activation": "conv_act"}
_ACTIVATIONS = {**ACTIVATIONS, "tanh": ("tanh",)}


def _read(config: Values, fields: Values) -> Values:
    width = fields["hidden_size"]
    sizes = {"attention_head_size": width // max(fields["heads"], 1), "pooler_hidden_size": width}
    for key, usual in sizes.items():
        if config.get(key, usual) != usual:
            raise UnsupportedSetting(key, config[key], f"{usual}, from hidden_size")
    found = read_projection(config, fields) | {
        "position_scores": "disentangled" if _is_disentangled(config) else "none",
        "distance_norm": "layer_norm" in _names(config.get("norm_rel_ebd")),
        # A config has -1 for a size that is not set.
        "position_buckets": max(fields["position_buckets"], 0),
        "max_distance": max(fields["max_distance"], 0) or fields["positions"],
        "convolution": max(fields["convolution"], 0),
    }
    for name, key in _ACTIVATION_KEYS.items():
        if key in config:
            found[name] = read_activation(key, config[key], _ACTIVATIONS)
    return found


def _is_disentangled(config: Values) -> bool:
    terms = _names(config.get("pos_att_type"))
    if not config.get("relative_attention"):
        if terms:  # They would not be computed, but would still scale the scores.
            raise UnsupportedSetting("pos_att_type", terms, "none, without relative_attention")
        return False
    if set(terms) != set(_BOTH_TERMS):
        raise UnsupportedSetting("pos_att_type", config.get("pos_att_type"), "p2c|c2p")
    if (is_shared := config.get("share_att_key", False)) is not True:
        raise UnsupportedSetting("share_att_key", is_shared, "True")
    return True


def _names(value: str | list[str] | None) -> list[str]:
    """A config has either a list, or a string such as `p2c|c2p`."""
    if isinstance(value, str):
        return [name.strip() for name in value.lower().split("|")]
    return value or []


def _write(architecture: Architecture) -> Values:
    config: Values = {"embedding_size": architecture.embedding_width}
    for name, key in _ACTIVATION_KEYS.items():
        config[key] = _ACTIVATIONS[getattr(architecture, name)][0]
    if not architecture.is_disentangled:
        return config
    return config | {
        "relative_attention": True,
        "pos_att_type": _BOTH_TERMS,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm" if architecture.distance_norm else "none",
    }


DEBERTA = Family(
    model_type="deberta-v2",
    classes=classes_of("DebertaV2"),
    keys={
        **without(BERT_KEYS, "causal", "tagger_dropout"),
        "classifier_dropout": "cls_dropout",
        "embedding_size": "embedding_size",
        "position_embeddings": "position_biased_input",
        "position_buckets": "position_buckets",
        "max_distance": "max_relative_positions",
        "convolution": "conv_kernel_size",
        "pooler_dropout": "pooler_dropout",
    },
    implied={
        "layers": 24,
        "hidden_size": 1536,
        "heads": 24,
        "segments": 0,
        "norm_eps": 1e-7,
        "position_buckets": -1,
        "max_distance": -1,
        "projection_first": True,
        "pooler_activation": "gelu",
    },
    assumed={"conv_groups": 1},
    read=_read,
    write=_write,
    prefixes=("deberta.",),
    body={
        **without(BERT.body, "pooler"),
        "embeddings.projection": "embeddings.embed_proj",
        "distances.table": "encoder.rel_embeddings.weight",
        "distances.norm": "encoder.LayerNorm",
        "convolution.norm": "encoder.conv.LayerNorm",
        "convolution": "encoder.conv.conv",
        "blocks.{n}.qkv": tuple(
            f"encoder.layer.{{n}}.attention.self.{name}_proj" for name in ("query", "key", "value")
        ),
    },
    heads={**without(BERT.heads, "next_sentence"), "pooler": "pooler.dense"},
    unread_lm_heads={
        "lm_predictions.": 'its lm_predictions are read only if config.json has "legacy": false'
    },
)

# With `legacy: false` the masked-LM head has other names, and is always tied. We only read these.
DEBERTA_NOT_LEGACY = replace(
    DEBERTA,
    keys=without(DEBERTA.keys, "tie_word_embeddings"),
    unread_lm_heads={},
    heads={
        "mlm.transform": "lm_predictions.lm_head.dense",
        "mlm.norm": "lm_predictions.lm_head.LayerNorm",
        "mlm.bias": "lm_predictions.lm_head.bias",
        "pooler": "pooler.dense",
    },
)
