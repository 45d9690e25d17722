"""A transformers classifier in ONNX Runtime: as exported and with its fusions, in fp32 and int8."""

import warnings
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.peer import Engine, Feed, model_to_convert, saturates


def engines(folder: Path, scratch: Path) -> dict[str, dict[str, Engine]]:
    """Return the forms of the model in each precision."""
    plain, fused = scratch / "plain.onnx", scratch / "fused.onnx"
    # The optimizer recognizes attention only in eager form, as the older exporter writes it.
    model, example = model_to_convert(folder, "eager")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(example.values()),
            plain,
            input_names=list(example),
            output_names=["logits"],
            dynamic_axes={name: {0: "rows", 1: "length"} for name in example},
            opset_version=17,
            dynamo=False,
        )
        heads, width = model.config.num_attention_heads, model.config.hidden_size
        optimize_model(str(plain), "bert", heads, width).save_model_to_file(str(fused))
        return {
            "fp32": {file.stem: _session(file) for file in (plain, fused)},
            "int8": {file.stem: _session(_quantized(file)) for file in (plain, fused)},
        }


def _quantized(file: Path) -> Path:
    quantize_dynamic(
        file,
        int8 := file.with_suffix(".int8.onnx"),
        per_channel=True,
        reduce_range=saturates(),
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # For the fused ops.
    )
    return int8


def _session(file: Path) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    runtime = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    types = {x.name: "int32" if "int32" in x.type else "int64" for x in runtime.get_inputs()}

    def logits(batch: Feed) -> Any:
        feed = {name: batch[name].astype(kind, copy=False) for name, kind in types.items()}
        return runtime.run(None, feed)[0]

    return lambda batches: list(map(logits, batches))
