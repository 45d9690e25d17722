"""The base LightningModule of all tasks, built-in and custom."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, cast, get_args

import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lit_bert.config.distillation import Distillation
from lit_bert.config.groups import as_group, check_choice, check_range
from lit_bert.config.lora import LoraOptions, LoraTarget
from lit_bert.config.optimizer import Freeze, OptimizerOptions, Schedule
from lit_bert.data.batch import Batch
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.modules import StatedInputs
from lit_bert.lightning_internals import restricted_classmethod
from lit_bert.metrics.scores import Scores
from lit_bert.model.architecture import Architecture, HeadDropout
from lit_bert.model.encoder import Encoder
from lit_bert.model.features import Features, Pooling, check_pooling, usual_pooling
from lit_bert.model.heads import OutputLayer, Transform
from lit_bert.model.padded import Padded
from lit_bert.runs.best import Monitor, read_monitor
from lit_bert.runs.checkpoint import KEY, check_checkpoint, plain, read_checkpoint
from lit_bert.training import loading, optim, prediction, saving
from lit_bert.training.callbacks import add_callbacks
from lit_bert.training.datamodule import TaskData, data_of
from lit_bert.training.distiller import Distiller, new_distiller
from lit_bert.training.evaluation import RunningEvaluation
from lit_bert.training.lora import BaseModel
from lit_bert.training.quantizing import quantize_if_asked
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term, check_counts, checked_terms, weighted_loss
from lit_bert.training.windows import MOST_TOKENS

Example = TypeVar("Example")
Prediction = dict[str, Any]


def _in_turn(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(theirs)
    def both(task: Any, checkpoint: dict[str, Any]) -> None:
        ours(task, checkpoint)
        theirs(task, checkpoint)

    return both


class Task(LightningModule, ABC, Generic[Example]):
    """A subclass writes `build`, `forward`, `losses` and `decode`, and usually `score`.

    The bookkeeping of a run is done by callbacks, so a subclass may override Lightning's steps
    and hooks as in any other project.
    """

    name: ClassVar[str] = ""
    data_class: ClassVar[type[TaskData[Any]]]
    distiller_class: ClassVar[type[Distiller] | None] = None  # If it can learn from a teacher.
    monitor: Monitor | str = ("val/loss", "min")
    base_lr: ClassVar[float] = 3e-5  # For a pretrained model with a hidden size of 768.
    scratch_lr: ClassVar[float] = 1e-4  # For a new model of that size.
    default_epochs: ClassVar[int] = 3
    head_dropout_setting: ClassVar[HeadDropout] = "classifier_dropout"

    validates_before_fit: bool = False  # Whether to score the starting model, for comparison.
    predicts_vectors: ClassVar[bool] = False
    needs_newest_format: ClassVar[bool] = False  # Whether earlier releases would misuse its models.
    occasional_keys: ClassVar[Sequence[str]] = ()  # The keys that only some predictions have.
    private_details: ClassVar[Sequence[str]] = ()  # They quote the data, so exports omit them.
    card_template: ClassVar[str] = "export/templates/card.md.jinja"

    encoder: Encoder
    features: Features

    def __init_subclass__(cls) -> None:
        """These hooks are empty in Lightning, so an override of them seldom calls `super()`."""
        super().__init_subclass__()
        for name in ("on_save_checkpoint", "on_load_checkpoint"):
            if getattr(cls, name) is not getattr(Task, name):
                setattr(cls, name, _in_turn(getattr(Task, name), getattr(cls, name)))

    def __init__(
        self,
        *,
        pretrained: str | Path | None = None,
        revision: str | None = None,
        architecture: Architecture = Architecture(),
        dropout: float | None = None,
        layers: int | list[int] | Literal["mix"] | None = None,
        keep_layers: int | list[int] | None = None,
        unread_layers: Literal["drop", "keep"] = "drop",
        teacher: str | Path | None = None,
        distillation: Distillation = Distillation(),
        head_init: Literal["scaled", "bert"] = "scaled",
        lr: float | None = None,
        warmup: float | None = None,
        schedule: Schedule | None = None,
        weight_decay: float | None = None,
        head_lr: float | None = None,
        layer_decay: float = 1.0,
        freeze: Freeze = 0,
        lora: int | None = None,
        lora_alpha: float | None = None,
        lora_targets: LoraTarget | list[LoraTarget] | None = None,
        optimizer: Any = None,
        lr_scheduler: Any = None,
        monitor: Monitor | str | None = None,
        patience: int | None = None,
        checkpoint_minutes: float = 30,
        checkpoint_activations: bool = False,
        quantize: Literal["int8"] | None = None,
    ) -> None:
        """The model and its optimizer.

        Args:
            pretrained: The model to start from: a hub name, a model folder, an earlier run, or a
                text file of word vectors.
            revision: The branch, tag or commit of a model on the hub, as in `NAME@REVISION`.
            architecture: The shape of a new model. `-c size/...` and `-c variant/...` set it.
            dropout: Replaces every dropout rate of the model.
            layers: The layers that the head reads: one, a list to concatenate, or a learned `mix`
                of all. 0 is the embeddings. By default -1, the last layer, or for ELMo `mix`.
            keep_layers: Keeps only these layers of the pretrained model: a list of their numbers
                from 1, or how many to keep at even steps.
            unread_layers: Whether a new run drops the layers above the highest that the head
                reads. That layer is then the last, so a pooler or a final LayerNorm follows it.
            teacher: A trained model whose outputs and hidden states this one learns, in classify,
                tag, segment and embed. With no `pretrained` or `architecture`, this one starts
                from it.
            distillation: How the model learns from its teacher.
            head_init: How a new head starts on a pretrained model: `scaled` to its width and its
                number of outputs, or as in `bert`, like any other new layer.
            lr: The peak learning rate. By default BERT's for the task, times 768 / hidden size.
            warmup: A fraction of the run, or from 1 up a number of steps. By default 0.1.
            schedule: How the learning rate falls after the warm-up. By default linear.
            weight_decay: Applies to all weights but biases and LayerNorm gains. By default 0.01.
            head_lr: The peak learning rate of the layers above the encoder. By default `lr`.
            layer_decay: Each layer's learning rate is this fraction of that of the layer above.
            freeze: Freezes the embeddings and this many of the lowest layers, or `all`.
            lora: Freezes the pretrained model, and trains the head and LoRA adapters of this rank,
                such as 8. The default learning rate is then ten times as high.
            lora_alpha: An adapter's output is multiplied by this over the rank. By default 32.
            lora_targets: The layers of each block that get an adapter. By default all four.
            optimizer: A callable that takes parameter groups, or a dict with a `class_path`.
            lr_scheduler: A callable that takes the optimizer, or a dict with a `class_path`.
            monitor: The score that chooses best.ckpt: a name such as val/loss, or [NAME,min] or
                [NAME,max]. By default the task's main score.
            patience: Stops after this many validations in a row without a better score.
            checkpoint_minutes: The longest time between two saves of last.ckpt. 0 is no limit.
            checkpoint_activations: Recomputes each block in the backward pass, to save memory.
            quantize: Runs validate, test and predict in int8, which is faster on a CPU.
        """
        super().__init__()
        self.save_hyperparameters(ignore=list(saving.python_only(type(self))), logger=False)
        check_range("--model.dropout", dropout, at_least=0, below=1)
        check_range("--model.patience", patience, at_least=1)
        if checkpoint_minutes != math.inf:
            check_range("--model.checkpoint_minutes", checkpoint_minutes, at_least=0)
        if isinstance(layers, str) and layers != "mix":
            raise UserError(f"--model.layers takes numbers or mix, not {layers!r}")
        check_choice("--model.unread_layers", unread_layers, ("drop", "keep"))
        check_choice("--model.head_init", head_init, ("scaled", "bert"))
        check_range("--model.lr", lr, at_least=0)
        if quantize is not None:
            check_choice("--model.quantize", quantize, ("int8",))
        self.optimizer_options = OptimizerOptions(
            warmup, schedule, weight_decay, head_lr, layer_decay, freeze, optimizer, lr_scheduler
        )
        self.lora_options = LoraOptions.of(lora, lora_alpha, lora_targets)
        if revision and (not pretrained or "@" in str(pretrained)):
            raise UserError("--model.revision needs a --model.pretrained that has no @REVISION")
        name = f"{pretrained}@{revision}" if revision else pretrained
        self.pretrained = str(name) if name else None
        self.architecture = as_group(Architecture, architecture)
        self.layers_to_keep = keep_layers
        self.drops_unread_layers = unread_layers == "drop"
        self.distiller = new_distiller(self, teacher, as_group(Distillation, distillation))
        self.scales_new_head = head_init == "scaled"
        self.lr = lr  # Lightning's learning rate finder sets it.
        # A subclass may give these two names to layers, so the code below reads the copies.
        self.dropout = self.dropout_option = dropout
        self.layers = [layers] if isinstance(layers, int) else layers
        self.head_options: dict[str, Any] = {"layers": self.layers}  # None leaves one open.
        if monitor is not None:
            self.monitor = read_monitor(monitor)
        self.patience = patience
        self.checkpoint_minutes = checkpoint_minutes
        self.checkpoint_activations = checkpoint_activations
        self.quantize = quantize

        self.scores = Scores()  # From the latest validation or test.
        self.running_evaluation = RunningEvaluation()
        self.outcomes: list[Any] = []  # Those of the batch that is being evaluated.
        self.trained_precision: str | None = None
        self.built_spec: Spec | None = None
        self.built_layers: list[str] = []
        self.lora_base: BaseModel | None = None

    # What a task writes

    @abstractmethod
    def build(self) -> None:
        """Makes the head's layers, now that `spec`, `width` and `labels` are known."""

    @abstractmethod
    def forward(self, batch: Batch) -> Any:
        """A tensor or a dict of tensors, each with an entry for every token, row or example."""

    @abstractmethod
    def losses(self, outputs: Any, batch: Batch) -> dict[str, Term]:
        """The parts of the loss by name, each a sum over the batch."""

    @cast(Callable[[Any], Callable[..., Prediction]], abstractmethod)  # A generator takes no `row`.
    def decode(self, outputs: Any, example: Example, row: Any) -> Prediction:
        """The prediction for one example, from its part of the outputs."""
        raise NotImplementedError

    def score(self, records: Sequence[Prediction], examples: Sequence[Example]) -> dict[str, float]:
        """Scores a whole validation or test set, from each example's prediction."""
        return {}

    def unbatch(self, outputs: Any, batch: Batch) -> Sequence[Any]:
        """What `decode` gets for each example. A search over a whole batch belongs here."""
        return batch.split_by_example(outputs)

    # What a task can use

    @property
    def spec(self) -> Spec:
        if self.built_spec is None:
            raise UserError("there is no model: give --ckpt_path or --model.pretrained")
        return self.built_spec

    blueprint = spec  # The first release had this name for it.

    @property
    def labels(self) -> Sequence[str]:
        return self.spec.labels

    @property
    def width(self) -> int:
        return self.features.width

    def token_vectors(self, batch: Batch) -> Tensor:
        """`[tokens, width]`, with dropout."""
        return self.drop(self.features(self.encoder, batch.packed))

    def row_vectors(
        self, batch: Batch, pooling: Pooling | None = None, *, dropout: bool = True
    ) -> Tensor:
        """`[rows, width]`. The default pooling is one that depends on the whole row."""
        architecture = self.spec.architecture
        pooling = pooling or usual_pooling(architecture)
        check_choice("pooling", pooling, get_args(Pooling))
        if not architecture.is_transformer:
            check_pooling(pooling, architecture)
        vectors = self.features.pooled(self.encoder, batch.packed, pooling)
        return self.drop(vectors) if dropout else vectors

    def token_outputs(self, layer: nn.Module, batch: Batch, at: Tensor | None = None) -> Tensor:
        """Applies `layer` to the vectors of all tokens, or of those at `at`, in bounded memory."""
        rows = batch.packed
        if self.training or isinstance(rows, Padded) or len(rows.ids) <= MOST_TOKENS:
            vectors = self.features(self.encoder, rows, at)
            # ModernBERT's heads have their dropout after their dense layer, and not before it.
            has_dropout = isinstance(getattr(layer, "transform", None), Transform)
            outputs: Tensor = layer(vectors if has_dropout else self.drop(vectors))
            return outputs.float()
        parts = [layer(self.features(self.encoder, part)) for part in rows.parts(MOST_TOKENS)]
        return torch.cat(parts).float()[slice(None) if at is None else at]

    def drop(self, x: Tensor) -> Tensor:
        rate = self.spec.architecture.head_dropout(self.head_dropout_setting)
        return F.dropout(x, rate, self.training)

    # How a task shapes its spec. `training/loading.py` calls these in this order.

    def adapt(self, architecture: Architecture) -> Architecture:
        """The architecture as this task runs it."""
        return architecture

    def stated_inputs(self, folder: ModelFolder) -> StatedInputs | None:
        """The length and the casing of a pretrained model's makers, if the task follows them."""
        return None

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        """The spec to build on a pretrained model, and the names of its layers not to load.

        In training, `spec` has the labels of the data. Otherwise they come from the folder.
        """
        if training and folder.notes.get("task") != self.name:
            return spec, {loading.WHOLE_HEAD}
        if not training:
            loading.require_own_model(self, folder)
            spec = replace(spec, labels=folder.labels, details=folder.notes["details"])
        spec, is_same_head = loading.with_trained_head(spec, folder)
        keeps_head = is_same_head and spec.labels == folder.labels
        return spec, set() if keeps_head else {loading.WHOLE_HEAD}

    def complete_spec(self, spec: Spec) -> Spec:
        """Fills in the defaults that are still open, and refuses a spec that cannot work."""
        return spec.with_head_defaults(layers=spec.architecture.usual_layers)

    def scale_new_head(self, data: TaskData[Example]) -> None:
        """Sets the head's first weights. Any that the pretrained model has then replace them."""
        # On a frozen encoder the head has a high learning rate, and needs no larger start.
        if any(parameter.requires_grad for parameter in self.encoder.parameters()):
            for layer in self.modules():
                if isinstance(layer, OutputLayer):
                    layer.scale_for_fine_tuning()

    # How a task is saved and exported

    def prediction_options(self) -> dict[str, Any]:
        """The options outside the spec that predictions depend on. `model/` stores them."""
        return {}

    def hub_use(self) -> str:
        """Picks the transformers class that computes the same; see `Family.classes`."""
        return "base"

    def hub_problem(self) -> str | None:
        """transformers' `problem_type`."""
        return None

    def other_files(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        """The further JSON and safetensors files of `model/`: the values of each, by its path."""
        return {}

    def convert_weights(self, weights: dict[str, Tensor], saving: bool) -> None:
        """Converts the weights that `model/` holds in another form, when saving or loading it."""

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        """The outputs of an exported graph, each with an entry for every token or row."""
        outputs = self(batch)
        return dict(outputs) if isinstance(outputs, Mapping) else {"logits": outputs}

    @property
    def can_predict(self) -> bool:
        """False for a model that is only an encoder. `export` writes that as an embedder."""
        return True

    @property
    def writes_second_text(self) -> bool:
        """Whether a row's first text attends to all of itself, and its second only leftwards."""
        return False

    def save_folder(self, path: Path, weights: Mapping[str, Tensor] | None = None) -> None:
        saving.save_folder(self, path, weights)

    def log_options(self) -> None:
        """Lightning's own logging would mix model and data, and show overridden values."""
        spec, data = self.spec, data_of(self.trainer)
        model = {**spec.head, "lr": optim.peak_lr(self), "architecture": spec.architecture}
        options = {"task": self.name, "model": {**self.hparams, **model}}
        options["data"] = {**data.hparams, "max_length": spec.max_length}
        for logger in self.loggers if self.trainer.enable_autolog_hparams else ():
            logger.log_hyperparams(plain(options))

    # Lightning's hooks

    def prepare(self, data: TaskData[Any], stage: str = "fit") -> None:
        """Builds the model if there is none yet, and the rows that the stage will read."""
        loading.prepare(self, data, stage)

    def configure_callbacks(self) -> list[Callback]:
        add_callbacks(self.trainer)
        return []

    def setup(self, stage: str) -> None:
        # There are new ones only if a subclass has replaced `configure_callbacks`.
        for callback in add_callbacks(self.trainer):
            callback.setup(self.trainer, self, stage)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return optim.configure_optimizers(self)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Lightning's own clipping refuses fused AdamW under bf16."""
        limit = self.spec.optimizer.clip if gradient_clip_val is None else gradient_clip_val
        if limit > 0 and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), limit)
        elif limit > 0:
            nn.utils.clip_grad_norm_(self.parameters(), limit)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers give fixed features, so they have no dropout."""
        super().train(mode)
        if self.built_spec is not None:
            for part in loading.frozen_parts(self.encoder, self.optimizer_options.freeze):
                part.eval()
        return self

    def freeze(self) -> Self:
        if self.built_spec is None:
            raise UserError("there are no layers to freeze yet; use lit_bert.load, or freeze=...")
        return super().freeze()

    def bfloat16(self) -> Self:
        """Lightning records every cast but this one, and layers built later follow its record."""
        return self.to(torch.bfloat16)

    @restricted_classmethod
    def load_from_checkpoint(cls: Any, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        check_checkpoint(checkpoint_path)
        try:
            task = super().load_from_checkpoint(checkpoint_path, *args, **kwargs)
        except TypeError:  # The checkpoint may have the options of a subclass.
            ours = read_checkpoint(Path(checkpoint_path))[KEY]
            saving.check_stored_class(cls, ours, checkpoint_path)
            raise
        quantize_if_asked(task)
        return task

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.add_to_checkpoint(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        loading.open_checkpoint(self, checkpoint)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # DDP averages over ranks and Lightning over accumulated batches, but the parts must add up.
        parts = self.trainer.world_size * self.trainer.accumulate_grad_batches
        if self.distiller:
            return self.distiller.loss(self, batch) * parts
        terms = checked_terms(self.losses(self(batch), batch))
        if self.global_step == 0:
            check_counts(terms, self.trainer.train_dataloader.rows)  # type: ignore[union-attr]
        return weighted_loss(terms, batch) * parts

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._add_to_evaluation(batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._add_to_evaluation(batch)

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Prediction]:
        return self.decode_batch(self(batch), batch) if batch.indices else []

    # Scoring and prediction

    def _add_to_evaluation(self, batch: Batch) -> None:
        if batch.indices:  # At the end of a set, some ranks have no examples left.
            self.outcomes = []
            terms = checked_terms(self.evaluate(batch))
            self.running_evaluation.add(batch, terms, self.outcomes)

    def evaluate(self, batch: Batch) -> dict[str, Term]:
        """Returns the terms of the loss, and adds each example's outcome to `self.outcomes`."""
        outputs = self(batch)
        self.outcomes += self.collect_outcomes(outputs, batch)
        return self.losses(outputs, batch)

    def decode_batch(self, outputs: Any, batch: Batch) -> list[Prediction]:
        each = zip(self.unbatch(outputs, batch), batch.examples, batch.rows, strict=True)
        return [self.decode(*arguments) for arguments in each]

    def collect_outcomes(self, outputs: Any, batch: Batch) -> list[Any]:
        """What is kept of each example for `summarise`."""
        return list(zip(self.decode_batch(outputs, batch), batch.examples, strict=True))

    def summarise(self, outcomes: list[Any], means: dict[str, float]) -> dict[str, float]:
        """Scores the outcomes of all ranks. `means` has the mean of each term of the loss."""
        return self.score([each[0] for each in outcomes], [each[1] for each in outcomes])

    def take_call_options(self, options: dict[str, Any]) -> None:
        """Removes the task's own from the options of `predict`. `self` is that call's copy."""

    def predict(
        self,
        inputs: Iterable[Any],
        batch_size: int = 32,
        max_length: int | None = None,
        **options: Any,
    ) -> list[Prediction]:
        """One record for each input, as `lit-bert predict` writes them. Threads may share a task.

        Args:
            inputs: A list of inputs or of dicts, a DataFrame, a dict of columns or a `Dataset`.
            batch_size: The number of inputs in a batch.
            max_length: The most tokens in a sequence, for this call. By default the model's own.
            options: Other `--data.*` options, such as `keep_columns` or `text_columns`.
        """
        return prediction.predict(self, inputs, batch_size, max_length, options)
