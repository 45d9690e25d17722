"""The rows of a reranker. An example has one row for each of its documents."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lit_bert.data.batch import Batch, Row, collate
from lit_bert.data.tokenization.alignment import encode_to_truncate, truncate
from lit_bert.tasks.rerank.candidates import Candidates, NegativePool
from lit_bert.training.spec import Spec

RerankLoss = Literal["listwise", "pairwise", "pointwise"]
Graded = tuple[str, Mapping[str, float | None]]  # A query and its documents. None is for `predict`.


@dataclass(kw_only=True)
class RerankBatch(Batch):
    loss: RerankLoss
    grades: NDArray[np.float64]  # [examples, most documents], filled up with NaN


class PairEncoder:
    """Joins a query and a document. It tokenizes each text once, however many pairs it is in."""

    def __init__(self, texts: Iterable[str], spec: Spec) -> None:
        self.tokenizer, self.max_length = spec.tokenizer, spec.max_length
        self.room = spec.tokenizer.room(spec.max_length, 2)
        distinct = list(dict.fromkeys(texts))
        encoded = encode_to_truncate([[text] for text in distinct], spec.tokenizer, spec.max_length)
        self.ids = {text: ids for text, (ids,) in zip(distinct, encoded, strict=True)}

    def truncates(self, query: str, documents: Iterable[str]) -> bool:
        return any(len(self.ids[query]) + len(self.ids[each]) > self.room for each in documents)

    def row(self, query: str, document: str, grade: float | None) -> Row:
        texts = [self.ids[query], self.ids[document]]
        if min(map(len, texts)) > self.max_length:  # Both were cut, and it matters which is longer.
            (texts,) = encode_to_truncate([[query, document]], self.tokenizer, self.max_length)
        ids, segments, _ = self.tokenizer.join(*truncate(texts, self.room, self.tokenizer.settings))
        if grade is None:
            return Row(ids, segments)
        return Row(ids, segments, label=0, values=np.array([grade]))


class RerankRows:
    """Each query with all of its documents."""

    def __init__(
        self, examples: Sequence[Graded], spec: Spec, loss: RerankLoss, others: Iterable[str] = ()
    ) -> None:
        self.examples = examples
        self.loss = loss
        texts = (text for query, grades in examples for text in (query, *grades))
        self.encoder = PairEncoder(chain(texts, others), spec)
        self.truncated = sum(self.encoder.truncates(*example) for example in examples)

    def __len__(self) -> int:
        return len(self.examples)

    def choose(self, index: int, random: np.random.Generator) -> Graded:
        return self.examples[index]

    def draw(self, index: int, random: np.random.Generator) -> Row:
        query, grades = self.choose(index, random)
        first, *more = (self.encoder.row(query, *each) for each in grades.items())
        return replace(first, more=more)

    def collate(self, examples: Sequence[Row], indices: Sequence[int]) -> RerankBatch:
        batch = collate(examples, indices)
        grades = np.full((len(examples), max(batch.row_counts, default=0)), np.nan)
        for own, first in zip(grades, examples, strict=True):
            values = [row.values for row in (first, *first.more) if row.values is not None]
            own[: len(values)] = np.ravel(values)
        return RerankBatch(**vars(batch), loss=self.loss, grades=grades)


class ScoringRows(RerankRows):
    def __init__(self, lists: Sequence[Candidates], spec: Spec, loss: RerankLoss) -> None:
        self.lists = lists
        graded = [(each.text, {**each.grades, **dict.fromkeys(each.drawn, 0.0)}) for each in lists]
        super().__init__(graded, spec, loss)


class GroupRows(RerankRows):
    """For training: each relevant document, with worse ones that are drawn anew in each epoch."""

    def __init__(
        self,
        lists: Sequence[Candidates],
        spec: Spec,
        loss: RerankLoss,
        negatives: int,
        pool: NegativePool | None,
    ) -> None:
        graded = [(each.text, each.grades) for each in lists]
        super().__init__(graded, spec, loss, pool.documents if pool else ())
        self.negatives = negatives
        self.pool = pool
        # Each has a query, its documents from the best down, the place of the group's best
        # document, and the place at which the worse ones begin.
        self.groups: list[tuple[Candidates, list[str], int, int]] = []
        for each in lists:
            ranked = sorted(each.grades, key=lambda document: -each.grades[document])
            falling = [-each.grades[document] for document in ranked]
            is_helped = bool(pool and each.lacks_negatives and pool.count_for(each.text))
            for place, grade in enumerate(falling):
                if (worse := bisect_right(falling, grade)) < len(ranked) or is_helped:
                    self.groups.append((each, ranked, place, worse))

    def __len__(self) -> int:
        return len(self.groups)

    def choose(self, index: int, random: np.random.Generator) -> Graded:
        query, ranked, place, worse = self.groups[index]
        count = len(ranked) - worse
        places = worse + random.choice(count, min(count, self.negatives), replace=False)
        grades = {ranked[at]: query.grades[ranked[at]] for at in (place, *places)}
        if self.pool and not count:
            grades |= dict.fromkeys(self.pool.draw(query.text, self.negatives, random), 0.0)
        return query.text, grades
