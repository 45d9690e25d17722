"""The wide matrix of tests/faults/test_same_answers.py: more languages, tokenizers and options."""

from dataclasses import replace

import pytest

from tests.export.languages import LANGUAGES
from tests.export.same_answers import CASES, NEW_MODEL, check_same_answers

pytestmark = pytest.mark.real

SEARCHES = "--model.generation.max_new_tokens 8 --model.generation.min_new_tokens 3"
TOKENIZERS = (
    "google-bert/bert-base-chinese",
    "google-bert/bert-base-multilingual-cased",
    "albert/albert-base-v2",
    "openai-community/gpt2",
)


def check(folder, case, languages, **training):
    """Tracing takes most of the time, so ONNX runs the card's code only if transformers cannot."""
    if "transformers" not in case.libraries:
        return check_same_answers(folder, case, languages, **training)
    case = replace(case, libraries=["transformers"])
    return check_same_answers(folder, case, languages, "--format", "hf", **training)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("name", CASES)
def test_each_language_alone(tmp_path, name, language):
    check(tmp_path, CASES[name], [language])


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("name", ["pair", "crf", "span"])
def test_published_tokenizers(tmp_path, hub, name, tokenizer):
    hub(tokenizer)
    case = replace(CASES[name], options=CASES[name].options.replace("--data.lowercase false", ""))
    check(tmp_path, case, ["chinese", "english"], model=(*NEW_MODEL, "--data.tokenizer", tokenizer))


@pytest.mark.parametrize(
    ("name", "options", "has_transformers"),
    [
        ("single", "-c variant/gpt2", True),
        ("span", "-c variant/gpt2 --data.stride 4", True),
        ("lm", f"-c variant/bert_lm {SEARCHES} --model.generation.beams 2", True),
        ("lm", f"-c variant/gpt2 {SEARCHES} --data.add_tokens ['Oslo','Ben_Okafor','去了']", True),
        ("seq2seq", f"-c variant/gpt2 {SEARCHES} --model.generation.top_k 3", True),
        ("fill_mask", "--data.new_tokenizer bpe", True),
        ("fill_mask", "-c variant/mass", False),
        ("embed", "--model.pooling cls --model.layers [0,1]", True),
    ],
)
def test_other_options(tmp_path, name, options, has_transformers):
    libraries = ["transformers" if has_transformers else "ONNX Runtime"]
    check(tmp_path, replace(CASES[name], options=options, libraries=libraries), LANGUAGES)
