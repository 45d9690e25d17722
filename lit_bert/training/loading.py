"""How a task gets its spec and its layers: new, from a pretrained model, or from a checkpoint."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import Parameter

from lit_bert.classes import is_overridden
from lit_bert.config.optimizer import Freeze
from lit_bert.errors import UserError
from lit_bert.hub.config import choose_family
from lit_bert.hub.families import OWN
from lit_bert.hub.folder import ModelFolder
from lit_bert.lightning_internals import running_trainer
from lit_bert.model.architecture import Architecture
from lit_bert.model.encoder import Encoder
from lit_bert.model.features import Features
from lit_bert.model.heads import Head, LMHead
from lit_bert.model.layers import Linear
from lit_bert.model.lora import merge_on_loading
from lit_bert.model.lstm import TwoWayLSTM
from lit_bert.model.static import StaticVectors
from lit_bert.model.transformer import Transformer
from lit_bert.runs.checkpoint import our_part
from lit_bert.training import lora
from lit_bert.training.datamodule import TaskData, data_of
from lit_bert.training.layer_choice import (
    KeptLayers,
    freezing_after_cut,
    options_after_cut,
    without_unread_layers,
)
from lit_bert.training.quantizing import quantize_if_asked, refuse_training
from lit_bert.training.saving import check_stored_class, own_options, warn_of_dropped_options
from lit_bert.training.spec import Spec

if TYPE_CHECKING:
    from lit_bert.training.module import Task

log = logging.getLogger(__name__)

WHOLE_HEAD = "*"  # Among the layers not to load, it stands for all but the encoder.

DISTILLATION = "distillation"  # A student's checkpoint has what `Distiller` stores under this key.

# The tensors with an entry for each token.
_BY_TOKEN = (
    *("encoder.embeddings.tokens", "mlm.bias", "mlm.table", "generator.mlm.bias"),
    *("output_tokens.table", "output_tokens.bias", "output_tokens.input_bias"),
)
_ENCODERS: dict[str, Callable[[Architecture, int], Encoder]] = {
    "transformer": Transformer,
    "static": StaticVectors,
    "lstm": TwoWayLSTM,
}


def prepare(task: "Task[Any]", data: TaskData[Any], stage: str, dry_run: bool = False) -> None:
    """Decides the spec, and then builds the task's layers and the data's rows from it.

    A dry run skips drawing a new encoder's weights, which is slow for a large model.
    """
    if not task.name:
        raise UserError(f"{type(task).__name__} needs a `name`, which its checkpoints go by")
    data.serve_student(task.distiller is not None, stage)
    if stage == "fit":
        refuse_training(task)
    data.splits_for(stage)
    distiller = task.distiller if stage == "fit" else None
    if distiller:
        distiller.start(task, data)
    prepare_model(task, data, stage == "fit", dry_run)
    data.use(task.spec, stage)
    if distiller:
        distiller.attach(task, data)


def prepare_model(
    task: "Task[Any]", data: TaskData[Any], training: bool, dry_run: bool = False
) -> None:
    """Builds the layers if there are none yet, and gives the spec this run's options."""
    if task.built_spec is None:
        data.reset()
        if task.pretrained:
            load_pretrained(task, ModelFolder.open(task.pretrained), data, training)
        elif training:
            if task.layers_to_keep is not None:
                raise UserError("--model.keep_layers needs a --model.pretrained to take them from")
            spec = replace(data.new_spec(task.adapt(task.architecture)), head=task.head_options)
            spec = task.distiller.shape(spec, data) if task.distiller else spec
            build_layers(task, _cut_to_the_head(task, _completed(task, spec)), dry_run)
            follow_casts(task)
            _note_if_not_portable(spec)
    for_this_run = replace(
        task.spec,
        max_length=data.row_length(task.spec.architecture, task.spec.max_length),
        long_texts=data.long_texts or task.spec.long_texts,
        optimizer=task.optimizer_options.applied_to(data.variant_optimizer),
    )
    task.built_spec = task.complete_spec(for_this_run)
    if training:
        lora.add_adapters(task)
    if training and task.spec.paired and task.spec.architecture.encoder == "static":
        log.warning("Warning: static vectors cannot relate the two texts of a pair to each other.")


def _completed(task: "Task[Any]", spec: Spec) -> Spec:
    if task.dropout_option is not None:
        spec = replace(spec, architecture=spec.architecture.with_dropout(task.dropout_option))
    return task.complete_spec(spec)


def _cut_to_the_head(task: "Task[Any]", spec: Spec) -> Spec:
    """A user's `forward` may read layers that `--model.layers` does not name."""
    cuts = task.drops_unread_layers and not is_overridden(type(task), "forward")
    return without_unread_layers(spec) if cuts else spec


def _note_if_not_portable(spec: Spec) -> None:
    if spec.architecture.is_transformer and choose_family(spec.architecture) is OWN:
        log.info("transformers has no model with this mix of features, so only lit_bert opens it.")


# From a model folder


def load_pretrained(
    task: "Task[Any]",
    folder: ModelFolder,
    data: TaskData[Any] | None = None,
    training: bool = False,
) -> None:
    data = data or task.data_class()
    source = task.pretrained or str(folder.path)
    is_own = folder.notes.get("task") == task.name
    if is_own and not training:
        check_stored_class(type(task), folder.notes, source)
        _warn_of_other_options(task, folder.notes.get("prediction", {}), source)
    kept = KeptLayers(folder.architecture, task.layers_to_keep)
    folder = replace(folder, notes=kept.renumbered(folder.notes))
    architecture = task.adapt(kept.architecture)
    trained_length = folder.notes["max_length"] if is_own else None
    if not (folder.notes or training):
        trained_length = folder.stated_length
    stated = task.stated_inputs(folder)
    max_length = data.row_length(architecture, stated.max_length if stated else trained_length)
    tokenizer = data.tokenizer_options.of_pretrained(folder, source, training, stated)
    tokenizer, pieces_of = data.extend_tokenizer(tokenizer, training)
    spec = Spec(
        **vars(data.schema_for(tokenizer) if training else data.schema_without_training()),
        architecture=architecture,
        vocab_size=max(folder.vocab_size, tokenizer.size),
        tokenizer=tokenizer,
        max_length=max_length,
        long_texts=folder.notes.get("long_texts", "start") if is_own else "start",
        head=task.head_options,
    )
    trained_head = folder.notes.get("options", {}) if is_own else {}
    if not training:
        details = folder.notes.get("details", {})
        spec = replace(spec, head=options_after_cut(spec.head, trained_head, details))
    if is_own and not training and (options := folder.notes.get("details", {}).get("options")):
        spec = replace(spec, details={**spec.details, "options": options})
    spec, skipped = task.adopt(spec, folder, training)
    if training and task.distiller:
        adopted_labels, spec = spec.labels, task.distiller.shape(spec, data)
        if spec.labels != adopted_labels:  # The trained head has them in another order.
            skipped |= replace_head(folder, "classifier", training)
    spec = _completed(task, spec)
    # Cutting changes what a head gets: a classifier gains a pooler, and GPT-2 a last LayerNorm.
    gives_the_same = task.predicts_vectors and architecture.block_order != "pre"
    if (training or gives_the_same) and spec.head.get("layers") != trained_head.get("layers"):
        spec = _cut_to_the_head(task, spec)
    build_layers(task, spec, empty_encoder=True)
    try:
        if training and task.scales_new_head:
            task.scale_new_head(data)
        found = _read_weights(task, folder, kept, skipped, training, source)
        tensors = task.state_dict(keep_vars=True)
        absent = (k for k in tensors.keys() - found.keys() if isinstance(tensors[k], Parameter))
        new = sorted(set(map(_layer_of, absent)))
        unread = folder.unread_lm_head if "mlm" in new else None
        if new and not training:
            problem = f"{source} has no trained {' or '.join(map(_described, new))}"
            raise UserError(f"{problem}{f', as {unread}' if unread else ''}; run fit first")
    except UserError:
        task.built_spec = None
        raise
    if pieces_of:
        for name in found.keys() & _BY_TOKEN:
            found[name] = _with_new_tokens(found[name], spec.vocab_size, pieces_of)
    task.convert_weights(found, saving=False)
    task.load_state_dict(found, strict=False, assign=True)
    follow_casts(task)
    lora.note_base(task, folder, new, has_new_tokens=bool(pieces_of))
    task.trained_precision = folder.notes.get("precision")
    if is_own and not training:
        warn_of_dropped_options(task, folder.notes.get("prediction", {}), source)
    if training:
        log.info("The architecture and the tokenizer are those of %s.", source)
        _note_if_not_portable(spec)
    if unread:
        log.warning("Warning: the masked-LM head of %s starts anew, as %s.", source, unread)
    if new:
        log.info("Starting from random weights: %s.", ", ".join(map(_described, new)))
    del found  # It would keep the fp32 weights in memory.
    quantize_if_asked(task)


def _described(layer: str) -> str:
    return "mlm (the head that predicts tokens)" if layer == "mlm" else layer


def _warn_of_other_options(task: "Task[Any]", trained: Mapping[str, Any], source: str) -> None:
    """A subclass has used its options in `__init__`, so it is too late to adopt a run's."""
    for name, value in own_options(task).items():
        if name not in task.head_options and (had := trained.get(name, value)) != value:
            log.warning("Warning: %s was trained with %s=%r, not %r.", source, name, had, value)


def _layer_of(name: str) -> str:
    return name.partition(".")[0]


def _read_weights(
    task: "Task[Any]",
    folder: ModelFolder,
    kept: KeptLayers,
    skipped: set[str],
    training: bool,
    source: str,
) -> dict[str, Tensor]:
    layers: dict[str, dict[str, Tensor]] = {}
    for name, tensor in task.state_dict().items():
        stored_size = tensor[: folder.vocab_size] if name in _BY_TOKEN else tensor
        layers.setdefault(_layer_of(name), {})[name] = stored_size
    encoder = layers.pop("encoder")
    wanted = {kept.source_of(name): tensor for name, tensor in encoder.items()}
    stored = folder.weight_map.read(wanted, folder.weights, source)
    found = {name: stored[kept.source_of(name)] for name in encoder}
    for layer, wanted in layers.items():
        try:
            if not {layer, WHOLE_HEAD} & skipped:
                found |= folder.weight_map.read(wanted, folder.weights, source)
        except UserError:  # Other options have given the layer another shape, so it starts anew.
            if not training:
                raise
    return found


def _with_new_tokens(table: Tensor, size: int, pieces_of: dict[int, list[int]]) -> Tensor:
    """A new token starts as the mean of the pieces that it was made of."""
    grown = torch.cat([table, table.new_zeros(size - len(table), *table.shape[1:])])
    for token, pieces in pieces_of.items():
        grown[token] = table[pieces].mean(0)
    return grown


def require_own_model(task: "Task[Any]", folder: ModelFolder) -> None:
    if folder.notes.get("task") != task.name:
        raise UserError(f"{task.pretrained} is not a model of task {task.name}; run fit first")


def with_trained_head(spec: Spec, folder: ModelFolder, **defaults: Any) -> tuple[Spec, bool]:
    """Takes a trained head's options where the user gave none, and says whether all then agree."""
    trained = {"layers": [-1], **defaults, **folder.notes.get("options", {})}
    spec = spec.with_head_defaults(**trained)
    return spec, all(spec.head.get(name, value) == value for name, value in trained.items())


def replace_head(folder: ModelFolder, name: str, training: bool) -> set[str]:
    """The layers not to load from a folder whose head is for something else."""
    if training and folder.has_weights(f"{name}.weight"):
        log.info("The model's head was made for other labels or another use, so it is replaced.")
    return {name, "features", "chain"}


# From a checkpoint


def open_checkpoint(task: "Task[Any]", checkpoint: dict[str, Any]) -> None:
    """Builds the checkpoint's model, and the rows of the current stage. Lightning then loads it."""
    restore(task, checkpoint)
    trainer = running_trainer(task)
    lora.restore_adapters(task, checkpoint, trainer.state.fn if trainer else None)
    if trainer and trainer.state.fn is not None:
        data = data_of(trainer)
        if trainer.state.fn in ("fit", "validate"):
            data.resume_from(checkpoint)
        task.prepare(data, trainer.state.fn.value)
        if trainer.state.fn == "fit" and task.distiller:
            task.distiller.resume(checkpoint.get(DISTILLATION, {}))
        elif trainer.state.fn == "fit" and DISTILLATION in checkpoint:
            raise UserError(
                "the checkpoint's run has a --model.teacher, and cannot go on without one; give "
                "it, or start a new run from --model.pretrained RUN"
            )


def restore(task: "Task[Any]", checkpoint: Mapping[str, Any]) -> None:
    """Builds the checkpoint's layers, unless the task has them already. It loads no weights."""
    ours = our_part(checkpoint)
    if ours["task"] != task.name:
        raise UserError(f"the checkpoint is of task {ours['task']}, not {task.name}")
    check_stored_class(type(task), ours, "the checkpoint")
    task.trained_precision = ours.get("precision")
    task.lora_base = lora.stored_base(ours)
    spec = Spec.from_plain(ours["blueprint"])
    stored = spec.head or checkpoint.get("hyper_parameters", {})  # Older ones have them only there.
    options = options_after_cut(task.head_options, stored, spec.details)
    for name, given in options.items():
        if None not in (given, stored.get(name)) and given != stored[name]:
            raise UserError(f"--model.{name} cannot change: the checkpoint has {stored[name]}")
    spec = _completed(task, replace(spec, head=options).with_head_defaults(**stored))
    current = task.built_spec and replace(
        task.built_spec, max_length=spec.max_length, long_texts=spec.long_texts
    )
    if current and current.to_plain() == spec.to_plain() and not task.encoder.is_quantized:
        task.built_spec = current
    else:
        build_layers(task, spec, empty_encoder=True)
        task.encoder.to_empty(device="cpu")
        follow_casts(task)


# Building the layers. Modules that a subclass made in `__init__` stay.

_HUB_NAMES = ("pooler", "mlm", "next_sentence")  # `model/` would store these as BERT's own.


def build_layers(task: "Task[Any]", spec: Spec, empty_encoder: bool = False) -> None:
    """An empty encoder has no values, which saves drawing those that a load would replace."""
    while task.built_layers:
        delattr(task, task.built_layers.pop())
    from_init = _layers_of(task)
    _refuse_names(from_init, {*dir(type(task)), "encoder", "features"})
    task.built_spec = spec
    try:
        with torch.device("meta" if empty_encoder else "cpu"):
            task.encoder = _ENCODERS[spec.architecture.encoder](spec.architecture, spec.vocab_size)
        task.encoder.register_load_state_dict_pre_hook(merge_on_loading)  # type: ignore[no-untyped-call]
        task.features = Features(spec.architecture, spec.head.get("layers", [-1]))
        before, taken = _layers_of(task), set(dir(task)) - from_init.keys()
        task.build()
    finally:
        task.built_layers = [name for name in _layers_of(task) if name not in from_init]
    layers = _layers_of(task)
    _refuse_names({name: x for name, x in layers.items() if x is not before.get(name)}, taken)
    if isinstance(head := layers.get("head"), Head) and head.is_stored_flat:
        _refuse_names(layers, set(_layers_of(head)) | (from_init.keys() & {"head"}))

    for name in task.built_layers:
        if isinstance(layer := layers[name], nn.Module):
            layer.train(task.training)
    for part in unread_parts(task.encoder, max(task.features.layers)):
        part.requires_grad_(False)
    task.optimizer_options = freezing_after_cut(task.optimizer_options, spec)
    for part in frozen_parts(task.encoder, task.optimizer_options.freeze):
        part.requires_grad_(False).eval()


def follow_casts(task: "Task[Any]") -> None:
    """Applies to new layers any `.to(...)` that the task got before it had them."""
    if task.dtype != torch.float32:
        task.to(task.dtype)
    if task.device.type != "cpu":
        task.to(task.device)


def _layers_of(module: nn.Module) -> dict[str, Any]:
    return {**module._modules, **module._parameters, **module._buffers}


def _refuse_names(layers: dict[str, Any], taken: set[str]) -> None:
    for name, layer in layers.items():
        if name in taken or (name in _HUB_NAMES and not isinstance(layer, Linear | LMHead)):
            raise UserError(f"lit_bert uses the name self.{name}; give that layer another")


def frozen_parts(encoder: Encoder, freeze: Freeze) -> list[nn.Module]:
    """The embeddings and the lowest `freeze` layers."""
    layers, blocks = encoder.architecture.layers, len(encoder.blocks)
    if freeze is True or freeze == "all":
        return [encoder.embeddings, *encoder.parts_of_first_layer(), *encoder.blocks]
    count = int(freeze)
    if not 0 <= count <= layers:
        raise UserError(f"--model.freeze takes all or 0 to {layers} layers, not {freeze}")
    if 0 < count < layers and (count - 1) * blocks // layers == count * blocks // layers:
        raise UserError(f"--model.freeze {freeze} splits layers that share weights; choose all")
    lowest = [encoder.embeddings, *encoder.parts_of_first_layer()]
    return [*lowest, *encoder.blocks[: -(-count * blocks // layers)]] if count else []


def unread_parts(encoder: Encoder, top: int) -> Iterator[nn.Module]:
    """The parts that cannot learn if no layer above `top` is read. DDP would wait for them."""
    layers, blocks = encoder.architecture.layers, len(encoder.blocks)
    used = [encoder.blocks[layer * blocks // layers] for layer in range(top)]
    yield from (block for block in encoder.blocks if block not in used)
    if top == 0:
        yield from encoder.parts_of_first_layer()
    # In GPT-2's order the LayerNorm after a layer feeds only the next.
    is_pre = encoder.architecture.block_order == "pre"
    if is_pre and 0 < top < layers and used.count(used[-1]) == 1:
        yield used[-1].get_submodule("ffn_norm")


def depth_below_top(name: str, blocks: int) -> int:
    """The depth of an encoder parameter: 0 in the highest block, `blocks` in the embeddings."""
    _, part, number, *_ = name.split(".")
    if part == "convolution":
        return blocks - 1
    return blocks - 1 - int(number) if part == "blocks" else blocks
