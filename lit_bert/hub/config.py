"""Converts between config.json and `Architecture`."""

import re
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any, get_args, get_type_hints

from lit_bert.errors import UserError
from lit_bert.hub.families import ALBERT, BERT, FAMILIES, GPT2_ML, GTE, NEZHA, OWN, Family
from lit_bert.hub.families.deberta import DEBERTA, DEBERTA_NOT_LEGACY
from lit_bert.hub.families.family import UnsupportedSetting, read_activation
from lit_bert.model.architecture import HEAD_DROPOUTS, Architecture

# The config keys that no family may set, and what each one stands for.
_UNSUPPORTED = {
    "auto_map": "models that bring their own code",
    "pruned_heads": "pruned attention heads",
    "quantization_config": "quantized weights",
    "transformers_weights": "other names for the weight file",
}
_ACTIVATION_FIELDS = ("activation", "transform_activation")
_FIELD_TYPES = get_type_hints(Architecture)


def find_family(config: dict[str, Any], weight_names: Collection[str], source: str) -> Family:
    """Detect the family from the files. Names mislead: the Chinese "RoBERTa" is a BERT."""
    model_type = config.get("model_type")
    if any(name.startswith(GPT2_ML.prefixes) for name in weight_names):
        return GPT2_ML
    if model_type in (None, "bert") and config.get("use_relative_position"):
        return NEZHA
    if model_type is None:  # The original releases have no model_type in their configs.
        return ALBERT if "num_hidden_groups" in config else BERT
    if model_type == "new":  # GTE's name before transformers had it.
        return GTE
    if model_type == DEBERTA.model_type and not config.get("legacy", True):
        return DEBERTA_NOT_LEGACY
    return family_named(model_type, f"{source} has model_type")


def family_named(model_type: object, subject: str) -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        known = ", ".join(name for name in FAMILIES if name != OWN.model_type)
        raise UserError(f"{subject} {model_type!r}; supported: {known}")
    return FAMILIES[model_type]


def choose_family(architecture: Architecture) -> Family:
    """Choose a family whose config can represent the architecture, preferring its model_type."""
    if not architecture.is_transformer:
        return OWN
    preferred = family_named(architecture.model_type, "architecture.model_type is")
    for family in (preferred, *FAMILIES.values()):
        try:
            read_back = read_architecture(write_architecture(architecture, family), family, "")
        except UserError:
            continue
        if _essentials(read_back) == _essentials(architecture):
            return family
    return OWN


def _essentials(architecture: Architecture) -> Architecture:
    """Reset the settings that do not affect a trained model's outputs."""
    has_window = any(map(architecture.is_local, range(architecture.layers)))
    has_buckets = architecture.position_scores != "none"
    return replace(
        architecture.with_dropout(0),
        dropout_places="bert",
        init_std=1,
        model_type="",
        layer_groups=architecture.blocks,
        window=architecture.window if has_window else None,
        global_every=architecture.global_every if has_window else 1,
        local_rotary_base=architecture.local_base if has_window else None,
        transform_activation=architecture.transform_activation or architecture.activation,
        classifier_pooling="cls",  # A trained classifier stores its own.
        position_buckets=architecture.position_buckets if has_buckets else 0,
        max_distance=architecture.max_distance if has_buckets else 1,
        distance_norm=architecture.distance_norm and architecture.is_disentangled,
        position_embeddings=architecture.learns_positions,
        projection_first=architecture.projection_first and bool(architecture.embedding_size),
        convolution_activation=(
            architecture.convolution_activation if architecture.convolution else "tanh"
        ),
    )


def read_architecture(config: dict[str, Any], family: Family, source: str) -> Architecture:
    keys = (*family.older_keys.items(), *family.keys.items(), *family.aliases.items())
    found = {ours: config[key] for ours, key in keys if config.get(key) is not None}
    try:
        _refuse_unsupported(config, family, source)
        for ours, key in keys:
            _check_type(key, config.get(key), _FIELD_TYPES[ours])
        for name in found.keys() & _ACTIVATION_FIELDS:
            found[name] = read_activation(family.keys[name], found[name], family.activations)
        return _complete(found, config, family)
    except UnsupportedSetting as setting:
        raise UserError(f"{source} has {setting}") from None
    except TypeError:
        raise UserError(f"{source} has a size or rate in its config that is not a number") from None


def _refuse_unsupported(config: dict[str, Any], family: Family, source: str) -> None:
    for key, supported in family.assumed.items():
        if config.get(key, supported) != supported:
            raise UnsupportedSetting(key, config[key], repr(supported))
    for key, feature in _UNSUPPORTED.items():
        if config.get(key) and not (key == "auto_map" and _is_original_code(config[key], family)):
            raise UserError(f"{source} has {key} in its config; {feature} are not supported")


def _check_type(key: str, value: object, hint: object) -> None:
    """The string "false" would count as true, and a size of 768.0 would fail deep in PyTorch."""
    types = get_args(hint) or (hint,)
    if bool in types and value not in (None, False, True):
        raise UnsupportedSetting(key, value, "true or false")
    if int in types and not isinstance(value, int | None):
        raise UnsupportedSetting(key, value, "a whole number")
    if float in types and not isinstance(value, int | float | None):
        raise UnsupportedSetting(key, value, "a number")


def _is_original_code(auto_map: object, family: Family) -> bool:
    if not (family.original_code and isinstance(auto_map, dict)):
        return False
    return all(re.fullmatch(family.original_code, str(name)) for name in auto_map.values())


def _complete(found: dict[str, Any], config: dict[str, Any], family: Family) -> Architecture:
    fields = {**asdict(Architecture()), **family.implied, **found, "model_type": family.model_type}
    if "ffn_size" not in found:
        fields["ffn_size"] = 4 * fields["hidden_size"]
    if _counts_from_padding(family):
        fields["position_offset"] += "position_offset" in found
        fields["positions"] -= fields["position_offset"]
        if fields["position_offset"] < 1:
            raise UserError("RoBERTa's pad_token_id must be 0 or more, as positions start after it")
    needs_segments = "segments" in family.keys and family.implied.get("segments") != 0
    if needs_segments and family not in (OWN, GTE) and fields["segments"] == 0:
        raise UserError(f"a model of type {family.model_type} needs a type_vocab_size of 1 or more")
    if family is not OWN and not config.get("use_task_id"):
        fields["task_types"] = 0
    return Architecture(**fields | family.read(config, fields))


def write_architecture(architecture: Architecture, family: Family) -> dict[str, Any]:
    fields: dict[str, Any] = asdict(architecture) | {"layer_groups": architecture.blocks}
    for name in _ACTIVATION_FIELDS:
        fields[name] = family.activations.get(fields[name] or architecture.activation, ("",))[0]
    if architecture.embedding_dropout is None:
        fields["embedding_dropout"] = architecture.hidden_dropout
    if _counts_from_padding(family):
        fields["positions"] += architecture.position_offset
        fields["position_offset"] -= 1
    unset = [name for name in HEAD_DROPOUTS if fields[name] is None]
    config = {key: fields[ours] for ours, key in family.keys.items() if ours not in unset}
    if "task_types" in family.keys:
        config["use_task_id"] = architecture.task_types > 0
    return {"model_type": family.model_type, **config, **family.write(architecture)}


def _counts_from_padding(family: Family) -> bool:
    """RoBERTa's positions start at the pad id + 1. Its config also counts the unused ones."""
    return family.keys.get("position_offset") == "pad_token_id"
