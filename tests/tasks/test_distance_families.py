"""What MPNet and DeBERTa need beyond the tests that other types share."""

import json
import logging

import pytest
import torch
import transformers
from safetensors.torch import load_file

from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.transformer import Transformer
from lit_bert.storage import FORMAT_VERSION
from lit_bert.tasks import LM, Classify, Embed, LMData, Pretrain, PretrainData, Seq2Seq, Seq2SeqData
from lit_bert.training.loading import prepare_model
from tests.helpers import SAMPLES, SHAPE, pack, trainer
from tests.tasks.oracles import TEXTS, save
from tests.tasks.test_families import CORPUS, MASKED_LM, assert_same_gradients, stored_gradients
from tests.tasks.test_rotary_families import INPUTS

AS_PUBLISHED = {"position_buckets": 256, "max_relative_positions": -1}


def opened(task):
    task.predict([])
    return task.eval()


@pytest.mark.parametrize(
    ("name", "options", "length"),
    [
        ("mpnet", {}, 200),
        ("erlangshen", AS_PUBLISHED, 530),  # It has 512 positions, but no table of them.
        ("erlangshen", AS_PUBLISHED, 150),
        ("erlangshen", {"legacy": False}, 20),
        ("erlangshen", {"relative_attention": False, "pos_att_type": None, "norm_rel_ebd": ""}, 20),
    ],
    ids=str,
)
def test_outputs_and_gradients_in_and_out(tmp_path, name, options, length):
    """The two short rows show that the convolution stays within a row."""
    oracle = save(tmp_path / "in", name, MASKED_LM, **options)
    real = torch.arange(length) < torch.tensor([[1], [length], [2]])
    inputs = {
        "input_ids": torch.randint(5, oracle.config.vocab_size, real.shape),
        "attention_mask": real.long(),
    }
    task = opened(Pretrain(pretrained=tmp_path / "in"))
    logits = task.token_logits(task.encoder(pack(inputs)))
    task.save_folder(tmp_path / "out")
    for model in (MASKED_LM.from_pretrained(tmp_path / "out"), oracle):
        expected = model(**inputs).logits[real]
        torch.testing.assert_close(logits, expected, rtol=1e-5, atol=1e-5)
    (logits.square().mean() + expected.square().mean()).backward()
    assert_same_gradients(task, tmp_path / "in", stored_gradients(oracle, tmp_path / "grads").get)


def test_the_original_files_of_deberta_v3(tmp_path, caplog):
    """They hold the tensors of its pretraining too, and their config names no class."""
    oracle = save(tmp_path, "deberta-v3", MASKED_LM, legacy=False, **AS_PUBLISHED)
    unused = {
        "deberta.embeddings.position_embeddings.weight": torch.randn(512, 24),
        "deberta.embeddings.word_embeddings._weight": torch.randn(oracle.config.vocab_size, 24),
        "mask_predictions.classifier.weight": torch.randn(1, 24),
    }
    torch.save(load_file(tmp_path / "model.safetensors") | unused, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    config = json.loads((tmp_path / "config.json").read_bytes())
    later = ("architectures", "legacy", "pooler_", "pad_", "tie_")
    config = {key: value for key, value in config.items() if not key.startswith(later)}
    (tmp_path / "config.json").write_text(json.dumps(config | {"pos_att_type": "p2c|c2p"}))

    with caplog.at_level(logging.WARNING, "lit_bert"):
        hidden = opened(Embed(pretrained=tmp_path)).encoder(pack(INPUTS))
    assert not caplog.records
    torch.testing.assert_close(hidden, oracle.deberta(**INPUTS)[0][0], rtol=1e-5, atol=1e-5)
    with pytest.raises(UserError, match=r"has no trained mlm.*lm_predictions.*legacy"):
        Pretrain(pretrained=tmp_path).predict([])  # Nor does transformers read that head.
    with caplog.at_level(logging.WARNING, "lit_bert"):
        prepare_model(Pretrain(pretrained=tmp_path), PretrainData(train=CORPUS), training=True)
    assert f"head of {tmp_path} starts anew, as its lm_predictions" in caplog.text


@pytest.mark.parametrize(
    ("name", "options", "rates"),
    [
        ("mpnet", {"hidden_dropout_prob": 0.2}, (0.2, 0.2)),
        ("deberta-v3", {}, (0, 0.1)),
        ("deberta-v3", {"pooler_dropout": 0.3, "cls_dropout": 0.4}, (0.3, 0.4)),
    ],
    ids=str,
)
def test_the_classifiers_dropouts(tmp_path, monkeypatch, name, options, rates):
    save(tmp_path / "in", name, transformers.AutoModelForSequenceClassification, **options)
    opened(Classify(pretrained=tmp_path / "in")).save_folder(tmp_path / "out")
    head, used = opened(Classify(pretrained=tmp_path / "out")).head.train(), []
    monkeypatch.setattr("torch.nn.functional.dropout", lambda x, p, on: used.append(p * on) or x)
    head(torch.zeros(1, 24))
    assert tuple(used) == rates


def test_a_short_row_projects_only_the_buckets_that_it_reaches():
    """A hook makes the layer give its whole output, which must change nothing."""
    buckets = {"position_scores": "disentangled", "position_buckets": 256, "max_distance": 512}
    model, rows, seen = Transformer(Architecture(**SHAPE, **buckets), 30).eval(), pack(INPUTS), []
    expected = model(rows)
    model.blocks[0].qkv.register_forward_hook(lambda layer, _, out: seen.append(out.shape))
    torch.testing.assert_close(model(rows), expected)
    assert seen == [(20, 96), (39, 96)]


def test_a_model_with_a_convolution_does_not_generate(tmp_path):
    save(tmp_path, "erlangshen", MASKED_LM)
    with pytest.raises(UserError, match=r"convolution.* cannot read from left to right"):
        LM(pretrained=tmp_path).prepare(LMData(train=CORPUS), "fit")
    data = Seq2SeqData(train=SAMPLES / "titles_val.tsv")
    with pytest.raises(UserError, match=r"convolution.* cannot generate text"):
        trainer(tmp_path / "run", max_steps=1).fit(Seq2Seq(pretrained=tmp_path), data)


@pytest.mark.parametrize("name", ["mpnet", "deberta-v3"])
def test_a_left_to_right_model_is_saved_so_that_earlier_releases_refuse_it(tmp_path, name):
    """They know our own type, and would open it without its scores by distance."""
    save(tmp_path / "in", name, MASKED_LM)
    task = LM(pretrained=tmp_path / "in", generation={"max_new_tokens": 4})
    task.prepare(LMData(train=CORPUS), "fit")
    task.eval().save_folder(tmp_path / "out")
    config = json.loads((tmp_path / "out/config.json").read_bytes())
    assert config["model_type"] == "lit_bert"
    assert config["lit_bert"]["format_version"] > FORMAT_VERSION
    uncached = LM(pretrained=tmp_path / "out", generation={"max_new_tokens": 4, "cache": False})
    assert uncached.predict(TEXTS) == task.predict(TEXTS)
