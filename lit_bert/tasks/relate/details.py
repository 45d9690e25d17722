"""What a model of relations stores about its training data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_bert.training.spec import Details


@dataclass(frozen=True)
class RelateDetails(Details):
    units: Mapping[str, Any] = field(default_factory=dict)  # The fields of `Units`.
    has_offsets: bool = False  # Without them, the model learned no difference between mentions.
    types: Sequence[str] = ()
    # For each predicate, the types that its subject and its object had together, as indices.
    type_pairs: Sequence[Sequence[Sequence[int]]] = ()
