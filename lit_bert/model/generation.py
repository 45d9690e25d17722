"""Generation, one token at a time: greedy search, sampling and beam search."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from lit_bert import ops
from lit_bert.config.groups import check_range
from lit_bert.errors import UserError
from lit_bert.model.cache import KeyValueCache
from lit_bert.ops.linear import keeping_casts
from lit_bert.packed import Packed

Step = Callable[[Packed, KeyValueCache | None], Tensor]  # The logits after each row's last token.


class Decoder:
    """Holds the sequences that are being generated. New tokens get the segment id `segment`."""

    def __init__(self, model: Step, prompts: Packed, segment: int, new: int, cached: bool) -> None:
        self.model = model
        self.segment = segment
        self.device = prompts.ids.device
        lengths = prompts.lengths.tolist()
        self.ids: list[list[int]] = [row.tolist() for row in prompts.ids.split(lengths)]  # type: ignore[no-untyped-call]
        self.segments: list[list[int]] = [row.tolist() for row in prompts.segments.split(lengths)]  # type: ignore[no-untyped-call]
        self.prefix = prompts.cu_seqlens[1:] * 0 if prompts.prefix is None else prompts.prefix
        self.cache = KeyValueCache(self.prefix, prompts.max_len + new) if cached else None
        self.pending = prompts  # The tokens that the model reads in the next step.
        # Weak keys, because DeBERTa multiplies by a new slice of a weight in each step.
        self._casts: Any = WeakIdKeyDictionary()

    def logits(self) -> Tensor:
        """Return the logits of each sequence's next token."""
        with keeping_casts(self._casts):
            return self.model(self.pending, self.cache).float()

    def extend(self, parents: list[int], tokens: list[int]) -> None:
        """Append each token to its parent sequence. A parent may be left out or used twice."""
        self.ids = [[*self.ids[row], token] for row, token in zip(parents, tokens, strict=True)]
        self.segments = [[*self.segments[row], self.segment] for row in parents]
        self.prefix = self.prefix[parents]
        if self.cache:
            self.cache.keep(parents)
        spans = [range(len(row) - 1 if self.cache else 0, len(row)) for row in self.ids]

        def unread(rows: list[list[int]]) -> Tensor:
            values = [row[i] for row, span in zip(rows, spans, strict=True) for i in span]
            return torch.tensor(values, device=self.device)

        self.pending = Packed(
            ids=unread(self.ids),
            segments=unread(self.segments),
            positions=torch.tensor([i for span in spans for i in span], device=self.device),
            cu_seqlens=torch.tensor([0, *map(len, spans)], device=self.device).cumsum(0).int(),
            max_len=max(map(len, spans)),
            prefix=self.prefix,
        )


@dataclass(frozen=True)
class Generation:
    """How text is generated. The default is greedy search.

    Args:
        max_new_tokens: The maximum number of tokens to generate. By default 64, or in seq2seq the
            length of the longest training target.
        min_new_tokens: The text cannot end before it has this many tokens.
        beams: The number of beams. A value above 1 turns on beam search.
        length_penalty: Beams are ranked by log-probability / length ** length_penalty.
        sample: Whether to sample each token. Setting temperature, top_k or top_p also turns
            sampling on.
        temperature: The logits are divided by this before sampling.
        top_k: Sample from only this many of the most likely tokens, or from all with 0.
        top_p: Sample from the smallest set of most likely tokens whose probabilities reach this.
        seed: The random seed for sampling. It is combined with each input's index.
        repetition_penalty: A value above 1 makes tokens that have already occurred less likely.
        no_repeat_ngram: No n-gram of this length may occur twice. 0 turns the rule off.
        cache: Whether to cache keys and values between steps. It affects only the speed.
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
        for name in ("max_new_tokens", "beams", "temperature", "repetition_penalty"):
            check_range(f"generation.{name}", getattr(self, name), above=0)
        for name in ("min_new_tokens", "top_k", "seed", "no_repeat_ngram"):
            check_range(f"generation.{name}", getattr(self, name), at_least=0)
        check_range("generation.top_p", self.top_p, above=0, at_most=1)
        if self.min_new_tokens > (self.max_new_tokens or math.inf):
            raise UserError("generation.min_new_tokens must be at most generation.max_new_tokens")
        if self.beams > 1 and self.sampling:
            raise UserError("generation.beams above 1 cannot be combined with sampling")

    def limit(self, default: int) -> int:
        return self.max_new_tokens or max(default, self.min_new_tokens)

    @property
    def sampling(self) -> bool:
        return self.sample or (self.temperature, self.top_k, self.top_p) != (1, 0, 1)


@dataclass
class _Hypothesis:
    example: int
    tokens: list[int] = field(default_factory=list)
    score: float = 0.0
    parent: int = 0  # The index of the decoder's sequence that this one extends.


@dataclass
class Search:
    """Generates the text for one batch of prompts."""

    decoder: Decoder
    options: Generation
    allowed: Tensor  # [vocabulary] bool
    end_id: int | None
    prompt_repeats: bool  # Whether the repetition rules also count the prompt's tokens.
    unknown_id: int | None = None

    def run(self, numbers: Sequence[int]) -> list[list[int]]:
        """Return each prompt's new tokens, without the end token. `numbers` seed the sampling."""
        self.randoms = [np.random.default_rng([self.options.seed, number]) for number in numbers]
        self.finished: list[list[tuple[float, list[int]]]] = [[] for _ in numbers]
        alive = [_Hypothesis(example) for example in range(len(numbers))]
        step = self._beam_step if self.options.beams > 1 else self._single_step
        while alive:
            logits = self._constrain(self.decoder.logits(), alive)
            alive = step(logits, alive)
            if alive:
                self.decoder.extend([h.parent for h in alive], [h.tokens[-1] for h in alive])
        return [max(texts, default=(0, []))[1] for texts in self.finished]

    def _constrain(self, logits: Tensor, alive: list[_Hypothesis]) -> Tensor:
        options = self.options
        given, logits = logits, logits.masked_fill(~self.allowed, -math.inf)
        if self.unknown_id is not None:
            # Where the model expects a character that it cannot write, any other token would derail
            # the text, and the end token would cut it short.
            unknown = given[:, self.unknown_id]
            is_expected = unknown > logits.amax(-1)
            logits[:, self.unknown_id] = unknown.where(is_expected, logits[:, self.unknown_id])
        penalty = options.repetition_penalty
        n = options.no_repeat_ngram
        if self.end_id is not None and len(alive[0].tokens) < options.min_new_tokens:
            logits[:, self.end_id] = -math.inf
        for row, hypothesis, whole in zip(logits, alive, self.decoder.ids, strict=True):
            past = whole if self.prompt_repeats else hypothesis.tokens
            if penalty != 1 and (seen := sorted(set(past) - {self.end_id})):
                row[seen] = torch.where(row[seen] > 0, row[seen] / penalty, row[seen] * penalty)
            if n:
                tail = past[len(past) - n + 1 :]
                starts = range(len(past) - n + 1)
                row[[past[i + n - 1] for i in starts if past[i : i + n - 1] == tail]] = -math.inf
        return logits

    def _single_step(self, logits: Tensor, alive: list[_Hypothesis]) -> list[_Hypothesis]:
        tokens = self._sample(logits, alive) if self.options.sampling else logits.argmax(-1)
        possible = logits.gather(1, tokens[:, None])[:, 0].isfinite().tolist()
        extended = []
        for row, (old, token) in enumerate(zip(alive, tokens.tolist(), strict=True)):
            new = _Hypothesis(old.example, [*old.tokens, token], parent=row)
            if not possible[row]:  # The constraints rule out every token.
                self._finish(old)
            elif self._ends(new):
                self._finish(new)
            else:
                extended.append(new)
        return extended

    def _sample(self, logits: Tensor, alive: list[_Hypothesis]) -> Tensor:
        options = self.options
        best, tokens = logits.topk(min(options.top_k or logits.shape[1], logits.shape[1]))
        probs = ops.masked_softmax(best, best.isfinite(), 1 / options.temperature).cpu().double()
        totals = (probs * (probs.cumsum(-1) - probs < options.top_p)).cumsum(-1)
        draws = torch.tensor([[self.randoms[each.example].random()] for each in alive])
        ranks = torch.searchsorted(totals, draws * totals[:, -1:])
        return tokens.gather(1, ranks.to(tokens.device))[:, 0]

    def _beam_step(self, logits: Tensor, alive: list[_Hypothesis]) -> list[_Hypothesis]:
        beams = self.options.beams
        extended = []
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
            unfinished = [each for each in candidates if not self._ends(each)][:beams]
            done = sorted(rank for rank, _ in self.finished[example])[-beams:]
            if unfinished and (len(done) < beams or self._rank(unfinished[0]) > done[0]):
                extended += unfinished
            elif not done:  # The constraints rule out every token.
                self._finish(next(each for each in alive if each.example == example))
        return extended

    def _ends(self, hypothesis: _Hypothesis) -> bool:
        tokens = hypothesis.tokens
        return tokens[-1] == self.end_id or len(tokens) == self.options.max_new_tokens

    def _rank(self, hypothesis: _Hypothesis) -> float:
        return hypothesis.score / math.pow(len(hypothesis.tokens) or 1, self.options.length_penalty)

    def _finish(self, hypothesis: _Hypothesis) -> None:
        text = [token for token in hypothesis.tokens if token != self.end_id]
        self.finished[hypothesis.example].append((self._rank(hypothesis), text))
