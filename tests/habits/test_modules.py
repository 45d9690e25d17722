"""The modules work alone, outside a Trainer, as PyTorch's do."""

import pytest
import torch
from torch import nn

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import (
    Classify,
    ClassifyData,
    Embed,
    EmbedData,
    LMData,
    PretrainData,
    RerankData,
    SegmentData,
    Seq2SeqData,
    SpanData,
    TagData,
)
from tests.habits.runs import TEXTS, TRAIN, VAL
from tests.helpers import ARCHITECTURE, SAMPLES


@pytest.mark.parametrize(
    ("data_class", "file"),
    [
        (ClassifyData, "reviews_val.tsv"),
        (TagData, "entities_val.txt"),
        (SegmentData, "words_val.txt"),
        (SpanData, "questions_val.jsonl"),
        (Seq2SeqData, "titles_val.tsv"),
        (EmbedData, "faq_val.csv"),
        (RerankData, "pairs_val.tsv"),
        (PretrainData, "corpus_val.txt"),
        (LMData, "corpus_val.txt"),
    ],
)
def test_a_datamodule_works_alone(data_class, file):
    data = data_class(train=SAMPLES / file, val=SAMPLES / file, batch_size=4)
    data.setup("fit")
    for loader in (data.train_dataloader(), data.val_dataloader()):
        indices = [index for batch in loader for index in batch.indices]
        assert sorted(indices) == list(range(len(loader.rows))) != []
    assert next(iter(loader)).packed.ids.max() < data.spec.vocab_size


@pytest.mark.parametrize(
    ("task_class", "train", "val"),
    [(Classify, TRAIN, VAL), (Embed, SAMPLES / "faq_val.csv", SAMPLES / "faq_test.csv")],
)
def test_a_plain_loop_trains_a_task(task_class, train, val):
    task, data = task_class(architecture=ARCHITECTURE), task_class.data_class(train=train, val=val)
    task.prepare(data)
    optimizer, losses = torch.optim.Adam(task.parameters(), 3e-3), []
    for epoch in range(12):
        data.set_epoch(epoch)
        losses.append(0.0)
        for batch in data.train_dataloader():
            loss = task.losses(task(batch), batch)["loss"].total
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses[-1] += loss.item()
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("task_class", [Classify, Embed])
@pytest.mark.parametrize("cast", [lambda x: x.to(torch.bfloat16), lambda x: x.bfloat16()])
def test_a_cast_takes_effect_on_a_pretrained_task(classify_run, task_class, cast):
    task = cast(task_class(pretrained=classify_run))
    assert len(task.predict(TEXTS)) == 2
    assert {parameter.dtype for parameter in task.parameters()} == {torch.bfloat16}


def test_a_move_takes_effect_on_a_pretrained_task(classify_run):
    task = Classify(pretrained=classify_run).to("meta")
    task.prepare(ClassifyData(train=TRAIN))
    assert {parameter.device.type for parameter in task.parameters()} == {"meta"}


def test_hooks_see_every_linear_layer_and_its_whole_output(classify_run):
    task, seen = load(classify_run), []
    before = task.predict(TEXTS)

    def check(layer, inputs, output):
        torch.testing.assert_close(output, inputs[0] @ layer.weight.T + layer.bias)
        seen.append(layer)

    layers = [layer for layer in task.modules() if isinstance(layer, nn.Linear)]
    for layer in layers:
        layer.register_forward_hook(check)
    for hooked, plain in zip(task.predict(TEXTS), before, strict=True):
        assert hooked["scores"] == pytest.approx(plain["scores"], abs=1e-5)
    assert seen == layers
    assert len(layers) == 4 * ARCHITECTURE.layers + 2


def test_a_linear_layer_can_be_replaced(classify_run):
    task = load(classify_run)
    before = task.predict(TEXTS)
    for block in task.encoder.blocks:
        for name in ("qkv", "attention_out", "ffn_in", "ffn_out"):
            setattr(block, name, nn.Sequential(getattr(block, name)))
    for wrapped, plain in zip(task.predict(TEXTS), before, strict=True):
        assert wrapped["scores"] == pytest.approx(plain["scores"], abs=1e-5)


def test_freezing_a_task_with_no_layers_is_refused(classify_run):
    with pytest.raises(UserError, match="no layers to freeze yet"):
        Classify(pretrained=classify_run).freeze()
    task = load(classify_run)
    task.freeze()
    assert {parameter.requires_grad for parameter in task.parameters()} == {False}
