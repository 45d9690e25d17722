"""Vectors from a model as it is, with no training."""

from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from torch import Tensor

from lit_bert.config.groups import check_choice
from lit_bert.data.batch import Batch, Row
from lit_bert.data.io.labelled import LabelledText
from lit_bert.data.splits import Split
from lit_bert.data.tokenization.long_texts import windows_over
from lit_bert.data.tokenization.tokenizer import Ids, Tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.architecture import Architecture
from lit_bert.model.features import check_pooling
from lit_bert.tasks.classify.data import ClassifyData, WindowedRow
from lit_bert.training.module import Prediction, Task
from lit_bert.training.spec import Schema, Spec
from lit_bert.training.windows import in_parts, pool_by_example


def _refuse_training() -> NoReturn:
    raise UserError("task/embed trains and scores nothing; use it with predict")


def _merge_windows(vectors: Tensor, row: WindowedRow, tokenizer: Tokenizer) -> tuple[Ids, Tensor]:
    """The tokens of the uncut row, each with its mean vector over the windows that hold it."""
    ids, _, of_texts = tokenizer.join(*row.texts)
    specials = np.delete(np.arange(len(ids)), of_texts)
    by_text = np.split(of_texts, np.cumsum(list(map(len, row.texts)))[:-1])
    windows = (np.concatenate([specials, *parts]) for parts in windows_over(by_text, row.sizes))
    places = torch.from_numpy(np.concatenate(list(map(np.sort, windows))))
    sums = vectors.new_zeros(len(ids), vectors.shape[1]).index_add_(0, places, vectors)
    return ids, sums.div_(places.bincount()[:, None])


class EmbedData(ClassifyData):
    default_max_length = 512

    def splits_for(self, stage: str) -> list[Split]:
        return super().splits_for(stage) if stage == "predict" else _refuse_training()

    def find_schema(self, tokenizer: Tokenizer) -> Schema:
        return Schema()


class Embed(Task[LabelledText]):
    name = "embed"
    data_class = EmbedData
    card_template = "tasks/embed/card.md.jinja"
    predicts_vectors = True

    def __init__(
        self,
        *,
        pooling: Literal["mean", "cls", "max", "last", "tokens"] = "mean",
        layers: int | list[int] = -1,
        **kwargs: Any,
    ) -> None:
        """The model.

        Args:
            pooling: How a text's token vectors, special tokens included, become one. `cls` is the
                first token's hidden state, and `tokens` keeps them all.
            layers: The layer to read, or a list to concatenate. 0 is the embeddings, -1 the last.
        """
        super().__init__(layers=layers, **kwargs)
        check_choice("--model.pooling", pooling, ("mean", "cls", "max", "last", "tokens"))
        self.pooling = pooling

    def build(self) -> None:
        """There is no head."""

    def forward(self, batch: Batch) -> Tensor:
        if self.pooling == "tokens":
            return in_parts(self.token_vectors, batch, by_token=True)
        vectors = in_parts(partial(self.row_vectors, pooling=self.pooling), batch)
        return pool_by_example(self._pool_windows, vectors, batch)

    def _pool_windows(self, vectors: Tensor) -> Tensor:
        return vectors.amax(0) if self.pooling == "max" else vectors.mean(0)

    def losses(self, vectors: Tensor, batch: Batch) -> NoReturn:
        _refuse_training()

    def decode(self, vectors: Tensor, example: LabelledText, row: Row) -> Prediction:
        if self.pooling != "tokens":
            return {"vector": vectors[0].numpy()}
        ids, tokenizer = row.ids, self.spec.tokenizer
        if isinstance(row, WindowedRow):
            ids, vectors = _merge_windows(vectors, row, tokenizer)
        return {"tokens": list(map(tokenizer.token, ids.tolist())), "vectors": vectors.numpy()}

    def adapt(self, architecture: Architecture) -> Architecture:
        check_pooling(self.pooling, architecture)
        return architecture

    def adopt(self, spec: Spec, folder: ModelFolder, training: bool) -> tuple[Spec, set[str]]:
        return spec, set()

    def prediction_options(self) -> dict[str, Any]:
        return {"pooling": self.pooling, "layers": self.spec.head["layers"]}

    def onnx_outputs(self, batch: Batch) -> dict[str, Tensor]:
        name = "token_embeddings" if self.pooling == "tokens" else "sentence_embedding"
        return {name: self(batch)}
