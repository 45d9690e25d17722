"""The options of `--model.lora`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from lit_bert.config.groups import check_choice, check_range
from lit_bert.errors import UserError

LoraTarget = Literal["qkv", "attention_out", "ffn_in", "ffn_out"]  # The layers of a block.

# With a fixed alpha, the best learning rate barely depends on the rank, and is about ten times that
# of full fine-tuning (Schulman and others, "LoRA Without Regret", 2025).
DEFAULT_ALPHA = 32.0
LR_FACTOR = 10


@dataclass(frozen=True)
class LoraOptions:
    rank: int
    alpha: float
    targets: list[str]

    @classmethod
    def of(
        cls, rank: int | None, alpha: float | None, targets: str | Sequence[str] | None
    ) -> Self | None:
        if rank is None:
            if alpha is not None or targets is not None:
                raise UserError("--model.lora_alpha and lora_targets need --model.lora RANK")
            return None
        if type(rank) is not int or rank < 1:
            raise UserError(f"--model.lora is a rank, a whole number from 1 up, not {rank!r}")
        check_range("--model.lora_alpha", alpha, above=0)
        known = get_args(LoraTarget)
        given = known if targets is None else [targets] if isinstance(targets, str) else targets
        for target in given or [str(given)]:
            check_choice("--model.lora_targets", target, known)
        return cls(rank, float(alpha or DEFAULT_ALPHA), [x for x in known if x in given])

    def __str__(self) -> str:
        return f"rank {self.rank} and alpha {self.alpha:g} on {', '.join(self.targets)}"
