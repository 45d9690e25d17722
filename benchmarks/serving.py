"""`lit-bert serve` on loopback: its throughput against `predict`'s, its memory, and overload."""

import base64
import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.http_clients import Reply, exchange, post
from benchmarks.models import random_model
from benchmarks.settings import SMALL_CONFIG, Settings
from benchmarks.table import Fraction, Result
from benchmarks.timing import SETTLING, fastest, take_turns
from lit_bert.cli.commands.serve import KEY_VARIABLE
from lit_bert.cli.commands.serve_model import open_model
from lit_bert.errors import UserError
from lit_bert.hub.locate import locate_model
from lit_bert.tasks import ClassifyData
from lit_bert.training.module import Task

_CLIENTS = 16
_ROUNDS = 5
_BATCH_SIZES = (16, 32, 128)  # `predict` uses its fastest.
_QUEUE = 32
_CROWD = 4 * _QUEUE


@dataclass
class Served:
    """A running server, and the same model in this process."""

    port: int
    task: Task[Any]

    def request(self, text: str) -> bytes:
        if self.task.predicts_vectors:  # As the `openai` client asks.
            return post("/v1/embeddings", {"input": text, "encoding_format": "base64"})
        return post("/predict", {"inputs": [text]})

    def difference(self, replies: Sequence[Reply], texts: list[str]) -> float:
        """How far any number in these replies is from `predict`'s."""
        records = self.task.predict([texts[reply.number] for reply in replies])
        answers = [json.loads(reply.body) for reply in replies]
        if self.task.predicts_vectors:
            written = (base64.b64decode(each["data"][0]["embedding"]) for each in answers)
            found: list[Any] = [np.frombuffer(each, "<f4") for each in written]
            wanted = [record["vector"] for record in records]
        else:
            found = [list(each["predictions"][0]["scores"].values()) for each in answers]
            wanted = [list(record["scores"].values()) for record in records]
        return float(np.abs(np.subtract(found, wanted)).max())

    def metric(self, name: str) -> float:
        (reply,) = exchange(self.port, [b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"], 1)
        families = text_string_to_metric_families(reply.body.decode())
        return sum(x.value for family in families for x in family.samples if x.name == name)


@contextmanager
def served(folder: Path, *options: str) -> Iterator[Served]:
    command = [sys.executable, "-m", "lit_bert", "serve", str(folder), *options, "--port=0"]
    command += [f"--max_queue={_QUEUE}", "--trainer.accelerator=cpu", "--trainer.precision=32-true"]
    environment = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            task, _ = open_model(str(folder), None, list(options))
            task.trained_precision = None
            yield Served(_port_of(process), task)
        finally:
            process.terminate()
    if process.returncode:
        raise RuntimeError(f"the server ended with the status {process.returncode}")


def _port_of(process: "subprocess.Popen[str]") -> int:
    messages = ""
    for line in process.stderr or ():
        if found := re.search(r" at http://127\.0\.0\.1:(\d+)", line):
            return int(found[1])
        messages += line
    raise RuntimeError(f"the server did not start:\n{messages}")


def serving(settings: Settings) -> Iterator[Result]:
    given = settings.classifier
    with nullcontext(given) if given else _classifier(settings.config, settings) as folder:
        texts = _texts(settings, "predict", 192)
        yield from _in_each_precision(given.name if given else "BERT-base", folder, texts, settings)
    try:
        folder = locate_model(settings.embedder)
    except UserError as error:
        yield f"Serving an embedder was skipped: {error}."
    else:
        name = Path(settings.embedder).name
        yield from _in_each_precision(name, folder, _texts(settings, "encode", 1024), settings)


def endurance(settings: Settings, requests: int = 100_000) -> Iterator[Result]:
    """A leak is per request, and shows best beside a small model."""
    texts = _texts(settings, "predict", 1000)
    # A new tokenizer keeps every character, which the small vocabulary has no room for.
    config = SMALL_CONFIG | {"vocab_size": settings.config["vocab_size"]}
    with _classifier(config, settings) as folder, served(folder) as server:
        yield memory(server, texts, requests)
        yield overload(server, texts, requests // 10)


def _classifier(config: dict[str, Any], settings: Settings) -> Any:
    kind = transformers.AutoModelForSequenceClassification
    shape = transformers.BertConfig(**config)
    return random_model(kind, shape, "classify", settings)


def _texts(settings: Settings, use: str, count: int) -> list[str]:
    examples = ClassifyData(val=settings.file(use)).examples("val")
    texts = list(dict.fromkeys(text for each in examples for text in each.texts if text))
    return texts[:: max(1, len(texts) // count)][:count]


def _in_each_precision(
    name: str, folder: Path, texts: list[str], settings: Settings
) -> Iterator[Result]:
    for precision, options in {"fp32": [], "int8": ["--model.quantize=int8"]}.items():
        with served(folder, *options) as server:
            yield throughput(server, f"{name}, {precision}", texts, settings.rounds or _ROUNDS)


def throughput(server: Served, name: str, texts: list[str], rounds: int) -> Fraction:
    requests = list(map(server.request, texts))

    def through_server() -> list[Reply]:
        replies = list(exchange(server.port, requests, _CLIENTS))
        if failed := [reply for reply in replies if reply.status != 200]:
            raise RuntimeError(f"the server answered {failed[0]}")
        return replies

    ways = {str(size): partial(server.task.predict, batch_size=size) for size in _BATCH_SIZES}
    best = fastest(ways, texts, SETTLING)
    difference = server.difference(through_server(), texts)  # This is the warm-up too.
    contenders: list[Callable[[], object]] = [partial(ways[best], texts), through_server]
    in_bulk, by_clients = take_turns(contenders, rounds, warm_up=0, pause=SETTLING)
    size = server.metric("lit_bert_batch_inputs_sum") / server.metric("lit_bert_batch_inputs_count")
    notes = (
        f"batches of {best} in bulk, and of {size:.1f} in the server; the answers differ by up to "
        f"{difference:.1g}"
    )
    work = f"Serving {name}, {len(texts):,} texts from {_CLIENTS} clients"
    return Fraction(work, "Time in bulk, of the server's", in_bulk, by_clients, notes=notes)


def _different_texts(texts: list[str], count: int) -> list[str]:
    return [f"{number} {text}" for number, text in enumerate(islice(cycle(texts), count))]


def memory(server: Served, texts: list[str], count: int) -> str:
    """No text comes twice, so a cache would grow. One request in 50 is a bad one."""
    inputs = _different_texts(texts, count)
    inputs[::50] = [""] * len(inputs[::50])
    statuses, sizes = Counter[int](), []
    for start in range(0, count, count // 10):
        requests = map(server.request, inputs[start : start + count // 10])
        statuses.update(reply.status for reply in exchange(server.port, requests, _CLIENTS))
        sizes.append(f"{server.metric('process_resident_memory_bytes') / 1e6:.1f}")
    return (
        f"The server's resident memory after each tenth of {count:,} requests, in MB: "
        f"{', '.join(sizes)}. It answered {statuses[200]:,}, and refused {statuses[422]:,} as bad."
    )


def overload(server: Served, texts: list[str], count: int) -> str:
    inputs = _different_texts(texts, count)
    replies = list(exchange(server.port, map(server.request, inputs), _CROWD))
    answered = [reply for reply in replies if reply.status == 200]
    refused = sum(reply.status == 429 for reply in replies)
    return (
        f"{_CROWD} clients sent {count:,} requests to a queue of {_QUEUE}: {len(answered):,} were "
        f"answered, {refused:,} got 429, and {count - len(answered) - refused} failed. The answers "
        f"differ from predict's by up to {server.difference(answered, inputs):.1g}"
    )
