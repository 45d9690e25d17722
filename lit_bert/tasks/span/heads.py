"""The head of question answering. Its loss and search cover all of a question's windows at once.

One softmax covers the passage tokens of every window, so scores from different windows compare.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.data.batch import Batch
from lit_bert.model.heads import Head
from lit_bert.model.layers import Linear
from lit_bert.tasks.span.data import ANSWERABLE, UNANSWERABLE
from lit_bert.training.spec import Spec

_SEARCHED_AT_ONCE = 16_384  # Tokens. The search holds a score for each start and each length.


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

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        nulls = [part.null for part in parts if part.null is not None]
        logits, sources = [part.logits for part in parts], [part.sources.int() for part in parts]
        return cls(torch.cat(logits), torch.cat(sources), torch.cat(nulls) if nulls else None)

    def loss(self, positions: Tensor, edges: Tensor) -> Tensor:
        """The mean loss of the start and the end. With no positions, there is no answer."""
        logits, possible = self._choices()
        right = torch.zeros_like(possible)
        right[edges, positions] = right.new_ones(())  # A plain True would be copied over.
        right[:, -1].fill_(len(positions) == 0)
        totals = [logits.masked_fill(~mask, -math.inf).logsumexp(1) for mask in (possible, right)]
        return (totals[0] - totals[1]).mean()

    def best(self, longest: int, null_bias: float = 0.0) -> Answer:
        """The likeliest pair that lies in one window, in order, and within `longest` tokens."""
        starts = range(0, len(self.sources), _SEARCHED_AT_ONCE)
        pairs = (self._best_pair(start, longest) for start in starts)
        score, first, last = max(pairs, key=lambda pair: pair[0])
        null = self._null()[0] if self.null is not None else self.logits.new_full((2,), -math.inf)
        parts = (slice(start, start + _SEARCHED_AT_ONCE) for start in starts)
        totals = [self.logits[part][self.sources[part] >= 0].logsumexp(0) for part in parts]
        total = torch.stack([*totals, null]).logsumexp(0)
        if float(null.sum()) + null_bias >= score:
            return Answer(-1, -1, float((null - total).exp().prod().nan_to_num()))
        # Where windows overlap, a token's probability is spread over them.
        start = (self.logits[self.sources == first, 0] - total[0]).exp().sum()
        end = (self.logits[self.sources == last, 1] - total[1]).exp().sum()
        return Answer(first, last, float(start * end))

    def _best_pair(self, offset: int, longest: int) -> tuple[float, int, int]:
        """The score and the tokens of the best answer that starts in one part of the windows."""
        part = slice(offset, offset + _SEARCHED_AT_ONCE + longest)
        logits, sources = self.logits[part], self.sources[part]
        longest = min(longest, len(sources))

        def following(x: Tensor) -> Tensor:  # [tokens, longest]
            return F.pad(x, (0, longest - 1), value=-1).unfold(0, longest, 1)

        steps = torch.arange(longest, device=sources.device)
        runs_on = (following(sources) - sources[:, None] == steps).cummin(1).values
        scores = logits[:, :1] + following(logits[:, 1])
        scores = scores.masked_fill(~runs_on | (sources[:, None] < 0), -math.inf)
        start, extra = divmod(int(scores.argmax()), longest)
        return float(scores[start, extra]), int(sources[start]), int(sources[start]) + extra

    def _null(self) -> Tensor:
        """`[1, 2]`: "no answer", from the window that scores it lowest."""
        nulls = self.logits.new_zeros(1, 2) if self.null is None else self.null
        return nulls[nulls.sum(1).argmin(0, keepdim=True)]

    def _choices(self) -> tuple[Tensor, Tensor]:
        """`[2, tokens + 1]`. The last is "no answer"."""
        possible = F.pad(self.sources >= 0, (0, 1), value=self.null is not None)
        return torch.cat([self.logits, self._null()]).T, possible.expand(2, -1).clone()


class SpanHead(Head):
    """Scores each token as the start and as the end of the answer."""

    def __init__(self, width: int, spec: Spec, allows_no_answer: bool) -> None:
        super().__init__()
        self.qa_outputs = Linear(width, 2, spec.architecture.init_std)
        self.causal = spec.architecture.causal
        self.allows_no_answer = allows_no_answer

    def forward(self, vectors: Tensor) -> Tensor:
        logits: Tensor = self.qa_outputs(vectors)
        return logits

    def windows(self, logits: Tensor, batch: Batch) -> Iterator[Windows]:
        """Those of each question."""
        # "No answer" is read from the token that has seen the whole row.
        nulls = logits[batch.packed.ends if self.causal else batch.packed.starts]
        parts = (torch.split(x, batch.token_counts) for x in (logits, batch.sources))
        for own, sources, null in zip(*parts, torch.split(nulls, batch.row_counts), strict=True):
            yield Windows(own, sources, null if self.allows_no_answer else None)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The sum over the questions."""
        total, offset = logits[:0].sum(), 0
        counts = batch.target_counts
        marks = torch.split(batch.target_positions, counts), torch.split(batch.targets, counts)
        each = zip(self.windows(logits, batch), batch.host_labels, *marks, strict=True)
        for windows, label, positions, edges in each:
            if label == ANSWERABLE or (label == UNANSWERABLE and self.allows_no_answer):
                total = total + windows.loss(positions - offset, edges)
            offset += len(windows.sources)
        return total
