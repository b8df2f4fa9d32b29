"""The one way from a table to a model: read, split, tune, refit on all rows, and report."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import prevalence_of
from betahat_models.dataset import Dataset, gather
from betahat_models.errors import Notice, quote
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.features.columns import position_of
from betahat_models.features.suspects import suspect_features
from betahat_models.features.training import Rows, Training, read_training
from betahat_models.limits import Limits
from betahat_models.options import FitOptions
from betahat_models.options.base import conflict
from betahat_models.progress import Progress, unwatched
from betahat_models.reporting.assessment import assess
from betahat_models.reporting.report import fit_report
from betahat_models.solvers.solution import TIGHT
from betahat_models.state import ModelState
from betahat_models.tables import Table
from betahat_models.threads import Threads
from betahat_models.validation.hopeless import hopeless_rows
from betahat_models.validation.plan import Plan, plan_validation
from betahat_models.validation.trial import Estimator, Trial
from betahat_models.validation.tuning import Tuned, tune, tune_splines

_FEWEST_SPLINE_VALUES = 10


def fit_table(
    table: Table,
    y: Any,
    options: FitOptions,
    limits: Limits | None = None,
    threads: Threads = 1,
    progress: Progress = unwatched,
) -> ModelState:
    """`threads` share each pass over the rows. Give more than one only where BLAS is held to one."""
    started, limits = time.perf_counter(), limits or Limits()
    limits.check_memory(3 * table.row_count * len(table.names))
    progress(0.05, "reading")
    training = read_training(table, y, options, limits)
    spec = Spec(training.schema, training.outcome, options, _spline_columns(table, training, options))
    prevalence_of(options.prevalence, spec.outcome)
    limits.check_memory(spec.numbers_held(len(training.rows.y)))
    notices = training.notices + suspect_features(training)
    plan = plan_validation(table, training, spec, notices)
    rows = training.rows.in_blocks(threads)

    progress(0.15, "validating")
    tuned = _tune(training, spec, plan, threads, notices)
    progress(0.75, "fitting")
    if tuned is not None:
        spec = tuned.best.spec
    elif options.splines == "auto":
        spec = replace(spec, splines=())
    estimate = _refit(rows, spec, tuned, notices)
    scores = gather(rows, lambda block: estimate.scorer.scores(block.features))
    progress(0.9, "reporting")
    assessment = assess(training, spec, plan, estimate, scores, tuned)
    report = fit_report(training, spec, estimate, scores, assessment, tuned, notices, time.perf_counter() - started)
    return replace(assessment.state, report=report)


def _tune(training: Training, spec: Spec, plan: Plan, threads: Threads, notices: list[Notice]) -> Tuned | None:
    if not plan.folds.numbers:
        return None
    folded, folds = plan.folded(training.rows), plan.folds
    rows = folded.in_blocks(threads)
    if spec.options.strength is None or spec.options.splines == "auto":
        folds = replace(folds, ignored=hopeless_rows(training, folded, folds, notices))
    if spec.options.splines == "auto":
        tuned = tune_splines(rows, folds, spec, plan.costly)
    else:
        tuned = tune(Trial(rows, folds, spec), plan.costly)
    if plan.reported and tuned.best.penalty and not plan.costly and not spec.options.hidden_units:
        return replace(tuned, best=tuned.trial.at(tuned.best.penalty, TIGHT))
    return tuned


def _refit(rows: Dataset[Rows], spec: Spec, tuned: Tuned | None, notices: list[Notice]) -> Estimate:
    estimator, penalty, start = Estimator(rows, spec), spec.options.strength, None
    if tuned is not None:
        penalty = tuned.best.penalty
        start = tuned.best.estimates[-1].solution.theta if spec.options.solver == "auto" else None
    elif penalty is None:
        penalty = 1 / estimator.path.frame.total_weight if spec.outcome.classes else 1e-9
        message = f"there are too few rows to choose a penalty out of sample, so {penalty:.3g} was used"
        notices.append(Notice("penalty_not_tuned", message))
    return estimator.estimate(penalty, TIGHT, start)


def _spline_columns(table: Table, training: Training, options: FitOptions) -> tuple[int, ...]:
    def can_bend(place: int) -> bool:
        values = training.rows.features.numbers[:, place]
        samples = (values[:1000], values)
        return any(len(np.unique(some[~np.isnan(some)])) >= _FEWEST_SPLINE_VALUES for some in samples)

    places = {feature.name: place for place, feature in enumerate(training.schema.numbers)}
    if options.splines in ("all", "auto"):
        return tuple(filter(can_bend, places.values()))
    if options.splines is None or (options.splines == "none" and table.find("none") is None):
        return ()
    chosen = set()
    for given in [options.splines] if isinstance(options.splines, str) else options.splines:
        name = table.names[position_of(table, given, "splines")]
        if name not in places or not can_bend(places[name]):
            raise conflict(
                f"splines need a number feature with 10 or more distinct values, and {quote(name)} is not one"
            )
        chosen.add(places[name])
    return tuple(sorted(chosen))
