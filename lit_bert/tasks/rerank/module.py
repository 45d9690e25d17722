"""A cross-encoder, which reads a query and a document together, and gives the pair a score."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, cast, get_args

from torch import Tensor

from lit_bert.config.groups import check_choice
from lit_bert.data.batch import Batch
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.hub.modules import StatedInputs
from lit_bert.metrics.ranking import Ranking, pair_scores, ranking_scores
from lit_bert.metrics.scores import Scores
from lit_bert.model.features import Pooling
from lit_bert.model.heads import store_head_flat
from lit_bert.runs.best import Monitor
from lit_bert.tasks.classify.heads import with_pooling
from lit_bert.tasks.rerank.candidates import Candidates
from lit_bert.tasks.rerank.data import RerankData
from lit_bert.tasks.rerank.folder import (
    check_settings,
    config_keys,
    is_reranker,
    other_modules,
    stated_activation,
)
from lit_bert.tasks.rerank.head import RerankDetails, RerankHead, ScoreActivation
from lit_bert.tasks.rerank.rows import RerankBatch, RerankLoss
from lit_bert.training.loading import replace_head, with_trained_head
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term
from lit_bert.training.windows import in_parts

log = logging.getLogger(__name__)


class Rerank(Task[Any]):
    name = "rerank"
    data_class = RerankData
    card_template = "tasks/rerank/card.md.jinja"
    base_lr = 2e-5

    head: RerankHead

    def __init__(
        self,
        *,
        loss: RerankLoss | None = None,
        activation: ScoreActivation | None = None,
        pooling: Pooling | None = None,
        **kwargs: Any,
    ) -> None:
        """The model and its optimizer.

        Args:
            loss: By default `listwise` for positives and negatives, `pairwise` for a query's
                documents with grades, and `pointwise` for pairs that share no query.
            activation: What makes a score of the logit. By default the model's, else `sigmoid`.
            pooling: How a pair's token vectors become one. By default as in `classify`.
        """
        super().__init__(**kwargs)
        check_choice("--model.loss", loss, (*get_args(RerankLoss), None))
        check_choice("--model.activation", activation, (*get_args(ScoreActivation), None))
        check_choice("--model.pooling", pooling, (*get_args(Pooling), None))
        self.loss_option = loss
        self.activation_option = activation
        self.head_options["pooling"] = pooling

    @cached_property
    def monitor(self) -> Monitor:  # type: ignore[override]
        """It depends on the validation data, unless an option or a subclass sets it."""
        return f"val/{RerankDetails.of(self.spec).main_score}", "max"

    def build(self) -> None:
        self.head = RerankHead(self.width, self.spec, self.features.is_last_layer)
        store_head_flat(self, self.head)

    def forward(self, batch: Batch) -> Tensor:
        """`[rows, 1]`: a logit for each document of each example."""
        return in_parts(self._logits, batch)

    def _logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.row_vectors(batch, self.head.pooling, dropout=False))
        return logits

    def losses(self, logits: Tensor, batch: Batch) -> dict[str, Term]:
        return {"loss": Term(self.head.loss(logits, cast(RerankBatch, batch)), per="rows")}

    def decode(self, logits: Tensor, example: Any, row: Any) -> Prediction:
        """In validation and test, an example may be a query with its `documents`."""
        scores = [self.head.decode(logit, self.activation_option) for logit in logits]
        return {"scores": scores} if isinstance(example, Candidates) else {"score": scores[0]}

    def take_call_options(self, options: dict[str, Any]) -> None:
        self.activation_option = options.pop("activation", None) or self.activation_option
        check_choice("activation", self.activation_option, (*get_args(ScoreActivation), None))

    def score(self, records: Sequence[Prediction], examples: Sequence[Any]) -> Scores:
        scores = [record.get("scores") or [record["score"]] for record in records]
        if not all(map(math.isfinite, chain.from_iterable(scores))):  # Ranks would hide it.
            advice = "lower --model.lr, or set --trainer.precision 32-true"
            raise UserError(f"the model's scores are not finite; {advice}")
        if not isinstance(examples[0], Candidates):
            return pair_scores([score for (score,) in scores], [pair.score for pair in examples])
        lists = list(zip(examples, scores, strict=True))
        found = ranking_scores(
            [Ranking.by_scores(x.text, x.documents, ours, x.relevant) for x, ours in lists]
        )
        if not examples[0].is_scored:
            return found
        given = [score for each, ours in lists for score in ours[: len(each.grades)]]
        return found | pair_scores(given, [x for each in examples for x in each.grades.values()])

    # The spec

    def stated_inputs(self, folder: ModelFolder) -> StatedInputs | None:
        if folder.notes or not is_reranker(folder):
            return None
        return folder.stated_inputs or StatedInputs(folder.stated_length, lowercases=False)

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        """A reranker keeps its head and its activation, and is scored before it is trained."""
        source = self.pretrained or str(folder.root)
        if not is_reranker(folder):
            _explain_other_head(folder, source, training)
            return spec, replace_head(folder, "classifier", training)
        check_settings(folder)
        usual = folder.family.pooling_of(folder.architecture)
        spec, is_same_head = with_trained_head(spec, folder, pooling=usual)
        if not is_same_head:
            return spec, replace_head(folder, "classifier", training)
        self.validates_before_fit = True
        activation = self.activation_option or stated_activation(folder, source)
        if not folder.notes:
            log.info(
                "%s is a reranker, and keeps its head: %s activation, at most %s tokens.",
                *(source, activation, spec.max_length),
            )
        return _with_activation(spec, activation), set()

    def complete_spec(self, spec: Spec) -> Spec:
        if self.activation_option:
            spec = _with_activation(spec, self.activation_option)
        return super().complete_spec(with_pooling(replace(spec, loss=self.loss_option)))

    # Saving and exporting

    def hub_use(self) -> str:
        return self.head.hub_use

    def other_files(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        return {"config.json": config_keys(self.head.activation)}


def _with_activation(spec: Spec, activation: ScoreActivation) -> Spec:
    return replace(spec, details={**spec.details, "activation": activation})


def _explain_other_head(folder: ModelFolder, source: str, training: bool) -> None:
    if modules := other_modules(folder):
        problem = f"{source} has its head in the modules {', '.join(modules)}, which are not read"
        if not training:
            raise UserError(f"{problem}; a reranker must be a sequence classifier with one output")
        log.warning("Warning: %s, so only its encoder is used.", problem)
    elif folder.use == "classify" and not training:
        raise UserError(
            f"{source} is a classifier, and does not give a pair one score; use it with "
            "-c task/classify, or run fit first"
        )
