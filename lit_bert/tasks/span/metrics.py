"""Exact match and F1 of answers, by the rules of SQuAD and of CMRC 2018."""

import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import Any, Literal

import regex

from lit_bert.data.tokenization.scripts import CHARACTER, UNSPACED
from lit_bert.metrics.scores import Counts, Mistake, Mistakes, Place, Scores, mean

Rules = Literal["squad", "cmrc"]

_ASCII_MARKS = str.maketrans("", "", string.punctuation)
_CMRC_MARKS = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
# The official rules know only English and Chinese. These extend them to other scripts.
_OTHER_MARKS = regex.compile(r"(?V1)[\p{P}--[\x00-\u024f\u2000-\u206f]]")
_UNSPACED_CHARACTER = regex.compile(f"((?=[{UNSPACED}]){CHARACTER.pattern})")
_ARTICLE = regex.compile(r"\b(a|an|the)\b")


def _normalize(text: str, rules: Rules) -> str:
    text = unicodedata.normalize("NFC", text).lower()
    if rules == "cmrc":
        return text.strip().translate(_CMRC_MARKS)
    return " ".join(_ARTICLE.sub(" ", _OTHER_MARKS.sub("", text.translate(_ASCII_MARKS))).split())


@cache
def _word_tokenizer() -> Any:
    from nltk.tokenize import NLTKWordTokenizer  # It takes a second to import.

    return NLTKWordTokenizer()


def _cmrc_words(text: str) -> list[str]:
    runs = _UNSPACED_CHARACTER.split(text)
    return [word for run in runs for word in _word_tokenizer().tokenize(run)]


def _f1(ours: str, gold: str, rules: Rules) -> float:
    if not (ours and gold):
        return float(ours == gold)
    if rules == "squad":
        a, b = (" ".join(_UNSPACED_CHARACTER.split(text)).split() for text in (ours, gold))
        return Counts((Counter(a) & Counter(b)).total(), len(a), len(b)).f1
    a, b = _cmrc_words(ours), _cmrc_words(gold)
    return Counts(SequenceMatcher(None, a, b, False).find_longest_match().size, len(a), len(b)).f1


def answers(
    outcomes: Sequence[tuple[str, Sequence[str]]],
    rules: Rules,
    places: Sequence[tuple[Place, Place]] = (),
) -> Scores:
    """Each outcome is an answer and its gold ones, of which an unanswerable question has none.

    `places` says where in its passage each answer is, and the gold one, for the report to mark.
    """
    exact, f1 = [], []
    for answer, golds in outcomes:
        ours = _normalize(answer, rules)
        accepted = [text for gold in golds if (text := _normalize(gold, rules))] or [""]
        exact.append(float(ours in accepted))
        f1.append(max(_f1(ours, gold, rules) for gold in accepted))
    values = {"exact_match": mean(exact), "f1": mean(f1)}
    if not all(golds for _, golds in outcomes):
        for name, wanted in (("answerable_f1", True), ("unanswerable_f1", False)):
            pairs = zip(f1, outcomes, strict=True)
            values[name] = mean([score for score, (_, golds) in pairs if bool(golds) == wanted])
    wrong = (
        Mistake(at, answer, golds, -f1[at], {"f1": f1[at]}, places[at] if places else (None, None))
        for at, (answer, golds) in enumerate(outcomes)
        if not exact[at]
    )
    return Scores(values, mistakes=Mistakes.among("answer", len(outcomes), wrong))
