"""LAMB (You et al., arXiv 1904.00962)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT


class Lamb(torch.optim.Optimizer):
    """AdamW whose step for each tensor is scaled by `norm(tensor) / norm(step)`.

    A group's `parts` is the number of tensors that lie stacked in each of its parameters, each with
    a ratio of its own. With 0 there is no ratio, which leaves AdamW.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        bias_correction: bool = True,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "bias_correction": bias_correction, "parts": 1})

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        weight.sub_(self._direction(weight, weight.grad, group), alpha=group["lr"])
        return loss

    def _direction(self, weight: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        state, (beta1, beta2) = self.state[weight], group["betas"]
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(grad), exp_avg_sq=torch.zeros_like(grad))
        state["step"] += 1
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        square = state["exp_avg_sq"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        bias1, bias2 = (1 - group["bias_correction"] * b ** state["step"] for b in (beta1, beta2))
        update: Tensor = (square / bias2).sqrt_().add_(group["eps"]).reciprocal_().mul_(mean)
        update.div_(bias1).add_(weight, alpha=group["weight_decay"])
        if parts := group["parts"]:
            weight_norm, update_norm = (
                torch.linalg.vector_norm(x.reshape(parts, -1), dim=1, keepdim=True)
                for x in (weight, update)
            )
            ratio = torch.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1)
            update.view(parts, -1).mul_(ratio)
        return update
