"""The bodies of the three routes to the model: what each asks for, and how it is answered."""

import base64
from abc import abstractmethod
from http import HTTPStatus
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from lit_bert.serve.batcher import Outcome
from lit_bert.serve.limits import RequestError
from lit_bert.serve.predictor import Order
from lit_bert.tasks import Embed, Rerank
from lit_bert.training.module import Task

Texts = Annotated[list[str], Field(min_length=1, fail_fast=True)]
Prompt = Annotated[str | None, Field(description="An embedder's prompt, such as `query`.")]
Dimensions = Annotated[PositiveInt | None, Field(description="Shortens an embedder's vectors.")]


class RouteBody(BaseModel):
    """A subclass's docstring describes its route on the OpenAPI page."""

    model_config = ConfigDict(strict=True)

    path: ClassVar[str]
    example_answer: ClassVar[Any]

    @classmethod
    def obstacle(cls, task: Task[Any]) -> str | None:
        """Why this model cannot answer on this route, if it cannot."""
        return None

    @classmethod
    def error(cls, message: str, kind: str) -> dict[str, Any]:
        return {"error": message, "error_type": kind}

    @abstractmethod
    def order(self, task: Task[Any]) -> Order: ...

    @abstractmethod
    def answer(self, outcome: Outcome, model_name: str) -> Any: ...


class PredictBody(RouteBody):
    """Gives a prediction for each input, as `predict` does in Python."""

    model_config = ConfigDict(extra="forbid")

    path = "/predict"
    example_answer: ClassVar[Any] = {"predictions": [{"label": "positive"}]}

    inputs: list[Any] = Field(description="Texts, pairs or records.", examples=[["房间很干净"]])
    # The other options of `predict` are not for clients, because some of them name files.
    max_length: PositiveInt | None = Field(None, description="The most tokens in a sequence.")
    keep_columns: str | list[str] | None = Field(None, description="Fields to copy from records.")
    prompt: Prompt = None
    dimensions: Dimensions = None

    def order(self, task: Task[Any]) -> Order:
        options = self.model_dump(exclude={"inputs"}, exclude_none=True)
        if not task.predicts_vectors and (names := options.keys() & {"prompt", "dimensions"}):
            message = f"{min(names)} is for embedders, and the model's task is {task.name}"
            raise RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, message)
        return Order(self.inputs, options)

    def answer(self, outcome: Outcome, model_name: str) -> Any:
        return {"predictions": outcome.records}


class EmbeddingsBody(RouteBody):
    """Gives a vector for each text, as OpenAI's API does."""

    path = "/v1/embeddings"
    example_answer: ClassVar[Any] = {
        "object": "list",
        "data": [{"object": "embedding", "index": 0, "embedding": [0.6, -0.8]}],
        "model": "runs/embedder",
        "usage": {"prompt_tokens": 7, "total_tokens": 7},
    }

    input: Texts = Field(examples=[["房间很干净"]])
    model: str | None = Field(None, description="Any name will do, as there is only one model.")
    encoding_format: Literal["float", "base64"] | None = "float"
    dimensions: Dimensions = None
    prompt: Prompt = None

    @field_validator("input", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], int | list):
            raise ValueError("send texts, not token ids, which would be another tokenizer's")
        return [value] if isinstance(value, str) else value

    @classmethod
    def obstacle(cls, task: Task[Any]) -> str | None:
        if not isinstance(task, Embed):
            return f"the model's task is {task.name}; for its vectors, serve it with --task embed"
        if task.head.keeps_tokens:
            return "the model gives a vector for each token; use /predict"
        return None

    @classmethod
    def error(cls, message: str, kind: str) -> dict[str, Any]:
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def order(self, task: Task[Any]) -> Order:
        options = self.model_dump(include={"prompt", "dimensions"}, exclude_none=True)
        return Order(self.input, options)

    def answer(self, outcome: Outcome, model_name: str) -> Any:
        vectors = np.array([record["vector"] for record in outcome.records], "<f4")
        _check_finite(vectors)
        is_base64 = self.encoding_format == "base64"
        written = [base64.b64encode(x).decode() for x in vectors] if is_base64 else vectors.tolist()
        data = [{"object": "embedding", "index": i, "embedding": x} for i, x in enumerate(written)]
        tokens = sum(each.tokens for each in outcome.encoded.inputs)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": model_name, "usage": usage}


class RerankBody(RouteBody):
    """Orders texts by their score for a query, as text-embeddings-inference does."""

    path = "/rerank"
    example_answer: ClassVar[Any] = [{"index": 1, "score": 0.9}, {"index": 0, "score": 0.2}]

    query: str = Field(min_length=1, examples=["几点退房？"])
    texts: Texts = Field(examples=[["早餐七点开始。", "中午十二点前退房。"]])
    raw_scores: bool = Field(False, description="Gives the logits.")
    return_text: bool = False
    truncate: bool | None = Field(None, description="If false, refuses a pair that is too long.")
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = Field(
        None, description="It must be the tokenizer's own."
    )

    @classmethod
    def obstacle(cls, task: Task[Any]) -> str | None:
        if isinstance(task, Rerank):
            return None
        return f"the model's task is {task.name}, so it is not a reranker"

    def order(self, task: Task[Any]) -> Order:
        side = task.spec.tokenizer.settings.truncation_side
        if self.truncate is not False and (self.truncation_direction or side).lower() != side:
            message = f"truncation_direction: the model's tokenizer truncates on the {side}"
            raise RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, message)
        pairs = [(self.query, text) for text in self.texts]
        options = {"activation": "identity"} if self.raw_scores else {}
        return Order(pairs, options, may_truncate=self.truncate is not False)

    def answer(self, outcome: Outcome, model_name: str) -> Any:
        scores = [record["score"] for record in outcome.records]
        _check_finite(scores)
        ranks = [{"index": index, "score": score} for index, score in enumerate(scores)]
        if self.return_text:
            ranks = [{**rank, "text": text} for rank, text in zip(ranks, self.texts, strict=True)]
        return sorted(ranks, key=lambda rank: -rank["score"])


def _check_finite(outputs: ArrayLike) -> None:
    if not np.isfinite(outputs).all():
        raise RequestError(HTTPStatus.INTERNAL_SERVER_ERROR, "the model's outputs are not finite")


ROUTES: tuple[type[RouteBody], ...] = (PredictBody, EmbeddingsBody, RerankBody)
