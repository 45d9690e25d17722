"""The DataModule that embedders and rerankers share: their files, and the documents to search."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from lit_bert.config.groups import check_choice
from lit_bert.data.io.files import Inputs, in_memory
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.source import BadRow, Source
from lit_bert.data.search import beir
from lit_bert.data.search.columns import SearchColumns
from lit_bert.data.search.examples import (
    ClassedText,
    ScoredPair,
    SearchKind,
    kind_of,
    merge_queries,
    summary_of,
)
from lit_bert.data.search.readers import Document, SearchInputs, read_documents, read_examples
from lit_bert.data.splits import SPLITS, Split
from lit_bert.data.statistics import ExampleSummary
from lit_bert.errors import UserError
from lit_bert.training.datamodule import TaskData

_LABELLED: tuple[Split, ...] = ("train", "val", "test")


class SearchData(TaskData[Any]):
    """A subclass writes `parse`, `find_schema` and `make_rows`, and reads the split `predict`."""

    path_options = (*SPLITS, "corpus")

    def __init__(
        self,
        *,
        kind: SearchKind | None = None,
        val_kind: SearchKind | None = None,
        query_column: str | int | list[str | int] | None = None,
        positive_column: str | int | list[str | int] | None = None,
        negative_column: str | int | list[str | int] | None = None,
        text_columns: str | int | list[str | int] | None = None,
        label_column: str | int | list[str | int] | None = None,
        corpus: Inputs = None,
        corpus_column: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            kind: What the files hold. By default it is detected in each file.
            val_kind: What `val` and `test` hold, if `kind` and the column options are for `train`
                alone.
            query_column: The column of queries, by name or by number from 1, or a list of them.
            positive_column: The column of right documents, or a list of them.
            negative_column: The column of wrong documents, or a list of them.
            text_columns: The text column, or a list of the two columns of a pair.
            label_column: The column of a pair's score, or of a text's class.
            corpus: More documents for validation and test to search among.
            corpus_column: The column of `corpus` that holds the documents.
        """
        super().__init__(**kwargs)
        if in_memory(corpus):  # A checkpoint names its data files, but does not hold data.
            del self.hparams["corpus"]
        check_choice("--data.val_kind", val_kind, (*get_args(SearchKind), None))
        self.columns = SearchColumns.of(
            kind, query_column, positive_column, negative_column, text_columns, label_column
        )
        self.val_columns = SearchColumns(val_kind) if val_kind else self.columns
        reading = self.splits["train"].options
        for split in _LABELLED:
            given = self.splits[split]
            inputs: Any = given.patterns if given.records is None else given.records
            self.splits[split] = SearchInputs(split, inputs, reading)
        self.corpus = SearchInputs("corpus", corpus, reading)
        self.corpus_column = None if corpus_column is None else str(corpus_column)
        self._beir_documents: dict[Split, list[Document]] = {}

    # Examples

    def read(self, source: Source, split: Split) -> Iterable[Any]:
        chosen = self.columns_of(split)
        try:
            return read_examples(source, chosen)
        except UserError as error:
            is_shared = split != "train" and chosen is self.columns and chosen != SearchColumns()
            if isinstance(error, BadRow) or not (is_shared and self.splits["train"].is_given):
                raise
            advice = "If the options are meant for --data.train alone, set --data.val_kind"
            raise UserError(f"{error}. {advice}") from None

    def columns_of(self, split: Split) -> SearchColumns:
        return self.val_columns if split in ("val", "test") else self.columns

    def load(self, split: Split) -> Sequence[Any]:
        examples = super().load(split)
        if split != "predict":
            kind_of(examples)
        return examples

    def for_scoring(self, examples: Sequence[Any]) -> Sequence[Any]:
        """A query counts once, however many rows it has."""
        if (kind := kind_of(examples)) == "queries":
            return merge_queries(examples)
        if kind == "scored":
            return examples
        firsts: dict[tuple[str, str | None], Any] = {}
        for each in examples:
            firsts.setdefault((each.text, each.label if kind == "classes" else None), each)
        return list(firsts.values())

    def texts(self, example: Any) -> Sequence[str]:
        texts: Sequence[str] = example.texts
        return texts

    def summarize(self, example: Any) -> ExampleSummary:
        is_input = isinstance(example, LabelledText)
        return ExampleSummary(example.texts) if is_input else summary_of(example)

    # The documents to search

    def corpus_documents(self, split: Split) -> list[Document]:
        """Those of `--data.corpus`, and of the BEIR folder that the split comes from."""
        origin = split if self.splits[split].is_given else "train"
        if origin not in self._beir_documents:
            judgements = filter(beir.is_qrels, self.splits[origin].sources)
            found = (read_documents(source, self.columns) for source in judgements)
            self._beir_documents[origin] = [each for documents in found for each in documents]
        return [*self._beir_documents[origin], *self._given_documents]

    @cached_property
    def _given_documents(self) -> list[Document]:
        return list(self.corpus.stream(self._read_corpus)) if self.corpus.is_given else []

    def _read_corpus(self, source: Source) -> Iterable[Document]:
        """The training file is often the corpus too, and is then read with its own options."""
        path = source.path and source.path.resolve()
        is_train = path in {Path(each).resolve() for each in self.splits["train"].patterns}
        chosen = self.columns if is_train else SearchColumns()
        return read_documents(source, chosen, self.corpus_column)

    def validation_digest(self) -> str:
        """Other documents make it another search. BEIR's texts are not in the split's own file."""
        digest = hashlib.sha256(super().validation_digest().encode())
        if self.has_validation:
            for each in (*self.examples("val"), *self.corpus_documents("val")):
                digest.update(summary_of(each).fingerprint())
        return digest.hexdigest()


def check_scorable(examples: Sequence[Any]) -> None:
    """Refuses scores or classes by which any model would be as good as any other."""
    first = examples[0]
    if isinstance(first, ScoredPair) and all(each.score == first.score for each in examples):
        raise UserError(
            f"every pair has the score {first.score:g}; if they all match, set --data.kind queries"
        )
    if isinstance(first, ClassedText) and all(each.label == first.label for each in examples):
        raise UserError(f"every text has the class {first.label!r}; two classes are needed")
