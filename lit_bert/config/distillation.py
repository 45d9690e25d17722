"""The options of learning from a teacher."""

from dataclasses import dataclass

from lit_bert.config.groups import check_range
from lit_bert.errors import UserError


@dataclass(frozen=True)
class Distillation:
    """How a student learns from `--model.teacher`.

    Args:
        temperature: Both models' logits are divided by this, which softens the targets.
        soft_weight: The weight of matching the teacher's outputs.
        hidden_weight: The weight of matching the teacher's hidden states.
        label_weight: The weight of the task's own loss on the labels.
    """

    temperature: float = 4.0
    soft_weight: float = 1.0
    hidden_weight: float = 1.0
    label_weight: float = 1.0

    def __post_init__(self) -> None:
        check_range("--model.distillation.temperature", self.temperature, above=0)
        for name in ("soft_weight", "hidden_weight", "label_weight"):
            check_range(f"--model.distillation.{name}", getattr(self, name), at_least=0)
        if not (self.soft_weight or self.label_weight):
            raise UserError(
                "--model.distillation.soft_weight and label_weight are both 0, so the head would "
                "learn nothing"
            )
