"""Pretraining: a masked language model with or without pairs of texts, or another objective."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.data.batch import Batch
from lit_bert.data.corpus.documents import Document
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.architecture import Architecture
from lit_bert.model.heads import new_pooler, pool, store_head_flat
from lit_bert.model.layers import Linear
from lit_bert.tasks.pretrain.baselines import Glove, SkipGram, TwoWayLM
from lit_bert.tasks.pretrain.data import PretrainData
from lit_bert.tasks.pretrain.details import PretrainDetails, pairs_of
from lit_bert.tasks.pretrain.electra import ReplacedTokenDetection
from lit_bert.tasks.pretrain.fill_mask import best_tokens, filled
from lit_bert.tasks.pretrain.objective import Objective
from lit_bert.training.loading import WHOLE_HEAD
from lit_bert.training.module import Prediction
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term
from lit_bert.training.token_module import TokenTask

log = logging.getLogger(__name__)

Blanks = list[dict[int, float]]  # For each blank of a text, its likeliest tokens and their scores.

# An objective that is not listed here has BERT's heads.
_HEADS: dict[str, type[Objective]] = {
    "electra": ReplacedTokenDetection,
    "skipgram": SkipGram,
    "glove": Glove,
    "elmo": TwoWayLM,
}
_ENCODER_OF = {"skipgram": "static", "glove": "static", "elmo": "lstm"}
_VARIANTS_OF = {"static": "-c variant/skipgram or -c variant/glove", "lstm": "-c variant/elmo"}


def _warn_of_ignored_settings(asked: Spec, trained: Mapping[str, Any]) -> None:
    for name in ("detection", "context"):
        if name in trained and asked.details.get(name, trained[name]) != trained[name]:
            log.warning("Warning: the model keeps its own pretraining.%s: %s.", name, trained[name])


class Pretrain(TokenTask[Document]):
    name = "pretrain"
    data_class = PretrainData
    card_template = "tasks/pretrain/card.md.jinja"
    default_epochs = 10

    def build(self) -> None:
        if kind := _HEADS.get(PretrainDetails.of(self.spec).objective):
            self.head = kind(self.spec, self.encoder, self.label_smoothing)
            store_head_flat(self, self.head)
            if self.monitor is TokenTask.monitor:  # Neither an option nor a subclass has set it.
                self.monitor = f"val/{self.head.main_score}", "min"
            return
        super().build()
        if self.spec.paired:
            architecture = self.spec.architecture
            self.pooler = new_pooler(architecture)
            # Sentence order uses this layer too.
            self.next_sentence = Linear(architecture.hidden_size, 2, architecture.init_std)

    @property
    def _objective(self) -> Objective | None:
        head = getattr(self, "head", None)  # A subclass may have a head of its own.
        return head if isinstance(head, Objective) else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """`hidden` has the state that predicts each target, and `pair_logits` is for each row."""
        if self._objective:
            outputs: dict[str, Tensor] = self._objective(self.encoder, batch)
            return outputs
        if not self.spec.paired:
            return {"hidden": super().forward(batch)}
        rows, targets = batch.packed, batch.target_positions
        if targets.shape == rows.ids.shape:  # In an export, every token is a target.
            hidden = self.encoder(rows)
            first = hidden[rows.starts]
        else:  # The last block computes only each row's [CLS] and its targets.
            at, order = torch.cat([rows.starts, targets]).sort()
            both = self.encoder(rows, at=at)[order.argsort()]
            first, hidden = both[: len(batch.labels)], both[len(batch.labels) :]
        logits = self.next_sentence(pool(self.pooler, first, self.spec.architecture))
        return {"pair_logits": logits.float(), "hidden": hidden}

    def losses(self, outputs: dict[str, Tensor], batch: Batch) -> dict[str, Term]:
        if self._objective:
            return self._objective.losses(outputs, batch)
        terms = self.token_terms(outputs["hidden"], batch.targets, "mlm_")
        if (logits := outputs.get("pair_logits")) is not None:
            name = pairs_of(self.spec)
            loss = F.cross_entropy(logits, batch.labels, reduction="sum")
            right = (logits.argmax(-1) == batch.labels).sum()
            terms[f"{name}_loss"] = Term(loss, per="rows")
            terms[f"{name}_accuracy"] = Term(right, per="rows", in_loss=False)
        return terms

    def collect_outcomes(self, outputs: Any, batch: Batch) -> list[Any]:
        return []  # The terms of the loss are the only scores.

    def token_logits(self, hidden: Tensor) -> Tensor:
        if isinstance(self._objective, ReplacedTokenDetection):
            return self._objective.generator.logits(hidden)
        return super().token_logits(hidden)

    def unbatch(self, outputs: dict[str, Tensor], batch: Batch) -> list[Blanks]:
        if self.writes_second_text:
            return self._generate_blanks(batch)
        found = iter(best_tokens(self.token_logits(outputs["hidden"]), self.spec.tokenizer))
        return [list(islice(found, count)) for count in batch.target_counts]

    def decode(self, blanks: Blanks, example: Document, row: Any) -> Prediction:
        return filled(example[0], blanks, self.spec.tokenizer)

    def _generate_blanks(self, batch: Batch) -> list[Blanks]:
        """MASS has learned to write out the masked tokens, after the text, one token at a time."""
        blanks: list[Blanks] = [[] for _ in batch.indices]
        wanted, alive = batch.target_counts, list(range(len(blanks)))
        segment = self.spec.tokenizer.second_segment
        decoder = self.start_decoding(batch.packed, segment, sum(wanted), cached=True)
        while alive:
            found = best_tokens(decoder.logits(), self.spec.tokenizer)
            for example, candidates in zip(alive, found, strict=True):
                if len(blanks[example]) < wanted[example]:
                    blanks[example].append(candidates)
            going = [row for row, each in enumerate(alive) if len(blanks[each]) < wanted[each]]
            if alive := [alive[row] for row in going]:
                decoder.extend(going, [next(iter(found[row])) for row in going])
        return blanks

    # The spec

    def adapt(self, architecture: Architecture) -> Architecture:
        if self.architecture.causal or (architecture.causal and not architecture.lm_transform):
            raise UserError(
                "task/pretrain fills in masked tokens from both sides, and this model is "
                "left-to-right (architecture.causal); train it with -c task/lm"
            )
        return replace(architecture, causal=False)

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        trained = folder.notes.get("details", {})
        has_pair_head = folder.has_weights("next_sentence.weight", "pooler.weight")
        pairs = trained.get("pairs", folder.family.pairs) if has_pair_head else "none"
        if not training:  # The model is scored on its own objective, unless another was asked for.
            asked = PretrainDetails.of(spec).objective
            objective = trained.get("objective", asked) if asked == "mlm" else asked
            _warn_of_ignored_settings(spec, trained)
            details = {**trained, "pairs": pairs, "objective": objective}
            return replace(spec, paired=has_pair_head and spec.paired, details=details), set()
        if trained.get("objective") in _ENCODER_OF.keys() - {PretrainDetails.of(spec).objective}:
            return spec, {WHOLE_HEAD}  # Skip-gram's second table is not GloVe's.
        if has_pair_head and spec.paired and pairs != pairs_of(spec):
            log.info("The pair head was trained for %s, so it is replaced.", pairs)
            return spec, {"next_sentence"}
        return spec, set()

    def complete_spec(self, spec: Spec) -> Spec:
        objective, encoder = PretrainDetails.of(spec).objective, spec.architecture.encoder
        if encoder != (needed := _ENCODER_OF.get(objective, "transformer")):
            raise UserError(
                f"the objective {objective} needs the encoder {needed}, and this model's is "
                f"{encoder}; choose {_VARIANTS_OF.get(encoder, 'another variant')}"
            )
        return spec.with_head_defaults(layers=[-1])

    # Saving and exporting

    @property
    def can_predict(self) -> bool:
        return self.spec.architecture.is_transformer

    def hub_use(self) -> str:
        if self._objective:
            return self._objective.hub_use
        return "pretrain" if self.spec.paired else "masked_lm"

    @property
    def writes_second_text(self) -> bool:
        return bool(PretrainDetails.of(self.spec).objective == "mass")
