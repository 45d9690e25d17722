"""The DataModule of reranking: search data to train and score on, and pairs to predict."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from lit_bert.config.groups import check_range
from lit_bert.data.io.columns import describe, log_columns, text_in
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.source import Source
from lit_bert.data.io.table import read_table
from lit_bert.data.search.columns import SearchColumns, find_columns
from lit_bert.data.splits import Split
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.tasks.rerank.candidates import (
    Candidates,
    NegativePool,
    are_graded,
    by_query,
    grades_of,
)
from lit_bert.tasks.rerank.rows import GroupRows, RerankLoss, RerankRows, ScoringRows
from lit_bert.training.search_data import SearchData, check_scorable
from lit_bert.training.spec import Schema, Spec

log = logging.getLogger(__name__)

LABELS = ("score",)

_DRAWN_TO_SCORE = 19  # Among ten documents or fewer, any model would have a recall_at_10 of 1.
_MOST_FROM_CORPUS = 50_000  # Each is tokenized before training, and more would add no variety.


class RerankData(SearchData):
    default_max_length = 512
    input_names = ("query", "document")
    input_column_options = ("text_columns", "query_column", "positive_column")

    def __init__(self, *, negatives: int = 7, **kwargs: Any) -> None:
        """The input files, and how they become batches.

        Args:
            negatives: The most negatives that a positive is compared with in one training step.
        """
        super().__init__(**kwargs)
        check_range("--data.negatives", negatives, at_least=1)
        self.negatives = negatives

    def read(self, source: Source, split: Split) -> Iterable[Any]:
        if split == "predict":
            return _read_pairs(source, self.columns)
        return super().read(source, split)

    def parse(self, item: Any) -> LabelledText:
        is_pair = isinstance(item, list | tuple) and len(item) == 2
        if not (is_pair and all(isinstance(text, str) for text in item)):
            raise UserError(f"an input must be a query and a document, not {item!r}")
        return LabelledText(tuple(item), where=repr(item))

    def for_scoring(self, examples: Sequence[Any]) -> Sequence[Any]:
        return by_query(examples) or examples

    def for_decoding(self, examples: Sequence[Any], split: Split) -> Sequence[Any]:
        rows = None if split == "predict" else self.rows(split)
        return rows.lists if isinstance(rows, ScoringRows) else examples

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        if self.splits["val"].is_given:
            scored = self.examples("val")
        else:
            kept, held = self.train_and_held_out()
            scored = self.for_scoring(held or kept)
        is_ranked = isinstance(scored[0], Candidates) and not are_graded(scored)
        details = {} if is_ranked else {"main_score": "spearman"}
        return Schema(labels=LABELS, paired=True, details=details)

    def schema_without_training(self) -> Schema:
        return Schema(labels=LABELS, paired=True)

    def make_rows(self, examples: Sequence[Any], spec: Spec, split: Split) -> RerankRows:
        if split == "predict":
            pairs = (each.texts for each in examples)
            return RerankRows([(query, {text: None}) for query, text in pairs], spec, "pointwise")
        check_scorable(examples)
        if split == "train":
            return self._training_rows(examples, spec)
        if not isinstance(examples[0], Candidates):
            return _pair_rows(examples, spec)
        lists = examples
        if pool := self._pool_for(lists, split, _DRAWN_TO_SCORE):
            lists = [_with_negatives(each, pool, index) for index, each in enumerate(lists)]
        if unscored := sum(not each.relevant for each in lists):
            note = "--data.%s: %s queries have no relevant document, and get no ranking score."
            log.info(note, split, f"{unscored:,}")
        return ScoringRows(lists, spec, _loss_for(lists, spec))

    def _training_rows(self, examples: Sequence[Any], spec: Spec) -> RerankRows:
        lists = by_query(examples)
        if lists is None and spec.loss not in (None, "pointwise"):
            raise UserError(
                f"--model.loss {spec.loss} compares the documents of a query, but most queries "
                "have only one, or only one score; choose pointwise"
            )
        if lists is None or (lists[0].is_scored and spec.loss == "pointwise"):
            log.info("Training on scored pairs, one by one. The loss is pointwise (--model.loss).")
            return _pair_rows(examples, spec)
        pool = self._pool_for(lists, "train", self.negatives)
        rows = GroupRows(lists, spec, _loss_for(lists, spec), self.negatives, pool)
        used = len({query.text for query, *_ in rows.groups})
        log.info(
            "Training on %s relevant documents of %s queries, each against up to %s worse ones "
            "(--data.negatives). The loss is %s (--model.loss).",
            *(f"{len(rows):,}", f"{used:,}", self.negatives, rows.loss),
        )
        if unused := len(lists) - used:
            log.info("Leaving out %s queries that have no documents to compare.", f"{unused:,}")
        return rows

    def _pool_for(
        self, lists: Sequence[Candidates], split: Split, count: int
    ) -> NegativePool | None:
        """Where random negatives come from, if any query needs them."""
        if not (lacking := [each for each in lists if each.lacks_negatives]):
            return None
        others = [each.text for each in self.corpus_documents(split)]
        if len(others) > _MOST_FROM_CORPUS:
            chosen = np.random.default_rng(0).choice(len(others), _MOST_FROM_CORPUS, replace=False)
            others = [others[index] for index in chosen]
        if not self.splits[split].is_given:  # The few queries that are held out have few documents.
            others += [text for each in self.examples("train") for text in each.texts[1:]]
        pool = NegativePool(lists, others)
        if len(lacking) == len(lists) and not any(pool.count_for(each.text) for each in lacking):
            raise UserError("no query has a wrong document to compare with; see --data.corpus")
        effect = "teach a reranker little" if split == "train" else "make its scores look high"
        log.warning(
            "Warning: --data.%s: %s of %s queries have no negatives, and get up to %s at random, "
            "which %s. `lit-bert mine` finds hard ones.",
            *(split, f"{len(lacking):,}", f"{len(lists):,}", count, effect),
        )
        return pool


def _loss_for(lists: Sequence[Candidates], spec: Spec) -> RerankLoss:
    return cast(RerankLoss, spec.loss or ("pairwise" if are_graded(lists) else "listwise"))


def _pair_rows(pairs: Sequence[Any], spec: Spec) -> RerankRows:
    each = zip(pairs, grades_of(pairs), strict=True)
    return RerankRows([(pair.text, {pair.other: grade}) for pair, grade in each], spec, "pointwise")


def _with_negatives(query: Candidates, pool: NegativePool, index: int) -> Candidates:
    """They are the same in every run, so that scores can be compared."""
    if not query.lacks_negatives:
        return query
    drawn = pool.draw(query.text, _DRAWN_TO_SCORE, np.random.default_rng(index))
    return replace(query, drawn=drawn)


def _read_pairs(source: Source, chosen: SearchColumns) -> Iterator[LabelledText]:
    """Every row needs its prediction, so blank texts pass, and any score is ignored."""
    wanted = SearchColumns("queries", texts=chosen.texts)
    if not chosen.texts:
        wanted = replace(wanted, queries=chosen.queries, positives=chosen.positives)
    table = read_table(source, wanted.is_name, to_predict=True)
    found = find_columns(table, wanted) if table.width > 1 else None
    if found is None or len(found.texts + found.others) != 2:
        raise UserError(
            f"{source} needs one query and one document in each row; if it has them, name the two "
            "columns with --data.text_columns"
        )
    if found.negatives:
        source.warn(
            f"{source}: a row gets one score, so {describe(table, found.negatives)} is not read; "
            "--data.text_columns chooses the two columns."
        )

    def parse(cells: list[str], line: int) -> LabelledText:
        texts = (text_in(table, cells, index, False) for index in found.texts + found.others)
        return LabelledText(tuple(texts), where=source.where(line))

    rows = 0
    for pair in source.parsed(table.rows(), parse):
        rows += 1
        yield pair
    log_columns(table, rows, query=found.texts, document=found.others)
