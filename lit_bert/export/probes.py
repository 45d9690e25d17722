"""Made-up rows to trace and to check a graph with, in its form and in the model's."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lit_bert.data.batch import Batch, Row, collate
from lit_bert.export.graph import Graph


@dataclass(frozen=True)
class Probe:
    graph: Graph
    ids: NDArray[np.int64]  # [batch, length]. The padding is random too, as it must not matter.
    types: NDArray[np.int64]
    real: NDArray[np.bool_]

    @classmethod
    def draw(cls, graph: Graph, *lengths: int, pad_left: bool = False) -> Self:
        blueprint, random = graph.task.blueprint, np.random.default_rng(lengths)
        sizes = np.minimum(lengths, blueprint.architecture.longest_row).astype(int)[:, None]
        room = sizes.max()
        positions = np.arange(room) - (room - sizes) * pad_left
        ids = random.choice(blueprint.tokenizer.ordinary_ids, positions.shape).astype(np.int64)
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
