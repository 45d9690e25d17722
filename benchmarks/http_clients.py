"""Many HTTP clients on one thread. They share the cores with the server, so they do very little."""

import json
import re
import selectors
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_TIMEOUT = 120


class Reply(NamedTuple):
    number: int
    status: int
    body: bytes


@dataclass
class _Client:
    connection: socket.socket
    number: int = 0  # Of the request that it is waiting on.
    received: bytearray = field(default_factory=bytearray)

    def receive(self) -> Reply | None:
        """Returns the reply once all of it is there."""
        if not (data := self.connection.recv(1 << 16)):
            raise ConnectionError(f"request {self.number} got no answer")
        self.received += data
        head, end, body = self.received.partition(b"\r\n\r\n")
        if not (end and (length := _LENGTH.search(head)) and len(body) >= int(length[1])):
            return None
        self.received.clear()
        return Reply(self.number, int(head.split()[1]), bytes(body))


def post(path: str, content: Any) -> bytes:
    body = json.dumps(content, ensure_ascii=False).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def exchange(port: int, requests: Iterable[bytes], clients: int) -> Iterator[Reply]:
    """Each client sends the next request when it has its reply. A lost request is an error."""
    unsent = enumerate(requests)

    def send_next(client: _Client) -> None:
        client.number, request = next(unsent, (0, b""))
        if request:
            client.connection.sendall(request)
        else:
            selector.unregister(client.connection)

    with selectors.DefaultSelector() as selector, ExitStack() as connections:
        for _ in range(clients):
            connection = socket.create_connection(("127.0.0.1", port), _TIMEOUT)
            client = _Client(connections.enter_context(connection))
            selector.register(connection, selectors.EVENT_READ, client)
        for key in list(selector.get_map().values()):
            send_next(key.data)
        while selector.get_map():
            if not (ready := selector.select(_TIMEOUT)):
                raise TimeoutError(f"{len(selector.get_map())} requests got no answer")
            for key, _ in ready:
                if reply := key.data.receive():
                    send_next(key.data)
                    yield reply
