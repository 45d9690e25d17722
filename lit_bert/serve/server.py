"""The FastAPI app, and the server that runs it until a signal stops it."""

import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response, Security
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from lit_bert import __version__
from lit_bert.errors import ResourceError
from lit_bert.serve.gate import ERRORS, Gate
from lit_bert.serve.routes import ROUTES, RouteBody
from lit_bert.signals import exit_on, handle_stop_signals

log = logging.getLogger(__name__)

# Clients and load balancers drop an idle connection sooner, so they never send on a closing one.
_KEEP_ALIVE_SECONDS = 75


def make_app(gate: Gate) -> FastAPI:
    limits = ", ".join(f"`{name}` {value:,}" for name, value in vars(gate.limits).items())
    description = f"A model for the task `{gate.task.name}`. The limits are {limits}."
    app = FastAPI(title="lit-bert", version=__version__, description=description, redoc_url=None)
    for route in ROUTES:
        _describe(app, gate, route)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded, also while it is busy."""
        return {"status": "ok", "task": gate.task.name}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """The metrics, in Prometheus's text format."""
        gate.metrics.queue.set(gate.accepted)
        return Response(generate_latest(gate.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _describe(app: FastAPI, gate: Gate, route: type[RouteBody]) -> None:
    """Puts a route on the OpenAPI page. `_with_model_routes` answers it."""
    schema = route.model_json_schema()
    responses: dict[int | str, dict[str, Any]] = {
        status.value: {"description": meaning} for status, (_, meaning) in ERRORS.items()
    }
    responses[HTTPStatus.OK.value] = {"content": _json(example=route.example_answer)}
    app.post(
        route.path,
        name=route.path.rpartition("/")[2],
        description=schema["description"],
        responses=responses,
        openapi_extra={"requestBody": {"required": True, "content": _json(schema=schema)}},
        # This gives the page its field for the key, which the gate checks.
        dependencies=[Security(HTTPBearer(auto_error=False))] if gate.key else [],
        include_in_schema=route.obstacle(gate.task) is None,
    )(lambda: None)


def _with_model_routes(app: FastAPI, gate: Gate) -> Callable[..., Awaitable[None]]:
    """Requests to the model go straight to the gate.

    FastAPI would read a body of any size before any check, and its layers take CPU from the model.
    """
    routes = {("POST", route.path): route for route in ROUTES}

    async def dispatch(scope: dict[str, Any], receive: Any, send: Any) -> None:
        route = routes.get((scope["method"], scope["path"]))
        responder = await gate.handle(route, Request(scope, receive)) if route else app
        await responder(scope, receive, send)

    return dispatch


def _json(**parts: Any) -> dict[str, Any]:
    return {"application/json": parts}


class ModelServer:
    """It listens from the moment it is made, and answers once `run` is called."""

    def __init__(self, gate: Gate, host: str, port: int) -> None:
        self.gate = gate
        self.listener = _listen(host, port)
        address, self.port = self.listener.getsockname()[:2]
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{self.port}"
        self.is_local = ipaddress.ip_address(address).is_loopback
        config = uvicorn.Config(
            _with_model_routes(make_app(gate), gate),
            log_config=None,
            access_log=False,  # A path or a query string is a client's text too.
            http="h11",  # httptools would take headers of any size.
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        self._http = uvicorn.Server(config)

    def run(self) -> None:
        """The model stays on the calling thread, which loaded it.

        On another it would get a second pool of OpenMP threads. With more of those than cores,
        they sleep between ops, and each op has to wake them.
        """
        handle_stop_signals(self._on_signal)
        threading.Thread(target=self._speak_http, name="http", daemon=True).start()
        log.info("Serving %s at %s; see /docs there.", self.gate.model_name, self.url)
        self.gate.batcher.run()
        if not self._http.should_exit:
            raise RuntimeError("the HTTP thread has failed")

    def stop(self) -> None:
        """Accepts nothing more. `run` returns when the accepted requests have their answers."""
        self._http.should_exit = True

    def _speak_http(self) -> None:
        try:
            self._http.run([self.listener])
        finally:
            self.gate.batcher.close()

    def _on_signal(self, number: int, _frame: object) -> None:
        if self._http.should_exit and number == signal.SIGINT:  # A second Ctrl-C does not wait.
            exit_on(number)
        self.stop()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ResourceError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    # Connections inherit this. Without it a body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
