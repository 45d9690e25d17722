"""Scores of entities and of words. One is right if its start, end and type all are."""

from collections.abc import Container, Sequence

from lit_bert.metrics.counts import Scores, Tally, class_table, mean, tally_by_class

Spans = Sequence[tuple[int, int, str]]
Outcome = tuple[str, Spans, Spans]  # The text, what was predicted in it, and the gold.


def _tallies(outcomes: Sequence[Outcome]) -> dict[str, Tally]:
    return tally_by_class(
        ([(span, span[2]) for span in ours], [(span, span[2]) for span in gold])
        for _, ours, gold in outcomes
    )


def entities(outcomes: Sequence[Outcome]) -> Scores:
    """Counted over all entities of the whole set, as conlleval and seqeval do by default."""
    tallies = _tallies(outcomes)
    return Scores(Tally.total(tallies.values()).scores(), {"classes": class_table(tallies)})


def words(outcomes: Sequence[Outcome], known: Container[str] | None) -> Scores:
    """SIGHAN's scores. A gold word is out of vocabulary (OOV) if it is not `known`."""
    values = Tally.total(_tallies(outcomes).values()).scores()
    if known is None:
        return Scores(values)
    found: dict[bool, list[bool]] = {True: [], False: []}
    for text, ours, gold in outcomes:
        predicted = set(ours)
        for span in gold:
            found[text[span[0] : span[1]] in known].append(span in predicted)
    values["oov_rate"] = len(found[False]) / max(1, len(found[False]) + len(found[True]))
    return Scores(values | {"oov_recall": mean(found[False]), "iv_recall": mean(found[True])})
