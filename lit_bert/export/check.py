"""Runs an ONNX file in ONNX Runtime, against the model on its usual, unpadded path."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from lit_bert.errors import UserError
from lit_bert.export.graph import Graph
from lit_bert.export.probes import Probe

TOLERANCE = 1e-3  # Of an output's largest value. In albert-base-v2, rounding alone nears 1e-4.
_LONGEST = 512  # An LM's logits for a longer row would take gigabytes.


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
    longest = min(graph.task.blueprint.max_length, _LONGEST)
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
            raise Mismatch(
                f"it or the model does not run on a batch of {shape} ({error})"
            ) from None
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
