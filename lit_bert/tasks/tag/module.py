"""Tagging: entities and parts of speech."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from statistics import mode
from typing import Any, ClassVar

from torch import Tensor

from lit_bert.classes import class_path, is_users_class
from lit_bert.config.groups import check_range
from lit_bert.data.batch import Batch, Row, collate
from lit_bert.data.tokenization.sentences import Span
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.metrics.scores import Scores
from lit_bert.model.crf import CRF
from lit_bert.model.heads import store_head_flat
from lit_bert.tasks.tag import metrics
from lit_bert.tasks.tag.data import TagData
from lit_bert.tasks.tag.details import TagDetails
from lit_bert.tasks.tag.distiller import TagDistiller
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.heads import CRF_LR, EntityHead, head_named
from lit_bert.tasks.tag.paths import Found
from lit_bert.tasks.tag.rows import TagRow
from lit_bert.tasks.tag.schemes import OUTSIDE, Scheme
from lit_bert.tasks.tag.spans import ScoredChunk, chunks_over
from lit_bert.training.loading import replace_head, with_trained_head
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term

log = logging.getLogger(__name__)


def _head_options(head: str | type[EntityHead] | None, crf: bool | None) -> dict[str, Any]:
    """`crf` is another way to name two of the heads, and the only one that older runs store."""
    if head is None:
        return {"crf": crf, "head": None if crf is None else "crf" if crf else "softmax"}
    kind = head_named(head) if isinstance(head, str) else head
    name = class_path(kind) if is_users_class(kind) else kind.name
    if crf not in (None, name == "crf"):
        raise UserError(f"--model.crf {crf} contradicts the head {name}; give only one of them")
    return {"crf": name == "crf", "head": name}


def _as_whole_words(spans: list[ScoredChunk], words: list[Span]) -> list[ScoredChunk]:
    """Each word takes the type of most of its characters, and the best score of that type."""
    by_character = {
        at: (kind, score)
        for start, end, kind, score in sorted(spans, key=lambda span: span[3])
        for at in range(start, end)
    }
    typed = []
    for word in words:
        found = [by_character.get(at, (OUTSIDE, 0.0)) for at in range(*word)]
        kind = mode(each for each, _ in found)
        typed.append((*word, kind, max(score for each, score in found if each == kind)))
    return typed


class Tag(Task[Tagged]):
    name = "tag"
    data_class = TagData
    distiller_class = TagDistiller
    card_template = "tasks/tag/card.md.jinja"
    base_lr = 5e-5
    head_dropout_setting = "tagger_dropout"
    monitor = ("val/f1", "max")
    occasional_keys: ClassVar[Sequence[str]] = ("tags",)

    head: EntityHead

    def __init__(
        self,
        *,
        head: str | None = None,
        crf: bool | None = None,
        crf_lr: float = CRF_LR,
        threshold: float | None = None,
        **kwargs: Any,
    ) -> None:
        """The model and its optimizer.

        Args:
            head: `crf`, `softmax`, `pointer`, `efficient_pointer`, or a class of your own as
                package.module:Class. By default `crf`, or that of a trained tagger which has the
                same types.
            crf: True is the head `crf`, and false the head `softmax`.
            crf_lr: The peak learning rate of the CRF's transitions.
            threshold: An entity is predicted from this score up. By default 0.5 for the pointers,
                and none for the other heads.
        """
        super().__init__(**kwargs)
        check_range("--model.crf_lr", crf_lr, at_least=0)
        check_range("--model.threshold", threshold, above=0, below=1)
        self.head_options |= _head_options(head, crf)
        self.crf_lr = crf_lr
        self.threshold = threshold

    def build(self) -> None:
        self.scheme = Scheme(self.spec.labels)
        self.head = head_named(self.spec.head["head"])(self.width, self.spec)
        store_head_flat(self, self.head)
        if self.head.default_lr and self.optimizer_options.head_lr is not None:
            self.head.peak_lr = None
        crfs = [layer for layer in self.head.modules() if isinstance(layer, CRF)]
        for layer in crfs:
            layer.peak_lr = self.crf_lr
        if not crfs and self.crf_lr != CRF_LR:
            log.warning("Warning: --model.crf_lr has no effect, as there is no CRF.")

    def forward(self, batch: Batch) -> Tensor:
        """`[targets, tags]`, or a pointer's vectors. An example's windows follow one another."""
        return self.token_outputs(self.head, batch, at=batch.target_positions)

    def losses(self, outputs: Tensor, batch: Batch) -> dict[str, Term]:
        return self.head.terms(outputs, batch)

    @property
    def lowest_score(self) -> float:
        return self.threshold or self.head.default_threshold

    def unbatch(self, outputs: Tensor, batch: Batch) -> Sequence[Found]:
        return self.head.find(outputs, batch, self.run_section, self.lowest_score)

    def run_section(self, section: Row) -> tuple[Tensor, Batch]:
        """A very long text has further sections, which the head runs in turn."""
        batch = self.transfer_batch_to_device(collate([section], [0]), self.device, 0)
        return self(batch), batch

    def decode(self, found: Found, example: Tagged, row: TagRow) -> Prediction:
        text, words, lowest = example.text, example.words, self.lowest_score
        spans = [
            (*row.units.characters(first, after), kind, score)
            for first, after, kind, score in found.entities()
            if not score < lowest
        ]
        by_word: Prediction = {}
        if words is not None and (TagDetails.of(self.spec).joint or not self.scheme.prefixed):
            typed = _as_whole_words(spans, words)
            spans = [word for word in typed if word[2] != OUTSIDE]
            by_word = {"text": text, "tags": [kind for _, _, kind, _ in typed]}
        elif words is not None:
            tags = found.tags
            if tags is None or self.threshold or list(row.units) != words:
                tags = self.scheme.encode(chunks_over([x[:3] for x in spans], words), len(words))
            by_word = {"text": text, "tags": [self.scheme.tags[tag] for tag in tags]}
        entities = [
            {"text": text[start:end], "type": kind, "start": start, "end": end, "score": score}
            for start, end, kind, score in spans
        ]
        return {"entities": entities, **by_word}

    def take_call_options(self, options: dict[str, Any]) -> None:
        self.threshold = options.pop("threshold", self.threshold)
        check_range("threshold", self.threshold, above=0, below=1)

    def score(self, records: Sequence[Prediction], examples: Sequence[Tagged]) -> Scores:
        found = ([(x["start"], x["end"], x["type"]) for x in each["entities"]] for each in records)
        pairs = zip(examples, found, strict=True)
        return metrics.entities([(each.text, ours, each.spans or []) for each, ours in pairs])

    # The spec

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        """Keeps a trained tagger, with its own tags, if it has the same entity types."""
        labels = folder.labels or (OUTSIDE,)
        if not training:
            spec = replace(spec, labels=labels, details=folder.notes.get("details", {}))
        is_tagger = folder.notes.get("task") == self.name or folder.use == "tag"
        trained, wanted = Scheme(labels), Scheme(spec.labels)
        if is_tagger and (trained.types, trained.prefixed) == (wanted.types, wanted.prefixed):
            spec, _ = with_trained_head(spec, folder, crf=training)  # The head may be changed.
            if spec.head["layers"] == folder.notes.get("options", {}).get("layers", [-1]):
                return replace(spec, labels=labels), set()
        return spec, replace_head(folder, "classifier", training) | {"pointer"}

    def complete_spec(self, spec: Spec) -> Spec:
        crf = spec.head["crf"] is not False
        head = spec.head["head"] or ("crf" if crf else "softmax")
        return super().complete_spec(spec.with_head(crf=crf, head=head))

    # Saving and exporting

    def prediction_options(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        return self.head.onnx_outputs(self(batch))

    def hub_use(self) -> str:
        is_ours = not is_users_class(type(self.head))
        return self.head.hub_use if is_ours and self.features.is_last_layer else "base"
