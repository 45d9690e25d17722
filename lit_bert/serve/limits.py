"""What the server accepts, and the error with which it refuses the rest."""

from dataclasses import dataclass
from http import HTTPStatus

from lit_bert.config.groups import check_range


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 2_000_000
    max_inputs: int = 512
    max_characters: int = 500_000
    max_tokens: int = 8192
    max_queue: int = 256
    upload_seconds: int = 30

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_range(f"--{name}", value, at_least=1)

    def check(self, name: str, found: int, problem: str) -> None:
        if found > (limit := getattr(self, name)):
            message = f"{problem}, and the limit is {limit:,} (--{name})"
            raise RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


LIMIT_HELP = {
    "max_body_bytes": "the size of a request's body",
    "max_inputs": "the inputs of a request",
    "max_characters": "the characters of a request's inputs",
    "max_tokens": "the tokens that the model reads for one input, in all its windows",
    "max_queue": "the requests that are accepted and not yet answered",
    "upload_seconds": "the time that a client may take to send its body",
}


class RequestError(Exception):
    """Ends one request. The message goes to its client, and never to the log."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status
