"""Compares today's results with a release's."""

import math

# Another instruction set or thread count moves a number by less than a tenth of this.
TOLERANCE = 1e-4


def assert_matches(actual, expected, *, tolerance=TOLERANCE, allow_new_keys=True):
    """Floats must be close, and all else equal. By default a dict may have gained keys."""
    found = list(_differences(actual, expected, "", tolerance, allow_new_keys))
    assert not found, f"{len(found)} differences from the release:\n" + "\n".join(found[:20])


def assert_same_predictions(actual, expected):
    assert_matches(_without_entity_scores(actual), expected, allow_new_keys=False)


def _without_entity_scores(value):
    """An entity's `score` is the one key that predictions have gained."""
    if isinstance(value, list):
        return list(map(_without_entity_scores, value))
    if not isinstance(value, dict):
        return value
    is_entity = value.keys() == {"text", "type", "start", "end", "score"}
    kept = (key for key in value if not (is_entity and key == "score"))
    return {key: _without_entity_scores(value[key]) for key in kept}


def assert_same_training(actual, expected):
    assert expected["curves"]["train/loss"]
    assert_matches(actual, expected)
    # A learning rate is too small for the usual tolerance to notice much.
    assert_matches(actual["curves"]["train/lr"], expected["curves"]["train/lr"], tolerance=1e-8)


def _differences(actual, expected, path, tolerance, allow_new_keys):
    if isinstance(expected, dict) and isinstance(actual, dict):
        if not allow_new_keys:
            yield from (f"{path}/{key} is new" for key in actual.keys() - expected.keys())
        yield from (f"{path}/{key} is missing" for key in expected.keys() - actual.keys())
        shared = [key for key in expected if key in actual]
    elif isinstance(expected, list) and isinstance(actual, list | tuple):
        if len(actual) != len(expected):
            yield f"{path} has {len(actual)} items, and had {len(expected)}"
        shared = range(min(len(actual), len(expected)))
    else:
        if not _is_close(actual, expected, tolerance):
            yield f"{path} is {actual!r}, and was {expected!r}"
        return
    for key in shared:
        inner = f"{path}/{key}"
        yield from _differences(actual[key], expected[key], inner, tolerance, allow_new_keys)


def _is_close(actual, expected, tolerance):
    if isinstance(expected, float) and isinstance(actual, int | float):
        # A perplexity is in the hundreds, and only its relative error means anything.
        relative = tolerance if abs(expected) > 20 else 0
        return math.isclose(actual, expected, rel_tol=relative, abs_tol=tolerance)
    return actual == expected
