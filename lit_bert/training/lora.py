"""`--model.lora`: when a task has adapters, what it trains, and what it stores of them.

A task has adapters only in order to train. A checkpoint holds them beside the frozen weights, and
a task without adapters merges them as it loads it. So all that predicts sees a plain model.
"""

import logging
import zlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_bert.config.lora import LoraOptions
from lit_bert.errors import UserError
from lit_bert.hub.adapter import PeftFormat
from lit_bert.hub.config import choose_family
from lit_bert.hub.download import Repository
from lit_bert.hub.families import GPT2_ML, OWN
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.locate import hub_name
from lit_bert.model.heads import stored_name
from lit_bert.model.layers import Linear
from lit_bert.model.lora import (
    LoraBlock,
    adapted_layers,
    adapters_in,
    add_adapter,
    change_blocks,
    is_adapter_tensor,
)
from lit_bert.model.transformer import Block
from lit_bert.runs.checkpoint import KEY
from lit_bert.storage import NEWEST_FORMAT, from_stored

if TYPE_CHECKING:
    from lit_bert.training.module import Task

log = logging.getLogger(__name__)

_TOKENS = "encoder.embeddings.tokens"


@dataclass(frozen=True)
class BaseModel:
    """The pretrained model that the adapters belong to. Checkpoints store it."""

    name: str  # On the hub, or the absolute path of its folder.
    revision: str | None
    model_type: str
    layers: int
    trained: list[str]  # Its layers that train in full, because they are new or have new tokens.
    checksum: int = 0  # Of the weights that are frozen.

    def freezes(self, name: str) -> bool:
        """The head that predicts tokens is frozen too. It may be as large as the token table."""
        is_trained = is_adapter_tensor(name) or name.startswith(tuple(self.trained))
        return _layer_of(name) in ("encoder", "mlm") and not is_trained

    def checksum_of(self, weights: Mapping[str, Tensor]) -> int:
        """It reads bf16, so that `--trainer.precision bf16-true` does not change it."""
        checksum = 0
        for name in filter(self.freezes, sorted(weights)):
            rounded = weights[name].detach().to("cpu", torch.bfloat16).reshape(-1)
            checksum = zlib.crc32(rounded.view(torch.int16).numpy().data, checksum)
        return checksum


def note_base(
    task: "Task[Any]", folder: ModelFolder, new_layers: Collection[str], has_new_tokens: bool
) -> None:
    """Runs when the folder's weights have been loaded."""
    if not task.lora_options:
        return
    given = task.pretrained or str(folder.path)
    name = hub_name(given)
    trained = [_TOKENS] if has_new_tokens else []
    if has_new_tokens or "mlm" in new_layers:
        trained.append("mlm")
    base = BaseModel(
        name=name or str(folder.path.resolve()),
        revision=Repository.parse(given).revision if name else None,
        model_type=folder.family.model_type,
        layers=folder.architecture.layers,
        trained=trained,
    )
    task.lora_base = replace(base, checksum=base.checksum_of(task.state_dict()))


def _layer_of(name: str) -> str:
    return name.partition(".")[0]


def add_adapters(task: "Task[Any]") -> None:
    """Freezes the pretrained layers. One that is frozen already, or never read, gets no adapter."""
    options, base = task.lora_options, task.lora_base
    if not (options and base) or adapted_layers(task):
        return
    if not task.spec.architecture.is_transformer:
        raise UserError("--model.lora adapts a transformer's layers, and this model has none")
    targets = (getattr(block, name) for block in task.encoder.blocks for name in options.targets)
    layers = [x for x in targets if any(weight.requires_grad for weight in x.parameters())]
    if not layers:
        raise UserError(
            "--model.lora has no layer to adapt, because --model.freeze or --model.layers leaves "
            "none that can learn"
        )
    if replaced := [type(x).__name__ for x in layers if type(x) is not Linear]:
        raise UserError(
            f"--model.lora cannot adapt a layer that was replaced by a {replaced[0]}; leave that "
            "layer out of --model.lora_targets"
        )
    for name, weight in task.named_parameters(remove_duplicate=False):
        if base.freezes(stored_name(task, name)):
            weight.requires_grad_(False)
    for layer in dict.fromkeys(layers):
        add_adapter(layer, options.rank, options.alpha)
    change_blocks(task.encoder, Block, LoraBlock)


def start_training(task: "Task[Any]", use: str) -> None:
    """Says what is trained. Only now is it certain that no checkpoint brings a base model."""
    if not task.lora_base:
        raise UserError(
            "--model.lora adapts the model in a folder or on the hub; give that model, or an "
            "earlier run, as --model.pretrained"
        )
    sizes = {stored_name(task, k): x.numel() for k, x in task.named_parameters() if x.requires_grad}
    stored = task.state_dict()  # A student also trains maps, which are no part of the model.
    whole = [name for name in sizes if name in stored and not is_adapter_tensor(name)]
    count, total = sum(sizes.values()), sum(x.numel() for x in task.parameters())
    parts = f"{len(adapted_layers(task))} adapters of {task.lora_options}"
    parts += f", and all of {_listed(whole)}" if whole else ""
    log.info("%s", f"LoRA trains {parts}: {count:,} of {total:,} parameters ({count / total:.1%}).")
    peft, stored = _peft_format(task, use), task.state_dict()
    if left_out := [name for name in whole if name in stored and not peft.holds(name)]:
        log.info("peft's adapter has no place for %s; model/ has it.", _listed(left_out))


def _listed(names: list[str]) -> str:
    layers = ("the token table" if name == _TOKENS else _layer_of(name) for name in names)
    return ", ".join(dict.fromkeys(layers))


# Checkpoints


def add_to_checkpoint(task: "Task[Any]", checkpoint: dict[str, Any]) -> None:
    if task.lora_options and task.lora_base and adapted_layers(task):
        checkpoint[KEY]["lora"] = {**asdict(task.lora_options), "base": asdict(task.lora_base)}
        checkpoint[KEY]["format_version"] = NEWEST_FORMAT


def stored_base(ours: Mapping[str, Any]) -> BaseModel | None:
    return from_stored(BaseModel, ours["lora"]["base"]) if "lora" in ours else None


def restore_adapters(task: "Task[Any]", checkpoint: Mapping[str, Any], stage: str | None) -> None:
    """Gives the task the checkpoint's adapters, if it may go on to train them.

    It has no stage in `load_from_checkpoint`.
    """
    stored = checkpoint[KEY].get("lora")
    if not (stage == "fit" or adapted_layers(task) or (not stage and stored and task.lora_options)):
        return
    trained = from_stored(LoraOptions, stored) if stored else None
    if trained != task.lora_options:
        raise UserError(
            f"--model.lora cannot change: the checkpoint has {trained or 'no adapters'}; start a "
            "new run from --model.pretrained RUN"
        )
    if stored:
        add_adapters(task)
        if adapted_layers(task).keys() != dict(adapters_in(checkpoint["state_dict"])).keys():
            raise UserError(
                "--model.freeze cannot change, because it decides which layers have adapters; "
                "start a new run from --model.pretrained RUN"
            )


# peft's files


def _peft_format(task: "Task[Any]", use: str) -> PeftFormat:
    architecture = task.spec.architecture
    return PeftFormat(choose_family(architecture), architecture.blocks, use)


def adapter_files(
    task: "Task[Any]", weights: Mapping[str, Tensor], saved: Mapping[str, Tensor], use: str
) -> dict[str, Any]:
    """`weights` has the adapters, if there are any, and `saved` is what `model/` gets."""
    if not ((base := task.lora_base) and any(adapters_in(weights))):
        return {}
    peft = _peft_format(task, use)
    if peft.family in (OWN, GPT2_ML):
        _warn_of_no_adapter("transformers has no class for this model")
    elif (peft.family.model_type, task.spec.architecture.layers) != (base.model_type, base.layers):
        _warn_of_no_adapter(f"the model no longer has the architecture of {base.name}")
    elif base.checksum_of(weights) != base.checksum:
        _warn_of_no_adapter(f"the weights under the adapters are no longer those of {base.name}")
    else:
        whole = {name: x for name, x in saved.items() if not base.freezes(name)}
        return peft.files(weights, whole, base.name, base.revision)
    return {}


@cache  # Once is enough.
def _warn_of_no_adapter(reason: str) -> None:
    log.warning("Warning: model/ has the merged weights, but no adapter for peft, as %s.", reason)
