"""A task as a function of transformers' padded inputs, which is what ONNX gets."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, replace
from io import StringIO
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lit_bert.classes import is_users_class
from lit_bert.data.batch import Batch, Row, batch_of, collate
from lit_bert.model.padded import Padded
from lit_bert.training.module import Task

TOLERANCE = 1e-3  # Of an output's largest value. In albert-base-v2, rounding alone nears 1e-4.

GraphOutputs = Callable[[Task[Any], Batch], dict[str, Tensor]]


def own_outputs(task: Task[Any], batch: Batch) -> dict[str, Tensor]:
    return task.onnx_outputs(batch)


def is_built_in(task: Task[Any]) -> bool:
    """We cannot know what a user's task or head computes."""
    return not any(is_users_class(type(module)) for module in task.modules())


def hidden_states(task: Task[Any], batch: Batch) -> dict[str, Tensor]:
    return {"last_hidden_state": task.encoder(batch.packed)}


@contextmanager
def quiet() -> Iterator[None]:
    """Tracing and checking warn, log and print about themselves. What matters is an exception."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


class Graph(nn.Module):
    """An output with an entry for each token is `[batch, length, ...]`."""

    def __init__(self, task: Task[Any], head: GraphOutputs) -> None:
        super().__init__()
        self.task, self.head = task, head
        self.writes_second_text = task.writes_second_text
        self.second_segment = task.spec.tokenizer.second_segment
        has_types = self.writes_second_text or task.spec.architecture.segments > 1
        self.inputs = ["input_ids", "attention_mask"]
        if has_types:
            self.inputs.append("token_type_ids")

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor | None = None) -> dict[str, Tensor]:
        real, prefix = mask != 0, None
        segments = torch.zeros_like(ids) if types is None else types
        if self.writes_second_text:
            # The types tell the source from the target, also where both are the same segment.
            prefix, segments = (real & (segments == 0)).sum(1), segments * self.second_segment
        rows = Padded.of(ids, segments, real, prefix)
        tokens = rows.ids.shape[0]
        outputs = self.head(self.task, batch_of(rows, torch.arange(tokens)))
        return {name: rows.by_row(x) if x.shape[0] == tokens else x for name, x in outputs.items()}


@dataclass(frozen=True)
class Probe:
    """Random rows to trace and to check a graph with."""

    graph: Graph
    ids: NDArray[np.int64]  # [batch, length]. The padding is random too, as it must not matter.
    types: NDArray[np.int64]
    real: NDArray[np.bool_]

    @classmethod
    def draw(cls, graph: Graph, *lengths: int, pad_left: bool = False) -> Self:
        spec, random = graph.task.spec, np.random.default_rng(lengths)
        sizes = np.minimum(lengths, spec.architecture.longest_row).astype(int)[:, None]
        room = sizes.max()
        positions = np.arange(room) - (room - sizes) * pad_left
        ids = random.choice(spec.tokenizer.ordinary_ids, positions.shape).astype(np.int64)
        real = (positions >= 0) & (positions < sizes)
        types = real & (positions * 2 >= sizes) & ("token_type_ids" in graph.inputs)
        return cls(graph, ids, types.astype(np.int64), real)

    def inputs(self) -> dict[str, NDArray[np.int64]]:
        arrays = self.ids, self.real.astype(np.int64), self.types
        return dict(zip(self.graph.inputs, arrays, strict=False))

    def batch(self) -> Batch:
        """The same rows with no padding, as the task gets them in `predict`."""
        rows = []
        for ids, types, real in zip(self.ids, self.types, self.real, strict=True):
            ids, types = ids[real].astype(np.int32), types[real].astype(np.int32)
            row = Row(ids, types, target_positions=np.arange(len(ids)), targets=ids * 0)
            if self.graph.writes_second_text:
                segments = types * self.graph.second_segment
                row = replace(row, segments=segments, prefix=int((types == 0).sum()))
            rows.append(row)
        return collate(rows, range(len(rows)))
