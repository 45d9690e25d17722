"""ROUGE and BLEU, over Chinese characters and the words of other scripts, in lower case."""

import re
import unicodedata
from collections.abc import Sequence

from torchmetrics.functional.text import bleu_score, rouge_score

from lit_bert.data.chinese import WORD_OR_MARK
from lit_bert.metrics.counts import Scores, mean

_NAMES = {"rouge1": "rouge_1", "rouge2": "rouge_2", "rougeL": "rouge_l"}


def _tokens(text: str) -> list[str]:
    return WORD_OR_MARK.findall(unicodedata.normalize("NFKC", text).lower())


def _words(text: str) -> list[str]:
    return [token for token in _tokens(text) if re.match(r"\w", token)]


def overlap(outcomes: Sequence[tuple[str, str]]) -> Scores:
    """ROUGE is the mean F1 of the examples, without punctuation. BLEU is of the whole set."""
    ours, gold = ([outcome[side] for outcome in outcomes] for side in (0, 1))
    rouge = rouge_score(ours, gold, normalizer=str, tokenizer=_words, rouge_keys=tuple(_NAMES))
    values = {name: float(rouge[f"{key}_fmeasure"]) for key, name in _NAMES.items()}
    ours, gold = ([" ".join(_tokens(text)) for text in texts] for texts in (ours, gold))
    order = min(4, max(1, *(len(text.split()) for text in gold)))  # Or short texts could not score.
    values["bleu"] = float(bleu_score(ours, [[text] for text in gold], order))
    values["exact_match"] = mean([a == b for a, b in zip(ours, gold, strict=True)])
    return Scores(values)
