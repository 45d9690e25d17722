"""Relation extraction: all of a text's triples, in one pass of the encoder."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, cast

from torch import Tensor, nn

from lit_bert.config.groups import check_range
from lit_bert.data.batch import Batch
from lit_bert.metrics.scores import Scores
from lit_bert.model.heads import store_head_flat
from lit_bert.tasks.relate import metrics
from lit_bert.tasks.relate.data import RelateData
from lit_bert.tasks.relate.details import RelateDetails
from lit_bert.tasks.relate.example import Related
from lit_bert.tasks.relate.head import HEAD_LR, Found, GPLinker
from lit_bert.tasks.relate.rows import Placed, RelateBatch, RelateRow, collate_windows, windows_of
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term


class Relate(Task[Related]):
    name = "relate"
    data_class = RelateData
    card_template = "tasks/relate/card.md.jinja"
    base_lr = 5e-5
    default_epochs = 10
    head_dropout_setting = "tagger_dropout"
    monitor = ("val/f1", "max")

    head: GPLinker

    def __init__(
        self, *, efficient: bool | None = None, threshold: float = 0.5, **kwargs: Any
    ) -> None:
        """The model and its optimizer.

        Args:
            efficient: Whether the predicates share one query and one key, and each has only a bias
                for its subject and one for its object. By default they do.
            threshold: A triple is predicted if its score is above this. A higher one trades recall
                for precision.
        """
        super().__init__(**kwargs)
        check_range("--model.threshold", threshold, above=0, below=1)
        self.head_options["efficient"] = efficient
        self.threshold = threshold

    def build(self) -> None:
        self.details = RelateDetails.of(self.spec)
        self.head = GPLinker(self.width, self.spec)
        store_head_flat(self, self.head)
        if self.optimizer_options.head_lr is None:
            self.head.peak_lr = HEAD_LR

    def forward(self, batch: Batch) -> Tensor:
        """`[units, width]`. The scores of all pairs would not fit in memory."""
        return self.token_outputs(nn.Identity(), batch, at=batch.target_positions)

    def losses(self, vectors: Tensor, batch: Batch) -> dict[str, Term]:
        losses = self.head.losses(vectors.to(self.dtype), cast(RelateBatch, batch))
        return {name: Term(total, per="rows") for name, total in losses.items()}

    def unbatch(self, vectors: Tensor, batch: Batch) -> list[list[Found]]:
        """Each example's triples. The further sections of a very long text are run here."""
        windows, examples = self._by_window(vectors, batch, batch.rows), []
        for row, count in zip(cast(list[RelateRow], batch.rows), batch.row_counts, strict=True):
            found = list(islice(windows, count))
            for section in row.further_sections():
                part = self.transfer_batch_to_device(
                    collate_windows([section], [0]), self.device, 0
                )
                found += self._by_window(self(part), part, [section])
            examples.append([each for window in found for each in window])
        return examples

    def _by_window(self, vectors: Tensor, batch: Any, rows: Sequence[Any]) -> Iterator[list[Found]]:
        """Each window's triples, with spans of characters."""
        found = self.head.decode(vectors.to(self.dtype), batch.unit_counts, self.lowest_logit)
        for row, triples in zip(windows_of(rows), found, strict=True):
            yield [(row.in_characters(triple), logit) for triple, logit in triples]

    @property
    def lowest_logit(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def decode(self, found: list[Found], example: Related, row: RelateRow) -> Prediction:
        """A triple is given once, with its best score, though two windows may have found it.

        A model that learned from strings finds it at every mention, and the closest are given.
        """
        text, details = example.text, self.details
        best: dict[Hashable, Found] = {}
        for triple, logit in sorted(found, key=_closest_first):
            spans = triple.subject, triple.object
            names = spans if details.has_offsets else tuple(text[a:b] for a, b in spans)
            closest, highest = best.get((names, triple.predicate), (triple, logit))
            best[names, triple.predicate] = closest, max(highest, logit)
        ordered = sorted(best.values(), key=lambda each: each[0][:3])
        return {"relations": [self._relation(text, *each) for each in ordered]}

    def _relation(self, text: str, triple: Placed, logit: float) -> dict[str, Any]:
        subject, target = (
            {"text": text[start:end], "start": start, "end": end}
            for start, end in (triple.subject, triple.object)
        )
        for entity, kind in zip((subject, target), triple.types or (), strict=False):
            entity["type"] = self.details.types[kind]
        predicate, score = self.labels[triple.predicate], 1 / (1 + math.exp(-logit))
        return {"subject": subject, "predicate": predicate, "object": target, "score": score}

    def take_call_options(self, options: dict[str, Any]) -> None:
        self.threshold = options.pop("threshold", self.threshold)
        check_range("threshold", self.threshold, above=0, below=1)

    def score(self, records: Sequence[Prediction], examples: Sequence[Related]) -> Scores:
        return metrics.triples(records, examples)

    def complete_spec(self, spec: Spec) -> Spec:
        return super().complete_spec(spec.with_head_defaults(efficient=True))

    def prediction_options(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        return self.head.factors(self(batch))


def _closest_first(found: Found) -> tuple[Any, ...]:
    (subject, _, target, _), logit = found
    return abs(subject[0] - target[0]), subject, target, -logit
