"""A server on loopback in this process, and a way to hold its model still."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPResponse

from lit_bert.cli.commands.serve import open_server
from tests.helpers import ON_CPU

PATIENCE = 60  # In seconds. Only a failing test waits this long.


def make_server(model, *options):
    return open_server([str(model), *ON_CPU, "--port=0", *map(str, options)])


@contextmanager
def serving(model, *options):
    server = make_server(model, *options)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(server.run)
        try:
            yield server
        finally:
            server.stop()
        running.result(PATIENCE)


def send(server, content, path="/predict", **headers):
    """Sends a request, and does not wait for its reply. Without content it is a GET."""
    connection = HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    body = content if isinstance(content, bytes | None) else json.dumps(content).encode()
    connection.request("GET" if content is None else "POST", path, body, headers)
    return connection


def reply_to(connection):
    """The response, with its body as `text`, and as `json` if it is that."""
    if isinstance(connection, socket.socket):
        (response := HTTPResponse(connection)).begin()
    else:
        response = connection.getresponse()
    response.text = response.read().decode()
    if response.headers["content-type"] == "application/json":
        response.json = json.loads(response.text)
    connection.close()
    return response


def ask(server, content, path="/predict", **headers):
    return reply_to(send(server, content, path, **headers))


def start_request(server, rest):
    """Sends the start of a POST, whose headers `rest` finishes."""
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\n" + rest)
    return connection


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class HeldModel:
    """The model waits in its first batch until the block ends, so that requests queue in order."""

    def __init__(self, server):
        self.server, self.task = server, server.gate.task
        self.batches = []
        self.is_free = threading.Event()

    def __enter__(self):
        def wait(_encoder, arguments):
            self.batches.append(arguments[0])
            self.is_free.wait(PATIENCE)

        self.hook = self.task.encoder.register_forward_pre_hook(wait)
        return self

    def __exit__(self, *_):
        self.is_free.set()

    @property
    def queued(self):
        return len(self.server.gate.batcher._jobs)

    def queue(self, content, path="/predict"):
        before = self.queued
        connection = send(self.server, content, path)
        wait_until(lambda: self.queued > before and self.batches)
        return connection

    def batch_sizes(self):
        self.hook.remove()
        return [len(rows.cu_seqlens) - 1 for rows in self.batches]


def assert_same(found, wanted):
    """A JSON value equals a Python one, apart from the rounding that a batch may change."""
    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    if isinstance(wanted, dict):
        assert list(found) == list(wanted)
        assert_same(list(found.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        assert abs(found - wanted) < 1e-5 if isinstance(wanted, float) else found == wanted
