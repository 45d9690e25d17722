"""Picks the loss that suits the training data, and draws each example's query and documents."""

import logging
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

import numpy as np

from lit_bert.data.batch import Row, collate
from lit_bert.data.loader import Integers
from lit_bert.data.search.examples import (
    KIND_NAMES,
    ClassedText,
    Query,
    ScoredPair,
    SearchExample,
    SearchKind,
    kind_of,
)
from lit_bert.errors import UserError
from lit_bert.tasks.embed.comparisons import Comparisons, ContrastBatch, LossName, SidedText
from lit_bert.tasks.embed.settings import SIDES, EmbedSettings
from lit_bert.tasks.embed.text_rows import TextRows
from lit_bert.training.spec import Spec

log = logging.getLogger(__name__)

# The losses that suit each kind of data. The first is the default.
_SUITED: dict[SearchKind, tuple[LossName, ...]] = {
    "queries": ("infonce", "cosent", "simcse"),
    "scored": ("cosent", "infonce", "simcse"),
    "classes": ("infonce", "simcse"),
    "texts": ("simcse",),
}
_TITLES = {"infonce": "InfoNCE with in-batch negatives", "cosent": "CoSENT", "simcse": "SimCSE"}

Drawn = tuple[str, Mapping[str, float]]  # A query, and its documents with their scores.


def training_rows(
    examples: Sequence[SearchExample], spec: Spec, negatives: int, has_teacher: bool = False
) -> "ContrastRows":
    """`negatives` is the most hard negatives that a query brings to one step."""
    kind = kind_of(examples)
    if has_teacher and kind == "texts" and not spec.loss:
        log.info("Training on bare texts, with the teacher alone (--model.loss adds SimCSE).")
        return BareRows(examples, spec)
    loss = cast(LossName, spec.loss or _SUITED[kind][0])
    if loss not in _SUITED[kind]:
        raise UserError(
            f"--model.loss {loss} cannot learn from {KIND_NAMES[kind]}; "
            f"choose {' or '.join(_SUITED[kind])}"
        )
    of_kind: Sequence[Any] = examples
    rows: ContrastRows
    if loss == "simcse":
        rows = SimCSERows(examples, spec)
    elif kind == "classes":
        rows = ClassRows(of_kind, spec)
    elif kind == "queries":
        settings = EmbedSettings.of(spec)
        prompts = settings.query_prompt, settings.document_prompt
        rows = QueryRows(of_kind, spec, loss, negatives, prompts)
    elif loss == "infonce":
        rows = QueryRows(_as_queries(of_kind), spec, loss, negatives)
    else:
        rows = ScoredRows(of_kind, spec)
    log.info("Training on %s. The loss is %s (--model.loss).", KIND_NAMES[kind], _TITLES[loss])
    return rows


def _as_queries(pairs: Sequence[ScoredPair]) -> list[Query]:
    """Each pair that matches is a query. The other pairs of its first text give its negatives."""
    scores = {pair.score for pair in pairs}
    if len(scores) > 2 or max(scores) <= 0:
        raise UserError(
            "--model.loss infonce needs pairs that match (1) and perhaps some that do not (0); "
            "for other scores choose cosent"
        )
    negatives = defaultdict(list)
    for pair in pairs:
        if pair.score < max(scores):
            negatives[pair.text].append(pair.other)
    matches = (pair for pair in pairs if pair.score == max(scores))
    return [Query.of(x.text, [x.other], negatives[x.text], x.where) for x in matches]


class TextTable:
    """The rows of distinct texts. Those that have the same tokens get the same identity."""

    def __init__(
        self, texts: Iterable[str], spec: Spec, prompt: str, identities: dict[bytes, int]
    ) -> None:
        self.index = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        self.rows = TextRows([(text,) for text in self.index], spec, prompt)
        self.identity: dict[str, int] = {}
        unused = np.random.default_rng(0)
        for text in self.index:
            first = self.row(text, unused)
            tokens = b"".join(row.ids.tobytes() for row in (first, *first.more))
            self.identity[text] = identities.setdefault(tokens, len(identities))

    def row(self, text: str, random: np.random.Generator) -> Row:
        return self.rows.draw(self.index[text], random)

    def is_truncated(self, text: str) -> bool:
        return self.rows.is_truncated(self.index[text])


@dataclass(kw_only=True)
class ContrastRow(Row):
    """The first window of a query. `more` has its other windows and those of its documents."""

    texts: Sequence[Row]  # The query, and then each document.
    identities: Sequence[int]  # Of those texts.
    sided_texts: Sequence[SidedText]
    scores: Sequence[float]  # These three are as in `Comparisons`.
    groups: Sequence[int]
    related: Integers


class ContrastRows(ABC):
    """A subclass says how an example's documents are drawn, and which are no negatives of it."""

    loss: LossName

    def __init__(
        self, examples: Sequence[Sequence[str]], spec: Spec, prompts: tuple[str, str] | None = None
    ) -> None:
        """An example is all of its texts, of which the first is the query."""
        query_prompt, document_prompt = prompts or [EmbedSettings.of(spec).prompt] * 2
        identities: dict[bytes, int] = {}
        if query_prompt == document_prompt:
            self.queries = TextTable(chain.from_iterable(examples), spec, query_prompt, identities)
            self.documents = self.queries
        else:
            documents = (text for texts in examples for text in texts[1:])
            self.queries = TextTable((x[0] for x in examples), spec, query_prompt, identities)
            self.documents = TextTable(documents, spec, document_prompt, identities)
        self.sides = SIDES if prompts else ("", "")
        self.count = len(examples)
        self.truncated = sum(
            self.queries.is_truncated(query) or any(map(self.documents.is_truncated, documents))
            for query, *documents in examples
        )

    def __len__(self) -> int:
        return self.count

    @abstractmethod
    def choose(self, index: int, random: np.random.Generator) -> Drawn: ...

    def group(self, document: str) -> int:
        return self.documents.identity[document]

    def related(self, query: str) -> Iterable[int]:
        """The groups of the documents that match a query."""
        return [self.group(query)]

    def draw(self, index: int, random: np.random.Generator) -> ContrastRow:
        query, documents = self.choose(index, random)
        texts = [(self.queries, query), *((self.documents, text) for text in documents)]
        rows = [table.row(text, random) for table, text in texts]
        first, *more = (window for row in rows for window in (row, *row.more))
        return ContrastRow(
            first.ids,
            first.segments,
            more=more,
            texts=rows,
            identities=[table.identity[text] for table, text in texts],
            sided_texts=[(query, self.sides[0]), *((text, self.sides[1]) for text in documents)],
            scores=list(documents.values()),
            groups=list(map(self.group, documents)),
            related=np.fromiter(self.related(query), np.int64),
        )

    def collate(self, examples: Sequence[ContrastRow], indices: Sequence[int]) -> ContrastBatch:
        """A text that recurs is encoded once, except in SimCSE, where dropout makes two of it."""
        texts: list[Row] = []
        sided_texts: list[SidedText] = []
        place_of: dict[int, int] = {}
        places: list[list[int]] = []  # Of each example's query and documents, among `texts`.
        for example in examples:
            places.append([])
            each = zip(example.identities, example.texts, example.sided_texts, strict=True)
            for identity, text, sided_text in each:
                if identity not in place_of or self.loss == "simcse":
                    place_of[identity] = len(texts)
                    texts.append(text)
                    sided_texts.append(sided_text)
                places[-1].append(place_of[identity])
        if not indices:  # Nothing is compared with a dummy row.
            examples, places = [], []
        comparisons = Comparisons(
            queries=np.array([each[0] for each in places], np.int64),
            documents=np.array([x for each in places for x in each[1:]], np.int64),
            owners=np.array([i for i, each in enumerate(places) for _ in each[1:]], np.int64),
            scores=np.array([x for example in examples for x in example.scores], np.float64),
            groups=np.array([x for example in examples for x in example.groups], np.int64),
            related=[example.related for example in examples],
        )
        batch = collate(texts, indices)
        batch.step_counts[0] = len(examples)
        return ContrastBatch(
            **vars(batch), loss=self.loss, comparisons=comparisons, texts=sided_texts
        )


class QueryRows(ContrastRows):
    """Each time, a query brings one of its positives and some of its negatives."""

    def __init__(
        self,
        queries: Sequence[Query],
        spec: Spec,
        loss: LossName,
        negatives: int,
        prompts: tuple[str, str] | None = None,
    ) -> None:
        texts = [x.texts if negatives else (x.text, *x.positives) for x in queries]
        super().__init__(texts, spec, prompts)
        self.examples, self.loss, self.negatives = queries, loss, negatives
        self.matches: defaultdict[int, set[int]] = defaultdict(set)
        for query in queries:
            itself = [query.text] if query.text in self.documents.index else []
            matches = map(self.group, [*query.positives, *itself])
            self.matches[self.queries.identity[query.text]].update(matches)
        if negatives and any(query.negatives for query in queries):
            return
        if loss == "cosent":
            raise UserError("--model.loss cosent needs negatives or scores; choose infonce")
        positives = {self.group(text) for query in queries for text in query.positives}
        if all(positives <= matches for matches in self.matches.values()):
            raise UserError("every document matches every query, so there are no negatives")

    def choose(self, index: int, random: np.random.Generator) -> Drawn:
        query = self.examples[index]
        positive = query.positives[random.integers(len(query.positives))]
        chosen = random.permutation(len(query.negatives))[: self.negatives].tolist()
        negatives = [query.negatives[i] for i in chosen]
        if self.loss == "cosent":  # InfoNCE masks these, as it does those of other queries.
            matches = self.related(query.text)
            negatives = [text for text in negatives if self.group(text) not in matches]
        return query.text, {positive: 1.0} | dict.fromkeys(negatives, 0.0)

    def related(self, query: str) -> set[int]:
        """Its positives in any row of the data, and the query's own text."""
        return self.matches[self.queries.identity[query]]


class ScoredRows(ContrastRows):
    loss = "cosent"

    def __init__(self, pairs: Sequence[ScoredPair], spec: Spec) -> None:
        if len({pair.score for pair in pairs}) == 1:
            raise UserError(
                f"every pair has the score {pairs[0].score:g}, so CoSENT has nothing to rank; if "
                "they all match, set --model.loss infonce"
            )
        super().__init__([pair.texts for pair in pairs], spec)
        self.examples = pairs

    def choose(self, index: int, random: np.random.Generator) -> Drawn:
        pair = self.examples[index]
        return pair.text, {pair.other: pair.score}


class ClassRows(ContrastRows):
    """A text's positive is another of its class, and no text of that class is its negative."""

    loss = "infonce"

    def __init__(self, examples: Sequence[ClassedText], spec: Spec) -> None:
        super().__init__([example.texts for example in examples], spec)
        self.examples = examples
        self.members: defaultdict[str, list[str]] = defaultdict(list)
        self.places = []  # Of each example, among the members of its class.
        self.labels: defaultdict[int, frozenset[str]] = defaultdict(frozenset)
        for example in examples:
            self.places.append(len(self.members[example.label]))
            self.members[example.label].append(example.text)
            self.labels[self.queries.identity[example.text]] |= {example.label}
        if len(self.members) == 1:
            raise UserError(f"every text has the class {examples[0].label!r}; two are needed")
        if len(self.members) == len(examples):
            raise UserError("no class has two texts; to ignore classes, set --model.loss simcse")
        # A text may be listed under several classes, so a group is a set of classes.
        self.groups = {x: group for group, x in enumerate(dict.fromkeys(self.labels.values()))}
        self.groups_with: defaultdict[str, list[int]] = defaultdict(list)
        for labels, group in self.groups.items():
            for label in labels:
                self.groups_with[label].append(group)

    def choose(self, index: int, random: np.random.Generator) -> Drawn:
        example = self.examples[index]
        members = self.members[example.label]
        offset = 1 + random.integers(max(1, len(members) - 1))
        return example.text, {members[(self.places[index] + offset) % len(members)]: 1.0}

    def group(self, document: str) -> int:
        return self.groups[self.labels[self.documents.identity[document]]]

    def related(self, query: str) -> Iterable[int]:
        labels = self.labels[self.queries.identity[query]]
        return chain.from_iterable(self.groups_with[label] for label in labels)


class BareRows(ContrastRows):
    """Each distinct text of the data is its own document, for a teacher to judge."""

    loss: LossName = "infonce"
    score = math.nan

    def __init__(self, examples: Sequence[SearchExample], spec: Spec) -> None:
        self.texts = list(dict.fromkeys(text for example in examples for text in example.texts))
        super().__init__([(text,) for text in self.texts], spec)

    def choose(self, index: int, random: np.random.Generator) -> Drawn:
        return self.texts[index], {self.texts[index]: self.score}


class WithBareTexts:
    """A student's examples, and after them its unlabelled texts."""

    def __init__(self, labelled: ContrastRows, bare: BareRows) -> None:
        self.labelled, self.bare = labelled, bare
        self.collate = labelled.collate
        self.truncated = labelled.truncated

    def __len__(self) -> int:
        return len(self.labelled) + len(self.bare)

    def draw(self, index: int, random: np.random.Generator) -> ContrastRow:
        if index < len(self.labelled):
            return self.labelled.draw(index, random)
        row = self.bare.draw(index - len(self.labelled), random)
        # Both number their texts from 0, and a batch takes equal numbers for the same text.
        return replace(row, identities=[-1 - identity for identity in row.identities])


class SimCSERows(BareRows):
    """Each text is its own positive, under other dropout."""

    loss = "simcse"
    score = 1.0

    def __init__(self, examples: Sequence[SearchExample], spec: Spec) -> None:
        shape = spec.architecture
        if not (shape.hidden_dropout or shape.attention_dropout or shape.embedding_dropout):
            raise UserError(
                "SimCSE compares a text with itself under other dropout, and this model has none; "
                "set --model.dropout 0.1"
            )
        super().__init__(examples, spec)
