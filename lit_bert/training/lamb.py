"""LAMB (You et al., arXiv 1904.00962)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from lit_bert.training.distributed import is_sharded, own_parts, own_shard, sum_over_ranks


class Lamb(torch.optim.Optimizer):
    """AdamW whose step for each tensor is scaled by `norm(tensor) / norm(step)`.

    A group's `parts` is the number of tensors that lie stacked in each of its parameters, each with
    a ratio of its own. With 0 there is no ratio, which leaves AdamW. Under FSDP a rank steps its
    shards, by the norms of the whole tensors.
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
                for weights in _bundles([w for w in group["params"] if w.grad is not None]):
                    updates = self._adamw_updates(weights, group)
                    if group["parts"]:
                        _apply_ratios(weights, updates, group["parts"])
                    torch._foreach_sub_(list(map(own_shard, weights)), updates, alpha=group["lr"])
        return loss

    def _adamw_updates(self, weights: list[Any], group: dict[str, Any]) -> list[Tensor]:
        states = [self.state[w] for w in weights]
        for state, grad in zip(states, (w.grad for w in weights), strict=True):
            if not state:
                state.update(exp_avg=torch.zeros_like(grad), exp_avg_sq=torch.zeros_like(grad))
            state["step"] = state.get("step", 0) + 1
        grads = [own_shard(w.grad) for w in weights]
        means = [own_shard(state["exp_avg"]) for state in states]
        squares = [own_shard(state["exp_avg_sq"]) for state in states]
        beta1, beta2 = group["betas"]
        bias1 = [1 - group["bias_correction"] * beta1 ** state["step"] for state in states]
        bias2 = [1 - group["bias_correction"] * beta2 ** state["step"] for state in states]
        torch._foreach_lerp_(means, grads, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, grads, grads, 1 - beta2)
        updates = list(torch._foreach_div(squares, bias2))
        torch._foreach_sqrt_(updates)
        torch._foreach_add_(updates, group["eps"])
        torch._foreach_reciprocal_(updates)
        torch._foreach_mul_(updates, means)
        torch._foreach_div_(updates, bias1)
        torch._foreach_add_(updates, list(map(own_shard, weights)), alpha=group["weight_decay"])
        return updates


def _bundles(weights: list[Tensor]) -> list[list[Tensor]]:
    """A GPU takes them all in a few launches. A CPU takes one at a time, while it is in cache."""
    return [[w] for w in weights] if all(w.is_cpu for w in weights) else [weights]


def _apply_ratios(weights: list[Tensor], updates: list[Tensor], parts: int) -> None:
    values = [part for w in weights for part in own_parts(own_shard(w), w, parts)]
    pairs = zip(updates, weights, strict=True)
    updates = [part for update, w in pairs for part in own_parts(update, w, parts)]
    norms = torch.stack(torch._foreach_norm([*values, *updates]))
    if is_sharded(weights[0]):
        norms = sum_over_ranks(norms.square()).sqrt()
    weight_norms, update_norms = norms.chunk(2)
    ratios = torch.where((weight_norms > 0) & (update_norms > 0), weight_norms / update_norms, 1)
    torch._foreach_mul_(updates, ratios.unbind())
