"""Reads and writes a whole model folder: config, weights and tokenizer."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from safetensors.torch import save_file
from torch import Tensor

from lit_bert.data.io.files import read_json_object
from lit_bert.data.tokenization.config import read_max_length
from lit_bert.data.tokenization.files import save_tokenizer
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.hub.config import choose_family, find_family, read_architecture, write_architecture
from lit_bert.hub.families import OWN, TASK_CLASSES, Family
from lit_bert.hub.locate import find_config, locate_model
from lit_bert.hub.modules import (
    MODULES_FILE,
    StatedInputs,
    encoder_subfolder,
    transformer_config,
)
from lit_bert.hub.pairing import describe_tokenizer, special_ids
from lit_bert.hub.weights import WEIGHT_FILES, WeightMap, read_weights
from lit_bert.hub.word_vectors import read_word_vectors
from lit_bert.model.architecture import Architecture
from lit_bert.storage import FORMAT_VERSION, check_format, replacing, write_json


@dataclass(frozen=True)
class ModelFolder:
    path: Path  # The folder with the encoder's files.
    root: Path  # The same, except in the early folders of sentence-transformers.
    config: dict[str, Any]
    family: Family
    architecture: Architecture
    vocab_size: int
    hub_class: str  # The transformers class that has these weights.
    labels: tuple[str, ...]
    notes: dict[str, Any]  # lit_bert's own settings. Empty if another library wrote the folder.
    problem_type: str | None
    weights: dict[str, Tensor]
    words: Tokenizer | None = None  # The tokenizer, if the model is a text file of vectors.

    @classmethod
    def open(cls, name: str) -> Self:
        if (file := Path(name).expanduser()).is_file():
            return cls._of_word_vectors(file)
        root = locate_model(name)
        path = root / encoder_subfolder(root)
        config = read_json_object(find_config(path, name))
        notes = config.get("lit_bert", {})
        if notes:
            check_format(notes.get("format_version"), path)
        find_family(config, (), name)  # Report an unsupported type before reading the weights.
        weights = read_weights(path)
        family = find_family(config, weights, name)
        architecture = read_architecture(config, family, name)
        names = WeightMap(family, architecture.blocks)
        names.check_constants(architecture, weights, name)
        if names.has_untied_table(weights):
            # transformers too believes the weights rather than the config.
            architecture = replace(architecture, tie_word_embeddings=False)
        unnamed = {index: f"LABEL_{index}" for index in range(config.get("num_labels") or 0)}
        labels = config.get("id2label") or unnamed
        return cls(
            path=path,
            root=root,
            config=config,
            family=family,
            architecture=architecture,
            vocab_size=config.get("vocab_size", 30522),
            hub_class=(config.get("architectures") or [family.hub_class("base")])[0],
            labels=tuple(str(labels[key]) for key in sorted(labels, key=int)),
            notes=notes,
            problem_type=config.get("problem_type"),
            weights=weights,
        )

    @classmethod
    def _of_word_vectors(cls, file: Path) -> Self:
        tokenizer, table = read_word_vectors(file)
        return cls(
            path=file,
            root=file,
            config={},
            family=OWN,
            architecture=Architecture(encoder="static", hidden_size=table.shape[1]),
            vocab_size=len(table),
            hub_class=OWN.hub_class("base"),
            labels=(),
            notes={},
            problem_type=None,
            weights={"encoder.embeddings.tokens": table},
            words=tokenizer,
        )

    @property
    def use(self) -> str | None:
        """The fine-tuning task that the model's transformers class is for, if any."""
        return _use_of(self.hub_class)

    @property
    def stated_length(self) -> int:
        """The length that the tokenizer's files give, or else the number of positions."""
        return read_max_length(self.path) or self.architecture.positions

    @property
    def stated_inputs(self) -> StatedInputs | None:
        """How sentence-transformers prepares texts for this model, if the folder is one of its."""
        if not (self.root / MODULES_FILE).is_file():
            return None
        config = transformer_config(self.path)
        length = config.get("max_seq_length", int, self.stated_length)
        return StatedInputs(length, config.get("do_lower_case", bool, False))

    @property
    def weight_map(self) -> WeightMap:
        return WeightMap(self.family, self.architecture.blocks, self.use)

    @property
    def unread_lm_head(self) -> str | None:
        """Why a masked-LM head in the files is not read, if there is such a head."""
        for prefix, reason in self.family.unread_lm_heads.items():
            if any(name.startswith(prefix) for name in self.weights):
                return reason
        return None

    def has_weights(self, *names: str) -> bool:
        return all(self.weight_map.has(name, self.weights) for name in names)


def _use_of(hub_class: str) -> str | None:
    return next((use for use, ending in TASK_CLASSES.items() if hub_class.endswith(ending)), None)


def write_folder(
    path: Path,
    architecture: Architecture,
    weights: Mapping[str, Tensor],
    tokenizer: Tokenizer,
    use: str,
    labels: Sequence[str],
    notes: Mapping[str, Any],
    problem_type: str | None = None,
    other_files: Mapping[str, Any] | None = None,
) -> None:
    """Write a model folder. `use` picks the transformers class; see `Family.classes`.

    `other_files` has, by path, the values of each further JSON or safetensors file, and any
    further keys of config.json.
    """
    family = choose_family(architecture)
    hub_class = family.hub_class(use)
    config: dict[str, Any] = {
        "architectures": [hub_class],
        **special_ids(tokenizer),
        **write_architecture(architecture, family),
        "vocab_size": len(weights["encoder.embeddings.tokens"]),
        "lit_bert": {"format_version": FORMAT_VERSION, **notes},
    }
    config |= {key: config[same] for key, same in family.token_keys.items()}
    config["lit_bert"]["tokenizer"] = describe_tokenizer(tokenizer)
    if problem_type:
        config["problem_type"] = problem_type
    if labels:
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
    tensors = WeightMap(family, architecture.blocks, _use_of(hub_class)).write(weights)
    tensors |= family.constants(architecture)
    others = dict(other_files or {})
    config |= others.pop("config.json", {})
    files = {"config.json": config, WEIGHT_FILES[0]: tensors, **others}
    with replacing(path) as draft:
        draft.mkdir()
        for name, values in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            if name.endswith(".json"):
                write_json(draft / name, values)
                continue
            save_file(values, draft / name, metadata={"format": "pt"})
            # safetensors makes its file readable only by the owner, which would lock out a server.
            shutil.copymode(draft / "config.json", draft / name)
        fills_masks = use in ("masked_lm", "pretrain")
        save_tokenizer(
            tokenizer, draft, notes["max_length"], architecture.segments > 1, fills_masks
        )
