"""The ONNX part of an export: the graph, once it has passed its check, and the CRF."""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lit_bert.errors import UserError
from lit_bert.export.graph import Graph, GraphOutputs, hidden_states, is_built_in, own_outputs
from lit_bert.model.crf import CRF
from lit_bert.model.heads import stored_name
from lit_bert.storage import FORMAT_VERSION, write_json
from lit_bert.training.module import Task

log = logging.getLogger(__name__)

GRAPH_FILE, INT8_FILE, CRF_FILE = "model.onnx", "model_int8.onnx", "crf.json"
_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


@dataclass(frozen=True)
class OnnxFacts:
    inputs: dict[str, list[int | str]]  # The shape of each.
    outputs: dict[str, list[int | str]]
    left_out: list[str]  # The task's parts that neither the graph nor the CRF's file holds.
    largest_difference: float


@dataclass(frozen=True)
class Int8Facts:
    error: float  # See `int8_error`.
    size: float  # As a fraction of the fp32 graph's.


def missing_extra() -> str:
    """What to tell a user who lacks a package, or nothing."""
    missing = ", ".join(name for name in _PACKAGES if find_spec(name) is None)
    return missing and f"ONNX export needs {missing}: pip install 'lit-bert[onnx]'"


def write_onnx(task: Task[Any], folder: Path) -> OnnxFacts:
    try:
        return _write(task, own_outputs, folder)
    except UserError as error:
        if is_built_in(task):
            raise
        reason = str(error)
    facts = _write(task, hidden_states, folder)
    outputs = f"the encoder's hidden states, without the head of {type(task).__name__}"
    log.warning("Warning: the graph gives %s, since %s.", outputs, reason)
    return facts


def write_int8(task: Task[Any], folder: Path) -> Int8Facts:
    """Derives the int8 graph from the one that `write_onnx` has written."""
    from lit_bert.export.int8_graph import int8_error, write_int8_graph

    exact, int8 = folder / GRAPH_FILE, folder / INT8_FILE
    write_int8_graph(exact, int8, has_blocks=bool(task.encoder.blocks))
    with_weights = folder.glob(f"{GRAPH_FILE}*")  # Large weights have a file of their own.
    size = int8.stat().st_size / sum(file.stat().st_size for file in with_weights)
    return Int8Facts(int8_error(exact, int8, Graph(task, own_outputs)), size)


def write_crf(task: Task[Any], folder: Path) -> None:
    """Neither the graph nor transformers runs a CRF, so the card's code reads it from a file."""
    if name := _crf_name(task):
        crf: Any = task.get_submodule(name)
        weights = {key: x.tolist() for key, x in crf.legal_weights().items()}
        header = {"format_version": FORMAT_VERSION, "labels": task.spec.labels}
        write_json(folder / CRF_FILE, header | weights)


def _crf_name(task: Task[Any]) -> str | None:
    return next((name for name, part in task.named_modules() if isinstance(part, CRF)), None)


def _write(task: Task[Any], head: GraphOutputs, folder: Path) -> OnnxFacts:
    # Imported late, as a Hugging Face folder needs none of their packages.
    from lit_bert.export.tracing import largest_difference, open_session, write_graph

    graph = Graph(task, head).eval()
    read = write_graph(graph, folder / GRAPH_FILE)
    session = open_session(folder / GRAPH_FILE)
    difference = largest_difference(session, graph)
    if head is own_outputs and (name := _crf_name(task)):
        read |= {f"{name}.{key}" for key, _ in task.get_submodule(name).named_parameters()}
    names = dict(task.named_parameters()).keys() - read
    unread = {stored_name(task, name).split(".")[0] for name in names}
    left_out = sorted(unread - {"encoder"})  # Its layers above those that the head reads.
    if left_out and head is own_outputs:
        log.warning("Warning: the graph's outputs do not depend on %s.", ", ".join(left_out))
    return OnnxFacts(
        inputs={each.name: each.shape for each in session.get_inputs()},
        outputs={each.name: each.shape for each in session.get_outputs()},
        left_out=left_out,
        largest_difference=difference,
    )
