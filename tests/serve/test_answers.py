"""Requests that share a batch get the answers of `predict`, in every task."""

from functools import partial

import pytest

from lit_bert import load
from lit_bert.tasks import Embed
from tests.helpers import SAMPLES, SMALL, lit_bert
from tests.released.cases import PROJECTS, RUNS, TEXTS
from tests.serve.servers import HeldModel, ask, assert_same, reply_to, serving

STORED = ("pretrain", "lm", "regression", "tag_crf", "segment", "span", "seq2seq", *PROJECTS)


def check_shared_batch(server, inputs, predict):
    requests = [inputs[:1], inputs, *([each] for each in inputs)]
    with HeldModel(server) as model:
        connections = [model.queue({"inputs": each}) for each in requests]
    replies = list(map(reply_to, connections))
    assert server.gate.metrics.registry.get_sample_value("lit_bert_batch_inputs_count") == 2
    for reply, request in zip(replies, requests, strict=True):
        assert_same(reply.json, {"predictions": predict(request)})


@pytest.mark.usefixtures("in_archive")
@pytest.mark.parametrize("name", STORED)
def test_each_task(runs, name):
    with serving(runs / name) as server:
        check_shared_batch(server, RUNS[name].inputs, load(runs / name).predict)
        for inputs in ([None], [[[1], [2], [3]]], [{"a": {"b": []}}], [TEXTS, 1.5], [""]):
            assert ask(server, {"inputs": inputs}).status == 422, inputs
        assert ask(server, {"inputs": []}).json == {"predictions": []}


@pytest.mark.parametrize(
    ("configs", "data"),
    [(["task/tag", "head/pointer"], "nested_val.jsonl"), (["task/relate"], "relations_val.jsonl")],
)
def test_the_pointers(tmp_path, configs, data):
    options = [*(f"--config={name}" for name in configs), *SMALL, "--data.train", SAMPLES / data]
    lit_bert("fit", *options, "--trainer.max_steps=1", "--trainer.default_root_dir", tmp_path)
    with serving(tmp_path) as server:
        check_shared_batch(server, TEXTS, load(tmp_path).predict)


@pytest.mark.parametrize("task", ["classify", "embed"])
def test_int8(classify_run, task):
    def predict(inputs, **options):
        if task == "embed":
            return Embed(pretrained=classify_run, **options).predict(inputs)
        return load(classify_run, **options).predict(inputs)

    with serving(classify_run, "--task", task, "--model.quantize", "int8") as server:
        check_shared_batch(server, TEXTS, partial(predict, quantize="int8"))
        found = ask(server, {"inputs": TEXTS}).json["predictions"]
    with pytest.raises(AssertionError):  # Otherwise fp32 would have passed too.
        assert_same(found, predict(TEXTS))


def test_sampled_text_does_not_depend_on_the_other_requests(runs):
    """The typed option also leaves the rest of its group as the model has it."""
    task = load(runs / "lm", generation={"max_new_tokens": 6, "temperature": 1.5})
    assert len({record["text"] for record in task.predict(TEXTS[:1] * 3)}) == 3
    checkpoint = runs / "lm/checkpoints/best.ckpt"
    with serving(checkpoint, "--model.generation.temperature", 1.5) as server:
        check_shared_batch(server, TEXTS[:1] * 3, task.predict)


def test_each_request_has_its_own_columns_and_options(runs):
    long_text = "".join(TEXTS) * 3
    requests = [
        {"inputs": TEXTS},
        {"inputs": [{"id": 7, "text": TEXTS[0]}], "keep_columns": "id"},
        {"inputs": [{"review": TEXTS[1]}]},
        {"inputs": [long_text], "max_length": 12},
        {"inputs": [long_text]},
    ]
    task, options = load(runs / "classify"), {"max_length": 20, "long_texts": "windows"}
    with serving(
        runs / "classify", "--data.max_length=20", "--data.long_texts", "windows"
    ) as server:
        with HeldModel(server) as model:
            connections = list(map(model.queue, requests))
        for connection, request in zip(connections, requests, strict=True):
            wanted = task.predict(**options | request)
            assert_same(reply_to(connection).json["predictions"], wanted)
