"""Prometheus metrics: what the server's processes have counted, and what the database says of jobs and models."""

import functools
import os
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from betahat import __version__
from betahat.errors import StoreError
from betahat.operations.dataset_predictions import rows_predicted
from betahat.operations.gauges import Reading, gauges_of
from betahat.operations.service import Service

OTHER = "(other)"
MOST_MODELS = 200
"""Each label value is a series in Prometheus, so further models share one."""

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_LONGEST_LABEL = 100
_OF_A_VERSION = {
    "prediction_count": ("recorded_predictions", "Recorded predictions that are still kept."),
    "outcome_count": ("recorded_outcomes", "Those of them that have an outcome."),
    "ece": ("live_ece", "Expected calibration error on those outcomes."),
    "miscalibrated": ("miscalibrated", "1 while the monitor warns that calibration has changed."),
    "incomplete_outcomes": ("incomplete_outcomes", "1 while the outcomes that are in may not stand for the rest."),
    "score_psi": ("score_psi", "Population stability index of the score, against training."),
    "drift": ("drift", "1 while the monitor warns of drift."),
}


class RequestMetrics:
    """Counts on the event loop. Finding a series by its labels costs more than counting, so each is kept."""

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


class _StoredMetrics(Collector):
    """Every worker reads the same figures, so these are never added up."""

    def __init__(self, service: Service) -> None:
        self._service, self._gauges = service, gauges_of(service)

    def collect(self) -> Iterator[Metric]:
        release = GaugeMetricFamily("betahat_build_info", "The release.", labels=["release"])
        release.add_metric([__version__], 1)
        jobs = GaugeMetricFamily("betahat_jobs", "Jobs that are kept, by state.", labels=["state"])
        about = "Rows of data sets that were predicted, by the jobs that are kept."
        rows = GaugeMetricFamily("betahat_dataset_predicted_rows", about, labels=["model"])
        try:
            for state, count in self._service.jobs.counts().items():
                jobs.add_metric([state], count)
            for model, count in rows_predicted(self._service).most_common(MOST_MODELS):
                rows.add_metric([model], count)
        except StoreError:
            pass
        up = GaugeMetricFamily("betahat_database_up", "1 if the database answered just now.", bool(jobs.samples))
        yield from (release, up, jobs, rows, *_monitored(self._gauges.read()))


def _monitored(readings: list[Reading]) -> Iterator[Metric]:
    for field, (name, about) in _OF_A_VERSION.items():
        family = GaugeMetricFamily(f"betahat_{name}", about, labels=["model", "version"])
        for reading in readings:
            if (value := getattr(reading, field)) is not None:
                family.add_metric([reading.model, str(reading.version)], float(value))
        yield family
    about = "Population stability index of the features that have moved most."
    family = GaugeMetricFamily("betahat_feature_psi", about, labels=["model", "version", "feature"])
    for reading in readings:
        # Two names that are cut to one label would be refused with the whole scrape, so the larger index stands.
        by_size = sorted(reading.feature_psi.items(), key=lambda entry: entry[1])
        for label, psi in {name[:_LONGEST_LABEL]: psi for name, psi in by_size}.items():
            family.add_metric([reading.model, str(reading.version), label], psi)
    yield family


@functools.lru_cache(maxsize=1)
def registry_of(service: Service) -> CollectorRegistry:
    """All that GET /metrics shows."""
    registry = CollectorRegistry()
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(request_metrics().registry)
    registry.register(_StoredMetrics(service))
    return registry
