"""`--model.keep_layers`, and that layers which no head reads are not saved."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData, Embed, Tag
from tests.distillation.models import (
    ENTITIES,
    TEACHER,
    batch_for,
    fit,
    reviews,
    untrained,
    without_labels,
)
from tests.helpers import trainer

VAL = reviews("val")
TEXTS = [record["text"] for record in VAL[:4]]
GPT2 = replace(TEACHER, block_order="pre", causal=True, embedding_norm=False, lm_transform=False)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("whole") / "model", Embed, VAL)


def test_a_cut_classifier_opens_in_transformers_and_takes_its_options_again(tmp_path, whole):
    options = {"layers": -3, "freeze": 3}
    fit(Classify(pretrained=whole, **options), tmp_path, train=VAL)
    theirs = transformers.BertForSequenceClassification.from_pretrained(tmp_path / "model")
    assert len(theirs.bert.encoder.layer) == 2
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    logits = theirs(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits
    found = load(tmp_path).predict(TEXTS)
    expected = [list(record["scores"].values()) for record in found]
    np.testing.assert_allclose(logits.softmax(1).detach(), expected, atol=1e-5)

    assert Classify(pretrained=tmp_path, **options).predict(TEXTS) == found
    last = tmp_path / "checkpoints/last.ckpt"
    fit(Classify(pretrained=whole, **options), tmp_path, 2, last, train=VAL)
    with pytest.raises(UserError, match="layers cannot change"):
        load(last, layers=-2)


def test_a_run_that_kept_its_unread_layers_opens_whole(tmp_path, whole):
    """Earlier releases wrote such runs. Their classifier has no pooler."""
    trained = fit(Classify(pretrained=whole, layers=-3, unread_layers="keep"), tmp_path, train=VAL)
    last = tmp_path / "checkpoints/last.ckpt"
    further, resumed = Classify(pretrained=tmp_path), Classify(pretrained=whole, layers=-3, lr=0)
    further.prepare(ClassifyData(train=VAL))
    fit(resumed, None, 2, last, train=VAL)
    for task in (load(tmp_path), load(last), further, resumed):
        assert len(task.encoder.blocks) == 4 and task.head.pooler is None
        assert task.predict(TEXTS) == trained.predict(TEXTS)
    trainer(tmp_path).test(Classify(layers=-3), ClassifyData(test=VAL), last, verbose=False)
    assert not (tmp_path / "model_metrics.json").exists()


@pytest.mark.parametrize(
    ("shape", "depth"),
    [(TEACHER, 2), (replace(TEACHER, layer_groups=1), 2), (GPT2, 4)],
    ids=["bert", "albert", "gpt2"],
)
def test_an_embedder_is_cut_where_its_vectors_stay_the_same(tmp_path, shape, depth):
    source = load(untrained(tmp_path / "whole", Embed, VAL, shape))
    task = Embed(pretrained=tmp_path / "whole", layers=[1, -3], pooling="mean")
    found = task.predict(TEXTS[:1])[0]["vector"]
    task.save_folder(tmp_path / "cut")
    states = list(source.encoder.hidden_states(batch_for(source, without_labels(VAL[:1])).packed))
    np.testing.assert_allclose(found, torch.cat(states[1:3], 1).mean(0).detach(), atol=1e-5)
    assert load(tmp_path / "cut").spec.architecture.layers == depth
    np.testing.assert_array_equal(load(tmp_path / "cut").predict(TEXTS[:1])[0]["vector"], found)


@pytest.mark.parametrize("shape", [TEACHER, GPT2], ids=["bert", "gpt2"])
def test_the_kept_layers_compute_what_they_do_in_transformers(tmp_path, shape):
    shape = replace(shape, segments=0, model_type="gpt2") if shape.causal else shape
    untrained(tmp_path, Embed, VAL, shape)
    theirs = transformers.AutoModel.from_pretrained(tmp_path)
    owner, name = (theirs, "h") if shape.causal else (theirs.encoder, "layer")
    setattr(owner, name, getattr(owner, name)[1::2])
    task = Embed(pretrained=tmp_path, keep_layers=[2, 4])
    rows = batch_for(task, without_labels(VAL[:1])).packed
    expected = theirs(rows.ids[None], use_cache=False).last_hidden_state[0]
    torch.testing.assert_close(task.encoder(rows), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("kind", "train"), [(Classify, VAL), (Tag, ENTITIES)])
def test_a_cut_model_can_lose_more_layers_and_keeps_its_head(tmp_path, kind, train):
    cut = load(untrained(tmp_path / "cut", kind, train, layers=3))
    smaller = kind(pretrained=tmp_path / "cut", keep_layers=2)
    smaller.prepare(kind.data_class(train=train))
    assert smaller.features.layers == [2]
    torch.testing.assert_close(smaller.head.state_dict(), cut.head.state_dict())


def test_a_count_keeps_layers_at_even_steps_and_mistakes_are_refused(whole, messages):
    Embed(pretrained=whole, keep_layers=2).predict(TEXTS)
    assert "Keeping the layers [1, 4] of 4" in messages.text
    for choice in (0, 5, [], [0, 1], [2, 2], [3, 1], [5]):
        with pytest.raises(UserError, match="a count or a rising list of numbers from 1 to 4"):
            Embed(pretrained=whole, keep_layers=choice).predict(TEXTS)
    with pytest.raises(UserError, match="keep_layers needs a"):
        Classify(keep_layers=2).prepare(ClassifyData(train=VAL))
