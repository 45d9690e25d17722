"""The settings of the rotary encoders that a table of keys cannot translate."""

from typing import Any

import torch
from torch import Tensor

from lit_bert.hub.families.bert import read_projection
from lit_bert.hub.families.family import UnsupportedSetting, Values
from lit_bert.model.architecture import Architecture

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def read_rope(config: Values, fields: Values) -> Values:
    """For a model whose layers all have the same rotary positions."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = _group(config, key)
    # `dynamic` changes the angles only in sequences beyond the model's positions.
    kind = _rope_type(config, fields, key, rope, ("default", "dynamic", "linear", "ntk"))
    base = rope.get("rope_theta", config.get("rope_theta", fields["rotary_base"]))
    if kind not in ("linear", "ntk"):
        return {"rotary_base": base}
    if not (factor := rope.get("factor", 0)) > 0 or rope.get("mixed_b") is not None:
        raise UnsupportedSetting(key, rope, "a positive factor, and no mixed_b")
    if kind == "linear":
        return {"rotary_base": base, "rotary_stretch": factor}
    return {"rotary_base": base * factor, "rotary_stretch": factor ** (2 / _head_size(fields))}


def write_rope(architecture: Architecture) -> Values:
    rope = {"rope_type": "default", "rope_theta": float(architecture.rotary_base)}
    if architecture.rotary_stretch != 1:
        rope |= {"rope_type": "linear", "factor": float(architecture.rotary_stretch)}
    return {"rope_parameters": rope}


def read_nomic_bert(config: Values, fields: Values) -> Values:
    found = read_rope(config, fields)
    if config.get("rotary_scaling_factor"):  # Beyond this length, the angles would depend on it.
        found["positions"] = min(fields["positions"], config.get("max_trained_positions", 2048))
    return found


def read_modernbert(config: Values, fields: Values) -> Values:
    """transformers 5 has `layer_types` and `rope_parameters`, which override the older keys."""
    bases = {
        _GLOBAL: config.get("global_rope_theta", 160000.0),
        _LOCAL: config.get("local_rope_theta", 10000.0),
    }
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    by_kind = _group(config, "rope_parameters")
    if by_kind.keys() - bases.keys():
        raise UnsupportedSetting("rope_parameters", by_kind, f"one each for {' and '.join(bases)}")
    for kind in bases:
        rope = _group(by_kind, kind) | _group(config, "rope_scaling")
        _rope_type(config, fields, key, rope, ("default",))
        bases[kind] = rope.get("rope_theta", bases[kind])
    every = _global_every(config, fields["layers"])
    return {
        "rotary_base": bases[_GLOBAL],
        "local_rotary_base": bases[_LOCAL],
        "global_every": every,
        "window": None if every == 1 else config.get("local_attention", 128) // 2,
    }


def write_modernbert(architecture: Architecture) -> Values:
    """In the older spelling, which transformers 4 and 5 both read."""
    return {
        "global_rope_theta": float(architecture.rotary_base),
        "local_rope_theta": float(architecture.local_base),
        "global_attn_every_n_layers": architecture.global_every if architecture.window else 1,
        "local_attention": 2 * (architecture.window or architecture.positions),
        "classifier_dropout": architecture.head_dropout("classifier_dropout"),
    }


def _global_every(config: Values, layers: int) -> int:
    stated: int = config.get("global_attn_every_n_layers", 3)
    if (kinds := config.get("layer_types")) is None:
        return stated
    for every in filter(None, (stated, *range(1, layers + 1))):
        if kinds == [_LOCAL if layer % every else _GLOBAL for layer in range(layers)]:
            return every
    supported = f"{_GLOBAL} in the first layer and at even steps, and {_LOCAL} in the others"
    raise UnsupportedSetting("layer_types", kinds, supported)


def read_roformer(config: Values, fields: Values) -> Values:
    return {**read_projection(config, fields), "pooler_activation": fields["activation"]}


def roformer_table(architecture: Architecture) -> dict[str, Tensor]:
    """Each position's sines, and then its cosines."""
    dim = architecture.head_size
    wavelengths = architecture.rotary_base ** (torch.arange(0, dim, 2, dtype=torch.float64) / dim)
    angles = torch.arange(architecture.positions)[:, None] / wavelengths
    table = torch.cat([angles.sin(), angles.cos()], 1).float()
    return {"roformer.encoder.embed_positions.weight": table}


def _group(config: Values, key: str) -> Values:
    if not isinstance(group := config.get(key) or {}, dict):
        raise UnsupportedSetting(key, group, "a group of settings")
    return group


def _head_size(fields: Values) -> Any:
    return fields["hidden_size"] // max(1, fields["heads"])


def _rope_type(
    config: Values, fields: Values, key: str, rope: Values, supported: tuple[str, ...]
) -> Any:
    """Refuses any other type, and rotary positions that do not cover a whole head."""
    for name, whole in (("head_dim", _head_size(fields)), ("partial_rotary_factor", 1)):
        if (value := rope.get(name, config.get(name))) not in (None, whole):
            raise UnsupportedSetting(name, value, str(whole))
    if (kind := rope.get("rope_type", rope.get("type", "default"))) not in supported:
        raise UnsupportedSetting(f"{key} of type", kind, ", ".join(supported))
    return kind
