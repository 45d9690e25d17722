"""`test`, `predict`, `lit_bert.load` and the card's code give the same answers, in four scripts."""

import pytest
import transformers
from huggingface_hub import ModelCard

from lit_bert import load
from tests.export.exports import export
from tests.export.languages import LANGUAGES
from tests.export.same_answers import CASES, check_same_answers, new_inputs, train


@pytest.mark.parametrize("name", CASES)
def test_every_way_gives_the_same_answers(tmp_path, name):
    # These have the other kinds of output. The export itself checks their int8 graphs.
    options = ["--int8"] if name in ("pointer", "span", "lm") else []
    check_same_answers(tmp_path, CASES[name], LANGUAGES, *options)


def test_a_pipeline_on_the_model_folder_cuts_and_splits_a_text_as_we_do(tmp_path):
    run = train(tmp_path, CASES["single"], LANGUAGES, steps=2)
    texts = [each["text"] for each in new_inputs(CASES["single"], LANGUAGES)]
    theirs = transformers.pipeline("text-classification", str(run / "model"), device="cpu")
    for found, record in zip(theirs(texts, truncation=True), load(run).predict(texts), strict=True):
        assert found["score"] == pytest.approx(record["scores"][record["label"]], abs=1e-5)


def test_a_tagger_of_characters_promises_no_pipeline(tmp_path):
    """The pipeline makes one token of 2020 or Tom, where the model learned one for each letter."""
    run = train(tmp_path, CASES["softmax"], ["chinese"], steps=2)
    export(run, "--format", "hf", "--output", tmp_path / "export")
    assert ModelCard.load(tmp_path / "export/README.md").data.pipeline_tag is None
