"""The queue of requests, and the loop that packs their inputs into batches."""

import logging
import threading
import time
import traceback
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple

from lit_bert.errors import UserError
from lit_bert.serve.limits import RequestError
from lit_bert.serve.metrics import ServerMetrics
from lit_bert.serve.predictor import EncodedInput, EncodedOrder, Order, Predictor
from lit_bert.training.module import Prediction

log = logging.getLogger(__name__)

# After a batch, the model waits at most this long for the clients that it has just answered.
_PAUSE_FRACTION = 0.5  # Of the time that the batch took.
_PAUSE_SECONDS = 0.03
_IDLE_SECONDS = 0.5  # On Windows, a signal does not interrupt a wait.


class Outcome(NamedTuple):
    encoded: EncodedOrder
    records: list[Prediction]


@dataclass
class Job:
    """An accepted request, and its predictions so far."""

    order: Order
    future: Future[Outcome] = field(default_factory=Future)
    encoded: EncodedOrder | None = None  # It is set when the job's turn first comes.
    records: list[Prediction] = field(default_factory=list)

    def finish(self, error: RequestError | None = None) -> None:
        with suppress(InvalidStateError):  # The client has left.
            if error:
                self.future.set_exception(error)
            elif self.encoded:
                self.future.set_result(Outcome(self.encoded, self.records))


class JobPart(NamedTuple):
    """Those of a job's inputs that are in one batch."""

    job: Job
    encoded: EncodedOrder
    inputs: Sequence[EncodedInput]


class Batcher:
    """Any thread may `submit`. One thread calls `run`, and it alone uses the model."""

    def __init__(
        self, predictor: Predictor, batch_size: int, batch_tokens: int, metrics: ServerMetrics
    ) -> None:
        self.predictor = predictor
        self.batch_size = batch_size
        self.batch_tokens = batch_tokens
        self.metrics = metrics
        self._jobs = OrderedDict[Future[Outcome], Job]()
        self._changed = threading.Condition()
        self._is_closed = False
        self._expected_jobs = 0
        self._pause_end = 0.0

    def submit(self, order: Order) -> Future[Outcome]:
        """Cancelling the future takes the request out of the queue."""
        job = Job(order)
        job.future.add_done_callback(self._remove)
        with self._changed:
            self._jobs[job.future] = job
            self._changed.notify()
        return job.future

    def _remove(self, future: Future[Outcome]) -> None:
        with self._changed:
            del self._jobs[future]

    def close(self) -> None:
        """`run` returns once the queue is empty."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        while jobs := self._wait_for_jobs():
            if parts := self._fill_batch(jobs):
                self._predict_or_isolate(parts)

    def _wait_for_jobs(self) -> list[Job]:
        """Clients that were just answered often come straight back, so it pauses for them.

        Otherwise they would split into two groups, each with a batch of half the size, and the
        HTTP of one group would take a core from the batch of the other. A lone client never waits.
        """
        with self._changed:
            while True:
                self._changed.wait_for(self._has_enough, self._pause_end - time.monotonic())
                if self._jobs or self._is_closed:
                    return list(self._jobs.values())
                self._changed.wait(_IDLE_SECONDS)

    def _has_enough(self) -> bool:
        waiting = (len(job.order.inputs) - len(job.records) for job in self._jobs.values())
        return len(self._jobs) >= self._expected_jobs or sum(waiting) >= self.batch_size

    def _fill_batch(self, jobs: list[Job]) -> list[JobPart]:
        """The oldest job comes first, and then those that have the same options."""
        parts: list[JobPart] = []
        size = tokens = 0
        for job in jobs:
            if parts and job.order.options != parts[0].job.order.options:
                continue
            if job.future.done() or not (encoded := job.encoded or self._encode(job)):
                continue
            taken: list[EncodedInput] = []
            for each in encoded.inputs[len(job.records) :]:
                if size == self.batch_size or (size and tokens + each.tokens > self.batch_tokens):
                    return [*parts, JobPart(job, encoded, taken)] if taken else parts
                taken.append(each)
                size += 1
                tokens += each.tokens
            parts.append(JobPart(job, encoded, taken))
        return parts

    def _encode(self, job: Job) -> EncodedOrder | None:
        """Returns None if that is the end of the job."""
        try:
            job.encoded = self.predictor.encode(job.order)
        except Exception as error:
            job.finish(_request_error(error, HTTPStatus.UNPROCESSABLE_ENTITY))
            return None
        self.metrics.truncated.inc(job.encoded.truncated)
        if not job.encoded.inputs:
            job.finish()
            return None
        return job.encoded

    def _predict_or_isolate(self, parts: list[JobPart]) -> None:
        """If a batch fails, each request is tried alone, so that only the one at fault fails."""
        try:
            return self._predict(parts)
        except Exception as error:
            if len(parts) == 1:
                return parts[0].job.finish(_request_error(error, HTTPStatus.INTERNAL_SERVER_ERROR))
        for part in parts:  # Outside the handler, whose traceback holds the batch's tensors.
            self._predict_or_isolate([part])

    def _predict(self, parts: list[JobPart]) -> None:
        began = time.monotonic()
        inputs = [each for part in parts for each in part.inputs]
        records = iter(self.predictor.predict(parts[0].encoded, inputs))
        self._note_batch(inputs, began)
        for job, encoded, own in parts:
            job.records += islice(records, len(own))
            if len(job.records) == len(encoded.inputs):
                job.finish()
        with self._changed:  # A large request gets one batch, and then the others get theirs.
            if parts[0].job.future in self._jobs:
                self._jobs.move_to_end(parts[0].job.future)

    def _note_batch(self, inputs: list[EncodedInput], began: float) -> None:
        now = time.monotonic()
        self._expected_jobs = len(self._jobs)
        self._pause_end = now + min(_PAUSE_SECONDS, _PAUSE_FRACTION * (now - began))
        self.metrics.batch_inputs.observe(len(inputs))
        self.metrics.batch_seconds.observe(now - began)
        self.metrics.tokens.inc(sum(each.tokens for each in inputs))


def _request_error(error: Exception, if_unforeseen: HTTPStatus) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, UserError):
        message = str(error).removeprefix("--data.predict: ")
        return RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, message)
    # An exception's message may quote the input, so only the client gets it.
    kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    log.error("A request failed with %s, at:\n%s", kind, frames.rstrip())
    return RequestError(if_unforeseen, f"the task failed on these inputs with {kind}: {error}")
