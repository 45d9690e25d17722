"""Text to text in one transformer: the source attends to itself, and the target leftwards."""

from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from lit_bert.config.groups import as_group
from lit_bert.data.batch import Batch, collate
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.metrics.scores import Scores
from lit_bert.model.generation import Generation
from lit_bert.tasks.seq2seq.data import Seq2SeqData, Seq2SeqDetails, source_room, spare_positions
from lit_bert.tasks.seq2seq.metrics import overlap
from lit_bert.training.datamodule import TaskData
from lit_bert.training.module import Prediction
from lit_bert.training.spec import Spec
from lit_bert.training.token_module import TokenTask


class Seq2Seq(TokenTask[Any]):
    name = "seq2seq"
    data_class: ClassVar[type[TaskData[Any]]] = Seq2SeqData
    card_template = "tasks/seq2seq/card.md.jinja"
    base_lr = 5e-5
    default_epochs = 5
    monitor = ("val/rouge_l", "max")

    def __init__(self, *, generation: Generation = Generation(), **kwargs: Any) -> None:
        """The model and its optimizer.

        Args:
            generation: How text is generated.
        """
        super().__init__(**kwargs)
        self.generation = as_group(Generation, generation)

    def decode(self, text: str, example: Any) -> Prediction:
        """The prediction for one example, from the text that the model wrote."""
        return {"text": text}

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Prediction]:
        if not batch.indices:
            return []
        return list(map(self.decode, self._write(batch, batch.rows), batch.examples))

    def collect_outcomes(self, hidden: Tensor, batch: Batch) -> list[Any]:
        """The batch holds the targets too, so the texts are generated from its prompts alone."""
        rows: list[Any] = batch.rows
        prompts = [row.prompt for row in rows]
        on_device = self.transfer_batch_to_device(collate(prompts, batch.indices), self.device, 0)
        texts = self._write(on_device, prompts)
        each = zip(texts, batch.examples, rows, strict=True)
        return [(self.decode(text, x), x, (text, row.target_text)) for text, x, row in each]

    def summarise(self, outcomes: list[Any], means: dict[str, float]) -> Scores:
        return overlap([texts for *_, texts in outcomes]) | super().summarise(outcomes, means)

    @property
    def source_room(self) -> int:
        return source_room(self.spec)

    @property
    def target_limit(self) -> int:
        """The most tokens that are written."""
        usual = min(Seq2SeqDetails.of(self.spec).longest_target, spare_positions(self.spec))
        return self.generation.limit(int(usual))

    def _write(self, prompts: Batch, rows: list[Any]) -> list[str]:
        tokenizer = self.spec.tokenizer
        options = replace(self.generation, max_new_tokens=self.target_limit)
        generated = self.generate(prompts, options, tokenizer.second_segment, prompt_repeats=False)
        each = zip((tokenizer.decode(ids).strip() for ids in generated), rows, strict=True)
        return [self.spelling.apply(text, row.source_text) for text, row in each]

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        return spec if training else replace(spec, details=folder.notes.get("details", {})), set()

    def complete_spec(self, spec: Spec) -> Spec:
        if (most := self.generation.limit(0)) > (spare := spare_positions(spec)):
            raise UserError(
                f"generation.max_new_tokens is {most}, but after the longest source the model has "
                f"positions for only {spare}"
            )
        return spec

    def prediction_options(self) -> dict[str, Any]:
        return {"generation": self.generation}

    def hub_use(self) -> str:
        return "lm" if self.spec.architecture.causal else "masked_lm"

    @property
    def writes_second_text(self) -> bool:
        return not self.spec.architecture.causal
