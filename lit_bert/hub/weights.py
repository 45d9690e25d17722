"""Weight files, and the map between their names and ours."""

import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from lit_bert.errors import UserError
from lit_bert.hub.locate import WEIGHT_FILES

_BLOCK, _LAYER = r"encoder\.blocks\.(\d+)\.", r"bert.encoder.layer.\1."

# The start of our name, and of theirs. Where there are several, ours is their concatenation.
_NAMES: dict[str, tuple[str, ...]] = {
    "encoder.embeddings.tokens": ("bert.embeddings.word_embeddings.weight",),
    "encoder.embeddings.positions": ("bert.embeddings.position_embeddings.weight",),
    "encoder.embeddings.segments": ("bert.embeddings.token_type_embeddings.weight",),
    "encoder.embeddings.norm": ("bert.embeddings.LayerNorm",),
    _BLOCK + "qkv": tuple(f"{_LAYER}attention.self.{part}" for part in ("query", "key", "value")),
    _BLOCK + "attention_out": (_LAYER + "attention.output.dense",),
    _BLOCK + "attention_norm": (_LAYER + "attention.output.LayerNorm",),
    _BLOCK + "ffn_in": (_LAYER + "intermediate.dense",),
    _BLOCK + "ffn_out": (_LAYER + "output.dense",),
    _BLOCK + "ffn_norm": (_LAYER + "output.LayerNorm",),
    "pooler": ("bert.pooler.dense",),
    "mlm.transform": ("cls.predictions.transform.dense",),
    "mlm.norm": ("cls.predictions.transform.LayerNorm",),
    "mlm.bias": ("cls.predictions.bias",),
    "next_sentence": ("cls.seq_relationship",),
}


def hub_names(name: str) -> list[str]:
    for ours, theirs in _NAMES.items():
        if match := re.match(ours + r"\b", name):
            return [match.expand(start) + name[match.end() :] for start in theirs]
    return [name]


def read_weights(folder: Path) -> dict[str, Tensor]:
    """The folder's tensors, under today's names whichever generation wrote them."""
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)
    if path is None:
        raise UserError(f"{folder} has no {' or '.join(WEIGHT_FILES)}")
    try:
        if path.suffix == ".safetensors":
            tensors = safetensors.torch.load_file(path)
        else:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {_modern(name): tensor for name, tensor in tensors.items()}
    except Exception as error:  # A damaged file fails in a dozen ways.
        raise UserError(f"{path} is damaged, or not a file of weights") from error


def _modern(name: str) -> str:
    name = re.sub(r"^(?=(embeddings|encoder|pooler)\.)", "bert.", name)
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )


def import_weights(
    wanted: Mapping[str, Tensor], stored: Mapping[str, Tensor], source: str
) -> dict[str, Tensor]:
    """Copies of the stored tensors that are `wanted`. Only a head's may be absent."""
    found = {}
    for name, model in wanted.items():
        parts = hub_names(name)
        missing = [part for part in parts if part not in stored]
        if missing and name.startswith("encoder."):
            raise UserError(f"{source} lacks the encoder tensor {missing[0]}")
        if missing:
            continue
        shape = (len(model) // len(parts), *model.shape[1:])
        for part in parts:
            if stored[part].shape != shape:
                raise UserError(
                    f"{part} in {source} has shape {list(stored[part].shape)}, but its "
                    f"config.json calls for {list(shape)}"
                )
        found[name] = torch.cat([stored[part] for part in parts]).to(model.dtype)
    return found


def write_weights(weights: Mapping[str, Tensor], folder: Path) -> None:
    tensors = {}
    for name, tensor in weights.items():
        parts = hub_names(name)
        for part, piece in zip(parts, tensor.chunk(len(parts)), strict=True):
            tensors[part] = piece.detach().to("cpu", copy=True).contiguous()
    safetensors.torch.save_file(tensors, folder / WEIGHT_FILES[0], metadata={"format": "pt"})
