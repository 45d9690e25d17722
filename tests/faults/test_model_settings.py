"""The settings in a model's config.json are followed, or refused by name."""

import pytest
import torch
import transformers
from lightning.pytorch.callbacks import LambdaCallback

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import (
    LM,
    Classify,
    ClassifyData,
    LMData,
    Pretrain,
    PretrainData,
    SpanData,
    SpanQA,
    Tag,
    TagData,
)
from tests.faults.foreign import configure_tokenizer, our_tokens, read_json, save_model, update_json
from tests.helpers import SAMPLES, batch_of, trainer

CLASSIFIER = transformers.AutoModelForSequenceClassification
TASKS = {
    "classify": (Classify, ClassifyData, "reviews_val.tsv"),
    "tag": (Tag, TagData, "entities_val.txt"),
    "span": (SpanQA, SpanData, "questions_val.jsonl"),
}


@pytest.mark.parametrize(
    ("model_type", "key", "name"),
    [
        ("bert", "classifier_dropout", "classify"),
        ("bert", "classifier_dropout", "tag"),
        ("albert", "classifier_dropout_prob", "classify"),
        ("distilbert", "seq_classif_dropout", "classify"),
        ("distilbert", "qa_dropout", "span"),
        ("gpt2", "classifier_dropout", "tag"),
    ],
)
def test_the_heads_dropout(tmp_path, model_type, key, name):
    save_model(tmp_path, model_type)
    rates = [k for k in read_json(tmp_path / "config.json") if "dropout" in k or "pdrop" in k]
    task_class, data_class, file = TASKS[name]

    def first_loss(run, rate, **options):
        update_json(tmp_path / "config.json", **dict.fromkeys(rates, 0.0) | {key: rate})
        torch.manual_seed(0)
        fitter, losses = trainer(tmp_path / run, max_steps=1), []
        fitter.callbacks.append(LambdaCallback(on_before_backward=lambda *x: losses.append(x[-1])))
        data = data_class(train=SAMPLES / file, val_share=0, batch_size=2)
        fitter.fit(task_class(pretrained=tmp_path, **options), data)
        return losses[0].item()

    assert first_loss("without", 0.0) == first_loss("off", 0.5, dropout=0) != first_loss("on", 0.5)
    assert read_json(tmp_path / "on/model/config.json")[key] == 0.5


def assert_same_logits(task, model):
    inputs = {"input_ids": torch.tensor([[2, 9, 7, 3]]), "attention_mask": torch.ones(1, 4)}
    ours = task.eval().token_logits(task.encoder(batch_of(inputs).packed))
    torch.testing.assert_close(ours, model(**inputs).logits[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "albert", "distilbert", "gpt2"])
def test_untied_embeddings_are_loaded_trained_and_saved(tmp_path, model_type):
    task_class, data_class, auto = Pretrain, PretrainData, transformers.AutoModelForMaskedLM
    if model_type == "gpt2":
        task_class, data_class, auto = LM, LMData, transformers.AutoModelForCausalLM
    source = tmp_path / "source"
    padding = {"pad_token_id": 0}
    before = save_model(source, model_type, auto, tie_word_embeddings=False, **padding)
    task = task_class(pretrained=source)
    task.predict([])
    assert_same_logits(task, before)

    (tmp_path / "corpus.txt").write_text("a b c.\nd e f.\n\ng h i.\nj k l.\n\n" * 4)
    data = data_class(train=tmp_path / "corpus.txt", val_share=0, add_tokens=["东京"])
    task = task_class(pretrained=source, lr=0.01, warmup=0)
    trainer(tmp_path / "run", max_steps=2).fit(task, data)
    after = auto.from_pretrained(tmp_path / "run/model")
    assert not after.config.tie_word_embeddings
    table = before.get_output_embeddings().weight
    assert 0 < (after.get_output_embeddings().weight[:-1] - table).abs().max() < 0.05
    for each in (task, load(tmp_path / "run"), load(tmp_path / "run/checkpoints/last.ckpt")):
        assert_same_logits(each, after)


def test_an_output_table_is_used_even_if_the_config_ties_it(tmp_path):
    auto = transformers.AutoModelForMaskedLM
    save_model(tmp_path, auto=auto, tie_word_embeddings=False)
    update_json(tmp_path / "config.json", tie_word_embeddings=True)
    task = Pretrain(pretrained=tmp_path)
    task.predict([])
    assert_same_logits(task, auto.from_pretrained(tmp_path))


@pytest.mark.parametrize(
    "change",
    [
        {"auto_map": {"AutoModel": "own.Model"}},
        {"quantization_config": {"load_in_8bit": True}},
        {"pruned_heads": {"0": [1]}},
        {"transformers_weights": "other.safetensors"},
    ],
    ids=str,
)
def test_what_we_cannot_follow_is_refused_by_name(tmp_path, change):
    save_model(tmp_path)
    update_json(tmp_path / "config.json", **change)
    with pytest.raises(UserError, match=next(iter(change))):
        our_tokens(tmp_path, "a")


def test_several_regression_outputs_are_not_taken_for_classes(tmp_path):
    save_model(tmp_path, auto=CLASSIFIER, num_labels=3, problem_type="regression")
    with pytest.raises(UserError, match="problem_type 'regression' with 3 outputs"):
        Classify(pretrained=tmp_path).predict(["a"])


def test_labels_that_the_config_only_counts(tmp_path):
    save_model(tmp_path, auto=CLASSIFIER, num_labels=3)
    update_json(tmp_path / "config.json", id2label=None, label2id=None, num_labels=3)
    (record,) = Classify(pretrained=tmp_path).predict(["a"])
    assert list(record["scores"]) == ["LABEL_0", "LABEL_1", "LABEL_2"]


@pytest.mark.parametrize(("stated", "length"), [(200, 200), (int(1e30), 300), (512, 300)])
def test_a_cross_encoder_takes_the_length_that_its_files_give(tmp_path, stated, length):
    model = save_model(tmp_path, auto=CLASSIFIER, num_labels=1, max_position_embeddings=300)
    configure_tokenizer(tmp_path, model_max_length=stated)
    pair = ("a b", "c d " * 70 + "好坏" * 100)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    inputs = tokenizer(*pair, truncation=True, max_length=length, return_tensors="pt")
    (record,) = Classify(pretrained=tmp_path).predict([pair])
    assert record["label"] == pytest.approx(model(**inputs).logits.item(), abs=1e-5)
