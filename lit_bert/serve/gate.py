"""A request's way to the model and back: the key, the limits, the body, and the errors."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from pydantic import ValidationError
from pydantic_core import to_json

from lit_bert.data.kept_columns import json_value
from lit_bert.serve.batcher import Batcher, Outcome
from lit_bert.serve.limits import Limits, RequestError
from lit_bert.serve.metrics import ServerMetrics
from lit_bert.serve.predictor import Order
from lit_bert.serve.routes import RouteBody
from lit_bert.training.module import Task

CLIENT_LEFT = 499  # nginx's status for it. Only the metrics show it.

# For each status, the `error_type` that text-embeddings-inference would give, and its meaning.
ERRORS = {
    HTTPStatus.BAD_REQUEST: ("validation", "The body is not JSON."),
    HTTPStatus.UNAUTHORIZED: ("unauthorized", "The key is missing or wrong."),
    HTTPStatus.REQUEST_TIMEOUT: ("validation", "The body took too long to arrive."),
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: ("validation", "The request is over a limit."),
    HTTPStatus.UNPROCESSABLE_ENTITY: ("validation", "The model cannot take these inputs."),
    HTTPStatus.FAILED_DEPENDENCY: ("backend", "The model is not of the kind for this route."),
    HTTPStatus.TOO_MANY_REQUESTS: ("overloaded", "The queue is full."),
    HTTPStatus.INTERNAL_SERVER_ERROR: ("backend", "The model failed."),
}
_ERROR_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}
_LONGEST_MESSAGE = 600  # A message may quote a whole input.


class _ClientLeft(Exception):
    pass


@dataclass
class Gate:
    task: Task[Any]
    model_name: str
    batcher: Batcher
    limits: Limits
    metrics: ServerMetrics
    key: str | None
    accepted: int = 0  # The requests that are being read, or are waiting for the model.

    async def handle(self, route: type[RouteBody], request: Request) -> Response:
        began, status = time.monotonic(), 500
        try:
            response = await self._answer(route, request)
            self.metrics.request_seconds.labels(route.path).observe(time.monotonic() - began)
            status = response.status_code
        except RequestError as error:
            status = error.status.value
            content = route.error(_shortened(str(error)), ERRORS[error.status][0])
            response = _json_response(content, status, _ERROR_HEADERS.get(error.status))
        except _ClientLeft:
            status = CLIENT_LEFT
            response = Response(status_code=HTTPStatus.BAD_REQUEST)
        finally:
            self.metrics.requests.labels(route.path, status).inc()
        return response

    async def _answer(self, route: type[RouteBody], request: Request) -> Response:
        self._admit(route, request)
        self.accepted += 1
        try:
            body = _parse(route, await self._read(request))
            order = body.order(self.task)
            self._check_size(order)
            outcome = await self._predict(order, request)
        finally:
            self.accepted -= 1
        headers = _warning_headers(outcome.encoded.warnings)
        return _json_response(body.answer(outcome, self.model_name), HTTPStatus.OK, headers)

    def _admit(self, route: type[RouteBody], request: Request) -> None:
        """These refusals need none of the body."""
        if self.key:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.strip().encode("latin-1"), self.key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                message = "send the server's key in the header `Authorization: Bearer KEY`"
                raise RequestError(HTTPStatus.UNAUTHORIZED, message)
        if obstacle := route.obstacle(self.task):
            raise RequestError(HTTPStatus.FAILED_DEPENDENCY, obstacle)
        size = int(request.headers.get("content-length", 0))
        self.limits.check("max_body_bytes", size, f"the body has {size:,} bytes")
        if self.accepted >= self.limits.max_queue:
            message = f"the queue is full, with {self.accepted:,} requests (--max_queue)"
            raise RequestError(HTTPStatus.TOO_MANY_REQUESTS, message)

    async def _read(self, request: Request) -> bytearray:
        """A chunked body does not state its size, so it is counted as it arrives."""
        body, seconds = bytearray(), self.limits.upload_seconds
        try:
            async with asyncio.timeout(seconds):
                while (message := await request.receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    self.limits.check("max_body_bytes", len(body), "the body has too many bytes")
                    if not message.get("more_body"):
                        return body
        except TimeoutError:
            problem = f"the body did not arrive within {seconds} s (--upload_seconds)"
            raise RequestError(HTTPStatus.REQUEST_TIMEOUT, problem) from None
        raise _ClientLeft

    def _check_size(self, order: Order) -> None:
        count = len(order.inputs)
        self.limits.check("max_inputs", count, f"the request has {count:,} inputs")
        size = _characters(order.inputs)
        self.limits.check("max_characters", size, f"the inputs have {size:,} characters")

    async def _predict(self, order: Order, request: Request) -> Outcome:
        outcome = asyncio.wrap_future(self.batcher.submit(order))
        leaving = asyncio.ensure_future(request.receive())  # After the body, only that can come.
        either: list[asyncio.Future[Any]] = [outcome, leaving]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            outcome.cancel()
        if outcome.cancelled():
            raise _ClientLeft
        return outcome.result()


def _parse(route: type[RouteBody], body: bytearray) -> RouteBody:
    try:
        return route.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
    if first["type"] == "json_invalid":
        is_half_a_pair = "hex escape" in first["msg"]
        hint = "; a text has a lone surrogate, such as half an emoji" if is_half_a_pair else ""
        raise RequestError(HTTPStatus.BAD_REQUEST, first["msg"] + hint)
    place = ".".join(map(str, first["loc"])) or "the body"
    problem = first["msg"].removeprefix("Value error, ")
    raise RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, f"{place}: {problem}")


def _characters(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0


def _json_response(content: object, status: int, headers: dict[str, str] | None) -> Response:
    body = to_json(content, fallback=json_value, inf_nan_mode="null")
    return Response(body, status, headers, "application/json")


def _warning_headers(warnings: Sequence[str]) -> dict[str, str] | None:
    text = " ".join(warnings).encode("unicode_escape").decode()
    return {"X-Warning": _shortened(text).strip()} if warnings else None


def _shortened(message: str) -> str:
    """The cause may come before the quoted input or after it, so both ends stay."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= 2 * half else f"{message[:half]} ... {message[-half:]}"
