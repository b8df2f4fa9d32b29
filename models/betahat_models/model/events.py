"""The model for the event that a call asks about: one by another `horizon`, or a count `above` a value.

It is a classifier of two classes like any other, whose evidence comes from the same held-out rows.
"""

from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from betahat_models.calibration.calibrator import Calibrator, check_repairable, cross_fitted, fit_calibrator
from betahat_models.calibration.report import Origin, brief_headline
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import Exceedance, as_seen
from betahat_models.core.arrays import Floats
from betahat_models.core.declared import conflict
from betahat_models.core.errors import DataError
from betahat_models.families.losses import softplus
from betahat_models.model.predictor import HeldOut, ModelState, Predictor, has_evidence
from betahat_models.options import AdjustOptions
from betahat_models.schema.outcome import Outcome

P = TypeVar("P", bound=Predictor)

_MOST_CACHED = 8
_FOLDS = 5
_UNREPAIRED = Calibrator("none", np.array([0.5, 0.5]))
"""Its rates serve only a correction for prevalence, which these events refuse."""
NO_COUNTS = "it kept no whole counts of held-out rows, as when its target is a rate or an amount"
"""Why a model of counts has no calibration for an event."""


def asked_of(predictor: P, options: AdjustOptions) -> P:
    """Give the model for these options' event, which is the model itself if they name none or its own.

    The `calibration` of another has only the headline. A model that kept no counts gives a bare `Predictor`.
    """
    if options.horizon is None and options.above is None:
        return predictor
    if (key := _key(predictor, options)) is None:
        return predictor
    if (asked := predictor.events.get(key)) is None:
        if options.horizon is None:
            asked = _above(predictor, int(key[0]))
        else:
            asked = _at_horizon(predictor, options.horizon, options.calibrated)
        if len(predictor.events) >= _MOST_CACHED:
            predictor.events.clear()
        predictor.events[key] = asked
    return cast(P, asked)


def with_default_event(predictor: Predictor, options: Any) -> Any:
    """Complete the options of a call for probabilities: those of a count are of its being above 0."""
    return replace(options, above=0) if predictor.outcome.family.counts and options.above is None else options


def rows_to_measure(state: ModelState, options: AdjustOptions) -> int:
    """Count the held-out rows that `asked_of` would have to measure first."""
    key = _key(state, options)
    return 0 if key is None or key in state.events or state.evidence is None else len(state.held_out.y)


def event_fields(outcome: Outcome) -> dict[str, float]:
    """Give the field of an answer that says which event its probabilities are of, where a call can choose."""
    if isinstance(outcome, Exceedance):
        return {"above": outcome.above}
    return {"horizon": outcome.family.horizon} if outcome.family.is_censored else {}


def log_hazards(logits: Floats) -> Floats:
    """Find the logarithm of the cumulative hazard (n, 1) from the logits of no event and of one."""
    return np.log(np.maximum(softplus(np.diff(logits)), 1e-300))


def _key(predictor: Predictor, options: AdjustOptions) -> tuple[float, bool] | None:
    """Name the event that is asked about, unless it is the model's own."""
    predictor.check_event(options)
    value = options.horizon if options.above is None else int(options.above)
    if value is None or value in event_fields(predictor.outcome).values():
        return None
    return value, options.calibrated


def _at_horizon(predictor: Predictor, horizon: float, calibrated: bool) -> Predictor:
    """Move a survival model's horizon. A calibrator is true of one horizon only, so it is fitted again."""
    assert predictor.calibrator is not None
    outcome = replace(predictor.outcome, family=predictor.outcome.family.at(horizon))
    method = predictor.calibrator.method if calibrated else "none"
    moved = replace(predictor, outcome=outcome, calibrator=_UNREPAIRED)
    if not has_evidence(moved):
        if method != "none":
            raise conflict("this model's calibrator is for its own horizon; add calibrated=false for another")
        return moved
    held = moved.held_out
    held = replace(held, scores=outcome.logits(log_hazards(held.logits)), repaired=None)
    if method == "none":
        return _measured(moved, held)

    def seen(rows: Sample) -> Sample:
        return as_seen(outcome, held.weighting, rows)

    rows = Sample.of(outcome.classes, outcome.positive, held.logits, held.y, held.weights, held.weighting)
    try:
        calibrator = fit_calibrator(check_repairable(seen(rows)), method, None)
    except DataError as error:
        detail = f"the calibrator cannot be fitted again for the horizon {horizon:g}, since {error.detail}"
        raise conflict(f"{detail}; calibrated=false passes over it") from None
    folds = np.arange(len(held.y)) % _FOLDS  # The rows were shuffled when they were kept.
    repaired = cross_fitted(rows, calibrator, folds, seen)
    return _measured(replace(moved, calibrator=calibrator), replace(held, repaired=repaired))


def _above(predictor: Predictor, above: int) -> Predictor:
    """Turn a model of counts into one of whether the count is above a value."""
    outcome = replace(Exceedance(**vars(predictor.outcome)), classes=(False, True), positive=1, above=above)
    asked = Predictor(outcome, predictor.scorer, _UNREPAIRED, _UNREPAIRED.base_rates, 0.5, predictor.spread)
    if isinstance(predictor, ModelState) and predictor.evidence is None:
        return replace(predictor, **vars(asked))
    if not has_evidence(predictor) or predictor.held_out.counts is None:
        return asked
    counts, scores = np.hsplit(predictor.held_out.counts, 2)
    held = replace(predictor.held_out, y=counts, scores=outcome.logits(scores), counts=None)
    return _measured(replace(predictor, **vars(asked)), held)


def _measured(state: ModelState, held: HeldOut) -> ModelState:
    origin = Origin(held.source, state.method, held.weighting.reported_kind)
    own = state.calibration
    state = state.with_held_out(held)
    calibration = brief_headline(state.held_out_sample(AdjustOptions()), origin)
    if len(held.y) == held.row_count:  # A row that counts many times was kept in pieces.
        calibration["row_count"] = own["row_count"]
    calibration["warnings"] = [entry for entry in own["warnings"] if entry["code"] == "training_rows"]
    return state.with_calibration(calibration)
