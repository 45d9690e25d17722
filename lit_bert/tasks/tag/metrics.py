"""Scores of entities and of words. One is right if its start, end and type all are."""

from collections.abc import Container, Sequence

from lit_bert.metrics import scores
from lit_bert.metrics.scores import Counts, Kind, Mistake, Mistakes, Scores, mean

Spans = Sequence[tuple[int, int, str]]
Outcome = tuple[str, Spans, Spans]  # The text, what was predicted in it, and the gold.


def _by_class(outcomes: Sequence[Outcome]) -> dict[str, Counts]:
    return scores.count_by_class(
        ([(span, span[2]) for span in ours], [(span, span[2]) for span in gold])
        for _, ours, gold in outcomes
    )


def _mistakes(kind: Kind, outcomes: Sequence[Outcome]) -> Mistakes:
    wrong = (
        Mistake(at, ours, gold, errors)
        for at, (_, ours, gold) in enumerate(outcomes)
        if (errors := len({*ours} ^ {*gold}))
    )
    return Mistakes.among(kind, len(outcomes), wrong)


def _inner(spans: Spans) -> set[tuple[int, int, str]]:
    """The spans that lie within a longer one."""
    inner, furthest = set(), 0
    for start, end in sorted({span[:2] for span in spans}, key=lambda x: (x[0], -x[1])):
        if end <= furthest:
            inner.add((start, end))
        furthest = max(furthest, end)
    return {span for span in spans if span[:2] in inner}


def entities(outcomes: Sequence[Outcome]) -> Scores:
    """Counted over all entities of the whole set, as conlleval and seqeval do by default."""
    by_class = _by_class(outcomes)
    values = Counts.total(by_class.values()).scores()
    inner = [({*ours}, _inner(gold)) for _, ours, gold in outcomes]
    if is_found := [span in ours for ours, gold in inner for span in gold]:
        values["inner_recall"] = mean(is_found)
    tables = {"classes": scores.class_table(by_class)}
    return Scores(values, tables, _mistakes("entities", outcomes))


def words(outcomes: Sequence[Outcome], known: Container[str] | None) -> Scores:
    """SIGHAN's scores. A gold word is out of vocabulary (OOV) if it is not `known`."""
    values = Counts.total(_by_class(outcomes).values()).scores()
    mistakes = _mistakes("words", outcomes)
    if known is None:
        return Scores(values, mistakes=mistakes)
    found: dict[bool, list[bool]] = {True: [], False: []}
    for text, ours, gold in outcomes:
        predicted = set(ours)
        for span in gold:
            found[text[span[0] : span[1]] in known].append(span in predicted)
    values["oov_rate"] = len(found[False]) / max(1, len(found[False]) + len(found[True]))
    values |= {"oov_recall": mean(found[False]), "iv_recall": mean(found[True])}
    return Scores(values, mistakes=mistakes)
