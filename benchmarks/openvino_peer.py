"""A transformers classifier in OpenVINO: in fp32, and in int8 as NNCF calibrates it."""

import warnings
from pathlib import Path
from typing import Any

import nncf
import openvino
import torch

from benchmarks.peer import Engine, Feed, model_to_convert, saturates


def engines(folder: Path, calibration: list[Feed]) -> dict[str, dict[str, Engine]]:
    """Return the forms of the model in each precision."""
    # Converted from PyTorch with SDPA, its attention becomes one fused op.
    model, example = model_to_convert(folder, "sdpa")
    shapes = dict.fromkeys(example, (-1, -1))
    with warnings.catch_warnings(action="ignore"):
        exact = openvino.convert_model(model, example_input=example, input=shapes)
    batches = nncf.Dataset([{name: batch[name] for name in example} for batch in calibration])
    fix = nncf.OverflowFix.ENABLE if saturates() else nncf.OverflowFix.DISABLE
    int8 = nncf.quantize(
        exact.clone(),
        batches,
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(calibration),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
    )
    # Unless told otherwise, OpenVINO computes in bf16 where the processor has it.
    return {"fp32": _forms(exact, {"INFERENCE_PRECISION_HINT": "f32"}), "int8": _forms(int8, {})}


def _forms(model: Any, options: dict[str, Any]) -> dict[str, Engine]:
    """For latency all threads share a batch. For throughput each runs a batch of its own."""
    names, threads = [each.any_name for each in model.inputs], torch.get_num_threads()

    def compiled(hint: str, streams: int) -> Any:
        chosen = {
            "PERFORMANCE_HINT": hint,
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": streams,
        }
        return openvino.compile_model(model, "CPU", options | chosen)

    request = compiled("LATENCY", 1).create_infer_request()
    queue = openvino.AsyncInferQueue(compiled("THROUGHPUT", threads))
    queue.set_callback(lambda done, logits: logits.append(done.get_output_tensor().data.copy()))

    def in_turn(batches: list[Feed]) -> list[Any]:
        return [request.infer([x[name] for name in names], share_inputs=True)[0] for x in batches]

    def at_once(batches: list[Feed]) -> list[Any]:
        found: list[list[Any]] = [[] for _ in batches]
        for batch, logits in zip(batches, found, strict=True):
            queue.start_async([batch[name] for name in names], logits)
        queue.wait_all()
        return [logits for (logits,) in found]

    return {"latency": in_turn, "throughput": at_once}
