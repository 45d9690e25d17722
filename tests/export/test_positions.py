"""The graph and the card of the encoders with rotary positions, or with scores by distance."""

import numpy as np
import pytest

from tests.export.exports import export, fit, results_of_card


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("modern", ["window=2"]),
        ("roformer", ["layers=1", "rotary_values=true"]),
        ("roberta", ["layers=1", "model_type=mpnet", "segments=0", "position_scores=bias"]),
        ("deberta", ["position_buckets=4", "max_distance=8", "convolution=5"]),
    ],
)
def test_every_library_gives_the_same_scores(tmp_path, variant, options):
    """The export itself compares the graph with the model on padded batches of several shapes."""
    options = (f"--model.architecture.{option}" for option in options)
    export(fit(tmp_path, "classify", "-c", f"variant/{variant}", *options))
    results = results_of_card(tmp_path / "export")
    expected = list(results["lit_bert"][0]["scores"].values())
    for library in ("transformers", "ONNX Runtime"):
        np.testing.assert_allclose(list(results[library]["scores"].values()), expected, atol=1e-5)
