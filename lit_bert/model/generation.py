"""Greedy search, sampling and beam search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from lit_bert import ops
from lit_bert.errors import UserError
from lit_bert.model.decoder import Decoder


@dataclass(frozen=True)
class Generation:
    """How text is generated. The default is greedy search.

    Args:
        max_new_tokens: The most to generate. By default 64, or as many as the longest target had.
        min_new_tokens: The text cannot end before it has this many.
        beams: Above 1, beam search.
        length_penalty: Beams are ranked by log-probability / length ** this.
        sample: Draw each token. Setting any of the next three does too.
        temperature: Divides the logits.
        top_k: Draw among this many best tokens; 0 for all.
        top_p: Draw among the fewest best tokens that have this much probability.
        seed: With an input's number, it fixes the draws for that input.
        repetition_penalty: Above 1, tokens that have occurred become less likely.
        no_repeat_ngram: No run of this many tokens occurs twice; 0 for no such rule.
        cache: Keep keys and values from step to step. It changes only the speed.
    """

    max_new_tokens: int | None = None
    min_new_tokens: int = 0
    beams: int = 1
    length_penalty: float = 1.0
    sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    cache: bool = True

    def __post_init__(self) -> None:
        for name in ("max_new_tokens", "beams", "temperature", "top_p", "repetition_penalty"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise UserError(f"generation.{name} must be above 0, not {getattr(self, name)}")
        for name in ("min_new_tokens", "top_k", "seed", "no_repeat_ngram"):
            if getattr(self, name) < 0:
                raise UserError(f"generation.{name} must be 0 or more, not {getattr(self, name)}")
        if self.top_p > 1:
            raise UserError(f"generation.top_p must be at most 1, not {self.top_p}")
        if self.min_new_tokens > (self.max_new_tokens or math.inf):
            raise UserError("generation.min_new_tokens must be at most generation.max_new_tokens")
        if self.beams > 1 and self.sampling:
            raise UserError("generation.beams is a search, and cannot be combined with sampling")

    def limit(self, usual: int) -> int:
        return self.max_new_tokens or max(usual, self.min_new_tokens)

    @property
    def sampling(self) -> bool:
        return self.sample or (self.temperature, self.top_k, self.top_p) != (1, 0, 1)


@dataclass
class _Hypothesis:
    example: int
    tokens: list[int] = field(default_factory=list)
    score: float = 0.0
    parent: int = 0  # The decoder's row that it grew from.


@dataclass
class Search:
    """One batch's generation."""

    decoder: Decoder
    options: Generation
    allowed: Tensor  # [vocabulary] bool
    end_id: int | None
    prompt_repeats: bool  # Whether the rules on repetition count the prompt.

    def run(self, numbers: Sequence[int]) -> list[list[int]]:
        """The new tokens of each row, without the end token. `numbers` seed the rows' draws."""
        self.randoms = [np.random.default_rng([self.options.seed, number]) for number in numbers]
        self.finished: list[list[tuple[float, list[int]]]] = [[] for _ in numbers]
        alive = [_Hypothesis(example) for example in range(len(numbers))]
        while alive:
            logits = self._constrain(self.decoder.logits(), alive)
            alive = (self._widen if self.options.beams > 1 else self._pick)(logits, alive)
            if alive:
                self.decoder.extend([h.parent for h in alive], [h.tokens[-1] for h in alive])
        return [max(texts, default=(0, []))[1] for texts in self.finished]

    def _constrain(self, logits: Tensor, alive: list[_Hypothesis]) -> Tensor:
        options, logits = self.options, logits.masked_fill(~self.allowed, -math.inf)
        penalty, n = options.repetition_penalty, options.no_repeat_ngram
        if self.end_id is not None and len(alive[0].tokens) < options.min_new_tokens:
            logits[:, self.end_id] = -math.inf
        for row, hypothesis, whole in zip(logits, alive, self.decoder.ids, strict=True):
            past = whole if self.prompt_repeats else hypothesis.tokens
            if penalty != 1 and (seen := sorted(set(past) - {self.end_id})):
                row[seen] = torch.where(row[seen] > 0, row[seen] / penalty, row[seen] * penalty)
            if n:
                tail, starts = past[len(past) - n + 1 :], range(len(past) - n + 1)
                row[[past[i + n - 1] for i in starts if past[i : i + n - 1] == tail]] = -math.inf
        return logits

    def _pick(self, logits: Tensor, alive: list[_Hypothesis]) -> list[_Hypothesis]:
        tokens = self._draw(logits, alive) if self.options.sampling else logits.argmax(-1)
        possible = logits.gather(1, tokens[:, None])[:, 0].isfinite().tolist()
        grown = []
        for row, (old, token) in enumerate(zip(alive, tokens.tolist(), strict=True)):
            new = _Hypothesis(old.example, [*old.tokens, token], parent=row)
            if not possible[row]:  # The rules have left no token.
                self._finish(old)
            elif self._ends(new):
                self._finish(new)
            else:
                grown.append(new)
        return grown

    def _draw(self, logits: Tensor, alive: list[_Hypothesis]) -> Tensor:
        options = self.options
        best, tokens = logits.topk(min(options.top_k or logits.shape[1], logits.shape[1]))
        probs = ops.masked_softmax(best, best.isfinite(), 1 / options.temperature).cpu().double()
        totals = (probs * (probs.cumsum(-1) - probs < options.top_p)).cumsum(-1)
        draws = torch.tensor([[self.randoms[each.example].random()] for each in alive])
        ranks = torch.searchsorted(totals, draws * totals[:, -1:])
        return tokens.gather(1, ranks.to(tokens.device))[:, 0]

    def _widen(self, logits: Tensor, alive: list[_Hypothesis]) -> list[_Hypothesis]:
        beams, grown = self.options.beams, []
        best = logits.log_softmax(-1).topk(min(beams + 1, logits.shape[1]))
        scores, tokens = best.values.tolist(), best.indices.tolist()
        for example, rows in groupby(range(len(alive)), lambda row: alive[row].example):
            candidates = [
                _Hypothesis(example, [*alive[row].tokens, token], alive[row].score + score, row)
                for row in rows
                for score, token in zip(scores[row], tokens[row], strict=True)
                if math.isfinite(score)
            ]
            candidates.sort(key=lambda each: -each.score)
            for each in filter(self._ends, candidates[:beams]):
                self._finish(each)
            going = [each for each in candidates if not self._ends(each)][:beams]
            done = sorted(rank for rank, _ in self.finished[example])[-beams:]
            if going and (len(done) < beams or self._rank(going[0]) > done[0]):
                grown += going
            elif not done:  # The rules have left no token.
                self._finish(next(each for each in alive if each.example == example))
        return grown

    def _ends(self, hypothesis: _Hypothesis) -> bool:
        tokens = hypothesis.tokens
        return tokens[-1] == self.end_id or len(tokens) == self.options.max_new_tokens

    def _rank(self, hypothesis: _Hypothesis) -> float:
        return hypothesis.score / math.pow(len(hypothesis.tokens) or 1, self.options.length_penalty)

    def _finish(self, hypothesis: _Hypothesis) -> None:
        text = [token for token in hypothesis.tokens if token != self.end_id]
        self.finished[hypothesis.example].append((self._rank(hypothesis), text))
