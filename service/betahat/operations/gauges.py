"""The monitor's main figures and alarms for all versions at once, kept until their records change."""

import functools
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from betahat.errors import NotFoundError
from betahat.operations.monitoring import monitor
from betahat.operations.registry import parse_reference
from betahat.operations.service import Service
from betahat.store import records
from betahat.store.records import Owner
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
    alarms: list[str]
    verdict: str


@dataclass(frozen=True)
class _Kept:
    reading: Reading | None
    mark: tuple[int, ...]
    due: float


class Gauges:
    """The monitor's main figures for every version that has records. They are kept until those change."""

    def __init__(self, service: Service) -> None:
        self._service, self._working = service, threading.Lock()
        self._kept: dict[Owner, _Kept] = {}

    def read(self) -> list[Reading]:
        """Return the readings: the last ones, while the database is down or another caller is updating them."""
        if self._working.acquire(blocking=False):
            try:
                with suppress(BetahatError):
                    self._refresh()
            finally:
                self._working.release()
        return self._readings()

    def read_afresh(self) -> tuple[list[Reading], list[Owner]]:
        """Wait for an update. Return the readings, and the versions for which it had no time."""
        with self._working:
            marks = self._refresh()
            return self._readings(), [owner for owner, kept in self._kept.items() if kept.mark != marks[owner]]

    def _readings(self) -> list[Reading]:
        return [kept.reading for kept in self._kept.values() if kept.reading is not None]

    def _refresh(self) -> dict[Owner, tuple[int, ...]]:
        marks, began = records.change_marks(self._service.database, _MOST_VERSIONS), time.monotonic()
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
        return marks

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
            report["alarms"],
            report["verdict"],
        )


@functools.lru_cache(maxsize=1)
def gauges_of(service: Service) -> Gauges:
    return Gauges(service)


def alarms(service: Service) -> dict[str, Any]:
    """List the versions whose monitor has an alarm, and those that are yet to be judged."""
    readings, unchecked = gauges_of(service).read_afresh()
    versions = []
    for reading in sorted(readings, key=lambda reading: (reading.model, -reading.version)):
        if reading.alarms:
            with suppress(NotFoundError):  # It has just been deleted.
                entry = {name: getattr(reading, name) for name in ("model", "version", "alarms", "verdict")}
                versions.append(entry | {"in_use": reading.version in _in_use(service, reading.model)})
    return {"versions": versions, "unchecked": [f"{owner.model}:{owner.number}" for owner in unchecked]}


def _in_use(service: Service, name: str) -> set[int]:
    served = service.versions.find(*parse_reference(name))
    return {served.version, *(alias["version"] for alias in service.aliases.of_name(name))}
