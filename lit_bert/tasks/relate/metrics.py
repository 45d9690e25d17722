"""Scores of triples. One is right if its subject, its predicate and its object all are."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any

from lit_bert.metrics.scores import (
    Counts,
    Mistake,
    Mistakes,
    Scores,
    class_table,
    count_by_class,
    mean,
)
from lit_bert.tasks.relate.example import Entity, Related, Triple

Keyed = dict[tuple[Hashable, str], Triple]  # By what must match, and by the predicate.


def triples(records: Sequence[Mapping[str, Any]], examples: Sequence[Related]) -> Scores:
    """Entities are compared by their offsets if the file has those, and otherwise as strings."""
    outcomes = [
        (_keyed(list(map(_predicted, record["relations"])), x), _keyed(x.triples or (), x))
        for record, x in zip(records, examples, strict=True)
    ]
    by_class = count_by_class(outcomes)
    values = Counts.total(by_class.values()).scores()
    right = [(ours[key], gold[key]) for ours, gold in outcomes for key in ours.keys() & gold.keys()]
    if any(all(_types(triple)) for _, gold in outcomes for triple in gold.values()):
        values["type_accuracy"] = mean([_types(a) == _types(b) for a, b in right if all(_types(b))])
    wrong = (
        Mistake(at, _only(ours, gold), _only(gold, ours), errors)
        for at, (ours, gold) in enumerate(outcomes)
        if (errors := len(ours.keys() ^ gold.keys()))
    )
    mistakes = Mistakes.among("triples", len(outcomes), wrong)
    return Scores(values, {"classes": class_table(by_class)}, mistakes)


def _predicted(relation: Mapping[str, Any]) -> Triple:
    subject, target = (
        Entity(x["text"], ((x["start"], x["end"]),), x.get("type"))
        for x in (relation["subject"], relation["object"])
    )
    return Triple(subject, relation["predicate"], target)


def _keyed(found: Sequence[Triple], example: Related) -> Keyed:
    def key(entity: Entity) -> Hashable:
        return entity.spans if example.has_offsets else entity.text

    return {((key(x.subject), key(x.object)), x.predicate): x for x in found}


def _types(triple: Triple) -> tuple[str | None, str | None]:
    return triple.subject.type, triple.object.type


def _only(own: Keyed, other: Keyed) -> list[dict[str, Any]]:
    return [_shown(triple) for key, triple in own.items() if key not in other]


def _shown(triple: Triple) -> dict[str, Any]:
    """For the report: the three strings, and the closest mentions, if there are any."""
    pairs = product(triple.subject.spans, triple.object.spans)
    return {
        "triple": [triple.subject.text, triple.predicate, triple.object.text],
        "spans": min(pairs, key=lambda pair: abs(pair[0][0] - pair[1][0]), default=()),
    }
