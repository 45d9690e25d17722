"""An embedder learns how its teacher ranks a batch's texts, and its vectors if they are as wide."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.data.batch import Batch, collate
from lit_bert.errors import UserError
from lit_bert.model.recompute import recomputed
from lit_bert.tasks.embed.comparisons import ContrastBatch
from lit_bert.tasks.embed.losses import blocks_of, trained_widths
from lit_bert.tasks.embed.settings import EmbedSettings
from lit_bert.tasks.embed.text_rows import TextRows
from lit_bert.training.datamodule import TaskData
from lit_bert.training.distiller import Distiller, divergence
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term, checked_terms
from lit_bert.transfer import to_device

log = logging.getLogger(__name__)

_NEVER = -1e4  # A logit whose probability is 0. An infinite one would give a gradient of NaN.


def _prompts(spec: Spec) -> tuple[str | bool, ...]:
    settings = EmbedSettings.of(spec)
    sides = settings.query_prompt, settings.document_prompt
    return settings.prompt, *sides, settings.include_prompt


class EmbedDistiller(Distiller):
    teacher: Any
    widths: list[int]  # Of the parts of what `encode` gives.

    def start(self, student: Any, data: TaskData[Any]) -> None:
        super().start(student, data)
        if self.teacher.head.keeps_tokens:
            raise UserError(f"--model.teacher {self.name} gives a text no vector to learn")

    def shape(self, spec: Spec, data: TaskData[Any]) -> Spec:
        """A bare encoder takes the teacher's pooling, normalization and prompts."""
        spec, theirs = super().shape(spec, data), self.teacher.spec
        if EmbedSettings.is_in(spec):
            return spec
        log.info("The student's default pooling, normalization and prompts are its teacher's.")
        settings = replace(EmbedSettings.of(theirs), dense=(), truncate_dim=None)
        spec = spec.with_head(pooling=spec.head["pooling"] or theirs.head["pooling"])
        return replace(settings, similarity="cosine").put_in(spec)

    def check(self, student: Any) -> None:
        if student.head.width != self.teacher.head.width:
            log.info(
                "The student's vectors have %s dimensions and the teacher's %s, so it learns their "
                "similarities, and not the vectors themselves.",
                *(student.head.width, self.teacher.head.width),
            )

    def obstacle_to_sharing(self, student: Any, data: TaskData[Any]) -> str | None:
        if _prompts(student.spec) != _prompts(self.teacher.spec):
            return "the teacher has other prompts"
        return super().obstacle_to_sharing(student, data)

    def teach_apart(self, student: Any, batch: Batch) -> Tensor:
        spec, unused, rows = self.teacher.spec, np.random.default_rng(0), []
        settings = EmbedSettings.of(spec)
        for text, side in cast(ContrastBatch, batch).texts:
            prompt = settings.prompt_of_side(side) if side else settings.prompt
            rows.append(TextRows([(text,)], spec, prompt).draw(0, unused))
        own = student.transfer_batch_to_device(collate(rows, range(len(rows))), student.device, 0)
        vectors: Tensor = self.teacher(own)
        return vectors

    def encode(self, student: Any, batch: Batch) -> Tensor:
        """For each text, both models' vectors and the distance of their hidden states.

        They lie side by side, so that the gradient cache gathers them as it does any vectors.
        """
        vectors, taught, distances = self.run_both(student, batch)
        self.widths = [vectors.shape[1], taught.shape[1], 1]
        return torch.cat([vectors.float(), taught.float(), distances.float()[:, None]], 1)

    def terms(self, student: Any, encoded: Tensor, batch: ContrastBatch) -> dict[str, Term]:
        """The loss of the global batch, from what `encode` gave for its texts."""
        vectors, taught, distances = torch.split(encoded, self.widths, 1)
        taught, examples = F.normalize(taught.detach()), len(batch.comparisons)
        with torch.autocast(vectors.device.type, enabled=False):
            widths = trained_widths(vectors, student.matryoshka)
            prefixes = (F.normalize(vectors[:, :width]) for width in widths)
            soft = torch.stack([self._ranking(student, x, taught, batch) for x in prefixes]).sum()
            if vectors.shape == taught.shape:
                cosines = (F.normalize(vectors) * taught).sum(1)
                soft = soft + (1 - cosines).mean() / student.temperature * examples
        labelled = replace(batch, comparisons=batch.comparisons.without_bare_texts())
        return self.weighted(
            checked_terms(student.losses(vectors, labelled)) if labelled.comparisons else {},
            Term(soft, per="rows"),
            Term(distances.mean() * examples, per="rows"),
        )

    def _ranking(self, student: Any, ours: Tensor, theirs: Tensor, batch: ContrastBatch) -> Tensor:
        """The divergence of each query's softmax over all the documents."""
        comparisons = batch.comparisons
        # A text that is its own document would take all of the probability, so that is hidden.
        is_own = comparisons.are_bare | (batch.loss == "simcse")
        hidden = to_device(
            torch.from_numpy(np.where(is_own, comparisons.positives, -1)), ours.device
        )

        def logits(vectors: Tensor, block: slice) -> Tensor:
            queries, documents = comparisons.split(vectors)
            scores: Tensor = (queries[block] / student.temperature) @ documents.T
            numbers = torch.arange(len(documents), device=scores.device)
            return scores.masked_fill(hidden[block, None] == numbers, _NEVER)

        def of_block(both: tuple[Tensor, Tensor], block: slice) -> Tensor:
            own, taught = (logits(x, block) for x in both)
            return divergence(own, taught, self.options.temperature)

        blocks = blocks_of(len(comparisons))
        run = partial(recomputed, of_block) if len(blocks) > 1 else of_block
        return torch.stack([run((ours, theirs), block) for block in blocks]).sum()
