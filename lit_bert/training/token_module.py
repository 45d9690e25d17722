"""The base of the tasks that predict tokens of the vocabulary."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lit_bert.classes import is_overridden
from lit_bert.config.groups import check_range
from lit_bert.data.batch import Batch, batch_of
from lit_bert.data.tokenization.spelling import Spelling
from lit_bert.data.tokenization.tokenizer import Ids
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.cache import KeyValueCache
from lit_bert.model.generation import Decoder, Generation, Search
from lit_bert.model.heads import LMHead
from lit_bert.packed import Packed
from lit_bert.training.module import Example, Task
from lit_bert.training.spec import Spec
from lit_bert.training.terms import Term

DEFAULT_NEW_TOKENS = 64


def token_mask(ids: Ids, size: int, device: torch.device) -> Tensor:
    mask = torch.zeros(size, dtype=torch.bool, device=device)
    mask[torch.from_numpy(ids).long()] = True
    return mask


def token_terms(
    head: LMHead, table: Tensor, hidden: Tensor, targets: Tensor, smoothing: float
) -> dict[str, Term]:
    loss, accuracy = head.loss_and_accuracy(hidden, table, targets, smoothing)
    return {
        "loss": Term(loss * len(targets), per="targets"),
        "accuracy": Term(accuracy * len(targets), per="targets", in_loss=False),
    }


class TokenTask(Task[Example]):
    base_lr = 2e-5

    mlm: LMHead

    def __init__(self, *, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        """The model and its optimizer.

        Args:
            label_smoothing: The label smoothing of the training loss. Evaluation uses none.
        """
        super().__init__(layers=None, **kwargs)  # The head always reads the last layer.
        check_range("--model.label_smoothing", label_smoothing, at_least=0, below=1)
        self.label_smoothing = label_smoothing
        self.head_options = {}
        self._spelling: tuple[object, Spelling] = None, Spelling()

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        return spec, set()

    def build(self) -> None:
        if not self.spec.architecture.is_transformer:
            raise UserError(
                f"task {self.name} needs a transformer; the variants skipgram, glove and elmo are "
                "trained with -c task/pretrain, and they generate no text"
            )
        self.mlm = LMHead(self.spec.architecture, self.spec.vocab_size)

    @property
    def spelling(self) -> Spelling:
        """How the training targets were spaced and cased. Its rules are unpacked only once."""
        details = self.spec.details
        if self._spelling[0] is not details:
            self._spelling = details, Spelling.of(details)
        return self._spelling[1]

    def forward(self, batch: Batch) -> Any:
        """The hidden state that predicts each of `batch.targets`."""
        return self.encoder(batch.packed, at=batch.target_positions)

    def losses(self, hidden: Any, batch: Batch) -> dict[str, Term]:
        return self.token_terms(hidden, batch.targets)

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self(batch)
        outputs = dict(outputs) if isinstance(outputs, Mapping) else {"hidden": outputs}
        return {"logits": self.token_logits(outputs.pop("hidden")), **outputs}

    def token_logits(self, hidden: Tensor) -> Tensor:
        """`[targets, vocabulary]`."""
        logits: Tensor = self.mlm(hidden, self.encoder.embeddings.tokens)
        return logits

    def token_terms(self, hidden: Tensor, targets: Tensor, prefix: str = "") -> dict[str, Term]:
        """The fused cross-entropy, and the accuracy."""
        smoothing = self.label_smoothing if self.training else 0.0
        terms = token_terms(self.mlm, self.encoder.embeddings.tokens, hidden, targets, smoothing)
        return {prefix + name: term for name, term in terms.items()}

    def generate(
        self, prompts: Batch, options: Generation, segment: int, prompt_repeats: bool
    ) -> list[list[int]]:
        """The tokens that follow each row."""
        tokenizer, limit = self.spec.tokenizer, options.limit(DEFAULT_NEW_TOKENS)
        decoder = self.start_decoding(prompts.packed, segment, limit, options.cache)
        allowed = token_mask(tokenizer.ordinary_ids, self.spec.vocab_size, self.device)
        if tokenizer.end_id is not None:
            allowed[tokenizer.end_id] = True
        unknown_id = tokenizer.special_ids.get("unk_token")
        search = Search(decoder, options, allowed, tokenizer.end_id, prompt_repeats, unknown_id)
        return search.run(prompts.indices)

    def start_decoding(self, prompts: Packed, segment: int, limit: int, cached: bool) -> Decoder:
        """The cache bypasses `forward`, so it is not used if a subclass has changed that."""
        cached = cached and not is_overridden(type(self), "forward")
        return Decoder(self._next_logits, prompts, segment, limit, cached)

    def _next_logits(self, rows: Packed, cache: KeyValueCache | None) -> Tensor:
        if cache:
            return self.token_logits(self.encoder(rows, rows.ends, cache))
        outputs = self(batch_of(rows, rows.ends))
        return self.token_logits(outputs["hidden"] if isinstance(outputs, Mapping) else outputs)
