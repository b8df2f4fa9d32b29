"""The one way from a table to a model: read, split, tune, refit on all rows, and report."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import prevalence_of
from betahat_models.core.errors import Notice
from betahat_models.core.limits import Limits, Progress, unwatched, within
from betahat_models.core.threads import Threads
from betahat_models.fitting.cross_validation import CrossValidation, Estimator
from betahat_models.fitting.encoded import EncodedRows
from betahat_models.fitting.likelihood import with_null_deviance
from betahat_models.fitting.plan import Plan, plan_validation
from betahat_models.fitting.report import build_report
from betahat_models.fitting.report_inputs import Fitted, ReportInputs, report_inputs
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.tuning import Tuned, tune, tune_terms
from betahat_models.fitting.unpredictable_rows import ignore_unpredictable_rows
from betahat_models.model.fingerprint import Fingerprint, case_keys
from betahat_models.model.scorer import Scorer
from betahat_models.model.state import ModelState
from betahat_models.monitoring.baseline_rows import summarise
from betahat_models.options import FitOptions
from betahat_models.plot_data.building import summaries_of
from betahat_models.rows.encode_blocks import read_training
from betahat_models.rows.source import RowSource
from betahat_models.rows.training import Training
from betahat_models.solvers.solution import CLOSE, LOOSE, TIGHT, Accuracy
from betahat_models.tables import Table
from betahat_models.terms.registry import requested_terms

_MOST_DRAWN_ROWS = 200_000
_MOST_DRAWN_CELLS = 4_000_000
_FEWEST_DRAWN_ROWS = 2_000


def fit_table(
    table: Table | RowSource,
    y: Any,
    options: FitOptions,
    limits: Limits | None = None,
    threads: Threads = 1,
    progress: Progress = unwatched,
    baseline: bool = False,
    accuracy: Accuracy = TIGHT,
) -> ModelState:
    """Fit a finished model to a table, which is in memory or in parts.

    `threads` share each pass over rows in memory. Give more than one only where BLAS is held to one. With `baseline`,
    the model keeps the summaries of its rows from which drift is measured and plots are drawn.
    """
    started = time.perf_counter()
    source = RowSource.of(table)
    limits = limits or Limits()
    if source.is_whole:
        limits.check_memory(3 * source.row_count * len(source.header.names))
    progress(0.01, "reading")
    training = read_training(source, y, options, limits, threads, within(progress, 0.03, 0.14))
    requests = requested_terms(source.header, training.schema, training.blocks, options)
    spec = Spec(training.schema, training.outcome, options, training.weighting, requests)
    prevalence_of(options.prevalence, spec.outcome)
    sample_size = training.row_count if source.is_whole else min(training.row_count, _sample_size(spec, source))
    limits.check_memory(spec.numbers_held(sample_size))
    notices = list[Notice]()
    plan = plan_validation(spec, training, source.store, notices)
    if not plan.has_pieces:
        training = replace(training, blocks=plan.rows)
    fitted = _estimate(training, spec, plan, notices, progress, accuracy)
    progress(0.9, "reporting")
    # Only few rows are ever cut into pieces, and then all are drawn.
    inputs = report_inputs(fitted, training.row_count if plan.has_pieces else sample_size, started)
    path = fitted.tuned.trial.scorers if fitted.tuned and baseline else {}
    del fitted  # The folds' solvers hold several numbers a row, and the report needs as many again.
    state = build_report(inputs)
    if baseline:
        state = _with_baseline(state, training, inputs, path)
    if source.store is None:
        return state
    streaming = {"place": source.store.name, "passes": source.store.passes, "bytes": training.stored_bytes}
    return replace(state, report=state.report | {"fit": state.report["fit"] | {"streaming": streaming}})


def _sample_size(spec: Spec, source: RowSource) -> int:
    """Say how many rows stand for those that stream, in the figures that cannot be summed."""
    most = max(_MOST_DRAWN_CELLS // (len(spec.schema.features) + 3 * spec.scores), _FEWEST_DRAWN_ROWS)
    return min(most, _MOST_DRAWN_ROWS, source.sample_rows)


def _estimate(
    training: Training, spec: Spec, plan: Plan, notices: list[Notice], progress: Progress, accuracy: Accuracy
) -> Fitted:
    """Tune and validate in the plan's folds, and then refit on all the rows."""
    tuned, validated, encoded = None, None, None
    if plan.folds.numbers:
        progress(0.15, "validating")
        folded = plan.rows
        if spec.options.strength is None or spec.options.chooses_terms:
            folded = ignore_unpredictable_rows(folded, spec, plan.folds, training.row_count, notices)
        encoded = EncodedRows(folded, replace(spec, requests=()), plan.folds.numbers[-1] + 2)
        tuned = _tune(encoded, spec, plan, within(progress, 0.15, 0.7))
        spec = tuned.trial.spec
        validated = _validate(tuned, plan)
    else:
        spec = spec.with_optional(())
    if encoded is None or spec.requests or plan.has_pieces:
        encoded = EncodedRows(training.blocks, spec, known_sums=training.sums)
    progress(0.8 if tuned else 0.15, "fitting")
    estimate = _refit(Estimator(encoded, None, spec), tuned, accuracy, notices)
    estimate = with_null_deviance(estimate, training.blocks, spec)
    return Fitted(training, spec, plan, tuned, validated, estimate, notices)


def _with_baseline(
    state: ModelState, training: Training, inputs: ReportInputs, path: dict[float, Scorer]
) -> ModelState:
    """Add what the service keeps of the training rows: for drift, for plots, and to know them again."""
    judged = inputs.judged
    summaries = summaries_of(state, judged.among, judged.rows, judged.scores, judged.weights, path)
    keys = training.blocks.map(lambda rows: (case_keys(rows.features, rows.y), rows.weights))
    are_cells = training.weighting.kind == "counts" and inputs.rows.weights.max() > 1
    fingerprint = Fingerprint.of(keys, training.row_count, are_cells)
    return replace(state, baseline=summarise(state, inputs.rows), summaries=summaries, fingerprints=(fingerprint,))


def _tune(encoded: EncodedRows, spec: Spec, plan: Plan, progress: Progress) -> Tuned:
    if spec.options.chooses_terms:
        return tune_terms(encoded, plan.folds, spec, plan.costly, progress)
    return tune(CrossValidation(encoded, plan.folds, spec), plan.costly, progress)


def _validate(tuned: Tuned, plan: Plan) -> list[Estimate] | None:
    if not plan.reported:
        return None
    return tuned.trial.estimates(
        tuned.penalty, LOOSE if plan.costly or tuned.trial.spec.options.hidden_units else CLOSE
    )


def _refit(estimator: Estimator, tuned: Tuned | None, accuracy: Accuracy, notices: list[Notice]) -> Estimate:
    spec = estimator.spec
    if tuned is not None:
        guide = tuned.trial.estimators[0] if spec.options.solver == "auto" else None
        return estimator.estimate(tuned.penalty, accuracy, guide)
    if (penalty := spec.options.strength) is None:
        penalty = 1e-9 if spec.family.has_scale else 1 / estimator.path.problem.observations
        if candidates := spec.options.candidates:
            penalty = candidates[np.abs(np.log(np.divide(candidates, penalty))).argmin()]
        message = f"there are too few rows to choose a penalty out of sample, so {penalty:.3g} was used"
        notices.append(Notice("penalty_not_tuned", message))
    return estimator.estimate(penalty, accuracy)
