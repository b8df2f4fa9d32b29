"""The one way from a table to a model: read, split, tune, refit on all rows, and report."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import prevalence_of
from betahat_models.core.dataset import Dataset, MemoryDataset
from betahat_models.core.errors import Notice
from betahat_models.core.limits import Limits, Progress, unwatched, within
from betahat_models.core.threads import Threads
from betahat_models.core.weights import Weighting
from betahat_models.fitting.cross_validation import CrossValidation, Estimator
from betahat_models.fitting.encoded import EncodedRows
from betahat_models.fitting.likelihood import with_null_deviance
from betahat_models.fitting.plan import Plan, keys_of, plan_for_copies, plan_validation
from betahat_models.fitting.report import build_report
from betahat_models.fitting.report_inputs import Fitted, completed, report_inputs
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.tuning import Tuned, tune, tune_terms
from betahat_models.fitting.unpredictable_rows import ignore_unpredictable_rows
from betahat_models.model.fingerprint import Fingerprint, case_keys
from betahat_models.model.state import ModelState
from betahat_models.monitoring.baseline_rows import summarise
from betahat_models.options import FitOptions
from betahat_models.plot_data.building import summaries_of
from betahat_models.rows.training import Rows, Training, read_training
from betahat_models.schema.columns import read_times
from betahat_models.schema.features import Schema
from betahat_models.schema.offsets import measured
from betahat_models.schema.outcome import Outcome
from betahat_models.solvers.solution import CLOSE, LOOSE, TIGHT, Accuracy
from betahat_models.tables import Table
from betahat_models.terms.registry import requested_terms


def fit_table(
    table: Table,
    y: Any,
    options: FitOptions,
    limits: Limits | None = None,
    threads: Threads = 1,
    progress: Progress = unwatched,
    baseline: bool = False,
    accuracy: Accuracy = TIGHT,
) -> ModelState:
    """`threads` share each pass over the rows. Give more than one only where BLAS is held to one.

    With `baseline`, the model keeps the summaries of its rows from which drift is measured and plots are drawn.
    """
    return finished(_fit_rows(table, y, options, limits or Limits(), threads, progress, accuracy), progress, baseline)


def finished(fitted: Fitted, progress: Progress = unwatched, baseline: bool = False) -> ModelState:
    progress(0.9, "reporting")
    evidence, training = completed(report_inputs(fitted), fitted.drawn), fitted.training
    state, judged = build_report(evidence), evidence.judged
    if not baseline:
        return state
    path = fitted.tuned.trial.scorers if fitted.tuned else {}
    summaries = summaries_of(state, training.judged, judged.rows, judged.scores, judged.weights, path)
    keys = fitted.blocks.map(lambda rows: (case_keys(rows.features, rows.y), rows.weights))
    are_cells = training.weighting.kind == "counts" and training.rows.weights.max() > 1
    fingerprint = Fingerprint.of(keys, training.row_count, are_cells)
    return replace(state, baseline=summarise(state, training.rows), summaries=summaries, fingerprints=(fingerprint,))


def _fit_rows(
    table: Table,
    y: Any,
    options: FitOptions,
    limits: Limits,
    threads: Threads,
    progress: Progress = unwatched,
    accuracy: Accuracy = TIGHT,
) -> Fitted:
    """The coefficients, without the report."""
    started = time.perf_counter()
    limits.check_memory(3 * table.row_count * len(table.names))
    progress(0.05, "reading")
    training, used = read_training(table, y, options, limits, threads)
    rows, blocks, notices = training.rows, training.rows.in_blocks(threads), list[Notice]()
    spec = checked_spec(table, training.schema, training.outcome, training.weighting, blocks, options)
    limits.check_memory(spec.numbers_held(training.row_count))
    if (planned := plan_for_copies(spec, blocks, training.row_count, notices)) is not None:
        plan, folded = planned
    else:
        times = None if options.time is None else read_times(table, options.time)[used]
        keys = keys_of(rows.y, rows.weights, rows.groups, times)
        plan = plan_validation(spec, MemoryDataset([keys]), training.row_count, notices)
        folded = plan.folded(rows, keys, 0).in_blocks(threads) if plan.folds.numbers else blocks
    return fit_blocks(training, blocks, folded, spec, plan, notices, started, progress, accuracy)


def checked_spec(
    table: Table, schema: Schema, outcome: Outcome, weighting: Weighting, rows: Dataset[Rows], options: FitOptions
) -> Spec:
    """Of the table, only the names count."""
    if schema.offsets:
        offsets = measured(schema.offsets, rows.map(lambda block: (block.features.offsets, block.weights)))
        schema = replace(schema, offsets=offsets)
    spec = Spec(schema, outcome, options, weighting, requested_terms(table, schema, rows, options))
    prevalence_of(options.prevalence, outcome)
    return spec


def fit_blocks(
    training: Training,
    blocks: Dataset[Rows],
    folded: Dataset[Rows],
    spec: Spec,
    plan: Plan,
    notices: list[Notice],
    started: float,
    progress: Progress,
    accuracy: Accuracy,
) -> Fitted:
    """`folded` has the same rows, or their pieces, each with its fold."""
    tuned, validated, encoded = None, None, None
    if plan.folds.numbers:
        progress(0.15, "validating")
        if spec.options.strength is None or spec.options.chooses_terms:
            folded = ignore_unpredictable_rows(folded, spec, plan.folds, training.row_count, notices)
        encoded = EncodedRows(folded, replace(spec, requests=()), plan.folds.numbers[-1] + 2)
        tuned = _tune(encoded, spec, plan, within(progress, 0.15, 0.7))
        spec, validated = tuned.trial.spec, _validate(tuned, plan)
    else:
        spec = spec.with_optional(())
    if encoded is None or spec.requests or plan.pieces is not None:
        encoded = EncodedRows(blocks, spec, known_sums=training.sums)
    progress(0.8 if tuned else 0.15, "fitting")
    estimate = _refit(Estimator(encoded, None, spec), tuned, accuracy, notices)
    estimate = with_null_deviance(estimate, encoded.rows, spec)
    seconds = time.perf_counter() - started
    return Fitted(training, encoded.rows, spec, plan, tuned, validated, estimate, notices, seconds)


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
