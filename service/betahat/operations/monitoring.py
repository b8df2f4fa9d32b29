"""Operations on a version's records: the monitor's report, its gauges, and a repair fitted to its outcomes."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.operations.data import Data
from betahat.operations.registry import Loaded
from betahat.operations.service import Service
from betahat.store import records
from betahat.store.records import Default, Owner, milliseconds
from betahat_models.core.declared import conflict
from betahat_models.core.errors import BetahatError
from betahat_models.model.events import asked_of
from betahat_models.model.predictor import ModelState
from betahat_models.monitoring.history import History
from betahat_models.monitoring.records import kept_default, outcome_mismatch, recoded, score_width
from betahat_models.options import MonitorOptions, RecalibrateOptions, SpanOptions

_DAY = 86_400_000
_MOST_VERSIONS = 100
_MOST_FEATURES = 20
_SECONDS_A_READ = 2.0
_REST = 20
_FREE_SECONDS = 0.25
"""After each second of work past these, a version is left alone for `_REST` seconds."""


def monitor(service: Service, reference: str, options: MonitorOptions) -> dict[str, Any]:
    return monitor_of(service, service.model(reference), options)


def monitor_of(service: Service, model: Loaded, options: MonitorOptions) -> dict[str, Any]:
    from betahat_models.evaluation.measuring import stored_calibration
    from betahat_models.monitoring.report import monitor_report

    state = model.state
    state.cutoff(options)
    state.is_changed_by(options)  # It refuses the options that this kind of model lacks.
    trained = None if state.evidence is None else stored_calibration(state, options, service.limits)
    cells = 0 if state.baseline is None else int(state.baseline.starts[-1])
    default = _default(asked_of(state, options), options)
    recorded = records.read_records(service.database, model.owner, options.span, score_width(state), cells, default)
    _check_default(state, recorded.history, default)
    return model.names | monitor_report(state, recorded, options, trained)


def recalibrated_on_outcomes(
    service: Service, model: Loaded, data: Data, options: RecalibrateOptions
) -> tuple[ModelState, Data]:
    """Recalibrate a model on its recorded outcomes. Return it, and the records that it was given."""
    from betahat_models.fitting.recalibration import recalibrate_on_outcomes

    if not data.is_empty:
        raise conflict("source=outcomes fits on what is recorded; send no rows, or leave it out")
    state = model.state
    default = _default(state, options)
    history = records.read_history(service.database, model.owner, options.span, score_width(state), default)
    _check_default(state, history, default)
    used = history.labelled
    y = used.outcomes if used.sent_weights is None else np.column_stack([used.outcomes, used.sent_weights])
    return recalibrate_on_outcomes(state, history, options), Data(y=y, logits=used.scores)


def paired_histories(service: Service, models: list[Loaded], options: SpanOptions) -> list[History]:
    """Read each version's records of the ids that all of them have, row for row, with one outcome for each id.

    An outcome that only some of them hold serves all. One that any of them cannot have serves none.
    """
    first = models[0]
    for model in models[1:]:
        if model.version.model != first.version.model:
            raise conflict("recorded ids are a model's own, so source=outcomes takes versions of one name")
        if reason := outcome_mismatch(first.state.outcome, model.state.outcome):
            numbers = f"{first.version.version} and {model.version.version}"
            raise conflict(f"versions {numbers} cannot be judged by the same outcomes: {reason}")
    default = _default(first.state, options)
    owners, widths = [model.owner for model in models], [score_width(model.state) for model in models]
    histories = records.read_paired(service.database, owners, options.span, widths, default)
    joint = histories[0]
    for model, history in zip(models[1:], histories[1:], strict=True):
        outcomes = recoded(history.outcomes, model.state.outcome, first.state.outcome)
        joint = joint.filled_from(replace(history, outcomes=outcomes))
    _check_default(first.state, joint, default)
    joint = joint if default is None else joint.with_default(default.outcome)
    coded = np.array([recoded(joint.outcomes, first.state.outcome, model.state.outcome) for model in models])
    coded[:, np.isnan(coded).any(axis=0)] = np.nan
    return [replace(joint, scores=each.scores, outcomes=own) for each, own in zip(histories, coded, strict=True)]


def _default(state: ModelState, options: SpanOptions) -> Default | None:
    if options.default_outcome is None or options.outcome_days is None:
        return None
    return Default(kept_default(state, options.default_outcome), milliseconds() + 1 - int(options.outcome_days * _DAY))


def _check_default(state: ModelState, history: History, default: Default | None) -> None:
    if default is not None and history.has_trials(state):
        raise conflict("default_outcome is one case's, and these outcomes are of groups; send each group's trials")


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
        return [kept.reading for kept in self._kept.values() if kept.reading is not None]

    def _refresh(self) -> None:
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
