"""The check that a tokenizer belongs to the weights lets every rightful pair through."""

import pytest
import transformers

from lit_bert import load
from lit_bert.tasks import Classify, ClassifyData
from tests.faults.foreign import our_tokens, save_model, words_up_to
from tests.helpers import SAMPLES

TEXTS = ["房间很干净", "WiFi很慢"]


@pytest.mark.parametrize(
    ("tokens", "embeddings"), [(17964, 18000), (31090, 31116), (30521, 50000), (21128, 21248)]
)
def test_a_padded_table(tmp_path, tokens, embeddings):
    save_model(tmp_path, words=words_up_to(tokens), vocab_size=embeddings)
    assert our_tokens(tmp_path, "a") == [["[CLS]", "a", "[SEP]"]]


@pytest.mark.parametrize("new_words", [[], ["新冠肺炎"]])
def test_a_folder_that_transformers_saved_again(classify_run, tmp_path, new_words):
    folder = classify_run / "model"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    assert tokenizer.add_tokens(new_words) == len(new_words)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for each in (tokenizer, model):
        each.save_pretrained(tmp_path)
    assert load(tmp_path).predict(TEXTS) == load(folder).predict(TEXTS)


def test_the_casing_may_be_changed_by_its_option(classify_run):
    task = Classify(pretrained=classify_run)
    task.prepare(ClassifyData(train=SAMPLES / "reviews_val.tsv", lowercase=False), "fit")
    upper, lower = task.spec.tokenizer.encode(["WIFI", "wifi"])
    assert upper.tolist() != lower.tolist()
