"""A published cross-encoder gives the scores of sentence-transformers, also after training."""

import numpy as np
import pytest
import torch
import transformers

from lit_bert import load
from lit_bert.cli.commands.export_source import open_source
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, Rerank, RerankData
from tests.export.exports import export, results_of_card
from tests.faults.foreign import update_json
from tests.helpers import SAMPLES, metrics, trainer
from tests.tasks.oracles import TEXTS, rewrite_config, save

LONG = " ".join(TEXTS) * 6
PAIRS = [(TEXTS[0], TEXTS[1]), ("a", ""), (" A ", LONG), (LONG, "b"), (LONG * 2, LONG)]
PAIRS.append((LONG, LONG * 2))
IDENTITY, TANH = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Tanh"
OLD_KEY = "sbert_ce_default_activation_function"


def peer(folder, **options):
    from sentence_transformers import CrossEncoder  # It takes seconds to import.

    return CrossEncoder(str(folder), device="cpu", **options)


def published(folder, family="bert", labels=1, **config):
    classifier = transformers.AutoModelForSequenceClassification
    save(folder, family, classifier, num_labels=labels, num_hidden_layers=1)
    update_json(folder / "tokenizer_config.json", model_max_length=24)
    rewrite_config(folder, **config)
    return folder


def scores(task):
    return [record["score"] for record in task.predict(PAIRS)]


def assert_same_scores(task, folder):
    np.testing.assert_allclose(scores(task), peer(folder).predict(PAIRS), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("bert", {}),
        ("bert", {OLD_KEY: IDENTITY}),
        ("electra", {OLD_KEY: IDENTITY, "sentence_transformers": {"activation_fn": TANH}}),
    ],
)
def test_the_activation_in_config_json(tmp_path, family, config):
    assert_same_scores(Rerank(pretrained=published(tmp_path, family, **config)), tmp_path)


def test_the_newest_folder_keeps_its_scores_through_training_and_export(tmp_path):
    old, new, run = published(tmp_path / "old"), tmp_path / "new", tmp_path / "run"
    peer(old, activation_fn=torch.nn.Identity()).save(str(new), create_model_card=False)
    update_json(new / "sentence_bert_config.json", max_seq_length=17)
    assert_same_scores(start := Rerank(pretrained=new), new)
    logits = [record["label"] for record in Classify(pretrained=new).predict(PAIRS, max_length=17)]
    assert logits == pytest.approx(scores(start))

    def data():
        return RerankData(train=SAMPLES / "pairs_train.tsv", val=SAMPLES / "pairs_val.tsv")

    [before] = trainer(tmp_path, enable_checkpointing=False).validate(start, data(), verbose=False)
    trainer(run, max_steps=2).fit(Rerank(pretrained=new, lr=1e-3), data())
    assert metrics(run)["start/loss"] == pytest.approx(before["val/loss"])
    assert load(run).spec.max_length == 17 and scores(load(run)) != scores(start)
    assert_same_scores(load(run), run / "model")

    export(run)
    assert "was not lit_bert's" not in (run / "export/README.md").read_text("utf-8")
    results = results_of_card(run / "export")
    [wanted] = results.pop("lit_bert")
    assert results.pop("sentence-transformers")[0] == pytest.approx(wanted["score"], abs=1e-5)
    assert results == dict.fromkeys(("transformers", "ONNX Runtime"), pytest.approx(wanted, 1e-4))


def test_export_says_when_it_may_take_a_reranker_for_a_classifier(tmp_path, messages):
    folder = str(published(tmp_path))
    assert open_source(folder, "rerank").task.name == "rerank"
    assert "--task rerank" not in messages.text
    assert open_source(folder).task.name == "classify"
    assert "add --task rerank" in messages.text


def test_what_would_give_other_scores_is_refused(tmp_path):
    with pytest.raises(UserError, match="does not give a pair one score"):
        scores(Rerank(pretrained=published(tmp_path / "two", labels=2)))

    folder = published(tmp_path / "own", **{OLD_KEY: "their.Sigmoid"})
    with pytest.raises(UserError, match=r"their\.Sigmoid.*--model\.activation"):
        scores(Rerank(pretrained=folder))
    logits, sigmoids = (Rerank(pretrained=folder, activation=x) for x in ("identity", "sigmoid"))
    assert scores(sigmoids) == pytest.approx(torch.tensor(scores(logits)).sigmoid().tolist())

    prompted = peer(folder, prompts={"query": "find: "}, default_prompt_name="query")
    prompted.save(str(tmp_path / "prompted"), create_model_card=False)
    with pytest.raises(UserError, match="default_prompt_name"):
        scores(Rerank(pretrained=tmp_path / "prompted"))
