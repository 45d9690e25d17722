"""`lit-bert export`."""

import argparse
import logging
import os
from pathlib import Path
from typing import get_args

from lit_bert.classes import import_users_module
from lit_bert.cli.commands import CommandParser
from lit_bert.data.tokenization.long_texts import LongTexts
from lit_bert.errors import UserError

log = logging.getLogger(__name__)

_EMBED_OPTIONS = ("pooling", "layers", "normalize", "prompt", "query_prompt", "document_prompt")


def _parse(options: list[str]) -> argparse.Namespace:
    parser = CommandParser("export")
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a run, a checkpoint, a folder or a hub name")
    add("--ckpt_path", metavar="FILE", help="a checkpoint, or the run's `best` or `last`")
    add("-o", "--output", metavar="FOLDER", help="by default RUN/export")
    add("--format", choices=("hf", "onnx"), help="write only that; by default both")
    add("--int8", action="store_true", help="also write the ONNX graph in int8")
    add("--task", metavar="NAME", help="a name or package.module:Class; by default the model's")
    add("--model.head", dest="head", metavar="CLASS", help="your tagging head, as module:Class")
    add(
        "--model.pooling",
        dest="pooling",
        metavar="NAME",
        help="for `embed`; by default the model's",
    )
    add("--model.normalize", dest="normalize", metavar="BOOL", type=boolean, help="for `embed`")
    for name in ("prompt", "query_prompt", "document_prompt"):
        add(f"--model.{name}", dest=name, metavar="TEXT", help="for `embed`")
    add("--model.layers", dest="layers", metavar="LIST", type=layers, help="for `embed`: [-2,-1]")
    add(
        "--model.threshold",
        dest="threshold",
        metavar="SCORE",
        type=float,
        help="for `tag`, `relate` and multi-label `classify`; by default the model's",
    )
    add(
        "--data.long_texts",
        dest="long_texts",
        choices=get_args(LongTexts),
        help="for `classify` and `embed`; by default the model's",
    )
    return parser.parse_args(options)


def layers(text: str) -> list[int]:
    return [int(number) for number in text.strip("[]").split(",")]


def boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _chosen_model(model: str | None, checkpoint: str | None) -> str:
    if checkpoint in ("best", "last") and not Path(checkpoint).is_file():
        if not model:
            raise UserError(f"give the run too: lit-bert export RUN --ckpt_path {checkpoint}")
        return str(Path(model, f"checkpoints/{checkpoint}.ckpt"))
    if model and checkpoint:
        raise UserError(f"give either {model} or --ckpt_path, not both")
    if not (name := model or checkpoint):
        raise UserError("say what to export: lit-bert export RUN")
    return name


def _own_name(model: str) -> str:
    if not Path(model).expanduser().exists():  # A revision such as refs/pr/1 is not a path.
        name, at, revision = model.partition("@")
        model = name + at + revision.replace("/", "-")
    return Path(model).resolve().name.removesuffix(".ckpt")


def main(options: list[str]) -> None:
    given = _parse(options)
    name = _chosen_model(given.model, given.ckpt_path)
    if given.int8 and given.format == "hf":
        raise UserError("--int8 writes an ONNX graph, so it cannot go with --format hf")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report its use.
    # Imported late, so that help comes at once.
    from lit_bert.cli.commands.export_source import open_source, with_long_texts, with_threshold
    from lit_bert.export.folder import export
    from lit_bert.export.history import run_of
    from lit_bert.export.onnx_files import missing_extra

    missing = missing_extra()
    if missing and (given.format == "onnx" or given.int8):
        raise UserError(missing)
    embedding = {key: x for key in _EMBED_OPTIONS if (x := getattr(given, key)) is not None}
    if given.head and ":" in given.head:
        import_users_module(given.head.partition(":")[0])
    source = open_source(name, given.task, **embedding)
    if given.long_texts:
        source = with_long_texts(source, given.long_texts)
    if given.threshold is not None:
        source = with_threshold(source, given.threshold)

    # Exports of different kinds get different folders, or one would replace the other.
    other_task = given.task if ":" not in (given.task or "") else None
    folder_name = "-".join(filter(None, ["export", other_task, given.format]))
    run, own_name = run_of(source.path), _own_name(name)
    usual = run / folder_name if run else Path(f"{own_name}-{folder_name}")
    folder = Path(given.output).expanduser() if given.output else usual

    with_onnx = given.format != "hf" and not missing
    export(source, folder, hf=given.format != "onnx", onnx=with_onnx, int8=given.int8)
    if missing and given.format is None:
        log.warning("Warning: only the Hugging Face folder was written. %s", missing)
    log.info("The export is in %s; its README.md shows how to use it.", folder)
