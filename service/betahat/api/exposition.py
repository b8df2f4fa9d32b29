"""GET /metrics: what the server's processes have counted, and what the database says of jobs and models."""

import functools
import os
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from betahat import __version__
from betahat.api.decoding import Decoded
from betahat.api.messages import Call, Reply
from betahat.api.metrics import MOST_MODELS, request_metrics
from betahat.api.route import READ, Place, Route
from betahat.errors import StoreError
from betahat.operations.dataset_predictions import rows_predicted
from betahat.operations.monitoring import Gauges, Reading
from betahat.operations.service import Service

_TEXT = "text/plain; version=0.0.4; charset=utf-8"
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


class _Stored(Collector):
    """Every worker reads the same figures, so these are never added up."""

    def __init__(self, service: Service) -> None:
        self._service, self._gauges = service, Gauges(service)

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
def _registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(request_metrics().registry)
    registry.register(_Stored(service))
    return registry


def metrics(service: Service, call: Call, request: Decoded) -> Reply:
    return Reply(generate_latest(_registry(service)), _TEXT)


ROUTES = (
    Route(
        "GET",
        "/metrics",
        metrics,
        "Get the metrics for Prometheus",
        READ,
        Place.THREAD,
        answers=("text/plain",),
        tag="Probes",
    ),
)
