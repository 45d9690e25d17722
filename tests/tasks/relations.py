"""Decodes the triples of a model that is certain of each gold span and link."""

from itertools import accumulate

import torch
from torch import nn

from lit_bert.model.pointer import Pair
from lit_bert.tasks import Relate, RelateData
from tests.helpers import SHAPE


class Certain(nn.Module):
    """Takes a pointer's place. The first value of each unit's vector is its index in the batch."""

    def __init__(self, types, gold, counts):
        super().__init__()
        self.gold, before = gold.tolist(), [0, *accumulate(counts)]
        self.scores = torch.full((types, before[-1], before[-1]), -9.0)
        for row, kind, start, end in self.gold:
            self.scores[kind, before[row] + start, before[row] + end] = 9.0

    def forward(self, vectors):
        units = vectors[0, :, 0].long()
        return self.scores[:, units][:, :, units][None]

    def decode(self, vectors, counts, **options):
        return [[Pair(*x[1:], 9.0) for x in self.gold if x[0] == row] for row in range(len(counts))]


def gold_triples(train, val=None, **options):
    """The predictions for `val`, and their scores."""
    task = Relate(architecture=SHAPE)
    data = RelateData(train=train, val=val or train, batch_size=1, **options)
    task.prepare(data)
    head, records = task.head, []
    for batch in data.val_dataloader():
        counts = batch.unit_counts
        head.entity_spans = Certain(2, batch.entities, counts)
        head.start_links = Certain(len(task.labels), batch.start_links, counts)
        head.end_links = Certain(len(task.labels), batch.end_links, counts)
        vectors = torch.arange(sum(counts)).float()[:, None].expand(-1, task.width)
        records += task.decode_batch(vectors, batch)
    return records, task.score(records, data.examples("val"))
