"""`lit-bert serve`."""

import argparse
import gc
import logging
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from lit_bert.cli.commands import CommandParser
from lit_bert.config.groups import check_range
from lit_bert.errors import UserError
from lit_bert.serve.limits import LIMIT_HELP, Limits

if TYPE_CHECKING:
    from lit_bert.serve.server import ModelServer

log = logging.getLogger(__name__)

KEY_VARIABLE = "LIT_BERT_API_KEY"

_LIBRARIES = ("fastapi", "uvicorn", "prometheus_client")
_EPILOG = f"""\
It also takes predict's --model.* and --data.* options, such as --model.quantize int8.
If {KEY_VARIABLE} is set, a request to the model needs it as a bearer key."""


def _parse(options: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Also returns the task's options, which cannot be parsed before the task is known."""
    parser = CommandParser("serve", _EPILOG)
    parser.usage = "lit-bert serve MODEL [--OPTION VALUE]..."
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run, a checkpoint, a folder or a hub name")
    add("--host", default="127.0.0.1", help="by default 127.0.0.1, which only this machine reaches")
    add("--port", type=int, default=8000, help="by default 8000; 0 takes a free one")
    add("--task", metavar="NAME", help="a name or package.module:Class; by default the model's")
    for name, unit, default in (("batch_size", "inputs", 32), ("batch_tokens", "tokens", 4096)):
        meaning = f"the most {unit} in a batch [{default}]"
        add(f"--data.{name}", dest=name, metavar="N", type=int, default=default, help=meaning)
    add(
        "--trainer.accelerator",
        dest="accelerator",
        choices=("auto", "cpu", "gpu", "cuda", "mps"),
        default="auto",
        help="by default a CUDA GPU if there is one, except for int8",
    )
    add(
        "--trainer.precision",
        dest="precision",
        choices=("32-true", "bf16-mixed", "16-mixed"),
        help="by default the model's own; fp32 where the device is slow in that",
    )
    limits = parser.add_argument_group("limits")
    for name, default in vars(Limits()).items():
        meaning = f"{LIMIT_HELP[name]} [{default}]"
        limits.add_argument(f"--{name}", metavar="N", type=int, default=default, help=meaning)

    typed = (x.partition("=")[0] for x in options if x.startswith(("--model.", "--data.")))
    of_task = [x for x in dict.fromkeys(typed) if not x.startswith("--data.batch_")]
    for name in of_task:
        add(name, dest=name, help=argparse.SUPPRESS)
    given = parser.parse_args(options)
    return given, [f"{name}={getattr(given, name)}" for name in of_task]


def open_server(options: list[str]) -> "ModelServer":
    given, task_options = _parse(options)
    limits = Limits(**{name: getattr(given, name) for name in LIMIT_HELP})
    check_range("--port", given.port, at_least=0, at_most=65535)
    check_range("--data.batch_size", given.batch_size, at_least=1)
    check_range("--data.batch_tokens", given.batch_tokens, at_least=1)
    if not given.host:  # A socket would take it for every address.
        raise UserError("--host is empty")
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not (key := key.strip()):
        raise UserError(f"{KEY_VARIABLE} is empty; set it to a key, or unset it to need none")
    if not all(map(find_spec, _LIBRARIES)):
        raise UserError("serve needs FastAPI and uvicorn: pip install 'lit-bert[serve]'")

    # Imported late, so that help comes at once.
    from lit_bert.cli.commands.serve_model import open_model, place
    from lit_bert.serve.batcher import Batcher
    from lit_bert.serve.gate import Gate
    from lit_bert.serve.metrics import ServerMetrics
    from lit_bert.serve.predictor import Predictor
    from lit_bert.serve.server import ModelServer

    task, data_options = open_model(given.model, given.task, task_options)
    if not task.can_predict:
        raise UserError(f"{given.model} is only an encoder; serve its run with --task embed")
    place(task, given.accelerator, given.precision)
    metrics, predictor = ServerMetrics(), Predictor(task, data_options, limits)
    batcher = Batcher(predictor, given.batch_size, given.batch_tokens, metrics)
    gate = Gate(task, given.model, batcher, limits, metrics, key)
    server = ModelServer(gate, given.host, given.port)
    if not (key or server.is_local):
        log.warning("Warning: anyone who can reach this port may use it; see %s.", KEY_VARIABLE)
    return server


def main(options: list[str]) -> None:
    server = open_server(options)
    gc.freeze()  # Otherwise each full collection would stall the requests, to scan the libraries.
    server.run()
