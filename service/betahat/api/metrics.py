"""Prometheus metrics of the requests that this process answers."""

import functools

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

OTHER = "(other)"
MOST_MODELS = 200
"""Each label value is a series in Prometheus, so further models share one."""

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class RequestMetrics:
    """Only the event loop counts. Finding a series by its labels costs more than counting, so each is kept."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._requests = Counter(
            "betahat_requests", "Requests answered.", ["method", "route", "status"], registry=self.registry
        )
        self._seconds = Histogram(
            "betahat_request_duration_seconds",
            "From a request's headers to its answer, its upload included.",
            ["method", "route"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self._rows = Counter("betahat_predicted_rows", "Rows predicted.", ["model"], registry=self.registry)
        self._of_request: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}
        self._of_model: dict[str, Counter] = {}

    def count_request(self, method: str, route: str | None, status: int, seconds: float) -> None:
        key = (OTHER, OTHER, status) if route is None else (method, route, status)
        if (series := self._of_request.get(key)) is None:
            series = self._of_request[key] = (self._requests.labels(*key), self._seconds.labels(*key[:2]))
        series[0].inc()
        series[1].observe(seconds)

    def count_rows(self, model: str, rows: int) -> None:
        if (series := self._of_model.get(model)) is None:
            label = model if len(self._of_model) < MOST_MODELS else OTHER
            series = self._of_model[label] = self._rows.labels(label)
        series.inc(rows)


@functools.cache
def request_metrics() -> RequestMetrics:
    """A process has one set, since with several workers its counts are kept in files under its id."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    return RequestMetrics()
