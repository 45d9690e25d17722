"""Language modelling: each token from those before it."""

import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lit_bert.config.groups import as_group
from lit_bert.data.batch import Batch, FixedRows, Row, Rows
from lit_bert.data.corpus.documents import Document
from lit_bert.data.objectives.rows import LMRows
from lit_bert.data.splits import Split
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.architecture import Architecture
from lit_bert.model.generation import Generation
from lit_bert.tasks.pretrain.data import CorpusData, log_size
from lit_bert.training import writing
from lit_bert.training.module import Prediction
from lit_bert.training.spec import Schema, Spec
from lit_bert.training.token_module import DEFAULT_NEW_TOKENS, TokenTask

log = logging.getLogger(__name__)


class LMData(CorpusData):
    splits_sentences = False  # It learns the text as it stands, line breaks included.
    default_architecture = Architecture(causal=True)

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        options = self.pretraining
        if options.objective != "mlm":
            raise UserError(
                f"pretraining.objective {options.objective} is for -c task/pretrain; task/lm "
                "predicts every next token"
            )
        if options.masking.unit != "token" or options.pairs == "sop":
            log.info("task/lm takes the variant's architecture and optimizer, and masks nothing.")
        return Schema(details=writing.spelling_details(self._sample(), tokenizer))

    def extend_tokenizer(self, tokenizer: Tokenizer, training: bool) -> writing.Extension:
        lines = (line for _, line in (self._sample() if training else ()))
        return writing.add_characters(super().extend_tokenizer(tokenizer, training), lines)

    def _sample(self) -> list[tuple[str, str]]:
        documents = self.examples("train")
        drawn = (documents[index] for index in writing.shuffled(len(documents)))
        return writing.sample_of(("", line) for document in drawn for line in document)

    def make_rows(self, examples: Sequence[Document], spec: Spec, split: Split) -> Rows:
        if split == "predict":
            return self._prompts([text for (text,) in examples], spec)
        corpus = self.corpus_of(examples, spec.tokenizer)
        rows = LMRows(corpus, spec.tokenizer, spec.max_length)
        log_size(split, corpus, rows)
        return rows

    def _prompts(self, texts: list[str], spec: Spec) -> Rows:
        tokenizer, longest = spec.tokenizer, spec.architecture.longest_row
        room = longest - spec.reserved_positions
        if room < 1:
            raise UserError(
                f"generation.max_new_tokens is {spec.reserved_positions}, but the model has only "
                f"{longest} positions"
            )
        rows = FixedRows()
        limit = int(min(room + 1, sys.maxsize))
        for text in (tokenizer.encode_end(each, limit) for each in texts):
            ids = np.array([*tokenizer.opener, *text] or [tokenizer.blank_id], np.int32)
            if len(ids) > room:
                ids = ids[-int(room) :]
                rows.truncated += 1
            rows.append(Row(ids, np.zeros_like(ids), prefix=0))
        return rows


class LM(TokenTask[Document]):
    name = "lm"
    data_class = LMData
    card_template = "tasks/pretrain/lm_card.md.jinja"
    default_epochs = 10

    def __init__(self, *, generation: Generation = Generation(), **kwargs: Any) -> None:
        """The model and its optimizer.

        Args:
            generation: How text is generated.
        """
        super().__init__(**kwargs)
        self.generation = as_group(Generation, generation)

    def collect_outcomes(self, outputs: Any, batch: Batch) -> list[Any]:
        return []  # Scoring generates nothing.

    def summarise(self, outcomes: list[Any], means: dict[str, float]) -> dict[str, float]:
        return {"perplexity": math.exp(min(means["loss"], 700))}  # A larger one would overflow.

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Prediction]:
        if not batch.indices:
            return []
        limit = self.generation.limit(DEFAULT_NEW_TOKENS)
        options = replace(self.generation, max_new_tokens=limit)
        generated = self.generate(batch, options, segment=0, prompt_repeats=True)
        return list(map(self.decode, generated, batch.examples, batch.rows))

    def decode(self, tokens: list[int], example: Document, row: Row) -> Prediction:
        tokenizer, prompt = self.spec.tokenizer, row.ids.tolist()
        before = tokenizer.decode(prompt)
        whole = before + tokenizer.decode(tokens, after=prompt)
        continuation = self.spelling.apply(whole, start=len(before))
        if example[0][-1:].isspace() and not tokenizer.keeps_spaces:
            continuation = continuation.lstrip()  # The model has not seen the prompt's last space.
        return {"text": example[0] + continuation, "continuation": continuation}

    def adapt(self, architecture: Architecture) -> Architecture:
        return replace(architecture, causal=True)

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        if not training and folder.notes.get("task") == self.name:
            spec = replace(spec, details=folder.notes.get("details", {}))
        return spec, set()

    def complete_spec(self, spec: Spec) -> Spec:
        return replace(spec, reserved_positions=self.generation.limit(DEFAULT_NEW_TOKENS))

    def prediction_options(self) -> dict[str, Any]:
        return {"generation": self.generation}

    def hub_use(self) -> str:
        return "lm"
