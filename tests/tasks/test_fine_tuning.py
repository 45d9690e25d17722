"""Freezing, rates by layer, and stopping early."""

import pytest
import torch

from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData, SpanData, SpanQA, Tag, TagData
from tests.helpers import SAMPLES, SHAPE, metrics, trainer

REVIEWS = SAMPLES / "reviews_val.tsv"
TASKS = {
    "classify": (Classify, ClassifyData, REVIEWS),
    "tag": (Tag, TagData, SAMPLES / "entities_val.txt"),
    "span": (SpanQA, SpanData, SAMPLES / "questions_val.jsonl"),
}
DEBERTA = {"position_scores": "disentangled", "convolution": 3}


def prepared(name="classify", shape=None, **options):
    task, data, file = TASKS[name]
    task, data = task(architecture=SHAPE | (shape or {}), **options), data(train=file, val=file)
    task.prepare(data, "fit")
    return task, data


def peak_rates(task, *parts):
    schedule = task.trainer.lr_scheduler_configs[0].scheduler
    groups = zip(schedule.optimizer.param_groups, schedule.base_lrs, strict=True)
    rate = {parameter: peak for group, peak in groups for parameter in group["params"]}
    return [{rate[parameter] for parameter in part.parameters()} for part in parts]


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize(
    ("freeze", "frozen"), [(1, ("encoder.embeddings", "encoder.blocks.0")), ("all", ("encoder",))]
)
def test_what_is_frozen_stays_and_the_rest_learns(tmp_path, name, freeze, frozen):
    task, data = prepared(name, freeze=freeze, layers="mix")
    before = {key: value.clone() for key, value in task.state_dict().items()}
    trainer(tmp_path, max_steps=2).fit(task, data)
    still = {key for key, value in task.state_dict().items() if torch.equal(value, before[key])}
    assert still == {key for key in before if key.startswith(frozen)}
    assert [block.training for block in task.train().encoder.blocks] == [False, freeze == 1]


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"block_order": "pre"},
        {"block_order": "pre", "layer_groups": 1},
        {"block_order": "pre", "first_norm": False, "head_transform": True},
        DEBERTA,
    ],
    ids=str,
)
@pytest.mark.parametrize("layers", [0, 1, [0, -1], "mix"], ids=str)
def test_all_that_is_trainable_gets_a_gradient(monkeypatch, shape, layers):
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")  # A kernel would give zeros to the unused.
    task, data = prepared("tag", shape, layers=layers)
    for parameter in task.parameters():
        parameter.wanted = parameter.requires_grad
        parameter.requires_grad_()
    batch = next(iter(data.train_dataloader()))
    task.losses(task(batch), batch)["loss"].total.backward()
    for name, parameter in task.named_parameters():
        assert (parameter.grad is not None) == parameter.wanted, name


def test_debertas_table_and_convolution_count_as_the_lowest_layers(tmp_path):
    encoder = prepared(shape=DEBERTA, freeze=1)[0].encoder
    trained = [x for x in encoder.parameters() if x.requires_grad]
    assert trained == list(encoder.blocks[1].parameters())

    task, data = prepared(shape=DEBERTA, lr=0.004, layer_decay=0.5)
    trainer(tmp_path, max_steps=1).fit(task, data)
    assert peak_rates(task, task.encoder.distances, task.encoder.convolution) == [{0.001}, {0.002}]


def test_shared_layers_cannot_be_frozen_in_part():
    with pytest.raises(UserError, match="splits layers that share weights"):
        prepared(shape={"layer_groups": 1}, freeze=1)


def test_rates_fall_by_layer_and_may_change_on_resuming(tmp_path):
    def rates(lr, steps, checkpoint=None):
        task, data = prepared(lr=lr, head_lr=0.003, layer_decay=0.5, warmup=0)
        trainer(tmp_path, max_steps=steps).fit(task, data, ckpt_path=checkpoint)
        return peak_rates(task, task.encoder.embeddings, *task.encoder.blocks, task.head.classifier)

    assert rates(0.004, 1) == [{0.001}, {0.002}, {0.004}, {0.003}]
    assert rates(0.008, 2, tmp_path / "checkpoints/last.ckpt") == [
        {0.002},
        {0.004},
        {0.008},
        {0.003},
    ]


def test_patience(tmp_path):
    trainer(tmp_path, max_epochs=9).fit(*prepared(lr=0.0, patience=2))
    assert metrics(tmp_path)["train/steps"] == 3 * 4
    again = trainer(tmp_path, max_epochs=9)
    again.fit(*prepared(lr=0.0, patience=2), ckpt_path=tmp_path / "checkpoints/last.ckpt")
    assert again.global_step == 3 * 4
