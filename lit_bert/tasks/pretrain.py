"""Pretraining: the masked-LM loss, with or without next-sentence prediction."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from lit_bert import ops
from lit_bert.data.batch import Batch, Row, Rows
from lit_bert.data.corpus import Corpus, Document, read_documents
from lit_bert.data.files import read_lines
from lit_bert.data.masking import Masking
from lit_bert.data.pretraining import Pretraining, PretrainingRows
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.heads import MaskedLMHead, Pooler
from lit_bert.model.layers import Linear
from lit_bert.tasks.base import Record, Task, Term
from lit_bert.tasks.blueprint import Blueprint, Schema
from lit_bert.tasks.datamodule import Part, TaskData

log = logging.getLogger(__name__)

MASK = "[MASK]"
CANDIDATES = 5


class PromptRows:
    """Texts to fill in: the one place where `[MASK]` in the input is the control token."""

    def __init__(self, prompts: list[str], blueprint: Blueprint) -> None:
        tokenizer, self.rows = blueprint.tokenizer, []
        for prompt in prompts:
            pieces = tokenizer.encode(prompt.split(MASK))
            text = np.concatenate([np.append(piece, tokenizer.mask_id) for piece in pieces])[:-1]
            ids, segments, _ = tokenizer.join(text)
            if len(ids) > blueprint.architecture.positions:
                raise UserError(
                    f"the text that begins {prompt[:20]!r} has {len(ids)} tokens, but the model "
                    f"has {blueprint.architecture.positions} positions"
                )
            blanks = np.flatnonzero(ids == tokenizer.mask_id)
            self.rows.append(Row(ids, segments, target_positions=blanks, targets=ids[blanks]))

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, index: int, random: np.random.Generator) -> Row:
        return self.rows[index]


class PretrainData(TaskData[Document]):
    def __init__(self, *, pretraining: Pretraining = Pretraining(), **kwargs: Any) -> None:  # noqa: B008
        """The input files, and how they become batches.

        Args:
            pretraining: The objective.
        """
        super().__init__(**kwargs)
        if isinstance(pretraining, dict):  # As a checkpoint holds it.
            masking = Masking(**pretraining.get("masking", {}))
            pretraining = Pretraining(**{**pretraining, "masking": masking})
        self.pretraining = pretraining

    def read(self, path: Path, part: Part) -> list[Document]:
        if part == "predict":
            return [[line] for line in read_lines(path, self.encoding)]
        return read_documents(path, self.encoding)

    def parse(self, item: Any) -> Document:
        if not isinstance(item, str):
            raise UserError(f"an input must be a text, not {item!r}")
        return [item]

    def texts(self, example: Document) -> Sequence[str]:
        return example

    def find_schema(self) -> Schema:
        return Schema(paired=self.pretraining.pairs == "nsp")

    def make_rows(self, examples: list[Document], blueprint: Blueprint, part: Part) -> Rows:
        if part == "predict":
            return PromptRows([text for (text,) in examples], blueprint)
        corpus = Corpus(examples, blueprint.tokenizer)
        if corpus.documents == 0:
            raise UserError("the text has no tokens")
        # The model decides on pairs, as they need its head.
        objective = Pretraining(
            self.pretraining.masking, "nsp" if blueprint.schema.paired else "none"
        )
        rows = PretrainingRows(corpus, blueprint.tokenizer, blueprint.max_length, objective)
        counts = (corpus.documents, len(corpus.tokens), len(rows))
        log.info("--data.%s: %s documents, %s tokens, %s rows.", part, *(f"{n:,}" for n in counts))
        return rows


class Pretrain(Task):
    name = "pretrain"
    data_class = PretrainData
    base_lr = 2e-5
    default_epochs = 10

    mlm: MaskedLMHead
    pooler: Pooler
    next_sentence: Linear

    def __init__(self, *, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        """The model and its optimiser.

        Args:
            label_smoothing: Of the masked-LM loss in training. Evaluation uses none.
        """
        super().__init__(**kwargs)
        if not 0 <= label_smoothing < 1:
            raise UserError(f"--model.label_smoothing must be in [0, 1), not {label_smoothing}")
        self.label_smoothing = label_smoothing

    def adopt(
        self, folder: ModelFolder, data: TaskData[Any], training: bool
    ) -> tuple[Schema, set[str]]:
        can_pair = training or folder.has_weights("next_sentence.weight", "pooler.weight")
        return Schema(paired=data.find_schema().paired and can_pair), set()

    def make_heads(self) -> dict[str, nn.Module]:
        architecture = self.blueprint.architecture
        heads: dict[str, nn.Module] = {"mlm": MaskedLMHead(architecture, self.blueprint.vocab_size)}
        if self.blueprint.schema.paired:
            heads["pooler"] = Pooler(architecture)
            heads["next_sentence"] = Linear(architecture.hidden_size, 2, architecture)
        return heads

    def hub_class(self) -> str:
        return "BertForPreTraining" if self.blueprint.schema.paired else "BertForMaskedLM"

    def terms(self, batch: Batch) -> dict[str, Term]:
        # The heads read each row's [CLS] and its targets, so the last block computes only those.
        rows = len(batch.labels)
        at, order = torch.cat([batch.packed.starts, batch.target_positions]).sort()
        hidden = self.encoder(batch.packed, at=at)[order.argsort()]

        smoothing = self.label_smoothing if self.training else 0.0
        table, targets = self.encoder.embeddings.tokens, batch.targets
        loss, accuracy = self.mlm.loss_and_accuracy(hidden[rows:], table, targets, smoothing)
        terms = {
            "mlm_loss": Term(loss * len(targets), per="targets"),
            "mlm_accuracy": Term(accuracy * len(targets), per="targets", in_loss=False),
        }
        if self.blueprint.schema.paired:
            logits = self.next_sentence(self.pooler(hidden[:rows])).float()
            correct = (logits.argmax(-1) == batch.labels).sum()
            terms["nsp_loss"] = Term(F.cross_entropy(logits, batch.labels, reduction="sum"), "rows")
            terms["nsp_accuracy"] = Term(correct, per="rows", in_loss=False)
        return terms

    def records(self, batch: Batch, examples: Sequence[Document]) -> list[Record]:
        tokenizer = self.blueprint.tokenizer
        hidden = self.encoder(batch.packed, at=batch.target_positions)
        logits = self.mlm(hidden, self.encoder.embeddings.tokens).float()
        ordinary = torch.zeros(logits.shape[1], dtype=torch.bool, device=self.device)
        ordinary[torch.from_numpy(tokenizer.ordinary_ids).long()] = True
        best = ops.masked_softmax(logits, ordinary).topk(min(CANDIDATES, int(ordinary.sum())))
        blanks = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        records = []
        for (prompt,) in examples:
            text, *rest = prompt.split(MASK)
            masks = []
            for after, (ids, scores) in zip(rest, blanks, strict=False):
                text += tokenizer.spell(ids[0]) + after
                candidates = zip(map(tokenizer.token, ids), scores, strict=True)
                masks.append([{"token": token, "score": score} for token, score in candidates])
            records.append({"text": text, "masks": masks})
        return records
