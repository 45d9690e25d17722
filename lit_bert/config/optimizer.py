"""The optimizer's options: those that a variant sets, and the task's own, which win over them."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from lit_bert.config.groups import check_choice, check_choices, check_range
from lit_bert.errors import UserError

Schedule = Literal["linear", "cosine", "constant", "wsd"]
Freeze = int | bool | Literal["all"]


@dataclass(frozen=True)
class Optimization:
    """The optimizer. `--model.lr`, `.warmup`, `.schedule` and `.weight_decay` win over these.

    Args:
        name: AdamW, or LAMB, which scales each tensor's step to the norm of that tensor.
        scratch_lr: AdamW's peak learning rate for a new model. LAMB's is derived from it.
        betas: The decay rates of the two moments.
        eps: Added to the square root of the second moment.
        bias_correction: Whether to correct the moments' bias. The original BERT and ALBERT do not.
        weight_decay: Applies to all weights but biases and LayerNorm gains.
        warmup: A fraction of the run, or from 1 up a number of steps.
        schedule: How the learning rate falls after the warm-up.
        clip: The largest gradient norm, unless the Trainer sets one. 0 is no limit.
        scratch_factor: Without `scratch_lr`, a new model gets this many times the task's own
            learning rate, which is lower for a wider model.
    """

    name: Literal["adamw", "lamb"] = "adamw"
    scratch_lr: float | None = None
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-6
    bias_correction: bool = True
    weight_decay: float = 0.01
    warmup: float = 0.1
    schedule: Schedule = "linear"
    clip: float = 1.0
    scratch_factor: float = 1.0

    def __post_init__(self) -> None:
        check_choices(self, "optimizer")
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise UserError(f"optimizer.betas must be two numbers in [0, 1), not {self.betas}")
        for name in ("eps", "scratch_factor"):
            check_range(f"optimizer.{name}", getattr(self, name), above=0)
        for name in ("scratch_lr", "weight_decay", "warmup", "clip"):
            check_range(f"optimizer.{name}", getattr(self, name), at_least=0)


@dataclass(frozen=True)
class OptimizerOptions:
    """The `--model.*` options that concern the optimizer. `Task` describes each."""

    warmup: float | None
    schedule: Schedule | None
    weight_decay: float | None
    head_lr: float | None
    layer_decay: float
    freeze: Freeze
    optimizer: Any
    lr_scheduler: Any

    def __post_init__(self) -> None:
        for name in ("head_lr", "warmup", "weight_decay"):
            check_range(f"--model.{name}", getattr(self, name), at_least=0)
        check_range("--model.layer_decay", self.layer_decay, above=0, at_most=1)
        check_choice("--model.schedule", self.schedule, (*get_args(Schedule), None))
        for name in ("schedule", "warmup"):
            if self.lr_scheduler and getattr(self, name):
                raise UserError(f"--model.{name} has no effect with an lr_scheduler; choose one")

    def applied_to(self, settings: Optimization) -> Optimization:
        given = {name: getattr(self, name) for name in ("warmup", "schedule", "weight_decay")}
        return replace(settings, **{k: v for k, v in given.items() if v is not None})
