"""The DataModules that learn from plain text: their base, and that of masked pretraining."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lit_bert.config.groups import as_group, check_choice, check_range
from lit_bert.config.pretraining import Pretraining
from lit_bert.data.batch import FixedRows, Rows
from lit_bert.data.corpus import documents, large
from lit_bert.data.corpus.cache import CorpusCache
from lit_bert.data.corpus.corpus import Corpus, DocumentTokenizer
from lit_bert.data.corpus.documents import LAYOUTS, CorpusLayout, Document
from lit_bert.data.corpus.large import CachedDocuments, CorpusStatistics, fingerprints
from lit_bert.data.corpus.processes import default_processes
from lit_bert.data.corpus.units import UnitFinder
from lit_bert.data.holdout import choose_unlabelled
from lit_bert.data.io.source import Source
from lit_bert.data.objectives.contexts import GloveRows, SkipGramRows
from lit_bert.data.objectives.masking import Unit
from lit_bert.data.objectives.pairs import LABELS
from lit_bert.data.objectives.rows import (
    ElectraRows,
    LMRows,
    MassRows,
    PretrainingRows,
    TwoWayRows,
    UniLMRows,
)
from lit_bert.data.resuming import Groups
from lit_bert.data.splits import SPLITS, Split
from lit_bert.data.statistics import Statistics
from lit_bert.data.tokenization.lexicon import read_terms
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.config import choose_family
from lit_bert.hub.families import ELECTRA
from lit_bert.model.architecture import Architecture
from lit_bert.tasks.pretrain.details import PretrainDetails, pairs_of
from lit_bert.tasks.pretrain.fill_mask import prompt_row
from lit_bert.training.datamodule import Division, TaskData
from lit_bert.training.spec import Schema, Spec

log = logging.getLogger(__name__)

_LONG_WORD = 8  # Tokens. If the words are longer on average, they are really sentences.


class CorpusData(TaskData[Document]):
    splits_sentences = True
    pretraining_options: ClassVar[Sequence[str]] = ("max_length", "optimizer")
    path_options = (*SPLITS, "cache_dir")

    def __init__(
        self,
        *,
        pretraining: Pretraining = Pretraining(),
        layout: CorpusLayout | None = None,
        text_column: str | int | None = None,
        cache_dir: str | Path | None = None,
        processes: int | None = None,
        **kwargs: Any,
    ) -> None:
        """The input files, and how they become batches.

        Args:
            pretraining: The objective and the optimizer.
            layout: What a line of the files is, and what separates documents. By default it is
                detected.
            text_column: The column or field with the text. By default it is detected.
            cache_dir: The folder for large corpora once tokenized. By default ~/.cache/lit_bert.
            processes: The number of processes that tokenize a large corpus. By default one per
                core, up to 8.
        """
        super().__init__(**kwargs)
        check_choice("--data.layout", layout, (*LAYOUTS, None))
        check_range("--data.processes", processes, at_least=1)
        self.cache = CorpusCache(cache_dir)
        self.processes = processes or default_processes()
        self.layout = layout
        self.text_column = None if text_column is None else str(text_column)
        self.pretraining = as_group(Pretraining, pretraining)
        self.variant_optimizer = self.pretraining.optimizer
        self.variant_max_length = self.pretraining.max_length

    def read(self, source: Source, split: Split) -> Iterator[Document]:
        if split == "predict":
            return ([text] for text in documents.stream_prompts(source, self.text_column))
        layout = self.layout or self._find_layout(source, len(self.splits[split].sources) == 1)
        source.note(f"{source}: {LAYOUTS[layout]} (--data.layout).")
        return documents.stream_documents(source, layout, self.text_column, self.splits_sentences)

    @property
    def needs_several_documents(self) -> bool:
        return False

    def _find_layout(self, source: Source, alone: bool) -> CorpusLayout:
        """Sentences with no blank line are one document, unless the objective needs several."""
        layout = documents.find_layout(source, self.text_column, alone)
        if layout == "sentences" and alone and self.needs_several_documents:
            return layout if documents.has_blank_between_lines(source) else "documents"
        return layout

    def parse(self, item: Any) -> Document:
        if not isinstance(item, str):
            raise UserError(f"an input must be a text, not {item!r}")
        return [item]

    def texts(self, example: Document) -> Sequence[str]:
        return example

    # A large corpus goes through the cache, and a small one is held in memory.

    def load(self, split: Split) -> Sequence[Document]:
        if split == "predict" or not large.is_large(self.splits[split]):
            return super().load(split)
        options = [self.layout, self.text_column, self.splits_sentences]
        if self.needs_several_documents:
            options.append("several documents")
        return large.cache_documents(self.cache, self.splits[split], self.stream(split), options)

    def filter(self, split: Split, check: Callable[[Document], object]) -> Sequence[Document]:
        examples = self.examples(split)
        return examples if isinstance(examples, CachedDocuments) else super().filter(split, check)

    def divide(self, examples: Sequence[Document], count: int) -> Division[Document]:
        if not isinstance(examples, CachedDocuments):
            return super().divide(examples, count)
        held = choose_unlabelled(fingerprints(examples), count, self.split_seed)
        return examples[~held], examples[held]

    def group_hashes(self, examples: Sequence[Document]) -> Groups:
        return fingerprints(examples)

    def select_examples(
        self, examples: Sequence[Document], wanted: NDArray[np.bool_]
    ) -> Sequence[Document]:
        if isinstance(examples, CachedDocuments):
            return examples[wanted]
        return super().select_examples(examples, wanted)

    def learn_tokenizer(self, examples: Sequence[Document]) -> Tokenizer:
        if not isinstance(examples, CachedDocuments):
            return super().learn_tokenizer(examples)
        options = self.tokenizer_options
        key = [options.new_kind, options.vocab_size, options.lowercase]
        return large.cache_tokenizer(self.cache, examples, options.train_on, key)

    def corpus_of(
        self,
        examples: Sequence[Document],
        tokenizer: Tokenizer,
        finder: UnitFinder | None = None,
        segmented: bool = False,
    ) -> Corpus:
        joins_lines = not self.splits_sentences
        if not isinstance(examples, CachedDocuments):
            return Corpus(examples, tokenizer, finder, joins_lines, segmented)
        encoder = DocumentTokenizer(tokenizer, finder, joins_lines, segmented)
        return large.cache_corpus(self.cache, examples, encoder, self.processes)

    def statistics(self, split: Split) -> Statistics:
        rows, examples, training = self.rows(split), self.examples(split), self.trained_on(split)
        if not any(isinstance(each, CachedDocuments) for each in (examples, training)):
            return super().statistics(split)
        assert isinstance(rows, PretrainingRows | LMRows | SkipGramRows | GloveRows)
        tokenizer, skipped = self.spec.tokenizer, self.splits[split].skipped
        trained_on = None if training is None else fingerprints(training)
        return CorpusStatistics(rows.corpus, tokenizer, skipped, fingerprints(examples), trained_on)


def log_size(split: Split, corpus: Corpus, rows: Rows) -> None:
    counts = (corpus.documents, len(corpus.tokens), len(rows))
    log.info("--data.%s: %s documents, %s tokens, %s rows.", split, *(f"{n:,}" for n in counts))


ROW_CLASSES: dict[str, Callable[[Corpus, Tokenizer, int, Pretraining], Rows]] = {
    "mlm": PretrainingRows,
    "unilm": UniLMRows,
    "mass": MassRows,
    "electra": ElectraRows,
    "skipgram": SkipGramRows,
    "glove": GloveRows,
    "elmo": TwoWayRows,
}


def _in_directions_of(architecture: Architecture, options: Pretraining) -> Pretraining:
    """A right-to-left row lies reversed in its batch, where relative positions would be wrong."""
    mix = options.mix
    is_relative = architecture.relative_positions or architecture.position_scores != "none"
    if not (is_relative and options.objective == "unilm" and mix.weights()[-1]):
        return options
    if mix.right_to_left:
        raise UserError("pretraining.mix.right_to_left needs absolute or rotary positions")
    log.info("With relative positions, all one-way rows run from left to right.")
    return replace(options, mix=replace(mix, right_to_left=0))


class PretrainData(CorpusData):
    pretraining_options = tuple(each.name for each in fields(Pretraining))

    @property
    def mask_copies(self) -> int | None:  # type: ignore[override]
        return self.pretraining.masking.copies

    @property
    def needs_several_documents(self) -> bool:
        return self.pretraining.pairs == "nsp"

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        return self.schema_without_training()

    def schema_without_training(self) -> Schema:
        pairs, objective = self.pretraining.pairs, self.pretraining.objective
        rate = self.pretraining.masking.rate
        details: dict[str, Any] = {"pairs": pairs, "objective": objective, "rate": rate}
        if objective == "electra":
            details["detection"] = asdict(self.pretraining.detection)
        if objective in ("skipgram", "glove"):
            details["context"] = asdict(self.pretraining.context)
        return Schema(paired=pairs != "none", details=details)

    def label_names(self) -> Sequence[str]:
        return LABELS.get(pairs_of(self.schema), ())

    def new_spec(self, architecture: Architecture) -> Spec:
        """Gives the heads ELECTRA's GELU, but only if the model is then saved as an ELECTRA."""
        with_gelu = replace(architecture, pooler_activation="gelu", transform_activation="gelu")
        is_electra = self.pretraining.objective == "electra" and choose_family(with_gelu) is ELECTRA
        return super().new_spec(with_gelu if is_electra else architecture)

    def make_rows(self, examples: Sequence[Document], spec: Spec, split: Split) -> Rows:
        if split == "predict":
            objective = PretrainDetails.of(spec).objective
            return FixedRows(prompt_row(text, spec, objective == "mass") for (text,) in examples)
        own = self._options_for(spec)
        options = own if split == "train" else own.for_validation()
        if options != own:
            log.info(
                "--data.%s has the standard masks (--pretraining.validation).",
                split,
            )
        if options.masking.unit == "token":
            corpus = self.corpus_of(examples, spec.tokenizer, segmented=own.masking.segmented)
        else:
            corpus = self.corpus_of(examples, spec.tokenizer, UnitFinder(options.masking))
            self._check_units(corpus, split)
        options = _in_directions_of(spec.architecture, options)
        rows = ROW_CLASSES[options.objective](corpus, spec.tokenizer, spec.max_length, options)
        log_size(split, corpus, rows)
        return rows

    def _options_for(self, spec: Spec) -> Pretraining:
        """The model decides the pairs and the objective, because its heads were made for them."""
        trained, given = PretrainDetails.of(spec), self.pretraining
        pairs, objective = pairs_of(spec), trained.objective
        if objective != given.objective or pairs not in ("none", given.pairs):
            log.info("Using the model's own objective: %s, with pairs %s.", objective, pairs)
        masking = given.masking
        if objective != given.objective and trained.rate is not None:
            masking = replace(masking, rate=trained.rate)
        context = trained.context_options
        return replace(given, pairs=pairs, objective=objective, masking=masking, context=context)

    def validation_digest(self) -> str:
        """Losses under other masks do not compare, so a resumed run forgets its best one."""
        digest, own = super().validation_digest(), self.pretraining
        return digest if own.for_validation() == own else f"{digest} standard"

    def _check_units(self, corpus: Corpus, split: Split) -> None:
        masking = self.pretraining.masking
        words = len(corpus.tokens) - corpus.counts[Unit.CONTINUES.name]
        if masking.segmented and words * _LONG_WORD < len(corpus.tokens):
            raise UserError("masking.segmented is set, but the text has few spaces between words")
        if masking.unit != "entity":
            return
        wanted = [Unit(kind) for kind, share in enumerate(masking.shares.weights(), 1) if share]
        present = [unit for unit in wanted if corpus.counts[unit.name]]
        remedy = "the segmenter knows only Chinese ones, so give a lexicon or spans in the corpus"
        if masking.lexicon:
            remedy = f"the lexicon's first term is {read_terms(masking.lexicon, '')[0].text!r}"
        if not present:
            raise UserError(f"the text has no unit of a kind that masking.shares allows; {remedy}")
        if Unit.ENTITY in wanted and Unit.ENTITY not in present:
            log.warning("Warning: --data.%s: no entity was found; %s.", split, remedy)
