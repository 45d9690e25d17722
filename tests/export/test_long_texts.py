"""With `--data.long_texts`, `test`, `predict`, `lit_bert.load` and the card's code agree."""

from dataclasses import replace

import pytest
from huggingface_hub import ModelCard

from tests.export.exports import export
from tests.export.languages import LANGUAGES
from tests.export.same_answers import CASES, check_same_answers, train


def assert_the_code_was_right(folder):
    card = ModelCard.load(folder / "README.md")
    assert "Each answer was the same as lit_bert's" in card.text
    assert "| `--data.long_texts` |" in card.text
    assert card.data.pipeline_tag is None
    assert "import pipeline" not in card.text


def test_every_way_gives_the_same_answers(tmp_path):
    case = CASES["regression"]
    options = f"{case.options} --data.long_texts windows"
    case = replace(case, options=options, libraries=("transformers",))
    check_same_answers(tmp_path, case, LANGUAGES, "--format", "hf", steps=4)
    assert_the_code_was_right(tmp_path / "export")


@pytest.mark.parametrize("name", ["pair", "multi_label"])
def test_the_cards_code_for_a_classifier(tmp_path, name):
    run = train(tmp_path, CASES[name], LANGUAGES, steps=1)
    for long_texts in ("ends", "windows"):
        export(run, "--format", "hf", "--data.long_texts", long_texts)
        assert_the_code_was_right(run / "export-hf")


def test_the_cards_code_for_embeddings(tmp_path):
    run = train(tmp_path, CASES["single"], LANGUAGES, steps=1)
    for pooling in ("mean", "max", "tokens"):
        options = ("--task", "embed", "--model.pooling", pooling, "--data.long_texts", "windows")
        export(run, *options, "--format", "hf")
        assert_the_code_was_right(run / "export-embed-hf")
