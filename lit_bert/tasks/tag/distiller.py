"""A tagger learns its teacher's probabilities: of each tag, or with a CRF of whole paths."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_bert.data.batch import Batch, Row, collate
from lit_bert.data.loader import Integers
from lit_bert.errors import UserError
from lit_bert.model.crf import CRF
from lit_bert.ops.crf import crf_decode, crf_loss
from lit_bert.tasks.tag.details import cut, units_of
from lit_bert.tasks.tag.heads import TagHead
from lit_bert.training.distiller import Distiller, divergence
from lit_bert.training.terms import Term
from lit_bert.transfer import to_device

Chain = Sequence[Tensor]  # A CRF's emissions, and its scores for starts, transitions and ends.


def _loss_of(path: Tensor, chain: Chain, lengths: Sequence[int]) -> Tensor:
    emissions, start, transitions, end = chain
    return crf_loss(emissions, lengths, start, transitions, end, path)


def _best_path(chain: Chain, lengths: Sequence[int]) -> tuple[Tensor, Tensor, Chain]:
    """The best path, its loss, and the gradient of that loss.

    The gradient says how often each score is expected in a path, less how often this one has it.
    """
    leaves = emissions, start, transitions, end = [x.detach().requires_grad_() for x in chain]
    path = crf_decode(emissions, lengths, start, transitions, end)
    loss = _loss_of(path, leaves, lengths)
    return path, loss.detach(), torch.autograd.grad(loss, leaves)


def path_divergence(ours: Chain, theirs: Chain, lengths: Sequence[int]) -> Tensor:
    """The exact KL divergence over all paths, `log Z(ours) - log Z(theirs) - E[ours - theirs]`.

    A path's loss is `log Z` less its score, so the scores of the one path cancel out.
    """
    path, their_loss, surplus = _best_path(theirs, lengths)
    gaps = [(counts * (a - b)).sum() for counts, a, b in zip(surplus, ours, theirs, strict=True)]
    return _loss_of(path, ours, lengths) - their_loss - torch.stack(gaps).sum()


def marginals(chain: Chain, lengths: Sequence[int]) -> Tensor:
    """`[units, tags]`: the probability of each tag, over all paths."""
    path, _, surplus = _best_path(chain, lengths)
    return (surplus[0] + F.one_hot(path, surplus[0].shape[1])).clamp(min=0)


def _crf_of(task: Any) -> CRF | None:
    return next((layer for layer in task.head.modules() if isinstance(layer, CRF)), None)


def _unit_edges(rows: Sequence[Row]) -> Integers:
    """Training rows divide the data's units among them, in order, whatever the tokenizer."""
    return np.cumsum([0, *(len(row.targets) for row in rows)])


class TagDistiller(Distiller):
    def check(self, student: Any) -> None:
        for role, task in (("student", student), ("teacher", self.teacher)):
            if not isinstance(task.head, TagHead):
                raise UserError(
                    "--model.teacher needs heads that score tags, such as crf or softmax, and the "
                    f"{role} has {task.spec.head['head']}"
                )
        super().check(student)
        if units_of(student.spec) != units_of(self.teacher.spec):
            raise UserError(
                f"--model.teacher {self.name} cuts a text into other words or characters"
            )

    def index_rows(self, student: Any, data: Any) -> None:
        examples, units = data.examples("train"), units_of(student.spec)
        self.edges = _unit_edges(data.rows("train"))
        sizes = [len(list(cut(example, units, training=True))) for example in examples]
        owners = np.searchsorted(np.cumsum(sizes), self.edges[:-1], "right")
        self.is_labelled = np.array(list(map(data.is_labelled, examples)))[owners]
        if not self.shares_rows:
            self.their_rows = data.make_rows(examples, self.teacher.spec, "train")
            self.their_edges = _unit_edges(self.their_rows)

    def teach_apart(self, student: Any, batch: Batch) -> Tensor:
        indices = batch.indices or [0]  # The dummy is row 0.
        units = np.concatenate([np.arange(*self.edges[index : index + 2]) for index in indices])
        wanted = np.unique(np.searchsorted(self.their_edges, units, "right") - 1).tolist()
        scored = np.concatenate([np.arange(*self.their_edges[at : at + 2]) for at in wanted])
        own = collate([self.their_rows[at] for at in wanted], wanted)
        scores: Tensor = self.teacher(student.transfer_batch_to_device(own, student.device, 0))
        return scores[to_device(torch.from_numpy(np.searchsorted(scored, units)), scores.device)]

    def labelled_part(
        self, student: Any, scores: Tensor, batch: Batch
    ) -> tuple[Tensor, Batch] | None:
        if not (is_labelled := self.is_labelled[batch.indices or [0]]).any():
            return None
        places = np.flatnonzero(np.repeat(is_labelled, batch.target_counts))
        at = to_device(torch.from_numpy(places), scores.device)
        return scores[at], replace(
            batch,
            targets=batch.targets[at],
            target_positions=batch.target_positions[at],
            target_counts=list(compress(batch.target_counts, is_labelled)),
        )

    def soft_term(self, student: Any, scores: Tensor, taught: Tensor, batch: Batch) -> Term:
        temperature, lengths = self.options.temperature, batch.target_counts
        ours, theirs = _crf_of(student), _crf_of(self.teacher)

        def softened(emissions: Tensor, weights: dict[str, Tensor]) -> Chain:
            return [x.float() / temperature for x in (emissions, *weights.values())]

        if ours is not None:
            # A teacher with no CRF takes all the paths that are legal, and prefers none of them.
            weights = ours.neutral_weights() if theirs is None else theirs.legal_weights()
            chains = softened(scores, ours.legal_weights()), softened(taught, weights)
            return Term(path_divergence(*chains, lengths) * temperature**2, per="targets")
        if theirs is not None:
            shares = marginals(softened(taught, theirs.legal_weights()), lengths)
            taught = shares.clamp(min=torch.finfo(shares.dtype).tiny).log() * temperature
        return Term(divergence(scores, taught, temperature), per="targets")
