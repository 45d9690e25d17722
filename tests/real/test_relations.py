"""The gold triples of real data survive the rows and GPLinker's decoding."""

import pytest

from tests.tasks.relations import gold_triples

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    ("train", "val", "examples"),
    [
        ("webnlg/train_triples.json", "webnlg/val_triples.json", 500),
        ("cmeie/CMeIE_dev.json", "cmeie/CMeIE_dev.json", 3585),
    ],
)
def test_a_perfect_model_would_score_almost_1(data, train, val, examples):
    records, scores = gold_triples(data / train, data / val)
    print(scores)
    assert len(records) == examples
    assert min(scores["precision"], scores["recall"]) > 0.99
