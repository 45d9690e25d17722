"""AdamW with BERT's decay groups, and its warm-up and linear decay."""

from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler


def make_adamw(model: nn.Module, lr: float, weight_decay: float, fused: bool) -> torch.optim.AdamW:
    """The first group is decayed; the second, of biases and LayerNorm gains, is not."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": weight_decay},
        {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=lr, eps=1e-6, fused=fused)


def override_saved_settings(state: dict[str, Any], weight_decay: float, fused: bool) -> None:
    """Or loading the saved state would bring back the earlier run's."""
    state["param_groups"][0]["weight_decay"] = weight_decay
    for group in state["param_groups"]:
        group["fused"] = fused


class WarmupDecay(LRScheduler):
    """Rises to the peak over the warm-up, then falls in a line. No step has a rate of 0.

    Its only state is the step. The shape belongs to the run at hand, so that a resumed run follows
    the options that it was given.
    """

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.warmup_steps, self.total_steps = 0, float("inf")
        super().__init__(optimizer)

    def plan(self, warmup: float, total_steps: float) -> None:
        """`warmup` is a share of the run if it is below 1, and otherwise a number of steps."""
        self.total_steps = total_steps
        self.warmup_steps = round(warmup * total_steps if 0 < warmup < 1 else warmup)
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = lr
        self._last_lr = self.get_lr()

    def get_lr(self) -> list[Any]:
        past_warmup = self.last_epoch - self.warmup_steps
        if past_warmup < 0:
            share = (self.last_epoch + 1) / self.warmup_steps
        else:
            share = max(0, 1 - past_warmup / max(1, self.total_steps - self.warmup_steps))
        return [lr * share for lr in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}
