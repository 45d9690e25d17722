"""The graph and the card of the newer encoders."""

import numpy as np
import pytest
import transformers

from lit_bert.model.padded import Padded
from tests.export.exports import export, fit, results_of_card
from tests.tasks.oracles import save


def assert_same_scores(folder):
    results = results_of_card(folder)
    expected = list(results["lit_bert"][0]["scores"].values())
    for library in ("transformers", "ONNX Runtime"):
        np.testing.assert_allclose(list(results[library]["scores"].values()), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("modern", ["window=2"]),
        ("roformer", ["layers=1", "rotary_values=true"]),
        ("roberta", ["layers=1", "model_type=mpnet", "segments=0", "position_scores=bias"]),
        ("deberta", ["layers=1", "position_buckets=4", "max_distance=8", "convolution=5"]),
    ],
)
def test_every_library_gives_the_same_scores(tmp_path, variant, options):
    """The export itself compares the graph with the model on padded batches of several shapes."""
    options = (f"--model.architecture.{option}" for option in options)
    export(fit(tmp_path, "classify", "-c", f"variant/{variant}", *options))
    assert_same_scores(tmp_path / "export")


@pytest.mark.parametrize("name", ["electra", "camembert", "nomic_bert", "gte"])
def test_so_does_a_classifier_from_the_hub(tmp_path, name):
    auto = transformers.AutoModelForSequenceClassification
    save(tmp_path / "in", name, auto, num_hidden_layers=1)
    export(tmp_path / "in", "--output", tmp_path / "out")
    assert_same_scores(tmp_path / "out")


def test_the_check_of_the_card_runs_no_row_of_8192_tokens(tmp_path, monkeypatch):
    """Its attention scores would take gigabytes in a model of the usual size."""
    lengths, attention = [], Padded.attention

    def watched(rows, *args):
        lengths.append(rows.max_len)
        return attention(rows, *args)

    monkeypatch.setattr(Padded, "attention", watched)
    run = fit(tmp_path, "classify", "-c", "variant/modern", "--data.max_length", 8192)
    export(run, "--format", "hf", "--output", out := tmp_path / "out")
    assert "Each answer was the same as lit_bert's" in (out / "README.md").read_text("utf-8")
    assert 512 < max(lengths) < 4096
