"""A model folder as a whole: config, weights and tokenizer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from lit_bert.data.files import read_json_object
from lit_bert.data.tokenizer import Tokenizer
from lit_bert.hub.config import read_architecture, write_architecture
from lit_bert.hub.locate import locate_model
from lit_bert.hub.weights import hub_names, read_weights, write_weights
from lit_bert.model.architecture import Architecture
from lit_bert.storage import FORMAT_VERSION, check_format, replacing


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    architecture: Architecture
    vocab_size: int
    hub_class: str  # The transformers class that has these weights.
    labels: tuple[str, ...]
    notes: dict[str, Any]  # What lit_bert needs beyond that; empty in others' folders.
    multi_label: bool = False

    @classmethod
    def open(cls, name: str) -> Self:
        path = locate_model(name)
        config = read_json_object(path / "config.json")
        notes = config.get("lit_bert", {})
        if notes:
            check_format(notes.get("format_version"), path)
        labels = config.get("id2label") or {}
        return cls(
            path=path,
            architecture=read_architecture(config, name),
            vocab_size=config.get("vocab_size", 30522),
            hub_class=(config.get("architectures") or ["BertModel"])[0],
            labels=tuple(str(labels[key]) for key in sorted(labels, key=int)),
            notes=notes,
            multi_label=config.get("problem_type") == "multi_label_classification",
        )

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        return read_weights(self.path)

    def has_weights(self, *names: str) -> bool:
        return all(part in self.weights for name in names for part in hub_names(name))

    def write(self, weights: Mapping[str, Tensor], tokenizer: Tokenizer) -> None:
        config = {
            "architectures": [self.hub_class],
            **write_architecture(self.architecture),
            "vocab_size": self.vocab_size,
            "lit_bert": {"format_version": FORMAT_VERSION, **self.notes},
        }
        if self.labels:
            config["id2label"] = dict(enumerate(self.labels))
            config["label2id"] = {label: index for index, label in enumerate(self.labels)}
        with replacing(self.path) as draft:
            draft.mkdir()
            text = json.dumps(config, indent=2, ensure_ascii=False)
            (draft / "config.json").write_text(text + "\n", encoding="utf-8")
            write_weights(weights, draft)
            tokenizer.save(draft, self.architecture.positions)
