"""Writes a graph as an ONNX file, and checks it in ONNX Runtime against the unpadded model."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch.export import Dim, ExportedProgram

from lit_bert.errors import UserError
from lit_bert.export.graph import TOLERANCE, Graph, Probe, quiet

OPSET = 18  # The exporter's own, and so the oldest that needs no conversion.
_LONGEST = 512  # An LM's logits for a longer row would take gigabytes.


def write_graph(graph: Graph, path: Path) -> set[str]:
    """Returns the names of the task's parameters that the graph reads."""
    inputs = tuple(map(torch.from_numpy, Probe.draw(graph, 7, 4, 2).inputs().values()))
    with _plain_ops(), _with_lstms(), quiet(), torch.no_grad():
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


def _with_lstms() -> AbstractContextManager[None]:
    """Lets the tracer read an LSTM's weights, which ours hands to ONNX's own op."""
    torch.compiler.allow_in_graph(torch.onnx.ops.symbolic)  # type: ignore[no-untyped-call]
    allowing: AbstractContextManager[None] = torch._dynamo.config.patch(allow_rnn=True)
    return allowing


class Mismatch(UserError):
    def __init__(self, finding: str) -> None:
        super().__init__(f"the ONNX graph failed its check: {' '.join(finding.split())}")


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # What it would print is in its exceptions too.
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no base class.
        raise Mismatch(f"ONNX Runtime cannot load it ({error})") from None


def largest_difference(session: onnxruntime.InferenceSession, graph: Graph) -> float:
    """Over shapes other than the one that was traced. Raises if rounding cannot explain it."""
    longest = min(graph.task.spec.max_length, _LONGEST)
    probes = (
        Probe.draw(graph, 1),
        Probe.draw(graph, 19, 2, 11, 1, 16),
        Probe.draw(graph, 5, 13, pad_left=True),
        Probe.draw(graph, longest),
    )
    errors, sizes = defaultdict[str, float](float), defaultdict[str, float](float)
    for probe in probes:
        shape = "x".join(map(str, probe.ids.shape))
        try:
            with torch.inference_mode():
                wanted = {k: x.numpy() for k, x in graph.head(graph.task, probe.batch()).items()}
            outputs = session.run(list(wanted), probe.inputs())
        except Exception as error:
            raise Mismatch(f"it or the model fails on a batch of {shape} ({error})") from None
        for (name, right), found in zip(wanted.items(), outputs, strict=True):
            found = found[probe.real] if found.ndim > right.ndim else found
            if found.shape != right.shape:
                raise Mismatch(f"{name} has the wrong shape for a batch of {shape}")
            if not np.isfinite([found, right]).all():
                raise Mismatch(f"{name} is not finite for a batch of {shape}")
            errors[name] = max(errors[name], np.abs(found.astype(float) - right).max())
            sizes[name] = max(sizes[name], float(np.abs(right).max()))
    for name, error_size in errors.items():
        if error_size > TOLERANCE * sizes[name]:
            raise Mismatch(
                f"{name} differs from the model's by {error_size:.2g}, in values of up to "
                f"{sizes[name]:.2g}"
            )
    return float(max(errors.values()))
