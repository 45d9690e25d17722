"""What a pretrained model stores of its objective."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lit_bert.config.pretraining import Context, Detection
from lit_bert.storage import from_stored
from lit_bert.training.spec import Details, Schema


@dataclass(frozen=True)
class PretrainDetails(Details):
    pairs: Any = "nsp"
    objective: Any = "mlm"
    rate: float | None = None  # The masking rate.
    detection: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)

    @property
    def detection_options(self) -> Detection:
        return from_stored(Detection, self.detection)

    @property
    def context_options(self) -> Context:
        return from_stored(Context, self.context)


def pairs_of(schema: Schema) -> Any:
    return PretrainDetails.of(schema).pairs if schema.paired else "none"
