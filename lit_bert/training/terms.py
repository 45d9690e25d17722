"""The terms of a loss, and how they are weighted so that any number of devices learns the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lit_bert.config.groups import check_choice
from lit_bert.data.batch import Batch, Rows
from lit_bert.errors import UserError
from lit_bert.packed import IGNORE
from lit_bert.training.distributed import sum_over_ranks


@dataclass(frozen=True)
class Term:
    """A sum over one batch. It is divided by the global batch's count of what `per` names."""

    total: Tensor
    per: Literal["rows", "targets", "tokens"]  # Only the rows with a label are counted.
    in_loss: bool = True
    weight: float = 1.0  # In the loss. The term itself is reported without it.

    def __post_init__(self) -> None:
        check_choice("a Term's per", self.per, ("rows", "targets", "tokens"))

    @property
    def weighted(self) -> Tensor:
        return self.total if self.weight == 1 else self.total * self.weight


def checked_terms(terms: dict[str, Term]) -> dict[str, Term]:
    if not (isinstance(terms, Mapping) and all(isinstance(x, Term) for x in terms.values())):
        raise UserError('losses must return a dict such as {"loss": Term(total, per="rows")}')
    return terms


def weighted_loss(terms: dict[str, Term], batch: Batch) -> Tensor:
    """This batch's part of the loss of the global batch."""
    rows, targets, tokens, _ = sum_over_ranks(batch.step_counts).clamp(min=1)
    counts = {"rows": rows, "targets": targets, "tokens": tokens}
    parts = [term.weighted / counts[term.per] for term in terms.values() if term.in_loss]
    loss = torch.stack(parts).sum()
    return loss if batch.indices else loss * 0  # A batch with no examples holds a dummy row.


def check_counts(terms: dict[str, Term], rows: Rows) -> None:
    """With nothing to divide by, a loss would silently grow with the batch size."""
    for per in {term.per for term in terms.values()}:
        drawn = (rows.draw(index, np.random.default_rng(index)) for index in range(len(rows)))
        if per == "rows" and all(row.label == IGNORE for row in drawn):
            raise UserError("a loss is per='rows', but no row has a `label` or `values`")
        if per == "targets" and not any(len(x.targets) for row in drawn for x in (row, *row.more)):
            raise UserError("a loss is per='targets', but the data has none; call row.mark")
