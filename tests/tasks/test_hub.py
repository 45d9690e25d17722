"""Tiny random models from transformers are the oracle, so nothing is downloaded."""

import json

import pytest
import safetensors.torch
import torch
import transformers

from benchmarks.step import padded
from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.tasks import Classify, ClassifyData, Pretrain, PretrainData
from tests.helpers import SAMPLES, batch_of

CORPUS, REVIEWS = SAMPLES / "corpus_val.txt", SAMPLES / "reviews_val.tsv"
TEXTS = ["房间很干净，服务也热情。", "太吵", "WiFi很慢，让人失望"]


def save(folder, kind=transformers.BertForPreTraining, **options):
    characters = sorted(set(CORPUS.read_text(encoding="utf-8").lower()) - set(" \n"))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters]
    shape = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
    model = kind(
        transformers.BertConfig(vocab_size=len(words), intermediate_size=40, **shape, **options)
    )
    for parameter in model.parameters():  # Biases and gains too, or mixing them up would not show.
        parameter.data += torch.randn_like(parameter) * 0.2
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
    return model.eval()


def rewrite_weights(folder, change):
    weights = change(safetensors.torch.load_file(folder / "model.safetensors"))
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def rewrite_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text(encoding="utf-8")) | changes))


def pretrain_from(folder, stage="fit"):
    task, data = Pretrain(pretrained=folder), PretrainData(train=CORPUS, val=CORPUS, batch_size=5)
    task.prepare(data, stage)
    return task.eval(), next(iter(data.val_dataloader()))


def loss_of(task, batch):
    counts = {"rows": len(batch.labels), "targets": len(batch.targets)}
    return sum(
        term.total / counts[term.per]
        for term in task.losses(task(batch), batch).values()
        if term.in_loss
    )


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu"])
def test_pretraining_loss_and_gradients(tmp_path, monkeypatch, activation, backend):
    monkeypatch.setenv("LIT_BERT_BACKEND", backend)
    oracle = save(tmp_path, hidden_act=activation, layer_norm_eps=1e-3)
    task, batch = pretrain_from(tmp_path)
    inputs = padded(batch)
    expected = oracle(**inputs, output_hidden_states=True)
    hidden = expected.hidden_states[-1][inputs["attention_mask"].bool()]
    torch.testing.assert_close(task.encoder(batch.packed), hidden, rtol=0, atol=1e-5)
    loss = loss_of(task, batch)
    torch.testing.assert_close(loss, expected.loss)

    (loss + expected.loss).backward()
    for name, parameter in task.named_parameters():
        theirs = torch.cat(
            [
                oracle.get_parameter(part).grad
                for part in ModelFolder.open(str(tmp_path)).weight_map.hub_names(name)
            ]
        )
        torch.testing.assert_close(parameter.grad, theirs, rtol=1e-4, atol=1e-5, msg=name)


def test_old_names_in_a_pickle(tmp_path):
    def age(name):
        name = name.replace("LayerNorm.weight", "LayerNorm.gamma")
        return name.replace("LayerNorm.bias", "LayerNorm.beta").removeprefix("bert.")

    save(tmp_path)
    expected = pretrain_from(tmp_path)[0].state_dict()
    rewrite_weights(tmp_path, lambda weights: {age(name): x for name, x in weights.items()})
    torch.testing.assert_close(pretrain_from(tmp_path)[0].state_dict(), expected, rtol=0, atol=0)


def test_a_missing_encoder_tensor_is_an_error(tmp_path):
    save(tmp_path)
    lost = "bert.encoder.layer.1.attention.self.key.bias"
    rewrite_weights(tmp_path, lambda weights: {k: v for k, v in weights.items() if k != lost})
    with pytest.raises(UserError, match=f"lacks the encoder tensor {lost}"):
        pretrain_from(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "t5"}, "model_type 't5'; supported: bert, roberta, .*gpt2"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"hidden_act": "mish"}, "hidden_act 'mish'"),
        (
            {"intermediate_size": 8},
            r"has shape \[40, 24\], but its config\.json calls for \[8, 24\]",
        ),
        ({"vocab_size": 9}, "embeddings for only 9"),
        ({"lit_bert": {"format_version": 99}}, "format version 99"),
    ],
)
def test_a_config_that_we_would_get_wrong_is_refused(tmp_path, change, message):
    save(tmp_path)
    rewrite_config(tmp_path, **change)
    with pytest.raises(UserError, match=message):
        pretrain_from(tmp_path)


def test_a_missing_head_is_new_for_fit_and_an_error_otherwise(tmp_path):
    save(tmp_path, transformers.BertModel)
    assert pretrain_from(tmp_path)[0].mlm.bias.count_nonzero() == 0
    with pytest.raises(UserError, match="no trained mlm"):
        pretrain_from(tmp_path, "validate")


@pytest.mark.parametrize(
    ("labels", "kept"), [(["positive", "negative"], True), (["a", "b"], False)]
)
def test_a_classifier_is_kept_only_for_its_own_labels(tmp_path, labels, kept):
    oracle = save(
        tmp_path, transformers.BertForSequenceClassification, id2label=dict(enumerate(labels))
    )
    task = Classify(pretrained=tmp_path)
    task.prepare(ClassifyData(train=REVIEWS), "fit")
    assert torch.equal(task.head.classifier.weight, oracle.classifier.weight) == kept
    assert list(task.spec.labels) == (labels if kept else ["negative", "positive"])


def test_a_multi_label_head_is_not_taken_for_a_single_label_one(tmp_path):
    oracle = save(
        tmp_path,
        transformers.BertForSequenceClassification,
        problem_type="multi_label_classification",
        id2label={0: "negative", 1: "positive"},
    )
    task = Classify(pretrained=tmp_path)
    task.prepare(ClassifyData(train=REVIEWS), "fit")
    assert not torch.equal(task.head.classifier.weight, oracle.classifier.weight)


def test_mean_pooling_is_over_the_last_layer_with_special_tokens(tmp_path):
    oracle = save(tmp_path, transformers.BertModel)
    task = Classify(pretrained=tmp_path, pooling="mean").eval()
    task.prepare(ClassifyData(train=REVIEWS), "fit")
    inputs = transformers.BertTokenizer.from_pretrained(tmp_path)(
        TEXTS, padding=True, return_tensors="pt"
    )
    mask = inputs["attention_mask"][..., None]
    means = (oracle(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
    torch.testing.assert_close(task(batch_of(inputs)), task.head.classifier(means))


def test_our_classifier_opens_in_transformers(classify_run):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(classify_run / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(classify_run / "model")
    expected = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.softmax(-1)
    for record, probs in zip(load(classify_run).predict(TEXTS), expected.tolist(), strict=True):
        assert record["scores"] == pytest.approx(
            dict(zip(model.config.id2label.values(), probs, strict=True)), abs=1e-5
        )


def test_our_pretrained_model_fills_masks_as_transformers_does(pretrain_run):
    model = transformers.AutoModelForMaskedLM.from_pretrained(pretrain_run / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrain_run / "model")
    logits = model(**tokenizer("房间很[MASK]净", return_tensors="pt")).logits[0, 4]
    best = (
        logits.index_fill(0, torch.tensor(tokenizer.all_special_ids), -torch.inf).softmax(0).topk(5)
    )
    plain, record = load(pretrain_run).predict(["房间", "房间很[MASK]净"])
    words = tokenizer.convert_ids_to_tokens(best.indices.tolist())
    assert plain == {"text": "房间", "masks": []}
    assert record["text"] == f"房间很{words[0].removeprefix('##')}净"
    assert [each["token"] for each in record["masks"][0]] == words
    assert [each["score"] for each in record["masks"][0]] == pytest.approx(
        best.values.tolist(), rel=1e-4
    )
