"""Reads and writes a whole model folder: config, weights and tokenizer."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors.torch import save_file
from torch import Tensor

from lit_bert.data.io.files import read_json_object
from lit_bert.data.tokenization.files import save_tokenizer
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.hub.config import choose_family, find_family, read_architecture, write_architecture
from lit_bert.hub.families import TASK_CLASSES, Family
from lit_bert.hub.locate import WEIGHT_FILES, find_config, locate_model
from lit_bert.hub.weights import WeightMap, read_weights
from lit_bert.model.architecture import Architecture
from lit_bert.storage import FORMAT_VERSION, check_format, replacing, write_json


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    family: Family
    architecture: Architecture
    vocab_size: int
    hub_class: str  # The transformers class that has these weights.
    labels: tuple[str, ...]
    notes: dict[str, Any]  # lit_bert's own settings. Empty if another library wrote the folder.
    problem_type: str | None
    weights: dict[str, Tensor]

    @classmethod
    def open(cls, name: str) -> Self:
        path = locate_model(name)
        config = read_json_object(find_config(path, name))
        notes = config.get("lit_bert", {})
        if notes:
            check_format(notes.get("format_version"), path)
        find_family(config, (), name)  # Report an unsupported type before reading the weights.
        weights = read_weights(path)
        family = find_family(config, weights, name)
        labels = config.get("id2label") or {}
        return cls(
            path=path,
            family=family,
            architecture=read_architecture(config, family, name),
            vocab_size=config.get("vocab_size", 30522),
            hub_class=(config.get("architectures") or [family.hub_class("base")])[0],
            labels=tuple(str(labels[key]) for key in sorted(labels, key=int)),
            notes=notes,
            problem_type=config.get("problem_type"),
            weights=weights,
        )

    @property
    def use(self) -> str | None:
        """The fine-tuning task that the model's transformers class is for, if any."""
        uses = (use for use, ending in TASK_CLASSES.items() if self.hub_class.endswith(ending))
        return next(uses, None)

    @property
    def weight_map(self) -> WeightMap:
        return WeightMap(self.family, self.architecture.blocks, self.use == "classify")

    def has_weights(self, *names: str) -> bool:
        return all(self.weight_map.has(name, self.weights) for name in names)


def write_folder(
    path: Path,
    architecture: Architecture,
    weights: Mapping[str, Tensor],
    tokenizer: Tokenizer,
    use: str,
    labels: Sequence[str],
    notes: Mapping[str, Any],
    problem_type: str | None = None,
) -> None:
    """Write a model folder. `use` picks the transformers class; see `Family.classes`."""
    family = choose_family(architecture)
    hub_class = family.hub_class(use)
    config = {
        "architectures": [hub_class],
        "pad_token_id": tokenizer.special_ids.get("pad_token"),
        "bos_token_id": tokenizer.opener[0] if tokenizer.opener else tokenizer.end_id,
        "eos_token_id": tokenizer.end_id,
        **write_architecture(architecture, family),
        "vocab_size": len(weights["encoder.embeddings.tokens"]),
        "lit_bert": {"format_version": FORMAT_VERSION, **notes},
    }
    if problem_type:
        config["problem_type"] = problem_type
    if labels:
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
    is_classifier = hub_class.endswith(TASK_CLASSES["classify"])
    tensors = WeightMap(family, architecture.blocks, is_classifier).write(weights)
    with replacing(path) as draft:
        draft.mkdir()
        write_json(draft / "config.json", config)
        save_file(tensors, draft / WEIGHT_FILES[0], metadata={"format": "pt"})
        # safetensors makes its file readable only by the owner, which would lock out a server.
        shutil.copymode(draft / "config.json", draft / WEIGHT_FILES[0])
        save_tokenizer(tokenizer, draft, architecture.longest_row, architecture.segments > 1)
