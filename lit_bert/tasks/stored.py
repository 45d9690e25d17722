"""How a task gets its model (new, pretrained or from a checkpoint) and how it stores it."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import LightningModule
from torch import nn

from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.weights import import_weights
from lit_bert.model.architecture import Architecture
from lit_bert.model.transformer import Transformer
from lit_bert.storage import FORMAT_VERSION
from lit_bert.tasks.blueprint import Blueprint, Schema
from lit_bert.tasks.checkpoint import KEY, our_part, plain
from lit_bert.tasks.datamodule import TaskData

log = logging.getLogger(__name__)

DEFAULT_MAX_LENGTH = 128


class StoredModel(LightningModule, ABC):
    """The layers are made late, as their sizes depend on the tokenizer and on the data's labels."""

    name: ClassVar[str]
    data_class: ClassVar[type[TaskData[Any]]]
    encoder: Transformer

    def __init__(
        self,
        pretrained: str | Path | None = None,
        architecture: Architecture = Architecture(),  # noqa: B008 (it is frozen)
        dropout: float | None = None,
    ) -> None:
        """The model and its optimiser.

        Args:
            pretrained: A hub name, a model folder or an earlier run's folder to start from.
            architecture: The shape of a new model; `-c size/...` and `-c variant/...` set it.
            dropout: Replaces every dropout rate.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        if dropout is not None and not 0 <= dropout < 1:
            raise UserError(f"--model.dropout must be at least 0 and below 1, not {dropout}")
        if isinstance(architecture, dict):  # As a checkpoint holds it.
            architecture = Architecture(**architecture)
        self.pretrained = str(pretrained) if pretrained else None
        self.architecture, self.dropout = architecture, dropout
        self.trained_precision: str | None = None
        self._blueprint: Blueprint | None = None

    @abstractmethod
    def make_heads(self) -> dict[str, nn.Module]:
        """The task's own layers, by attribute name."""

    @abstractmethod
    def hub_class(self) -> str:
        """The transformers class that would compute the same from these weights."""

    @abstractmethod
    def adopt(
        self, folder: ModelFolder, data: TaskData[Any], training: bool
    ) -> tuple[Schema, set[str]]:
        """The schema to build on a pretrained model, and which of its heads do not fit that."""

    def head_options(self) -> dict[str, Any]:
        """The options that the weights depend on, which `model/` must therefore hold."""
        return {}

    @property
    def blueprint(self) -> Blueprint:
        if self._blueprint is None:
            raise UserError("there is no model: give --ckpt_path or --model.pretrained")
        return self._blueprint

    @property
    def data(self) -> TaskData[Any]:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, self.data_class):
            raise UserError(f"{type(self).__name__} needs a {self.data_class.__name__} as its data")
        return data

    def setup(self, stage: str) -> None:
        # With neither weights nor training data, all depends on a checkpoint that is yet to load.
        if self._blueprint or self.pretrained or stage == "fit":
            self.prepare(self.data, stage)

    def prepare(self, data: TaskData[Any], stage: str) -> None:
        """Makes the model if there is none yet, and the rows that the command will read."""
        data.parts_for(stage)
        if self._blueprint is None and self.pretrained:
            self.load_folder(ModelFolder.open(self.pretrained), data, training=stage == "fit")
        elif self._blueprint is None and stage == "fit":
            self._make_new(data)
        if data.max_length not in (None, self.blueprint.max_length):
            max_length = _check_length(data.max_length, self.blueprint.architecture)
            self._blueprint = replace(self.blueprint, max_length=max_length)
        data.bind(self.blueprint, stage)

    def _make_new(self, data: TaskData[Any]) -> None:
        max_length = _check_length(data.max_length, self.architecture)
        schema, tokenizer = data.find_schema(), data.choose_tokenizer(None)
        self._build(Blueprint(self.architecture, tokenizer.size, tokenizer, schema, max_length))

    def load_folder(self, folder: ModelFolder, data: TaskData[Any], training: bool) -> None:
        source = self.pretrained or str(folder.path)
        own_length = folder.notes["max_length"] if folder.notes.get("task") == self.name else None
        max_length = _check_length(data.max_length or own_length, folder.architecture)
        tokenizer = data.choose_tokenizer(folder.path)
        if tokenizer.size > folder.vocab_size:
            raise UserError(
                f"the tokenizer has {tokenizer.size:,} tokens, but {source} has embeddings for "
                f"only {folder.vocab_size:,}"
            )
        schema, unfit = self.adopt(folder, data, training)
        blueprint = Blueprint(folder.architecture, folder.vocab_size, tokenizer, schema, max_length)
        self._build(blueprint, blank=True)
        try:
            wanted = {k: v for k, v in self.state_dict().items() if k.split(".")[0] not in unfit}
            found = import_weights(wanted, folder.weights, source)
            new = sorted({name.split(".")[0] for name in self.state_dict().keys() - found.keys()})
            if new and not training:
                raise UserError(f"{source} has no trained {' or '.join(new)}; run fit first")
        except UserError:
            self._blueprint = None
            raise
        self.load_state_dict(found, strict=False, assign=True)
        self.trained_precision = folder.notes.get("precision")
        if training:
            log.info("The architecture and the tokenizer are those of %s.", source)
        if new:
            log.info("Starting from random weights: %s.", ", ".join(new))

    def _build(self, blueprint: Blueprint, blank: bool = False) -> None:
        """A `blank` encoder has no values yet, which saves drawing those that a load replaces."""
        if self.dropout is not None:
            rates = {"hidden_dropout": self.dropout, "attention_dropout": self.dropout}
            blueprint = replace(blueprint, architecture=replace(blueprint.architecture, **rates))  # type: ignore[arg-type]
        self._blueprint = blueprint
        self._modules.clear()
        with torch.device("meta" if blank else "cpu"):
            self.encoder = Transformer(blueprint.architecture, blueprint.vocab_size)
        for name, head in self.make_heads().items():
            self.add_module(name, head)
        self.train(self.training)

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Makes the checkpoint's model, unless it is here already. The weights are loaded apart."""
        ours = our_part(checkpoint)
        if ours["task"] != self.name:
            raise UserError(f"the checkpoint is of task {ours['task']}, not {self.name}")
        self.trained_precision = ours.get("precision")
        if self._blueprint is not None and self._blueprint.to_plain() == ours["blueprint"]:
            return
        self._build(Blueprint.from_plain(ours["blueprint"]), blank=True)
        self.encoder.to_empty(device="cpu")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.restore(checkpoint)
        if self._trainer is not None and self.trainer.state.fn is not None:
            self.prepare(self.data, self.trainer.state.fn.value)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for key in ("hyper_parameters", "datamodule_hyper_parameters"):
            checkpoint[key] = plain(checkpoint.get(key, {}))
        checkpoint["hyper_parameters"] |= {
            "architecture": plain(self.architecture),
            **self.head_options(),
        }
        checkpoint.setdefault(KEY, {}).update(
            format_version=FORMAT_VERSION,
            task=self.name,
            precision=self.trained_precision,
            blueprint=self.blueprint.to_plain(),
        )

    def save_folder(self, path: Path) -> None:
        blueprint = self.blueprint
        notes = {
            "task": self.name,
            "options": self.head_options(),
            "paired": blueprint.schema.paired,
            "max_length": blueprint.max_length,
            "precision": self.trained_precision,
        }
        labels = blueprint.schema.labels
        folder = ModelFolder(
            path, blueprint.architecture, blueprint.vocab_size, self.hub_class(), labels, notes
        )
        folder.write(self.state_dict(), blueprint.tokenizer)


def _check_length(max_length: int | None, architecture: Architecture) -> int:
    if max_length is not None and max_length > architecture.positions:
        raise UserError(
            f"--data.max_length is {max_length}, but the model has only {architecture.positions} "
            "positions"
        )
    return max_length or min(DEFAULT_MAX_LENGTH, architecture.positions)
