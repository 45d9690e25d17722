"""The heads of tagging. `--model.head` finds any subclass of `EntityHead` by its name."""

import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.classes import defined_class, subclasses
from lit_bert.data.batch import Batch, Row
from lit_bert.errors import UserError
from lit_bert.model.crf import CRF
from lit_bert.model.heads import Head, OutputLayer, new_transform
from lit_bert.model.pointer import ROTARY_BASE, GlobalPointer
from lit_bert.tasks.tag.confidence import Transitions, unit_factors
from lit_bert.tasks.tag.paths import Found, FoundSpans, TagPath
from lit_bert.tasks.tag.pointer_rows import PointerRow, PointerRows, windows_of
from lit_bert.tasks.tag.rows import TagRows, UnitRows
from lit_bert.tasks.tag.schemes import OUTSIDE, Scheme
from lit_bert.tasks.tag.spans import ScoredChunk
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term

RunSection = Callable[[Row], tuple[Tensor, Batch]]  # Gives the task's outputs, and their batch.
CRF_LR = 1e-2  # At the encoder's learning rate, the transitions would barely move.
_FIRST_LOGIT = -6.0  # Of each span, under a new pointer.


class EntityHead(Head, ABC):
    """What tagging needs of any head. `forward` gets the vectors of `batch.target_positions`."""

    name: ClassVar[str]
    rows_class: ClassVar[type[UnitRows]]
    card_code: ClassVar[str]  # The template of its decoding, for an export's card.
    hub_use: ClassVar[str] = "base"
    default_lr: ClassVar[float | None] = None  # In place of the encoder's, unless one is given.
    default_threshold: ClassVar[float] = 0.0

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__()
        self.scheme = Scheme(spec.labels)
        self.peak_lr = self.default_lr

    @abstractmethod
    def terms(self, outputs: Tensor, batch: Any) -> dict[str, Term]:
        """The loss, and any scores that are sums over the batch."""

    @abstractmethod
    def find(
        self, outputs: Tensor, batch: Batch, run: RunSection, threshold: float
    ) -> Sequence[Found]:
        """Each example's entities. It may leave out those whose score is under the threshold."""

    @abstractmethod
    def onnx_outputs(self, outputs: Tensor) -> dict[str, Tensor]:
        """What the card's code decodes, with an entry for each token."""


class TagHead(EntityHead):
    """Scores each tag for each token. `loss` and `decode` get the scores of `batch.targets`."""

    rows_class = TagRows
    card_code = "tasks/tag/tags.py.jinja"
    hub_use = "tag"

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__(width, spec)
        dropout = spec.architecture.head_dropout("tagger_dropout")
        self.transform = new_transform(spec.architecture, width, dropout)
        self.classifier = OutputLayer(width, len(spec.labels), spec.architecture.init_std)

    def forward(self, vectors: Tensor) -> Tensor:
        """From `[tokens, width]` to `[tokens, tags]`."""
        scores: Tensor = self.classifier(self.transform(vectors) if self.transform else vectors)
        return scores

    @abstractmethod
    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """The sum over the batch."""

    @abstractmethod
    def decode(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        """The tags of each example, as indices into the task's labels."""

    def tag_transitions(self) -> Transitions | None:
        """Without any, the entities' scores come from a softmax over each unit's tags."""
        return None

    def terms(self, outputs: Tensor, batch: Batch) -> dict[str, Term]:
        terms = {"loss": Term(self.loss(outputs, batch), per="targets")}
        if not self.training:  # Decoding would slow training down.
            tags = [tag for path in self.decode(outputs, batch) for tag in path]
            right = (batch.targets.new_tensor(tags) == batch.targets).sum()
            terms["accuracy"] = Term(right, per="targets", in_loss=False)
        return terms

    def find(
        self, outputs: Tensor, batch: Batch, run: RunSection, threshold: float
    ) -> list[TagPath]:
        return self.find_paths(outputs, batch, run, with_scores=True)

    def find_paths(
        self, scores: Tensor, batch: Batch, run: RunSection, with_scores: bool
    ) -> list[TagPath]:
        paths = self._paths(scores, batch, with_scores)
        rows: list[Any] = batch.rows
        for path, row in zip(paths, rows, strict=True):
            for start, section in row.further_sections():
                path.extend(start, *self._paths(*run(section), with_scores))
        return paths

    def _paths(self, scores: Tensor, batch: Batch, with_scores: bool) -> list[TagPath]:
        paths = self.decode(scores, batch)
        if not with_scores:
            return [TagPath(self.scheme, tags, array("d")) for tags in paths]
        emissions = scores.detach().float().cpu().numpy()
        factors = unit_factors(emissions, paths, self.scheme.joins, self.tag_transitions())
        pairs = zip(paths, factors, strict=True)
        return [TagPath(self.scheme, tags, array("d", each.tobytes())) for tags, each in pairs]

    def onnx_outputs(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"logits": outputs}


class SoftmaxHead(TagHead):
    """Tags each word or character on its own."""

    name = "softmax"

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(scores, batch.targets, reduction="sum")

    def decode(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        return [tags.tolist() for tags in torch.split(scores.argmax(-1), batch.target_counts)]


class CRFHead(TagHead):
    """Finds the best sequence of tags that the tagging scheme allows."""

    name = "crf"

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__(width, spec)
        tags = (OUTSIDE, *spec.labels)  # The first stands for the start and the end of a text.
        legal = torch.from_numpy(self.scheme.legal_steps(tags, tags))
        self.chain = CRF(legal[0, 1:], legal[1:, 1:].contiguous(), legal[1:, 0].contiguous())
        self.chain.peak_lr = CRF_LR

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        return self.chain.loss(scores, batch.targets, batch.target_counts)

    def decode(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        return self.chain.best_paths(scores, batch.target_counts)

    def tag_transitions(self) -> Transitions:
        weights = self.chain.legal_weights().values()
        return Transitions(*(each.detach().cpu().double().numpy() for each in weights))


class PointerHead(EntityHead):
    """GlobalPointer: scores every span of units for every type, so entities may overlap.

    `forward` leaves the vectors as they are, because the scores of all spans are never stored.
    """

    name = "pointer"
    rows_class = PointerRows
    card_code = "tasks/tag/pointer.py.jinja"
    default_lr = 1e-3
    default_threshold = 0.5
    is_efficient: ClassVar[bool] = False
    rotary_base: ClassVar[float] = ROTARY_BASE
    most_per_unit: ClassVar[int] = 8  # Entities. A very low threshold lets all spans through.

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__(width, spec)
        self.types = list(self.scheme.type_numbers)
        if not self.types:
            raise UserError("the model has no entity types for a pointer to find; run fit first")
        std = spec.architecture.init_std
        self.pointer = GlobalPointer(width, len(self.types), std, efficient=self.is_efficient)
        self._start_as_if_entities_were_rare()

    @torch.no_grad()
    def _start_as_if_entities_were_rare(self) -> None:
        """Nearly every span is no entity, and a new head would spend many steps on learning that.

        The last pair of a query's or a key's values barely turns with the position. So opposite
        biases there lower the logits of all spans alike.
        """
        size = self.pointer.head_size
        bias = math.sqrt(-_FIRST_LOGIT * math.sqrt(size))
        self.pointer.query_key.bias.view(-1, 2, size)[:, :, -2] = torch.tensor([bias, -bias])

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors

    def terms(self, outputs: Tensor, batch: Any) -> dict[str, Term]:
        loss = self.pointer.loss(self._cast(outputs), batch.unit_counts, batch.spans)
        return {"loss": Term(loss, per="targets")}

    def find(
        self, outputs: Tensor, batch: Batch, run: RunSection, threshold: float
    ) -> list[FoundSpans]:
        rows: list[Any] = batch.rows
        windows = [window for row in rows for window in windows_of(row)]
        by_window = iter(self._spans(outputs, windows, threshold))
        found = []
        for row in rows:
            spans = [span for _ in windows_of(row) for span in next(by_window)]
            for _, section in row.further_sections():
                for more in self._spans(run(section)[0], windows_of(section), threshold):
                    spans += more
            found.append(FoundSpans(spans))
        return found

    def _spans(
        self, vectors: Tensor, rows: list[PointerRow], threshold: float
    ) -> list[list[ScoredChunk]]:
        """The spans that each window decides on, as runs of the whole text's units."""
        lengths = [len(row.targets) for row in rows]
        logit = math.log(threshold / (1 - threshold))
        limit = self.most_per_unit * max([1, *lengths])
        decoded = self.pointer.decode(self._cast(vectors), lengths, threshold=logit, limit=limit)
        found = []
        for row, length, pairs in zip(rows, lengths, decoded, strict=True):
            best = sorted(pairs, key=lambda pair: -pair.score)[: self.most_per_unit * length]
            offset, _, decides = row.window
            spans = (
                (offset + x.start, offset + x.end + 1, self.types[x.type], _sigmoid(x.score))
                for x in best
            )
            found.append([span for span in spans if span[0] + span[1] in decides])
        return found

    def onnx_outputs(self, outputs: Tensor) -> dict[str, Tensor]:
        """The positions that turn the queries and keys count units, which the graph cannot know."""
        projected = self.pointer.query_key(outputs)
        queries, keys = projected.unflatten(1, (-1, 2, self.pointer.head_size)).unbind(2)
        if self.pointer.type_bias is None:
            return {"queries": queries, "keys": keys}
        starts, ends = (self.pointer.type_bias(projected).unflatten(1, (-1, 2)) / 2).unbind(2)
        return {"queries": queries, "keys": keys, "start_biases": starts, "end_biases": ends}

    def _cast(self, vectors: Tensor) -> Tensor:
        """A task's outputs are float32, whatever the dtype of the weights."""
        return vectors.to(next(self.parameters()).dtype)


class EfficientPointerHead(PointerHead):
    """All types share the score of a span, and each adds scores for the span's start and end."""

    name = "efficient_pointer"
    is_efficient = True

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__(width, spec)
        assert self.pointer.type_bias is not None
        # Types differ only through this second layer. With small weights they would learn slowly.
        weights = torch.nn.init.normal_(self.pointer.type_bias.weight, std=0.2).detach()
        weights.view(len(weights), 2, -1)[:, :, -2] = 0  # These inputs have the large biases.


def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


def head_named(name: str) -> type[EntityHead]:
    """Takes a `name` or `package.module:Class`. That may come from a run, so it is not imported."""
    base: type[EntityHead] = EntityHead  # type: ignore[type-abstract]
    named = {kind.name: kind for kind in subclasses(base)[::-1] if "name" in vars(kind)}
    if found := named.get(name) or defined_class(name, base):
        return found
    example = name if ":" in name else "package.module:Class"
    raise UserError(
        f"there is no head {name!r}; the heads are {', '.join(sorted(named))}. For one of your "
        f"own, import its module first, or on the command line add --model.head {example}"
    )
