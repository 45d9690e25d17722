"""The probability of each entity in a path of tags, over all the paths that a head could give.

An entity's probability is that its units have the path's tags, and that no neighbour is part of it.
In a Markov chain that is a product with one factor for each unit, which `unit_factors` gives.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_FLOOR = -200.0  # A lower score is raised to this, so that no product of weights becomes 0.
_CELLS_AT_ONCE = 2**21  # Units times tags.


class Transitions(NamedTuple):
    """A CRF's scores of each tag at the start, after each other tag, and at the end."""

    start: Floats
    steps: Floats
    end: Floats


def unit_factors(
    scores: NDArray[np.float32],
    paths: Sequence[Sequence[int]],
    joins: NDArray[np.bool_],
    transitions: Transitions | None,
) -> list[Floats]:
    """The factors of each path. Without transitions, each unit's tag is drawn on its own.

    Args:
        scores: `[units of all paths, tags]`.
        paths: The tags of each example.
        joins: `[tags, tags]`, whether the second tag continues the entity of the first.
        transitions: Those of the CRF, if there is one.
    """
    if transitions is not None:
        transitions = Transitions(*(_weights(each, axis=None) for each in transitions))
    lengths = np.array([len(path) for path in paths], np.int64)
    tags = np.array([tag for path in paths for tag in path], np.int64)
    ends, factors, done = lengths.cumsum(), np.empty(len(tags)), 0
    groups = np.flatnonzero(np.diff(ends * len(joins) // _CELLS_AT_ONCE)) + 1
    for some in np.split(lengths, groups):
        if (end := done + some.sum()) > done:
            emitted = _weights(scores[done:end], axis=1)
            factors[done:end] = _factors(emitted, tags[done:end], some, joins, transitions)
        done = end
    return np.split(factors, ends)[:-1]


def _weights(scores: NDArray[np.floating], axis: int | None) -> Floats:
    shifted = (scores - scores.max(axis, keepdims=True)).astype(np.float64)
    weights: Floats = np.exp(shifted.clip(min=_FLOOR))
    return weights


def _factors(
    emitted: Floats,
    tags: Integers,
    lengths: Integers,
    joins: NDArray[np.bool_],
    weights: Transitions | None,
) -> Floats:
    units, own_length = np.arange(len(tags)), np.repeat(lengths, lengths)
    place = units - np.repeat(lengths.cumsum() - lengths, lengths)  # Within its sequence.
    if weights is None:
        steps = np.ones(joins.shape)
        from_left = from_right = np.ones_like(emitted)
    else:
        start, steps, end = weights
        from_left = _messages(emitted, place, own_length, start, steps)
        from_right = _messages(emitted, own_length - 1 - place, own_length, end, steps.T)
    # Each tag's share of the paths up to a unit, and of those from it onwards.
    before, after = _normalized(from_left * emitted), _normalized(from_right * emitted)
    second = np.flatnonzero(place)  # These and `first` are all the pairs of neighbours.
    first = second - 1
    joining = steps * joins

    # P(the unit has its tag, and does not continue the unit before it)
    opens = from_left[units, tags]
    opens[second] -= (before[first] * joining.T[tags[second]]).sum(1)
    factors: Floats = opens * after[units, tags] / (from_left * after).sum(1)
    # P(the second unit has its tag | the first has), and P(it does not continue the first | same)
    total = from_right[first, tags[first]]
    continues = steps[tags[first], tags[second]] * after[second, tags[second]] / total
    closes = 1 - (joining[tags[first]] * after[second]).sum(1) / total
    is_joined = joins[tags[first], tags[second]]
    factors[second[is_joined]] = continues[is_joined]
    factors[first[~is_joined]] *= closes[~is_joined]
    return factors.clip(0, 1)


def _messages(
    emitted: Floats, place: Integers, own_length: Integers, edge: Floats, steps: Floats
) -> Floats:
    """The forward algorithm: the weight of each tag at each unit, from the places before it."""
    # In this order a step of all sequences is one slice, and those that end drop off its end.
    order = np.lexsort((-own_length, place))
    emitted, messages = emitted[order], np.empty_like(emitted)
    incoming, done = edge[None], 0
    for count in np.bincount(place).tolist():
        messages[done : done + count] = incoming[:count]
        shares = _normalized(incoming[:count] * emitted[done : done + count])
        incoming = (shares[:, None] @ steps)[:, 0]  # Row by row, so the batch changes no bit.
        done += count
    messages[order] = messages.copy()
    return messages


def _normalized(weights: Floats) -> Floats:
    shares: Floats = weights / weights.sum(1, keepdims=True)
    return shares
