"""The DataModule of embedding: search data to train and score on, and plain texts to predict."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, get_args

from lit_bert.config.groups import check_choice, check_range
from lit_bert.data.batch import Row, Rows
from lit_bert.data.io.cells import ListCell
from lit_bert.data.io.columns import Columns, as_names
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.io.source import Source
from lit_bert.data.search.examples import (
    KIND_NAMES,
    BareText,
    ClassedText,
    ScoredPair,
    SearchKind,
    kind_of,
)
from lit_bert.data.search.search_set import search_set
from lit_bert.data.splits import Split
from lit_bert.data.tokenization.long_texts import LongTexts
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.tasks.classify.data import long_texts_advice, parse_texts
from lit_bert.tasks.classify.problems import Problem, as_whole_number
from lit_bert.tasks.classify.readers import ClassifyLayout, TextReader
from lit_bert.tasks.classify.readers.request import ReadRequest
from lit_bert.tasks.embed.scoring import PairRows, SearchRows, warn_of_other_similarity
from lit_bert.tasks.embed.settings import EmbedSettings
from lit_bert.tasks.embed.text_rows import TextRows
from lit_bert.tasks.embed.training_rows import (
    BareRows,
    ContrastRow,
    ScoredRows,
    WithBareTexts,
    training_rows,
)
from lit_bert.training.search_data import SearchData, check_scorable
from lit_bert.training.spec import Details, Schema, Spec

log = logging.getLogger(__name__)

_SEARCHES = {
    "queries": "{queries:,} queries search among {documents:,} documents (--data.corpus adds more)",
    "classes": "{queries:,} texts search among {documents:,} for the others of their class",
    "texts": (
        "the first halves of {queries:,} texts search among {documents:,} for their second halves. "
        "This is a rough guide; scored pairs or real queries tell more"
    ),
}


@dataclass(frozen=True)
class EmbedDetails(Details):
    main_score: str = "ndcg_at_10"  # It depends on the kind of the validation data.


class EmbedData(SearchData):
    default_max_length = 512

    def __init__(
        self,
        *,
        negatives: int = 7,
        long_texts: LongTexts | None = None,
        drop_labels: str | int | list[str | int | float] | None = None,
        layout: ClassifyLayout | None = None,
        problem: Problem | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            negatives: The most of a query's own negatives that one step uses.
            long_texts: What is read of a text that is longer than `max_length`. By default the
                model's own choice, or else its start.
            drop_labels: Leaves out the rows that have one of these classes or scores.
            layout: One of classification's layouts, for texts with classes or to predict.
            problem: Has no effect here.
        """
        super().__init__(**kwargs)
        check_range("--data.negatives", negatives, at_least=0)
        check_choice("--data.long_texts", long_texts, (*get_args(LongTexts), None))
        self.negatives = negatives
        self.long_texts = long_texts
        self.drop_labels = set(map(as_whole_number, as_names(drop_labels)))
        self._reader = TextReader(layout)

    def read(self, source: Source, split: Split) -> Iterable[Any]:
        chosen, labelled = self.columns_of(split), split != "predict"
        if labelled and not (self._reader.layout and chosen.kind in (None, "classes")):
            return super().read(source, split)
        if (chosen.queries or chosen.positives) and not (labelled or chosen.texts):
            source.warn(
                "predict does not use --data.query_column or --data.positive_column; "
                "--data.text_columns chooses the column to embed."
            )
        problem = "single_label" if labelled else None
        request = ReadRequest(Columns(chosen.texts, chosen.label), (), labelled, problem)
        texts = self._reader.read(source, self.splits[split], split, request)
        return map(_with_class, texts) if labelled else texts

    def stream(self, split: Split) -> Iterator[Any]:
        is_bare = split == "train" and self.unlabelled.is_given and not self.splits[split].is_given
        return iter(self._bare_texts()) if is_bare else super().stream(split)

    def _bare_texts(self) -> list[BareText]:
        inputs = self.unlabelled.stream(lambda source: self.read(source, "predict"))
        texts = [BareText(text, x.where) for x in inputs for text in x.texts if text.strip()]
        if not texts:
            raise UserError("--data.unlabelled: every text is blank")
        return texts

    def load(self, split: Split) -> Sequence[Any]:
        examples = super().load(split)
        return examples if split == "predict" else [*compress(examples, self.kept(examples, split))]

    def kept(self, examples: Sequence[Any], split: Split) -> list[bool]:
        """For each example, whether `drop_labels` leaves it in."""
        if self.drop_labels and _label_of(examples[0]) is None:
            log.warning(
                "Warning: --data.drop_labels leaves nothing out of --data.%s, which is read as %s, "
                "with no classes or scores.",
                *(split, KIND_NAMES[kind_of(examples)]),
            )
        kept = [_label_of(each) not in self.drop_labels for each in examples]
        if not any(kept):
            raise UserError(f"--data.{split}: every row has a label in --data.drop_labels")
        if dropped := kept.count(False):
            log.info("--data.%s: leaving out %s rows (--data.drop_labels).", split, f"{dropped:,}")
        return kept

    def parse(self, item: Any) -> LabelledText:
        return parse_texts(item)

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        kind = kind_of(self.examples("val" if self.splits["val"].is_given else "train"))
        return Schema(details={"main_score": "spearman"} if kind == "scored" else {})

    def make_rows(self, examples: Sequence[Any], spec: Spec, split: Split) -> Rows:
        spec = replace(spec, long_texts=self.long_texts or spec.long_texts)
        if split == "predict":
            return TextRows([each.texts for each in examples], spec, EmbedSettings.of(spec).prompt)
        if spec.head.get("pooling") == "tokens":  # A DataModule alone has no head.
            raise UserError("--model.pooling tokens gives a text no vector to train on or to score")
        is_simcse = split == "train" and spec.loss == "simcse"
        _warn_of_unused_prompts(spec, split, "texts" if is_simcse else kind_of(examples))
        if split == "train":
            rows = training_rows(examples, spec, self.negatives, self.is_for_student)
            has_both = self.unlabelled.is_given and self.splits["train"].is_given
            return WithBareTexts(rows, BareRows(self._bare_texts(), spec)) if has_both else rows
        check_scorable(examples)
        return self._evaluation_rows(examples, spec, split)

    def _evaluation_rows(self, examples: Sequence[Any], spec: Spec, split: Split) -> Rows:
        if (kind := kind_of(examples)) == "scored":
            if self.corpus.is_given:
                log.warning("Warning: --data.corpus is not searched, as %s has pairs.", split)
            warn_of_other_similarity(spec, followed=["cosine"])
            return PairRows(examples, spec)
        warn_of_other_similarity(spec)
        corpus = self.corpus_documents(split)
        if kind == "classes" and not self.splits[split].is_given:
            corpus += self.examples("train")  # Few classes have two texts that were held out.
        found = search_set(examples, corpus)
        sizes = {"queries": sum(map(bool, found.relevant)), "documents": len(found.documents)}
        stage = "validation" if split == "val" else "the test"
        log.info("In %s, %s.", stage, _SEARCHES[kind].format(**sizes))
        return SearchRows(found, spec, has_sides=kind == "queries")

    def row_roles(self, row: Row) -> Sequence[str]:
        if not isinstance(row, ContrastRow):
            return super().row_roles(row)
        rows = self.rows("train")
        if math.isnan(row.scores[0]):
            roles = ["bare text"] * 2
        elif isinstance(rows.labelled if isinstance(rows, WithBareTexts) else rows, ScoredRows):
            roles = ["first text", f"second text, score {row.scores[0]:g}"]
        else:
            roles = ["query", *("positive" if score else "negative" for score in row.scores)]
        pairs = zip(roles, row.texts, strict=True)
        return [role for role, text in pairs for _ in (text, *text.more)]

    def truncation_advice(self) -> str:
        return long_texts_advice(self.long_texts or self.spec.long_texts)


def _warn_of_unused_prompts(spec: Spec, split: Split, kind: SearchKind) -> None:
    settings = EmbedSettings.of(spec)
    has_sides = settings.query_prompt or settings.document_prompt
    if has_sides and kind != "queries" and not settings.prompt:
        log.warning(
            "Warning: the %s of --data.%s get neither the query nor the document prompt. To put "
            "one before every text, set --model.prompt.",
            *(KIND_NAMES[kind], split),
        )


def _with_class(example: LabelledText) -> ClassedText:
    is_several = isinstance(example.label, ListCell) and len(example.label.items) != 1
    if len(example.texts) != 1 or is_several:
        raise UserError(f"{example.where}: with --data.layout, a row needs one text and one class")
    return ClassedText(example.texts[0].strip(), str(example.label), example.where)


def _label_of(example: Any) -> str | None:
    if isinstance(example, ScoredPair):
        return as_whole_number(str(example.score))
    return as_whole_number(example.label) if isinstance(example, ClassedText) else None
