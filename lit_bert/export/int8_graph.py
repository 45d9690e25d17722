"""Rewrites an ONNX graph to run the blocks' linear layers in int8, and checks the result.

ONNX Runtime's own quantizer gives a whole batch one scale, so that a text's answer depends on the
other texts. Here each token has its own scale, and only standard operators are used.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper, inliner, numpy_helper, parser

from lit_bert.errors import UserError
from lit_bert.export.graph import Graph, Probe
from lit_bert.export.tracing import OPSET, open_session

MOST_ERROR = 0.3  # Of an output's root mean square. A wrong scale or layout gives about 1.

_BLOCKS, _TOKEN_TABLE = "task.encoder.blocks.", "task.encoder.embeddings.tokens"
_DOMAIN = "lit_bert"
_HEADER = f'<domain: "{_DOMAIN}", opset_import: ["": {OPSET}]>'
_FUNCTIONS = (
    """Int8Linear (x, weight, weight_scale) => (y) {
        last_axis = Constant <value_ints = [-1]> ()
        levels = Constant <value_float = 127.0> ()
        tiny = Constant <value_float = 1e-20> ()
        zero = Constant <value = uint8 {128}> ()
        size = Abs (x)
        largest = ReduceMax <keepdims = 0> (size, last_axis)
        not_zero = Max (largest, tiny)
        scale = Div (not_zero, levels)
        tokens = Shape (scale)
        zeros = Expand (zero, tokens)
        rounded = QuantizeLinear <axis = 0> (x, scale, zeros)
        sums = MatMulInteger (rounded, weight, zero)
        floats = Cast <to = 1> (sums)
        by_channel = Mul (floats, weight_scale)
        token_scale = Unsqueeze (scale, last_axis)
        y = Mul (by_channel, token_scale)
    }""",
    """Int8Rows (ids, table, table_scale) => (y) {
        rows = Gather (table, ids)
        scale = Gather (table_scale, ids)
        floats = Cast <to = 1> (rows)
        y = Mul (floats, scale)
    }""",
)


def write_int8_graph(source: Path, target: Path, has_blocks: bool) -> None:
    model = onnx.load(source)
    _quantize(model.graph, "Int8Linear" if has_blocks else "Int8Rows")
    model.functions.extend(parser.parse_function(_HEADER + text) for text in _FUNCTIONS)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    flat = inliner.inline_local_functions(model)  # Not every runtime knows functions.
    flat.opset_import.remove(helper.make_opsetid(_DOMAIN, 1))
    onnx.save(flat, target)


def _quantize(graph: GraphProto, needed: str) -> None:
    weights = {each.name: each for each in graph.initializer}
    added: dict[str, NDArray[np.generic]] = {}
    nodes: list[NodeProto] = []
    for node in graph.node:
        if node.op_type == "Gather" and node.input[0] == _TOKEN_TABLE:
            name, ids = node.input
            table, scale = _rounded(numpy_helper.to_array(weights[name]), in_pairs=False)
            added |= {f"{name}.int8": table, f"{name}.scale": scale}
            nodes.append(_call("Int8Rows", ids, name, node.output[0]))
        elif _is_linear_of_block(node) and node.input[1] in weights:
            x, name, *bias = node.input
            weight, scale = _rounded(numpy_helper.to_array(weights[name]), in_pairs=True)
            added |= {f"{name}.int8": weight.T, f"{name}.scale": scale[:, 0]}
            product = f"{node.output[0]}.product" if bias else node.output[0]
            nodes.append(_call("Int8Linear", x, name, product))
            if bias:
                nodes.append(helper.make_node("Add", [product, *bias], node.output))
        else:
            nodes.append(node)
    if not any(node.op_type == needed for node in nodes):
        raise UserError("--int8: the graph runs no linear layer of a block that can be quantized")
    # A weight that something else reads, such as a tied output layer, also stays in fp32.
    still_read = {name for node in nodes for name in node.input}
    for name in weights.keys() - still_read:
        if f"{name}.int8" in added:
            graph.initializer.remove(weights[name])
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in added.items())
    graph.ClearField("node")
    graph.node.extend(nodes)


def _is_linear_of_block(node: NodeProto) -> bool:
    """The exporter writes `F.linear` as a Gemm with a transposed weight."""
    is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
    return node.op_type == "Gemm" and is_transposed and node.input[1].startswith(_BLOCKS)


def _call(function: str, x: str, weight: str, output: str) -> NodeProto:
    inputs = [x, f"{weight}.int8", f"{weight}.scale"]
    return helper.make_node(function, inputs, [output], domain=_DOMAIN)


def _rounded(
    weight: NDArray[np.float32], in_pairs: bool
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """The integers, and the scale of each row as a column.

    AVX2 adds the products of two neighboring weights in 16 bits, which hold 255 * 128 and little
    more. With `in_pairs`, each such pair adds up to at most 127, or 128 once it is rounded.
    """
    largest = np.abs(weight).max(1, initial=1e-20)
    if in_pairs:
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        largest = np.maximum(largest, np.abs(pairs).max(1, initial=0))
    scale = largest[:, None] / np.float32(127)
    return np.rint(weight / scale).astype(np.int8), scale


def int8_error(exact_file: Path, int8_file: Path, graph: Graph) -> float:
    """The worst output's root-mean-square error on random tokens, as a fraction of its size."""
    exact, rounded = open_session(exact_file), open_session(int8_file)
    names = [each.name for each in exact.get_outputs()]
    errors, sizes = defaultdict[str, float](float), defaultdict[str, float](float)
    # The rows of a batch have one length, so that no output belongs to padding.
    for rows, length in ((16, 8), (8, 24), (1, 128)):
        inputs = Probe.draw(graph, *[min(length, graph.task.spec.max_length)] * rows).inputs()
        each = zip(names, exact.run(names, inputs), rounded.run(names, inputs), strict=True)
        for name, right, found in each:
            differs = found != right  # The large constant of a masked score must not hide errors.
            errors[name] += float(np.square((found - right)[differs], dtype=float).sum())
            sizes[name] += float(np.square(right[differs], dtype=float).sum())
    fractions = {name: (errors[name] / (sizes[name] or 1)) ** 0.5 for name in names}
    for name, fraction in fractions.items():
        if not fraction <= MOST_ERROR:
            raise UserError(
                f"the int8 graph failed its check: {name} differs from that of fp32 by "
                f"{fraction:.0%} of its size, and the limit is {MOST_ERROR:.0%}; export without "
                "--int8"
            )
    return float(max(fractions.values()))
