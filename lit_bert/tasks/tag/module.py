"""Tagging: entities and parts of speech."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import mode
from typing import Any, ClassVar

from torch import Tensor

from lit_bert.classes import class_path, is_users_class
from lit_bert.config.groups import check_range
from lit_bert.data.batch import Batch, collate
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.metrics.scores import Scores
from lit_bert.model.crf import CRF
from lit_bert.model.heads import store_head_flat
from lit_bert.tasks.tag import metrics
from lit_bert.tasks.tag.data import TagData
from lit_bert.tasks.tag.details import TagDetails
from lit_bert.tasks.tag.example import Tagged
from lit_bert.tasks.tag.heads import CRF_LR, TagHead, head_named
from lit_bert.tasks.tag.rows import TagRow, chunks_over
from lit_bert.tasks.tag.schemes import OUTSIDE, Chunk, Scheme
from lit_bert.training.loading import replace_head, with_trained_head
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term

log = logging.getLogger(__name__)

_DECODED_AT_ONCE = 50_000  # Tags. A list of all the spans of a book would take much memory.


def _head_options(head: str | type[TagHead] | None, crf: bool | None) -> dict[str, Any]:
    """`crf` is another way to name two of the heads, and the only one that older runs store."""
    if head is None:
        return {"crf": crf, "head": None if crf is None else "crf" if crf else "softmax"}
    kind = head_named(head) if isinstance(head, str) else head
    name = class_path(kind) if is_users_class(kind) else kind.name
    if crf not in (None, name == "crf"):
        raise UserError(f"--model.crf {crf} contradicts the head {name}; give only one of them")
    return {"crf": name == "crf", "head": name}


def _extend_path(path: list[int], start: int, section: list[int]) -> None:
    """Changes over to a section's tags where both agree, nearest to the middle of their overlap."""
    middle = (start + len(path)) // 2
    agreed = (at for at in range(start, len(path)) if path[at] == section[at - start])
    change = min(agreed, key=lambda at: abs(at - middle), default=middle)
    path[change:] = section[change - start :]


class Tag(Task[Tagged]):
    name = "tag"
    data_class = TagData
    card_template = "tasks/tag/card.md.jinja"
    base_lr = 5e-5
    head_dropout_setting = "tagger_dropout"
    monitor = ("val/f1", "max")
    occasional_keys: ClassVar[Sequence[str]] = ("tags",)

    head: TagHead

    def __init__(
        self,
        *,
        head: str | None = None,
        crf: bool | None = None,
        crf_lr: float = CRF_LR,
        **kwargs: Any,
    ) -> None:
        """The model and its optimizer.

        Args:
            head: `crf`, `softmax`, or a class of your own as package.module:Class. By default a
                trained tagger's own, and otherwise `crf`.
            crf: True is the head `crf`, and false the head `softmax`.
            crf_lr: The peak learning rate of the CRF's transitions.
        """
        super().__init__(**kwargs)
        check_range("--model.crf_lr", crf_lr, at_least=0)
        self.head_options |= _head_options(head, crf)
        self.crf_lr = crf_lr

    def build(self) -> None:
        self.scheme = Scheme(self.spec.labels)
        self.head = head_named(self.spec.head["head"])(self.width, self.spec)
        store_head_flat(self, self.head)
        crfs = [layer for layer in self.head.modules() if isinstance(layer, CRF)]
        for layer in crfs:
            layer.peak_lr = self.crf_lr
        if not crfs and self.crf_lr != CRF_LR:
            log.warning("Warning: --model.crf_lr has no effect, as there is no CRF.")

    def forward(self, batch: Batch) -> Tensor:
        """`[targets, tags]`. An example's windows follow one another, and make one sequence."""
        return self.token_outputs(self.head, batch, at=batch.target_positions)

    def losses(self, scores: Tensor, batch: Batch) -> dict[str, Term]:
        terms = {"loss": Term(self.head.loss(scores, batch), per="targets")}
        if not self.training:  # Decoding would slow training down.
            tags = [tag for path in self.head.decode(scores, batch) for tag in path]
            right = (batch.targets.new_tensor(tags) == batch.targets).sum()
            terms["accuracy"] = Term(right, per="targets", in_loss=False)
        return terms

    def unbatch(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        """Each example's tags. The further sections of a very long text are run here, in turn."""
        paths = self.head.decode(scores, batch)
        rows: list[Any] = batch.rows
        for path, row, index in zip(paths, rows, batch.indices, strict=True):
            for start, section in row.further_sections():
                part = self.transfer_batch_to_device(collate([section], [index]), self.device, 0)
                _extend_path(path, start, self.head.decode(self(part), part)[0])
        return paths

    def spans_of(self, path: list[int], row: TagRow) -> Iterator[Chunk]:
        """The spans of characters that an example's tags mark."""
        units, done, size = row.units, 0, _DECODED_AT_ONCE
        while done < len(path):
            chunks, step = self.scheme.decode(path[done : done + size]), size
            if chunks and chunks[-1][1] == size < len(path) - done:
                step = chunks.pop()[0]  # It may go on, so it is decoded again.
            for start, end, kind in chunks:
                yield units[done + start][0], units[done + end - 1][1], kind
            done += step
            size = _DECODED_AT_ONCE if step else size * 2

    def decode(self, path: list[int], example: Tagged, row: TagRow) -> Prediction:
        text, words = example.text, example.words
        found: Iterable[Chunk] = self.spans_of(path, row)
        by_word: Prediction = {}
        if words is not None and (TagDetails.of(self.spec).joint or not self.scheme.prefixed):
            # The words are known, so each takes the type of most of its characters.
            kinds = {i: kind for start, end, kind in found for i in range(start, end)}
            tags = [mode(kinds.get(i, OUTSIDE) for i in range(*word)) for word in words]
            found = [(*word, tag) for word, tag in zip(words, tags, strict=True) if tag != OUTSIDE]
            by_word = {"text": text, "tags": tags}
        elif words is not None:
            found = list(found)
            if list(row.units) != words:
                path = self.scheme.encode(chunks_over(found, words), len(words))
            by_word = {"text": text, "tags": [self.scheme.tags[tag] for tag in path]}
        entities = [{"text": text[a:b], "type": kind, "start": a, "end": b} for a, b, kind in found]
        return {"entities": entities, **by_word}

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
        return spec, replace_head(folder, "classifier", training)

    def complete_spec(self, spec: Spec) -> Spec:
        crf = spec.head["crf"] is not False
        head = spec.head["head"] or ("crf" if crf else "softmax")
        return super().complete_spec(spec.with_head(crf=crf, head=head))

    def hub_use(self) -> str:
        is_ours = not is_users_class(type(self.head))
        return "tag" if is_ours and self.features.is_last_layer else "base"
