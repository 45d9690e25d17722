"""A graph as an ONNX file, for any batch size and length."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch.export import Dim, ExportedProgram

from lit_bert.errors import UserError
from lit_bert.export.graph import Graph
from lit_bert.export.probes import Probe

OPSET = 18  # The exporter's own, and so the oldest that needs no conversion.


def write_graph(graph: Graph, path: Path) -> set[str]:
    """Returns the names of the task's parameters that the graph reads."""
    inputs = tuple(map(torch.from_numpy, Probe.draw(graph, 7, 4, 2).inputs().values()))
    with _plain_ops(), _quiet(), torch.no_grad():
        try:
            names = list(graph(*inputs))
            # Strict, or each `len(tensor)` would become a constant.
            free = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * len(inputs)
            traced = torch.export.export(graph, inputs, dynamic_shapes=free, strict=True)
            program = torch.onnx.export(
                traced,
                input_names=graph.inputs,
                output_names=names,
                opset_version=OPSET,
                verbose=False,
            )
        except Exception as error:  # A head of the user's may raise anything.
            reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            raise UserError(f"the model cannot be traced for ONNX ({reason})") from error
        assert program is not None
        for each in program.model.graph.inputs:
            batch, length = map(str, each.shape or ())
            program.rename_axes({batch: "batch", length: "length"})
        ClearMetadataAndDocStringPass()(program.model)  # It has stack traces, with local paths.
        program.save(path)  # Beyond ONNX's limit of 2 GB, the weights get a file of their own.
    return _parameters_read(traced)


def _parameters_read(traced: ExportedProgram) -> set[str]:
    names = traced.graph_signature.inputs_to_parameters
    read = (node.name for node in traced.graph.nodes if node.users and node.name in names)
    return {names[name].removeprefix("task.") for name in read}


@contextmanager
def _plain_ops() -> Iterator[None]:
    """ONNX knows nothing of our kernels."""
    before = os.environ.get("LIT_BERT_BACKEND", "")
    os.environ["LIT_BERT_BACKEND"] = "reference"
    try:
        yield
    finally:
        os.environ["LIT_BERT_BACKEND"] = before


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns, logs and prints, about itself. What matters comes as an exception."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)
