"""Extractive question answering."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from lit_bert.config.groups import check_choice, check_range
from lit_bert.data.batch import Batch, collate
from lit_bert.data.tokenization.chinese import is_chinese
from lit_bert.hub.folder import ModelFolder
from lit_bert.metrics.scores import Scores
from lit_bert.model.heads import store_head_flat
from lit_bert.tasks.span.data import SpanData, SpanDetails, SpanRow
from lit_bert.tasks.span.heads import SpanHead, Windows
from lit_bert.tasks.span.metrics import Rules, answers
from lit_bert.tasks.span.readers import Question
from lit_bert.training.datamodule import TaskData
from lit_bert.training.loading import replace_head, with_trained_head
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term

_LONGEST_ANSWER = 30  # Tokens.
_LONGEST_CHINESE_ANSWER = 64  # There a token is a single character.


class SpanQA(Task[Question]):
    name = "span"
    data_class = SpanData
    card_template = "tasks/span/card.md.jinja"
    default_epochs = 2
    head_dropout_setting = "span_dropout"
    monitor = ("val/f1", "max")

    head: SpanHead

    def __init__(
        self,
        *,
        max_answer_length: int | None = None,
        unanswerable: bool | None = None,
        null_bias: float = 0.0,
        rules: Rules | None = None,
        **kwargs: Any,
    ) -> None:
        """The model and its optimizer.

        Args:
            max_answer_length: The most tokens in an answer. By default 30, or 64 in Chinese, or
                more if over 1% of the training answers are longer.
            unanswerable: Whether the model may give no answer. By default it may if some training
                questions have none.
            null_bias: Added to the score of "no answer" when an answer is chosen.
            rules: The scoring rules. By default `cmrc` for Chinese and `squad` otherwise.
        """
        super().__init__(**kwargs)
        check_range("--model.max_answer_length", max_answer_length, at_least=1)
        check_choice("--model.rules", rules, ("squad", "cmrc", None))
        self.max_answer_length = max_answer_length
        self.unanswerable = unanswerable
        self.null_bias = null_bias
        self.rules = rules

    def build(self) -> None:
        in_training = SpanDetails.of(self.spec).unanswerable
        allows_no_answer = in_training if self.unanswerable is None else self.unanswerable
        self.head = SpanHead(self.width, self.spec, allows_no_answer)
        store_head_flat(self, self.head)

    def forward(self, batch: Batch) -> Tensor:
        """`[tokens, 2]`: each token's score as the start and as the end."""
        return self.token_outputs(self.head, batch)

    def losses(self, logits: Tensor, batch: Batch) -> dict[str, Term]:
        return {"loss": Term(self.head.loss(logits, batch), per="rows")}

    def unbatch(self, logits: Tensor, batch: Batch) -> list[tuple[Windows, int]]:
        """Each question's windows, and its index, which serves if it has no id."""
        firsts = self.head.windows(logits, batch)
        whole = map(self._with_sections, firsts, batch.rows, batch.indices)
        return list(zip(whole, batch.indices, strict=True))

    def _with_sections(self, first: Windows, row: Any, index: int) -> Windows:
        """Runs the further sections of a very long passage, in turn."""
        parts = [first]
        for section in row.further_sections():
            batch = self.transfer_batch_to_device(collate([section], [index]), self.device, 0)
            (part,) = self.head.windows(self(batch), batch)
            parts.append(replace(part, sources=part.sources.int()))  # Half the memory.
        return first if len(parts) == 1 else Windows.joined(parts)

    def decode(self, outputs: tuple[Windows, int], question: Question, row: SpanRow) -> Prediction:
        windows, index = outputs
        best = windows.best(self.answer_limit(is_chinese([question.context])), self.null_bias)
        start, end = row.passage.characters_of(best.first, best.last) if best.first >= 0 else (0, 0)
        return {
            "id": index if question.id is None else question.id,
            "answer": question.context[start:end],
            "start": start,
            "end": end,
            "score": best.probability,
        }

    def answer_limit(self, in_chinese: bool) -> int:
        """The most tokens in an answer."""
        usual = _LONGEST_CHINESE_ANSWER if in_chinese else _LONGEST_ANSWER
        return self.max_answer_length or max(usual, SpanDetails.of(self.spec).longest_answer)

    def score(self, records: Sequence[Prediction], questions: Sequence[Question]) -> Scores:
        chinese = sum(is_chinese([question.context]) for question in questions)
        rules = self.rules or ("cmrc" if chinese * 2 > len(questions) else "squad")
        pairs = list(zip(records, questions, strict=True))
        places = [((record["start"], record["end"]), question.span) for record, question in pairs]
        outcomes = [(record["answer"], question.answers or ()) for record, question in pairs]
        return answers(outcomes, rules, places)

    def prepare(self, data: TaskData[Any], stage: str = "fit") -> None:
        """A resumed run may have another stride, which its checkpoints and `model/` then store."""
        if self.built_spec and stage == "fit" and (stride := data.hparams.get("stride")):
            self.built_spec = replace(self.spec, details={**self.spec.details, "stride": stride})
        super().prepare(data, stage)

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        if not training:
            spec = replace(spec, details=folder.notes.get("details", {}))
        if folder.has_weights("qa_outputs.weight"):
            spec, is_same_head = with_trained_head(spec, folder)
            if is_same_head:
                return spec, set()
        return spec, replace_head(folder, "qa_outputs", training)

    def prediction_options(self) -> dict[str, Any]:
        names = ("max_answer_length", "unanswerable", "null_bias")
        return {name: getattr(self, name) for name in names}

    def hub_use(self) -> str:
        return "span" if self.features.is_last_layer else "base"

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        start, end = self(batch).unbind(-1)
        return {"start_logits": start, "end_logits": end}
