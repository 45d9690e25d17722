"""GPLinker (https://kexue.fm/archives/8888): three GlobalPointers, and the types of the entities.

One pointer finds the spans of subjects and of objects. For each predicate, the second links the
start of a subject to that of its object, and the third links their ends.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.model.heads import Head
from lit_bert.model.layers import Linear
from lit_bert.model.pointer import ROTARY_BASE, GlobalPointer, Pair
from lit_bert.tasks.relate.details import RelateDetails
from lit_bert.tasks.relate.rows import Placed, RelateBatch
from lit_bert.training.spec import Spec

HEAD_LR = 1e-3  # At the encoder's learning rate, rare predicates would take many epochs.
# Nearly all links are absent. From 0, the first steps would teach the encoder nothing but that.
_FIRST_LINK_SCORE = -10.0
# A predicate's biases pass through two layers. If both began small, they would be slow to differ.
_BIAS_WEIGHTS_STD = 0.4

Found = tuple[Placed, float]  # The logit is the lowest of the triple's four scores.


class GPLinker(Head):
    """Its methods take the vectors of the units, `[units, width]`, window after window."""

    # A window keeps only the best, because an untrained model accepts half of all spans.
    most_entities = 256
    most_triples = 512
    rotary_base = ROTARY_BASE  # For the card's code.
    peak_lr: float | None = None

    def __init__(self, width: int, spec: Spec) -> None:
        super().__init__()
        details, std = RelateDetails.of(spec), spec.architecture.init_std
        self.entity_spans = GlobalPointer(width, 2, std)
        new_links = partial(_new_links, width, len(spec.labels), std, spec.head["efficient"])
        self.start_links = new_links()
        self.end_links = new_links()
        # A type scores a span by its first unit and its last.
        self.entity_types = Linear(width, 2 * len(details.types), std) if details.types else None
        self.type_pairs = details.type_pairs

    def losses(self, vectors: Tensor, batch: RelateBatch) -> dict[str, Tensor]:
        """Each is a sum over the batch."""
        counts = batch.unit_counts
        losses = {
            "entity_loss": self.entity_spans.loss(vectors, counts, batch.entities),
            "link_loss": self.start_links.loss(vectors, counts, batch.start_links)
            + self.end_links.loss(vectors, counts, batch.end_links),
        }
        if self.entity_types is not None:
            first, last, kinds = batch.entity_types.T
            scores = self._type_scores(vectors, first, last)
            losses["type_loss"] = F.cross_entropy(scores, kinds, reduction="sum")
        return losses

    def decode(self, vectors: Tensor, counts: Sequence[int], threshold: float) -> list[list[Found]]:
        """Each window's triples whose four scores are all over `threshold`, which is a logit."""
        spans = self.entity_spans.decode(
            vectors, counts, threshold=threshold, limit=self.most_entities
        )
        windows = zip(torch.split(vectors, list(counts)), spans, strict=True)
        return [self._triples(own, entities, threshold) for own, entities in windows]

    def factors(self, vectors: Tensor) -> dict[str, Tensor]:
        """For export: what the scores are made of, for each token. Nothing is rotated yet."""
        outputs = {}
        for name in ("entity_spans", "start_links", "end_links"):
            pointer = getattr(self, name)
            projected = pointer.query_key(vectors)
            outputs[f"{name}_qk"] = projected.unflatten(1, (-1, 2, pointer.head_size))
            if pointer.type_bias is not None:
                outputs[f"{name}_bias"] = pointer.type_bias(projected).unflatten(1, (-1, 2)) / 2
        if self.entity_types is not None:
            outputs["entity_types"] = self.entity_types(vectors).unflatten(1, (-1, 2))
        return outputs

    def _triples(self, vectors: Tensor, entities: list[Pair], threshold: float) -> list[Found]:
        subjects = sum(entity.type == 0 for entity in entities)  # They come first.
        if subjects in (0, len(entities)):
            return []
        columns = zip(*entities, strict=True)
        _, firsts, lasts, own = (torch.tensor(column, device=vectors.device) for column in columns)
        scores = torch.minimum(own[:subjects, None], own[subjects:])  # [subjects, objects]
        for pointer, units in ((self.start_links, firsts), (self.end_links, lasts)):
            # A link does not depend on positions, so only the units of entities are scored.
            distinct, at = torch.unique(units, return_inverse=True)
            links = pointer(vectors[distinct][None])[0]
            scores = scores.minimum(links[:, at[:subjects]][:, :, at[subjects:]])
        is_found = scores > threshold
        best = scores[is_found].argsort(descending=True, stable=True)[: self.most_triples]
        cells, logits = is_found.nonzero()[best].tolist(), scores[is_found][best].tolist()
        types = self._type_scores(vectors, firsts, lasts).tolist() if self.entity_types else []
        found = []
        for predicate, i, j in cells:
            kinds = _best_types(self.type_pairs[predicate], types, i, subjects + j)
            subject, target = ((entities[x].start, entities[x].end) for x in (i, subjects + j))
            found.append(Placed(subject, predicate, target, kinds))
        return list(zip(found, logits, strict=True))

    def _type_scores(self, vectors: Tensor, firsts: Tensor, lasts: Tensor) -> Tensor:
        """`[spans, types]`."""
        assert self.entity_types is not None
        scores: Tensor = self.entity_types(vectors).float().unflatten(1, (-1, 2))
        return scores[firsts, :, 0] + scores[lasts, :, 1]


def _best_types(
    pairs: Sequence[Sequence[int]], scores: list[list[float]], subject: int, target: int
) -> tuple[int, int] | None:
    """The best of the pairs of types that a predicate had in training."""
    best = max(pairs, key=lambda x: scores[subject][x[0]] + scores[target][x[1]], default=None)
    return (best[0], best[1]) if best else None


@torch.no_grad()
def _new_links(width: int, predicates: int, std: float, efficient: bool) -> GlobalPointer:
    links = GlobalPointer(width, predicates, std, efficient=efficient, rotary=False, triangle=False)
    if links.type_bias is not None:
        links.type_bias.weight.normal_(std=_BIAS_WEIGHTS_STD)
        links.type_bias.bias.fill_(_FIRST_LINK_SCORE)
    else:  # The plain form has no bias but those of its queries and keys.
        queries, keys = links.query_key.bias.view(predicates, 2, -1).unbind(1)
        queries.fill_(math.sqrt(-_FIRST_LINK_SCORE / math.sqrt(links.head_size)))
        keys.copy_(-queries)
    return links
