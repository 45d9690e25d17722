"""A published embedder gets its published score."""

import pytest

from tests.helpers import lit_bert, metrics

pytestmark = pytest.mark.real


def test_minilm_has_its_published_spearman_on_stsb(data, hub, tmp_path):
    """The figure is that of the MTEB leaderboard's STSBenchmark."""
    lit_bert(
        *("test", "-c", "task/embed", "--trainer.default_root_dir", tmp_path),
        *("--model.pretrained", hub("sentence-transformers/all-MiniLM-L6-v2")),
        *("--data.test", data / "stsb/sts-test.tsv"),
    )
    assert metrics(tmp_path)["test/examples"] == 1379
    assert metrics(tmp_path)["test/spearman"] == pytest.approx(0.8203, abs=5e-4)
