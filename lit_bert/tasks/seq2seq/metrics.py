"""ROUGE and BLEU in lower case, over words, or over characters where a script has no spaces."""

import re
import unicodedata
from collections.abc import Sequence

from torchmetrics.functional.text import bleu_score, rouge_score

from lit_bert.data.tokenization.chinese import UNSPACED_CHARACTER
from lit_bert.data.tokenization.scripts import WORD
from lit_bert.metrics.scores import Mistake, Mistakes, Scores, mean

_NAMES = {"rouge1": "rouge_1", "rouge2": "rouge_2", "rougeL": "rouge_l"}
_SPACE_WITHIN_CHINESE = re.compile(
    f"(?<={UNSPACED_CHARACTER.pattern}) (?={UNSPACED_CHARACTER.pattern})"
)


def _tokens(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).lower())


def _as_compared(text: str) -> str:
    """Exact match counts the spacing, except between two Chinese characters."""
    text = _SPACE_WITHIN_CHINESE.sub("", " ".join(text.split()))
    return unicodedata.normalize("NFKC", text).lower()


def _words(text: str) -> list[str]:
    return [token for token in _tokens(text) if re.match(r"\w", token)]


def _rouge(ours: str, gold: str) -> dict[str, float]:
    scores = rouge_score(ours, gold, normalizer=str, tokenizer=_words, rouge_keys=tuple(_NAMES))
    return {name: float(scores[f"{key}_fmeasure"]) for key, name in _NAMES.items()}


def overlap(outcomes: Sequence[tuple[str, str]]) -> Scores:
    """ROUGE is the mean F1 of the examples, without punctuation. BLEU is of the whole set."""
    rouge = [_rouge(*outcome) for outcome in outcomes]
    values = {name: mean([each[name] for each in rouge]) for name in _NAMES.values()}
    ours, gold = ([" ".join(_tokens(outcome[side])) for outcome in outcomes] for side in (0, 1))
    order = min(4, max(1, *(len(text.split()) for text in gold)))  # Or short texts could not score.
    values["bleu"] = float(bleu_score(ours, [[text] for text in gold], order))
    exact = [_as_compared(text) == _as_compared(target) for text, target in outcomes]
    values["exact_match"] = mean(exact)
    wrong = (
        Mistake(at, *outcomes[at], -each["rouge_l"], {"rouge_l": each["rouge_l"]})
        for at, each in enumerate(rouge)
        if not exact[at]
    )
    return Scores(values, mistakes=Mistakes.among("text", len(outcomes), wrong))
