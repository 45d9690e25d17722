"""Packing, fairness, overload, clients that leave, and stopping."""

import gc
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from lit_bert.serve.batcher import Job
from lit_bert.signals import STOP_SIGNALS
from tests.serve.servers import (
    HeldModel,
    ask,
    assert_same,
    make_server,
    reply_to,
    serving,
    wait_until,
)

ONE = {"inputs": ["好"]}


@pytest.fixture(scope="module")
def server(runs):
    options = ("--max_queue=5", "--data.batch_size=4", "--data.batch_tokens=40")
    with serving(runs / "classify", *options) as running:
        yield running


def test_a_batch_has_no_padding_and_keeps_to_its_tokens(server):
    with HeldModel(server) as model:
        connections = [model.queue({"inputs": ["好" * n]}) for n in (1, 5, 20, 12, 45)]
    assert {reply_to(each).status for each in connections} == {200}
    assert model.batch_sizes() == [1, 2, 1, 1]
    assert [len(rows.ids) for rows in model.batches] == [3, 7 + 22, 14, 47]


def test_a_small_request_does_not_wait_for_the_whole_of_a_large_one(server):
    texts = list("酒店很干净服务员也热情")
    with HeldModel(server) as model:
        large, small = model.queue({"inputs": texts}), model.queue({"inputs": ["好" * 9]})
    found = reply_to(large).json["predictions"] + reply_to(small).json["predictions"]
    assert model.batch_sizes() == [4, 4, 4]
    assert [rows.max_len for rows in model.batches] == [3, 11, 3]
    assert_same(found, server.gate.task.predict([*texts, "好" * 9]))


def test_a_full_queue_refuses_at_once_and_health_still_answers(server):
    with HeldModel(server) as model:
        connections = [model.queue(ONE) for _ in range(5)]
        refused = ask(server, ONE)
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert ask(server, None, "/health").json == {"status": "ok", "task": "classify"}
        assert "lit_bert_queue 5.0" in ask(server, None, "/metrics").text
    assert {reply_to(each).status for each in connections} == {200}
    assert model.batch_sizes() == [1, 4]
    assert ask(server, ONE).status == 200


def test_a_client_that_leaves_costs_nothing_more(server):
    with HeldModel(server) as model:
        begun, waiting, staying = map(model.queue, [{"inputs": ["好"] * 20}, ONE, ONE])
        begun.close()
        waiting.close()
        wait_until(lambda: model.queued == server.gate.accepted == 1)
    assert reply_to(staying).status == 200
    assert model.batch_sizes() == [4, 1]
    assert 'status="499"} 2.0' in ask(server, None, "/metrics").text


def test_nothing_is_kept_of_finished_requests(server):
    for number in range(20):
        ask(server, {"inputs": [str(number) if number % 2 else number]})
    gc.collect()
    assert sum(type(each) is Job for each in gc.get_objects()) <= 1  # The loop's last one.


def test_sigterm_finishes_what_was_accepted(runs):
    server = make_server(runs / "classify")

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    def clients():
        try:
            with HeldModel(server) as model:
                connections = [model.queue(ONE) for _ in range(3)]
                os.kill(os.getpid(), signal.SIGTERM)
                wait_until(is_closed)
            return [reply_to(each).status for each in connections]
        finally:
            server.stop()

    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    with ThreadPoolExecutor(1) as pool:
        statuses = pool.submit(clients)
        server.run()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    assert statuses.result() == [200] * 3
