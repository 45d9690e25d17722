"""The limit of a training step: its dense layers' matrix products alone, at their best rate.

Attention's own products are left out, so their time counts against the step.
"""

from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import torch

from benchmarks.timing import take_turns
from benchmarks.workers import Pipe
from lit_bert.data.batch import Batch
from lit_bert.ops.native.matmul import product


class Dense(NamedTuple):
    rows: int
    inputs: int
    outputs: int


def dense_layers(config: Any, batch: Batch) -> Counter[Dense]:
    """How often a step of BERT on this batch runs a layer of each shape."""
    width, inner, blocks = config.hidden_size, config.intermediate_size, config.num_hidden_layers
    tokens, rows, targets = len(batch.packed.ids), len(batch.labels), len(batch.targets)
    layers = Counter({Dense(tokens, width, 3 * width): blocks})
    # After its attention, the last block computes only the tokens that a head reads.
    for count, times in ((tokens, blocks - 1), (rows + targets, 1)):
        for inputs, outputs in ((width, width), (width, inner), (inner, width)):
            layers[Dense(count, inputs, outputs)] += times
    layers.update([Dense(rows, width, width), Dense(rows, width, config.num_labels)])
    if targets:
        layers.update([Dense(targets, width, width), Dense(targets, width, config.vocab_size)])
    return +layers


def flops(layers: Counter[Dense]) -> int:
    """Each layer has three products: forward, and the gradients of its input and its weight."""
    return sum(3 * 2 * x.rows * x.inputs * x.outputs * times for x, times in layers.items())


def best_seconds(layers: Counter[Dense], dtype: torch.dtype, device: str) -> float:
    """Each product counts at the best time that it takes, warm, in PyTorch or in the extension."""
    total, ways = 0.0, (torch.matmul, product) if device == "cpu" else (torch.matmul,)
    for (rows, inputs, outputs), times in layers.items():
        x, weight, grad = (
            torch.rand(shape, dtype=dtype, device=device)
            for shape in ((rows, inputs), (outputs, inputs), (rows, outputs))
        )
        for a, b in ((x, weight.T), (grad, weight), (grad.T, x)):
            total += times * min(map(min, take_turns([partial(way, a, b) for way in ways], 2)))
    return total


def serve(pipe: Pipe, dtype: torch.dtype, device: str) -> None:
    while True:
        pipe.send(best_seconds(pipe.receive(), dtype, device))
