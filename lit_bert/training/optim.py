"""Makes a task's optimizer and its learning rate schedule."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_bert.config.groups import check_choice
from lit_bert.config.lora import LR_FACTOR
from lit_bert.config.optimizer import Optimization, Schedule
from lit_bert.errors import UserError
from lit_bert.model.lora import is_adapter_tensor
from lit_bert.runs.best import read_monitor
from lit_bert.runs.checkpoint import KEY
from lit_bert.training.datamodule import data_of
from lit_bert.training.lamb import Lamb
from lit_bert.training.loading import depth_below_top

if TYPE_CHECKING:
    from lit_bert.training.module import Task

# From a parameter's name to the name of its group and its peak learning rate.
LearningRates = Callable[[str], tuple[str, float]]

_FROZEN_LR = 2e-3  # For a head that learns alone.
_LAMB_FACTOR = 17.6  # ALBERT's learning rate over BERT's.
_DECAY_FRACTION = 0.2  # Of the steps after the warm-up, under `wsd`.
_NEVER = 2**62  # As a frequency, it keeps Lightning from stepping a scheduler.
_SCHEDULED = ("lr", "momentum", "betas")  # What PyTorch's schedulers change in a group.


def peak_lr(task: "Task[Any]") -> float:
    if task.lr is not None:
        return task.lr
    if given := task.optimizer_options.optimizer:
        return float(_call(given, [nn.Parameter(torch.zeros(1, 1))]).defaults["lr"])
    if not any(parameter.requires_grad for parameter in task.encoder.parameters()):
        return _FROZEN_LR
    settings = task.spec.optimizer
    if task.lora_options:
        return LR_FACTOR * task.base_lr * 768 / task.spec.architecture.hidden_size
    # A student takes the higher rate, as in TextBrewer: its teacher keeps it from overfitting.
    base = task.base_lr if task.pretrained and not task.distiller else task.scratch_lr
    lr = task.encoder.usual_lr or base * 768 / task.spec.architecture.hidden_size
    if not task.pretrained:
        lr = lr * settings.scratch_factor if settings.scratch_lr is None else settings.scratch_lr
    return min(lr * _LAMB_FACTOR, 0.01) if settings.name == "lamb" else lr


def _learning_rates(task: "Task[Any]") -> LearningRates:
    peak, options = peak_lr(task), task.optimizer_options
    own = {  # A layer such as the CRF has a `peak_lr` of its own.
        name: (type(layer).__name__.lower(), lr)
        for prefix, layer in task.named_modules()
        if prefix and (lr := vars(layer).get("peak_lr")) is not None
        for name, _ in layer.named_parameters(prefix)
    }

    def lr_of(name: str) -> tuple[str, float]:
        if name in own:
            return own[name]
        if not name.startswith("encoder."):
            return ("", peak) if options.head_lr is None else ("head", options.head_lr)
        depth = depth_below_top(name, len(task.encoder.blocks)) if options.layer_decay < 1 else 0
        return f"depth {depth}" if depth else "", peak * options.layer_decay**depth

    return lr_of


def _parameter_groups(
    model: nn.Module, lr_of: LearningRates, weight_decay: float | None, lamb: bool
) -> list[dict[str, Any]]:
    """Biases, LayerNorm gains and CRF transitions get no decay, and in LAMB no trust ratio.

    Groups are keyed by name and not by learning rate, so that a resumed run may change the rate.
    Checkpoints depend on their order.
    """
    groups: dict[tuple[bool, int, str], dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        exempt = parameter.dim() <= 1 or "transitions" in name
        group_name, lr = lr_of(name)
        # An adapter starts at 0, so with steps in proportion to its norm it would stay there.
        has_trust_ratio = lamb and not exempt and not is_adapter_tensor(name)
        # The query, key and value matrices lie in one tensor, and must not share a trust ratio.
        parts = 0 if not has_trust_ratio else 3 if ".qkv." in name else 1
        group = groups.setdefault((exempt, parts, group_name), {"params": [], "lr": lr})
        group["params"].append(parameter)
        if exempt or weight_decay is not None:
            group["weight_decay"] = 0.0 if exempt else weight_decay
        if lamb:
            group["parts"] = parts
    return [groups[key] for key in sorted(groups)]


def make_optimizer(
    model: nn.Module, settings: Optimization, lr_of: LearningRates, fused: bool
) -> Optimizer:
    groups = _parameter_groups(model, lr_of, settings.weight_decay, settings.name == "lamb")
    betas = (settings.betas[0], settings.betas[1])
    if settings.name == "adamw" and settings.bias_correction:
        return torch.optim.AdamW(groups, betas=betas, eps=settings.eps, fused=fused)
    groups = [{"parts": 0} | group for group in groups]  # With no trust ratio, LAMB is AdamW.
    return Lamb(groups, 0.0, betas, settings.eps, bias_correction=settings.bias_correction)


def configure_optimizers(task: "Task[Any]") -> OptimizerLRScheduler:
    options, settings, lr_of = task.optimizer_options, task.spec.optimizer, _learning_rates(task)
    if options.optimizer:
        groups = _parameter_groups(task, lr_of, options.weight_decay, lamb=False)
        optimizer = _call(options.optimizer, groups)
    else:
        fused = task.trainer.strategy.root_device.type in ("cpu", "cuda")
        optimizer = make_optimizer(task, settings, lr_of, fused)
    optimizer.follows_options = True
    if not options.lr_scheduler:
        scheduler = WarmupDecay(optimizer, settings.schedule)
    else:
        scheduler = _call(options.lr_scheduler, optimizer)
    config = {"scheduler": scheduler, "interval": "step"}
    if isinstance(scheduler, ReduceLROnPlateau):
        config |= {"monitor": _plateau_monitor(task, scheduler), "frequency": _NEVER}
    return [optimizer], [config]  # type: ignore[return-value]


def _plateau_monitor(task: "Task[Any]", scheduler: ReduceLROnPlateau) -> str:
    name, mode = read_monitor(task.monitor)
    monitor: str = getattr(scheduler, "monitor", name)
    if not data_of(task.trainer).has_validation:
        raise UserError("ReduceLROnPlateau needs --data.val")
    if monitor == name and scheduler.mode != mode:
        raise UserError(f"ReduceLROnPlateau follows {name}, so its mode must be {mode}")
    return monitor


def step_on_plateau(trainer: Trainer, scores: Mapping[str, Any]) -> None:
    """Lightning would step after last.ckpt is saved, and a resumed run would miss that step."""
    for config in trainer.lr_scheduler_configs:
        if config.frequency == _NEVER:
            check_choice("ReduceLROnPlateau's monitor", config.monitor, tuple(scores))
            config.scheduler.step(scores[str(config.monitor)])


def _call(maker: Any, argument: Any) -> Any:
    """`maker` is a callable, or LightningCLI's dict of `class_path` and `init_args`."""
    if not isinstance(maker, Mapping):
        return maker(argument)
    from lightning.pytorch.cli import instantiate_class

    try:
        return instantiate_class(argument, dict(maker))
    except (TypeError, ValueError) as error:
        raise UserError(f"cannot make {maker['class_path']}: {error}") from error


def check_options_were_used(trainer: Trainer, task: "Task[Any]") -> None:
    if any(hasattr(optimizer, "follows_options") for optimizer in trainer.optimizers):
        return
    for name in ("optimizer", "lr_scheduler", "schedule"):
        if getattr(task.optimizer_options, name):
            raise UserError(
                f"the {name} option has no effect, because {type(task).__name__} makes its own "
                "optimizer in configure_optimizers"
            )


def apply_run_settings(checkpoint: dict[str, Any], trainer: Trainer) -> None:
    """Overwrites the checkpoint's optimizer settings with this run's, before they are loaded."""

    def layout(groups: list[dict[str, Any]]) -> list[tuple[int, int | None]]:
        return [(len(group["params"]), group.get("parts")) for group in groups]

    saved = [state["param_groups"] for state in checkpoint["optimizer_states"]]
    fresh = [optimizer.param_groups for optimizer in trainer.optimizers]
    names = [type(optimizer).__name__ for optimizer in trainer.optimizers]
    is_same_kind = checkpoint[KEY].get("optimizers", names) == names
    if not is_same_kind or list(map(layout, saved)) != list(map(layout, fresh)):
        raise UserError(
            "the optimizer, --model.freeze, and whether there is a head_lr or a layer_decay cannot "
            "change on resuming; start a new run from --model.pretrained RUN"
        )
    # Any scheduler but ours continues from the values that it had reached.
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    continues = not all(isinstance(scheduler, WarmupDecay) for scheduler in schedulers)
    kept = ("params", *_SCHEDULED) if continues else ("params",)
    for saved_groups, fresh_groups in zip(saved, fresh, strict=True):
        for old, new in zip(saved_groups, fresh_groups, strict=True):
            if continues and old.get("initial_lr") != new.get("initial_lr"):
                raise UserError(
                    "with your own lr_scheduler, the learning rate cannot change on resuming; "
                    "start a new run from --model.pretrained RUN"
                )
            old.update({key: value for key, value in new.items() if key not in kept})


class WarmupDecay(LRScheduler):
    """Rises to the peak during the warm-up, and then follows the schedule. No step has a rate of 0.

    Its only state is the step, so a resumed run follows the options that it was given.
    """

    def __init__(self, optimizer: Optimizer, schedule: Schedule = "linear") -> None:
        self.schedule = schedule
        self.warmup_steps = 0
        self.total_steps = math.inf
        super().__init__(optimizer)

    def plan(self, warmup: float, total_steps: float) -> None:
        """`warmup` is a fraction of the run if it is below 1, and otherwise a number of steps."""
        self.total_steps = total_steps
        self.warmup_steps = round(warmup * total_steps if 0 < warmup < 1 else warmup)
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = lr
        self._last_lr = self.get_lr()

    def get_lr(self) -> list[Any]:
        groups = self.optimizer.param_groups  # A callback that unfreezes layers adds to them.
        return [group.setdefault("initial_lr", group["lr"]) * self._factor() for group in groups]

    def _factor(self) -> float:
        past_warmup = self.last_epoch - self.warmup_steps
        if past_warmup < 0:
            return (self.last_epoch + 1) / self.warmup_steps
        left = max(0, 1 - past_warmup / max(1, self.total_steps - self.warmup_steps))
        if self.schedule == "cosine":
            return (1 - math.cos(math.pi * left)) / 2
        if self.schedule == "wsd":  # Warm-up, stable, and a 1 - sqrt decay (arXiv 2405.18392).
            return 1 - math.sqrt(max(0, 1 - left / _DECAY_FRACTION))
        return 1.0 if self.schedule == "constant" else left

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}
