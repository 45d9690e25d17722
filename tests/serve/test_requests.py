"""A bad request is refused with its cause, and leaves no trace in other answers or in the log."""

import pytest

from tests.released.cases import TEXTS
from tests.serve.servers import HeldModel, ask, assert_same, reply_to, serving, start_request

LIMITS = ("--max_body_bytes=9000", "--max_inputs=4", "--max_characters=2000", "--max_tokens=200")


@pytest.fixture(scope="module")
def server(runs):
    with serving(runs / "classify", *LIMITS, "--upload_seconds=1") as running:
        yield running


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b"", 400, "Invalid JSON"),
        (b'{"inputs": ["a"', 400, "Invalid JSON"),
        ('{"inputs": ["好"]}'.encode("gbk"), 400, "invalid unicode"),
        (b'{"inputs": ["a\\ud83d"]}', 400, "lone surrogate"),
        (b'{"inputs": ["\\ude00a"]}', 400, "lone surrogate"),
        (b'{"inputs": ' + b"[" * 4000 + b"]" * 4000 + b"}", 400, "recursion limit"),
        (["a"], 422, "the body: Input should be an object"),
        ({}, 422, "inputs: Field required"),
        ({"inputs": "a"}, 422, "inputs: Input should be a valid array"),
        ({"inputs": ["a"], "tokenizer": "."}, 422, "tokenizer: Extra inputs are not permitted"),
        ({"inputs": ["a"], "prompt": "query"}, 422, "prompt is for embedders"),
        ({"inputs": ["a"], "max_length": 49}, 422, "the model takes only 48 tokens"),
        ({"inputs": ["a", 1]}, 422, "must be a text or a pair of texts, not 1"),
        ({"inputs": [["a" * 1900, "b"]]}, 422, "the model takes one text, not 2"),
        ({"inputs": ["a", ""]}, 422, "input 1 has no text"),
        ({"inputs": [{"text": "a"}, {"txet": "b"}]}, 422, "text"),
        ({"inputs": ["a"] * 5}, 413, "5 inputs, and the limit is 4 (--max_inputs)"),
        ({"inputs": [{"text": "a" * 2001}]}, 413, "2,001 characters"),
        ({"inputs": ["a" * 9000]}, 413, "--max_body_bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_its_cause(server, content, status, cause):
    reply = ask(server, content)
    assert (reply.status, cause in reply.json["error"]) == (status, True), reply.text
    assert len(reply.json["error"]) < 700


def test_a_body_is_refused_before_its_end(server):
    stated = start_request(server, b"Content-Length: 9001\r\n\r\n")
    chunk = b"1000\r\n" + b" " * 0x1000 + b"\r\n"
    chunked = start_request(server, b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 3)
    stalled = start_request(server, b"Content-Length: 9\r\n\r\n{")
    assert [reply_to(each).status for each in (stated, chunked, stalled)] == [413, 413, 408]
    whole = b'Transfer-Encoding: chunked\r\n\r\na\r\n{"inputs":\r\n6\r\n["a"]}\r\n0\r\n\r\n'
    assert reply_to(start_request(server, whole)).json == ask(server, {"inputs": ["a"]}).json


def test_windows_count_against_the_limit_on_tokens(runs):
    with serving(runs / "tag_crf", *LIMITS) as server:
        assert ask(server, {"inputs": ["好" * 100] * 4}).status == 200
        reply = ask(server, {"inputs": ["好", "好" * 190]})
    assert reply.status == 413
    assert "input 1 needs" in reply.json["error"] and "--max_tokens" in reply.json["error"]


def test_a_route_for_another_kind_of_model_says_so(server):
    assert "--task embed" in ask(server, {"input": "a"}, "/v1/embeddings").json["error"]["message"]
    assert ask(server, {"query": "a", "texts": ["b"]}, "/rerank").status == 424


def test_a_failure_in_a_batch_harms_only_its_own_request(server, monkeypatch, messages):
    task = server.gate.task
    wanted, decode = task.predict(TEXTS), task.decode

    def fragile(outputs, example, row):
        if example.texts[0].startswith("private"):
            raise KeyError(example.texts[0])
        return decode(outputs, example, row)

    monkeypatch.setattr(task, "decode", fragile)
    requests = [TEXTS[:1], TEXTS[1:2], ["private words"], [3], TEXTS[2:]]
    with HeldModel(server) as model:
        connections = [model.queue({"inputs": each}) for each in requests]
    first, second, failed, refused, third = map(reply_to, connections)
    assert model.batch_sizes() == [1, 3, 1, 1, 1]
    assert (failed.status, refused.status) == (500, 422)
    assert "KeyError" in failed.json["error"]
    assert_same([each.json["predictions"][0] for each in (first, second, third)], wanted)
    assert "KeyError" in messages.text and "fragile" in messages.text
    assert "private words" not in messages.text


def test_warnings_go_to_the_client_and_not_to_the_log(server, messages):
    assert "X-Warning" not in ask(server, {"inputs": [{"私人\n": "a"}]}).headers
    reply = ask(server, {"inputs": ["好" * 100, "a"]})
    assert "1 inputs were truncated" in reply.headers["X-Warning"]
    assert messages.text == ""


def test_metrics_count_requests_and_gain_no_labels_from_them(server):
    def samples():
        lines = ask(server, None, "/metrics").text.splitlines()
        return {k: float(v) for k, v in (x.rsplit(" ", 1) for x in lines if x[0] != "#")}

    ask(server, {"inputs": ["好"]})
    before = samples()
    ask(server, {"inputs": ["好", "好" * 100]}, "/predict?new=1")
    assert ask(server, {}, "/new").status == 404
    after = samples()
    assert after.keys() == before.keys()
    for name, change in {
        'lit_bert_requests_total{route="/predict",status="200"}': 1,
        "lit_bert_batch_inputs_sum": 2,
        "lit_bert_tokens_total": 3 + 48,
        "lit_bert_truncated_inputs_total": 1,
    }.items():
        assert after[name] - before[name] == change
    assert "swagger" in ask(server, None, "/docs").text
