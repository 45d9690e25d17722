"""Vectors for texts, from a published embedder or from any encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast, get_args

import torch
from torch import Tensor

from lit_bert.classes import is_overridden
from lit_bert.config.groups import check_choice, check_range
from lit_bert.data.batch import Batch, Row
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.modules import StatedInputs
from lit_bert.metrics.scores import Scores
from lit_bert.runs.best import Monitor
from lit_bert.tasks.embed.caching import GradientCache
from lit_bert.tasks.embed.comparisons import ContrastBatch, LossName
from lit_bert.tasks.embed.data import EmbedData, EmbedDetails
from lit_bert.tasks.embed.distiller import EmbedDistiller
from lit_bert.tasks.embed.folder import files_of, warn_of_no_files
from lit_bert.tasks.embed.head import EmbedHead
from lit_bert.tasks.embed.losses import loss_terms
from lit_bert.tasks.embed.options import VectorOptions
from lit_bert.tasks.embed.scoring import score_vectors
from lit_bert.tasks.embed.settings import EmbedPooling
from lit_bert.tasks.embed.text_rows import WindowedText, merge_windows
from lit_bert.training.datamodule import TaskData
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term, checked_terms, weighted_loss
from lit_bert.training.windows import in_parts, pool_by_example


class Embed(Task[Any]):
    name = "embed"
    data_class = EmbedData
    distiller_class = EmbedDistiller
    base_lr = 2e-5
    default_epochs = 5
    card_template = "tasks/embed/card.md.jinja"
    predicts_vectors = True
    needs_newest_format = True
    validates_before_fit = True

    head: EmbedHead
    distiller: EmbedDistiller | None

    def __init__(
        self,
        *,
        pooling: EmbedPooling | list[EmbedPooling] | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        dimensions: int | None = None,
        loss: LossName | None = None,
        temperature: float = 0.05,
        matryoshka: int | list[int] | None = None,
        chunk_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        """The model.

        Args:
            pooling: How a text's token vectors become one, or a list to concatenate. `tokens`
                keeps them all. By default an embedder's own, else `mean`. If it is given, only
                the encoder of a pretrained embedder is used.
            normalize: Whether vectors have length 1. By default an embedder's own choice.
            prompt: What goes before each input: a prompt's name, such as `query` or `document`,
                or the text itself. By default the model's default prompt.
            query_prompt: The text that goes before queries. By default the model's own.
            document_prompt: The text that goes before documents. By default the model's own.
            dimensions: Keeps only this many of a vector's first numbers, to predict or to score.
                Normalized vectors are normalized again.
            loss: By default `cosent` for scored pairs, `simcse` for bare texts, else `infonce`.
            temperature: The loss divides cosines by this.
            matryoshka: Also trains the vectors' prefixes of these sizes, such as [256,64].
            chunk_size: Trains on this many texts at a time, to save memory at the cost of a second
                forward pass. The loss still compares the whole batch.
        """
        super().__init__(**kwargs)
        self.vector_options = VectorOptions(
            pooling, self.layers, normalize, prompt, query_prompt, document_prompt, dimensions
        )
        self.pooling = self.head_options["pooling"] = pooling
        self.loss_option, self.temperature = loss, temperature
        self.matryoshka = [matryoshka] if isinstance(matryoshka, int) else matryoshka or []
        self.gradient_cache = GradientCache(chunk_size)
        check_choice("--model.loss", loss, (*get_args(LossName), None))
        check_range("--model.temperature", temperature, above=0)
        check_range("--model.matryoshka", min(self.matryoshka, default=1), at_least=1)
        check_range("--model.chunk_size", chunk_size, at_least=1)

    def build(self) -> None:
        self.head = EmbedHead(self.width, self.spec)

    def forward(self, batch: Batch) -> Tensor:
        """`[examples, width]`, or `[tokens, width]` if the head keeps the tokens."""
        if self.head.keeps_tokens:
            return in_parts(self.token_vectors, batch, by_token=True)
        vectors = pool_by_example(self.head.pool_windows, in_parts(self._embed, batch), batch)
        dimensions = self.vector_options.dimensions
        return self.head.shortened(vectors, dimensions) if dimensions else vectors

    def _embed(self, batch: Batch) -> Tensor:
        rows = batch.packed
        vectors: Tensor = self.head(partial(self.features, self.encoder, rows), rows)
        return vectors

    def losses(self, vectors: Tensor, batch: Batch) -> dict[str, Term]:
        return loss_terms(vectors, cast(ContrastBatch, batch), self.temperature, self.matryoshka)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """The step's last batch gets the loss of the global batch, and the others get 0."""
        encode = partial(self.distiller.encode, self) if self.distiller else self
        losses = partial(self.distiller.terms, self) if self.distiller else self.losses
        found = self.gradient_cache.add(encode, cast(ContrastBatch, batch), batch_idx, self.trainer)
        if found is None:
            return torch.zeros((), device=self.device, requires_grad=True)
        vectors, global_batch = found
        loss = weighted_loss(checked_terms(losses(vectors, global_batch)), global_batch)
        return loss * self.trainer.accumulate_grad_batches  # Lightning divides by it.

    def decode(self, vectors: Tensor, example: Any, row: Row) -> Prediction:
        if not self.head.keeps_tokens:
            return {"vector": vectors[0].numpy()}
        ids, tokenizer = row.ids, self.spec.tokenizer
        if isinstance(row, WindowedText):
            ids, vectors = merge_windows(vectors, row, tokenizer)
        return {"tokens": list(map(tokenizer.token, ids.tolist())), "vectors": vectors.numpy()}

    def take_call_options(self, options: dict[str, Any]) -> None:
        own = {name: options.pop(name, None) for name in ("prompt", "dimensions")}
        given = {name: value for name, value in own.items() if value is not None}
        self.vector_options = replace(self.vector_options, **given)

    # Scoring

    @cached_property
    def monitor(self) -> Monitor:  # type: ignore[override]
        """It depends on the kind of the validation data, unless an option or a subclass sets it."""
        return f"val/{EmbedDetails.of(self.spec).main_score}", "max"

    def evaluate(self, batch: Batch) -> dict[str, Term]:
        """There is no loss to report, as it would depend on what shares a batch."""
        self.outcomes += self.collect_outcomes(self(batch), batch)
        return {}

    def score(self, records: Sequence[Prediction], examples: Sequence[Any]) -> Scores:
        return score_vectors(self, records, examples)

    # The spec

    def prepare(self, data: TaskData[Any], stage: str = "fit") -> None:
        if stage == "fit" and self.vector_options.dimensions:
            raise UserError("--model.dimensions is not for fit; train with --model.matryoshka")
        super().prepare(data, stage)

    def stated_inputs(self, folder: ModelFolder) -> StatedInputs | None:
        return folder.stated_inputs if self.vector_options.uses_head_of(folder) else None

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        source = self.pretrained or str(folder.root)
        return self.vector_options.adopt(spec, folder, source, training), set()

    def complete_spec(self, spec: Spec) -> Spec:
        return replace(self.vector_options.complete(spec), loss=self.loss_option)

    # Saving and exporting

    @property
    def beyond_sentence_transformers(self) -> str | None:
        """What keeps that library from giving this model's vectors, if anything does."""
        if is_overridden(type(self), "build", "forward"):
            return f"the code of {type(self).__name__}"
        if not self.features.is_last_layer:
            return f"--model.layers {self.spec.head['layers']}"
        return "--model.pooling tokens" if self.head.keeps_tokens else None

    def other_files(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        if reason := self.beyond_sentence_transformers:
            warn_of_no_files(reason)
            return {}
        return files_of(self.spec, weights)

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        """The graph gets only ids, so it takes every row to begin with the model's own prompt."""
        if length := self.head.unpooled:
            lengths = torch.full_like(batch.packed.starts, length)
            batch = replace(batch, packed=replace(batch.packed, prompt_lengths=lengths))
        return {"token_embeddings" if self.head.keeps_tokens else "sentence_embedding": self(batch)}
