"""Weight files, and the translation between their names and ours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from lit_bert.archives import is_damaged
from lit_bert.data.io.files import read_json_object
from lit_bert.errors import DamagedFileError, UserError
from lit_bert.hub.families.family import Family, Names
from lit_bert.model.architecture import Architecture

# In transformers' order of preference. An index lists the shards of a large model.
WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


@dataclass(frozen=True)
class WeightMap:
    family: Family
    blocks: int
    use: str | None = None  # The fine-tuning task of the transformers class.

    def hub_names(self, name: str) -> list[str]:
        """The stored names of one of our tensors. If the family lacks it, it keeps its name."""
        family, (prefix, *_) = self.family, self.family.prefixes
        heads = {**family.heads, **family.task_heads.get(self.use or "", {})}
        in_body = self._look_up(family.body, name.removeprefix("encoder."))
        return self._look_up(heads, name) or [prefix + part for part in in_body] or [name]

    def _look_up(self, names: Names, name: str) -> list[str]:
        block = int(match[1]) if (match := re.match(r"blocks\.(\d+)", name)) else 0
        for ours, theirs in names.items():
            start = ours.format(n=block).replace("blocks.last", f"blocks.{self.blocks - 1}")
            if name == start or name.startswith(start + "."):
                ending = self._spell(name) if name != start else ""
                parts = [theirs] if isinstance(theirs, str) else theirs
                return [part.format(n=block, next=block + 1) + ending for part in parts]
        return []

    def _spell(self, name: str) -> str:
        own = (theirs for ours, theirs in self.family.spellings.items() if name.endswith(ours))
        return next(own, name[name.rindex(".") :])

    def _turn(self, name: str, tensor: Tensor) -> Tensor:
        """Converts between our layout and the family's, in either direction."""
        if self.family.gates_second_half and re.match(r"encoder\.blocks\.\d+\.ffn_in\.", name):
            return torch.cat(tensor.chunk(2)[::-1])
        turned = self.family.transposed and name.startswith("encoder.blocks") and tensor.dim() == 2
        return tensor.T if turned else tensor

    def _find(self, name: str, stored: Mapping[str, Tensor]) -> Tensor | None:
        """Looks under each prefix, under older spellings, and under the name of a tied copy."""
        # transformers computes with the decoder's copy of the bias. ALBERT v2's was never trained.
        copy = stored.get(_in_decoder(name)) if _in_decoder(name) != name else None
        if copy is not None and copy.any():
            return copy
        bare = name.removeprefix(self.family.prefixes[0])
        spellings = (
            _in_decoder(bare),
            bare,
            bare.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
        )
        names = (start + rest for start in (*self.family.prefixes, "") for rest in spellings)
        return next((stored[each] for each in (name, *names) if each in stored), None)

    def has(self, name: str, stored: Mapping[str, Tensor]) -> bool:
        return all(self._find(part, stored) is not None for part in self.hub_names(name))

    def has_untied_table(self, stored: Mapping[str, Tensor]) -> bool:
        """Whether the language-model head has an output table that differs from the embeddings."""
        names = ("mlm.table", "encoder.embeddings.tokens")
        output, tokens = (self._find(self.hub_names(name)[0], stored) for name in names)
        return output is not None and tokens is not None and not torch.equal(output, tokens)

    def check_constants(
        self, architecture: Architecture, stored: Mapping[str, Tensor], source: str
    ) -> None:
        """transformers computes with the stored values, and we with those that the config gives."""
        for name, usual in self.family.constants(architecture).items():
            if (found := self._find(name, stored)) is None:
                continue
            # They may be stored in half precision.
            if found.shape != usual.shape or not torch.allclose(found.float(), usual, atol=0.01):
                raise UserError(f"{name} in {source} is not the table that its config.json gives")

    def read(
        self, wanted: Mapping[str, Tensor], stored: Mapping[str, Tensor], source: str
    ) -> dict[str, Tensor]:
        """Copies of the stored tensors that are `wanted`. Only a head's may be absent."""
        found = {}
        for name, model in wanted.items():
            if not name.startswith("encoder.") and not self.has(name, stored):
                if name in self.family.zero_if_absent:
                    found[name] = torch.zeros_like(model)
                continue
            parts, pieces = self.hub_names(name), []
            shape = self._turn(name, _chunks(model, len(parts))[0]).shape
            for part in parts:
                if (piece := self._find(part, stored)) is None:
                    raise UserError(f"{source} lacks the encoder tensor {part}")
                if piece.shape != shape:
                    raise UserError(
                        f"{part} in {source} has shape {list(piece.shape)}, but its "
                        f"config.json calls for {list(shape)}"
                    )
                pieces.append(self._turn(name, piece))
            whole = torch.cat(pieces) if model.dim() else pieces[0].clone()
            found[name] = whole.to(model.dtype).contiguous()
        return found

    def write(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors, seen = {}, set()
        for name, tensor in weights.items():
            parts = self.hub_names(name)
            # safetensors refuses shared memory. A copy of the encoder would raise a run's peak.
            may_be_tied = not name.startswith("encoder.") or tensor.data_ptr() in seen
            seen.add(tensor.data_ptr())
            for part, piece in zip(parts, _chunks(tensor, len(parts)), strict=True):
                if part in tensors:
                    raise UserError(f"{name} cannot be saved, as another weight is named {part}")
                tensors[part] = (
                    self._turn(name, piece).detach().to("cpu", copy=may_be_tied).contiguous()
                )
        if "mlm.table" in weights and "mlm.bias" in weights:
            # With untied embeddings, transformers does not tie the two copies of the bias either.
            (bias,) = self.hub_names("mlm.bias")
            tensors[_in_decoder(bias)] = tensors[bias].clone()
        return tensors


def _in_decoder(name: str) -> str:
    """transformers has the language-model bias a second time, in its `decoder` layer."""
    return re.sub(r"\b(predictions|lm_head)\.bias$", r"\1.decoder.bias", name)


def _chunks(tensor: Tensor, count: int) -> tuple[Tensor, ...]:
    """The hub stores our fused `qkv` as three tensors. A scalar cannot be chunked."""
    return tensor.chunk(count) if count > 1 else (tensor,)


def weight_files(path: Path) -> list[str]:
    """The names of the shards that an index lists. Any other file is its own only shard."""
    if path.suffix != ".json":
        return [path.name]
    shards = read_json_object(path).get("weight_map")
    names = list(shards.values()) if isinstance(shards, dict) else []
    if not (names and all(isinstance(name, str) and Path(name).name == name for name in names)):
        raise UserError(f"{path} needs a weight_map that names files in its own folder")
    return sorted(set(names))


def read_weights(folder: Path) -> dict[str, Tensor]:
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)
    if path is None:
        raise UserError(f"{folder} has no model.safetensors or pytorch_model.bin, whole or sharded")
    weights: dict[str, Tensor] = {}
    for shard in weight_files(path):
        if not (folder / shard).is_file():
            raise UserError(f"{path} lists the shard {shard}, which is missing")
        weights |= _read_file(folder / shard)
    return weights


def _read_file(path: Path) -> dict[str, Tensor]:
    if path.suffix != ".safetensors" and is_damaged(path):
        raise DamagedFileError(f"{path} is damaged: it is cut short, or fails its CRC checksums")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # A damaged file fails in a dozen ways.
        raise DamagedFileError(f"{path} is damaged, or not a file of weights") from error
