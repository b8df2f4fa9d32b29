"""The one way from a table to a model: read, split, tune, refit on all rows, and report."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import prevalence_of
from betahat_models.errors import Notice, quote
from betahat_models.estimation.encoded import Encoded
from betahat_models.estimation.estimator import Estimator
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.columns import position_of
from betahat_models.features.training import Training, read_training
from betahat_models.limits import Limits
from betahat_models.monitoring.summary import summarise
from betahat_models.options import FitOptions
from betahat_models.options.base import conflict
from betahat_models.progress import Progress, unwatched, within
from betahat_models.reporting.evidence import Fitted, completed, completed_later, evidence_of
from betahat_models.reporting.report import reported
from betahat_models.solvers.solution import CLOSE, LOOSE, TIGHT
from betahat_models.state import ModelState
from betahat_models.tables import Table
from betahat_models.threads import Threads, borrowed_threads
from betahat_models.validation.hopeless import hopeless_rows
from betahat_models.validation.plan import Plan, plan_validation
from betahat_models.validation.trial import Result, Trial
from betahat_models.validation.tuning import Tuned, tune, tune_splines

_FEWEST_SPLINE_VALUES = 10


def fit_table(
    table: Table,
    y: Any,
    options: FitOptions,
    limits: Limits | None = None,
    threads: Threads = 1,
    progress: Progress = unwatched,
    baseline: bool = False,
) -> ModelState:
    """`threads` share each pass over the rows. Give more than one only where BLAS is held to one.

    With `baseline`, the model keeps the summary of its rows from which drift is measured.
    """
    fitted = _fit_rows(table, y, options, limits or Limits(), threads, progress)
    progress(0.9, "reporting")
    state = _finished(fitted)
    return replace(state, baseline=summarise(state, fitted.training.rows)) if baseline else state


def fit_lazily(table: Table, y: Any, options: FitOptions) -> ModelState | Callable[[], ModelState]:
    """For Python programs, which may fit many models and look at few: the rest is done when it is asked for."""
    with borrowed_threads() as threads:
        fitted = _fit_rows(table, y, options, Limits(), threads)
        if options.calibrate != "none":  # A calibrator is part of the fit, and can fail as one.
            return _finished(fitted)
        if fitted.training.is_copy:
            return partial(_finished, fitted)
        evidence, blocks = evidence_of(fitted), fitted.blocks

    def finish() -> ModelState:
        with borrowed_threads():
            return reported(completed_later(evidence, blocks))

    return finish


def _finished(fitted: Fitted) -> ModelState:
    return reported(completed(evidence_of(fitted), fitted.blocks))


def _fit_rows(
    table: Table, y: Any, options: FitOptions, limits: Limits, threads: Threads, progress: Progress = unwatched
) -> Fitted:
    """The coefficients, without the report."""
    started = time.perf_counter()
    limits.check_memory(3 * table.row_count * len(table.names))
    progress(0.05, "reading")
    training = read_training(table, y, options, limits, threads)
    spec = Spec(training.schema, training.outcome, options, _spline_columns(table, training, options))
    prevalence_of(options.prevalence, spec.outcome)
    limits.check_memory(spec.numbers_held(len(training.rows.y)))
    notices: list[Notice] = []
    plan = plan_validation(table, training, spec, notices)

    tuned, validated, encoded = None, None, None
    if plan.folds.numbers:
        progress(0.15, "validating")
        encoded = _folded(training, spec, plan, threads, notices)
        tuned = _tune(encoded, spec, plan, within(progress, 0.15, 0.7))
        spec, validated = tuned.trial.spec, _validate(tuned, plan)
    elif options.splines == "auto":
        spec = replace(spec, splines=())
    if encoded is None or spec.splines or plan.folds.pieces is not None:
        encoded = Encoded(training.rows.in_blocks(threads), spec, known_sums=training.sums)
    progress(0.8 if tuned else 0.15, "fitting")
    estimate = _refit(Estimator(encoded, None, spec), tuned, notices)
    seconds = time.perf_counter() - started
    return Fitted(training, encoded.rows, spec, plan, tuned, validated, estimate, notices, seconds)


def _folded(training: Training, spec: Spec, plan: Plan, threads: Threads, notices: list[Notice]) -> Encoded:
    rows, folds = plan.folded(training.rows), plan.folds
    if spec.options.strength is None or spec.options.splines == "auto":
        ignored = hopeless_rows(training, rows, folds, notices)
        if ignored.any() and not ignored[folds.held_out].all():
            rows = replace(rows, ignored=ignored)
    return Encoded(rows.in_blocks(threads), replace(spec, splines=()), folds.numbers[-1] + 2)


def _tune(encoded: Encoded, spec: Spec, plan: Plan, progress: Progress) -> Tuned:
    if spec.options.splines == "auto":
        return tune_splines(encoded, plan.folds, spec, plan.costly, progress)
    return tune(Trial(encoded, plan.folds, spec), plan.costly, progress)


def _validate(tuned: Tuned, plan: Plan) -> Result | None:
    if not plan.reported:
        return None
    if plan.costly or tuned.trial.spec.options.hidden_units:
        return tuned.trial.at(tuned.penalty, LOOSE)
    return tuned.trial.at(tuned.penalty, CLOSE)


def _refit(estimator: Estimator, tuned: Tuned | None, notices: list[Notice]) -> Estimate:
    spec = estimator.spec
    if tuned is not None:
        guide = tuned.trial.estimators[0] if spec.options.solver == "auto" else None
        return estimator.estimate(tuned.penalty, TIGHT, guide)
    if (penalty := spec.options.strength) is None:
        penalty = 1 / estimator.path.frame.total_weight if spec.outcome.classes else 1e-9
        if candidates := spec.options.candidates:
            penalty = candidates[np.abs(np.log(np.divide(candidates, penalty))).argmin()]
        message = f"there are too few rows to choose a penalty out of sample, so {penalty:.3g} was used"
        notices.append(Notice("penalty_not_tuned", message))
    return estimator.estimate(penalty, TIGHT)


def _spline_columns(table: Table, training: Training, options: FitOptions) -> tuple[int, ...]:
    def can_bend(place: int) -> bool:
        values = training.rows.features.numbers[:, place]
        samples = (values[:1000], values)
        return any(len(np.unique(some[~np.isnan(some)])) >= _FEWEST_SPLINE_VALUES for some in samples)

    if options.splines is None or (options.splines == "none" and table.find("none") is None):
        return ()
    places = {feature.name: place for place, feature in enumerate(training.schema.numbers)}
    if options.splines in ("all", "auto"):
        return tuple(filter(can_bend, places.values()))
    chosen = set()
    for given in [options.splines] if isinstance(options.splines, str) else options.splines:
        name = table.names[position_of(table, given, "splines")]
        if name not in places or not can_bend(places[name]):
            raise conflict(
                f"splines need a number feature with 10 or more distinct values, and {quote(name)} is not one"
            )
        chosen.add(places[name])
    return tuple(sorted(chosen))
