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
from lit_bert.model.heads import Head, OutputLayer, new_transform
from lit_bert.ops.reference import look_up
from lit_bert.tasks.span.data import ANSWERABLE, NOT_PASSAGE, UNANSWERABLE
from lit_bert.training.spec import Spec
from lit_bert.transfer import to_device

_SEARCHED_AT_ONCE = 16_384  # Tokens. The search holds a score for each start and each length.


@dataclass(frozen=True)
class Answer:
    first: int  # Tokens of the passage; -1 for no answer.
    last: int
    probability: float


@dataclass(frozen=True)
class Windows:
    """One question's rows, end to end. For `loss`, a first dimension may count questions."""

    logits: Tensor  # [tokens, 2]: for the start and the end
    sources: Tensor  # [tokens]: the number of each in the passage, or -1
    null: Tensor | None  # [windows, 2]: for "no answer", if that is a choice

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        nulls = [part.null for part in parts if part.null is not None]
        logits, sources = [part.logits for part in parts], [part.sources.int() for part in parts]
        return cls(torch.cat(logits), torch.cat(sources), torch.cat(nulls) if nulls else None)

    def loss(self, positions: Tensor, edges: Tensor) -> Tensor:
        """The mean loss of the start and the end. A question with no positions has no answer.

        The positions count on through the tokens of all questions.
        """
        marks = self.logits.new_zeros(self.logits.shape, dtype=torch.bool)
        marks.view(-1, 2)[positions, edges] = marks.new_ones(())  # A plain True would be copied.
        unanswered = ~marks.any((-2, -1), keepdim=True).expand_as(marks[..., :1, :])
        # The last choice is "no answer".
        logits = torch.cat([self.logits, self._null()], -2)
        possible = F.pad(self.sources >= 0, (0, 1), value=self.null is not None)[..., None]
        right = torch.cat([marks, unanswered], -2)
        totals = [logits.masked_fill(~mask, -math.inf).logsumexp(-2) for mask in (possible, right)]
        return (totals[0] - totals[1]).mean(-1)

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
        if self.null is None:
            return self.logits.new_zeros(*self.logits.shape[:-2], 1, 2)
        lowest = self.null.sum(-1, keepdim=True).argmin(-2, keepdim=True)
        return self.null.take_along_dim(lowest, -2)


class SpanHead(Head):
    """Scores each token as the start and as the end of the answer."""

    def __init__(self, width: int, spec: Spec, allows_no_answer: bool) -> None:
        super().__init__()
        dropout = spec.architecture.head_dropout("span_dropout")
        self.transform = new_transform(spec.architecture, width, dropout)
        self.qa_outputs = OutputLayer(width, 2, spec.architecture.init_std)
        self.causal = spec.architecture.causal
        self.allows_no_answer = allows_no_answer

    def forward(self, vectors: Tensor) -> Tensor:
        logits: Tensor = self.qa_outputs(self.transform(vectors) if self.transform else vectors)
        return logits

    def windows(self, logits: Tensor, batch: Batch) -> Iterator[Windows]:
        """Those of each question."""
        nulls = logits[self._null_tokens(batch)]
        parts = (torch.split(x, batch.token_counts) for x in (logits, batch.sources))
        for own, sources, null in zip(*parts, torch.split(nulls, batch.row_counts), strict=True):
            yield Windows(own, sources, null if self.allows_no_answer else None)

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The sum over the questions. They are padded to one size, and scored all at once."""
        if not batch.token_counts:
            return logits.sum()
        labels = (ANSWERABLE, UNANSWERABLE) if self.allows_no_answer else (ANSWERABLE,)
        counted = [label in labels for label in batch.host_labels]
        table = torch.tensor([batch.token_counts, batch.row_counts, batch.target_counts, counted])
        token_counts, row_counts, target_counts, is_counted = to_device(table, logits.device)

        tokens, is_padding = _padded_ranges(token_counts, max(batch.token_counts))
        rows, _ = _padded_ranges(row_counts, max(batch.row_counts))
        windows = Windows(
            look_up(logits, tokens),
            batch.sources[tokens].masked_fill(is_padding, NOT_PASSAGE),
            look_up(logits, self._null_tokens(batch)[rows]) if self.allows_no_answer else None,
        )
        questions = torch.repeat_interleave(target_counts, output_size=len(batch.targets))
        positions = batch.target_positions - tokens[questions, 0] + questions * tokens.shape[1]
        return windows.loss(positions, batch.targets).where(is_counted > 0, 0).sum()

    def _null_tokens(self, batch: Batch) -> Tensor:
        """The token of each row that scores "no answer". It has seen the whole row."""
        return batch.packed.ends if self.causal else batch.packed.starts


def _padded_ranges(counts: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Consecutive ranges that repeat their last number up to `width`, and where they do so."""
    ends = counts.cumsum(0)[:, None]
    numbers = ends - counts[:, None] + torch.arange(width, device=counts.device)
    return numbers.minimum(ends - 1), numbers >= ends
