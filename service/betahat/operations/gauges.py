"""The monitor's main figures for every version that has records, cheap enough to be asked for every few seconds."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from betahat.operations.monitoring import monitor
from betahat.operations.service import Service
from betahat.store.record_pages import Owner
from betahat.store.records import RecordReader
from betahat_models.core.errors import BetahatError
from betahat_models.options import MonitorOptions

_MOST_VERSIONS = 100
_MOST_FEATURES = 20
_SECONDS_A_READ = 2.0
_REST = 20
_FREE_SECONDS = 0.25
"""After each second of work past these, a version is left alone for `_REST` seconds."""


@dataclass(frozen=True)
class Reading:
    model: str
    version: int
    prediction_count: int
    outcome_count: int
    ece: float | None
    score_psi: float | None
    feature_psi: dict[str, float]
    """The largest."""
    miscalibrated: bool
    incomplete_outcomes: bool
    drift: bool


@dataclass(frozen=True)
class _Kept:
    reading: Reading | None
    mark: tuple[int, ...]
    due: float


class Gauges:
    """A version is worked out again only when its records have changed."""

    def __init__(self, service: Service) -> None:
        self._service, self._working = service, threading.Lock()
        self._kept: dict[Owner, _Kept] = {}

    def read(self) -> list[Reading]:
        """While the database is down, or another caller is bringing them up to date, these are the last readings."""
        if self._working.acquire(blocking=False):
            try:
                with suppress(BetahatError):
                    self._refresh()
            finally:
                self._working.release()
        return [kept.reading for kept in self._kept.values() if kept.reading is not None]

    def _refresh(self) -> None:
        marks, began = RecordReader(self._service.database).marks(_MOST_VERSIONS), time.monotonic()
        self._kept = {owner: self._kept.get(owner, _Kept(None, (), 0.0)) for owner in marks}
        for owner, kept in sorted(self._kept.items(), key=lambda entry: entry[1].due):
            if kept.mark == marks[owner] or not kept.due <= (started := time.monotonic()) < began + _SECONDS_A_READ:
                continue
            import scipy.special  # noqa: F401  Loading it is no part of a version's cost.

            worked, reading, mark = time.thread_time(), kept.reading, kept.mark
            with suppress(BetahatError):  # One damaged version must not hide the rest.
                reading, mark = self._reading(owner), marks[owner]
            cost = time.thread_time() - worked
            self._kept[owner] = _Kept(reading, mark, started + _REST * max(cost - _FREE_SECONDS, 0))

    def _reading(self, owner: Owner) -> Reading:
        report = monitor(self._service, f"{owner.model}:{owner.number}", MonitorOptions(windows=0))
        drift, incomplete = report["drift"], report["status"] == "incomplete_outcomes"
        features = sorted(drift["features"], key=lambda entry: -entry["psi"])[:_MOST_FEATURES]
        return Reading(
            owner.model,
            owner.number,
            report["prediction_count"],
            report["outcome_count"],
            None if incomplete else (report["calibration"] or {}).get("ece"),
            (drift["score"] or {}).get("psi"),
            {entry["name"]: entry["psi"] for entry in features},
            report["status"] == "miscalibrated",
            incomplete,
            drift["drifted"],
        )
