"""Span QA's loss and search, over all of a question's windows at once.

One softmax covers the passage tokens of every window, so scores from different windows compare.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert import ops


@dataclass(frozen=True)
class Answer:
    first: int  # Tokens of the passage; -1 for no answer.
    last: int
    probability: float


@dataclass(frozen=True)
class Windows:
    """One question's rows, end to end."""

    logits: Tensor  # [tokens, 2]: for the start and the end
    sources: Tensor  # [tokens]: the number of each in the passage, or -1
    null: Tensor | None  # [windows, 2]: for "no answer", if that is a choice

    def loss(self, positions: Tensor, edges: Tensor) -> Tensor:
        """The mean of the start's and the end's. With no positions, there is no answer."""
        logits, possible = self._choices()
        right = torch.zeros_like(possible)
        right[edges, positions] = right.new_ones(())  # A plain True would be copied over.
        right[:, -1].fill_(len(positions) == 0)
        totals = [logits.masked_fill(~mask, -math.inf).logsumexp(1) for mask in (possible, right)]
        return (totals[0] - totals[1]).mean()

    def best(self, longest: int, null_bias: float = 0.0) -> Answer:
        """The likeliest pair that lies in one window, in order, and within `longest` tokens."""
        longest = min(longest, len(self.sources))

        def following(x: Tensor) -> Tensor:  # [tokens, longest]
            return F.pad(x, (0, longest - 1), value=-1).unfold(0, longest, 1)

        steps = torch.arange(longest, device=self.sources.device)
        runs_on = (following(self.sources) - self.sources[:, None] == steps).cummin(1).values
        scores = self.logits[:, :1] + following(self.logits[:, 1])
        scores = scores.masked_fill(~runs_on | (self.sources[:, None] < 0), -math.inf)
        start, extra = divmod(int(scores.argmax()), longest)
        logits, possible = self._choices()
        probs = ops.masked_softmax(logits, possible)
        null = -math.inf if self.null is None else float(logits[:, -1].sum()) + null_bias
        if null >= scores[start, extra]:
            return Answer(-1, -1, float(probs[:, -1].prod()))
        first = int(self.sources[start])
        # Where windows overlap, a token's probability is spread over them.
        starts, ends = (
            probs[i, :-1][self.sources == at] for i, at in enumerate((first, first + extra))
        )
        return Answer(first, first + extra, float(starts.sum() * ends.sum()))

    def _choices(self) -> tuple[Tensor, Tensor]:
        """`[2, tokens + 1]`. The last is "no answer", as the window that doubts it most has it."""
        null = (
            self.logits.new_zeros(1, 2)
            if self.null is None
            else self.null[self.null.sum(1).argmin(0, keepdim=True)]
        )
        possible = F.pad(self.sources >= 0, (0, 1), value=self.null is not None)
        return torch.cat([self.logits, null]).T, possible.expand(2, -1).clone()
