"""The Prometheus metrics. No label takes its value from a request, so their number is fixed."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_INPUTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "lit_bert_requests", "Requests to the model.", ("route", "status"), registry=registry
        )
        self.request_seconds = Histogram(
            "lit_bert_request_seconds",
            "The time from a request's arrival to its answer, without the refused ones.",
            ("route",),
            buckets=_SECONDS,
            registry=registry,
        )
        self.queue = Gauge(
            "lit_bert_queue", "Requests that are accepted and not yet answered.", registry=registry
        )
        self.batch_inputs = Histogram(
            "lit_bert_batch_inputs", "The inputs of a batch.", buckets=_INPUTS, registry=registry
        )
        self.batch_seconds = Histogram(
            "lit_bert_batch_seconds", "The time of a batch.", buckets=_SECONDS, registry=registry
        )
        self.tokens = Counter("lit_bert_tokens", "Tokens that the model read.", registry=registry)
        self.truncated = Counter(
            "lit_bert_truncated_inputs", "Inputs that were cut to fit.", registry=registry
        )
