"""A published reranker against sentence-transformers."""

import numpy as np
import pytest

from lit_bert import load
from lit_bert.tasks import Rerank, RerankData
from tests.helpers import metrics, trainer
from tests.tasks.test_hub_rerankers import peer

pytestmark = pytest.mark.real

ROWS = [
    {"query": "When do you open?", "pos": ["We open at nine."], "neg": ["Parking is free."]},
    {"query": "Can I bring a dog?", "pos": ["No pets, please."], "neg": ["We sell hot dogs."]},
]
PAIRS = [(row["query"], document) for row in ROWS for document in row["pos"] + row["neg"]]
LONG = "The café by the harbour opens at 9:30, and its Wi-Fi is free. " * 40
PAIRS += [("When does the café open?", LONG), (LONG + "Really?", LONG), ("Anything?", "")]


def scores(task, folder):
    ours = np.array([record["score"] for record in task.predict(PAIRS)])
    difference = np.abs(ours - peer(folder).predict(PAIRS, batch_size=2)).max()
    print(f"The largest difference is {difference:.1e}.")
    assert difference < 1e-4
    return ours


def test_ms_marco_as_published_and_after_training(tmp_path, hub):
    folder = hub("cross-encoder/ms-marco-MiniLM-L6-v2")
    before = scores(Rerank(pretrained=folder), folder)
    data = RerankData(train=ROWS, val=ROWS, batch_size=1)
    trainer(tmp_path, max_steps=2).fit(Rerank(pretrained=folder), data)
    assert "start/ndcg_at_10" in metrics(tmp_path)
    after = scores(load(tmp_path), tmp_path / "model")
    assert np.abs(after - before).max() > 1e-2 and np.corrcoef(before, after)[0, 1] > 0.9
