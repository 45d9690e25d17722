"""A pretrained model's predictions: the blanks of a text, filled in."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lit_bert import ops
from lit_bert.data.batch import Row
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.training.spec import Spec
from lit_bert.training.token_module import token_mask

CANDIDATES = 5


def split_at_blanks(prompt: str, tokenizer: Tokenizer) -> list[str]:
    """The one place where a special token's spelling in the input is that token."""
    spellings = {"[MASK]", tokenizer.token(tokenizer.mask_id)}
    return re.split("|".join(map(re.escape, spellings)), prompt)


def prompt_row(prompt: str, spec: Spec, generating: bool) -> Row:
    """If `generating`, the row stops where the second text, which fills the blanks, would start."""
    if not spec.architecture.is_transformer:
        raise UserError(
            "skip-gram, GloVe and ELMo fill in no masks; for their vectors, give the run to "
            "-c task/embed as --model.pretrained"
        )
    tokenizer = spec.tokenizer
    *befores, after = split_at_blanks(prompt, tokenizer)
    # In byte-level BPE the space before a word is part of it, and so of what is masked.
    pieces = tokenizer.encode([*(text.rstrip(" ") for text in befores), after])
    text = np.concatenate([np.append(piece, tokenizer.mask_id) for piece in pieces])[:-1]
    ids, segments = tokenizer.prompt(text) if generating else tokenizer.join(text)[:2]
    length = len(ids) + len(befores) if generating else len(ids)
    if length > spec.architecture.longest_row:
        raise UserError(
            f"the text that begins {prompt[:20]!r} needs {length} tokens, but the model has "
            f"{spec.architecture.positions} positions"
        )
    blanks = np.flatnonzero(ids == tokenizer.mask_id)
    return Row(ids, segments, target_positions=blanks, targets=ids[blanks], prefix=len(ids))


def best_tokens(logits: Tensor, tokenizer: Tokenizer) -> list[dict[int, float]]:
    """For each blank, the likeliest ordinary tokens in order, with their probabilities."""
    ordinary = token_mask(tokenizer.ordinary_ids, logits.shape[1], logits.device)
    best = ops.masked_softmax(logits.float(), ordinary).topk(min(CANDIDATES, int(ordinary.sum())))
    blanks = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return [dict(zip(ids, scores, strict=True)) for ids, scores in blanks]


def filled(prompt: str, blanks: Sequence[dict[int, float]], tokenizer: Tokenizer) -> dict[str, Any]:
    text, *rest = split_at_blanks(prompt, tokenizer)
    for after, candidates in zip(rest, blanks, strict=True):
        text += tokenizer.spell(next(iter(candidates))) + after
    masks = [
        [{"token": tokenizer.token(token), "score": score} for token, score in candidates.items()]
        for candidates in blanks
    ]
    return {"text": text, "masks": masks}
