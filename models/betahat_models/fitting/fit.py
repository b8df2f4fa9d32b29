"""The one way from a table to a model: read, split, tune, refit on all rows, and report."""

import time
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from betahat_models.calibration.calibrator import prevalence_of
from betahat_models.core.dataset import Dataset, Threads
from betahat_models.core.errors import Limits, Notice, Progress, unwatched, within
from betahat_models.fitting.assessment import ScoredFit, predict_held_out, score_fit
from betahat_models.fitting.bootstrap import check_bootstrap, optimism_corrected
from betahat_models.fitting.cross_validation import CrossValidation, cross_validate
from betahat_models.fitting.directions import check_repair, requested_directions
from betahat_models.fitting.encoded import EncodedRows
from betahat_models.fitting.folds import Plan, plan_validation
from betahat_models.fitting.penalised import PenalisedPath
from betahat_models.fitting.report import build_report
from betahat_models.fitting.search import searched_again
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.unpenalised import estimate_unpenalised
from betahat_models.model import scorecard
from betahat_models.model.baseline import Fingerprint, case_keys
from betahat_models.model.predictor import ModelState
from betahat_models.model.scorer import Scorer
from betahat_models.monitoring.drift import summarise
from betahat_models.options import FitOptions
from betahat_models.plot_data.building import summaries_of
from betahat_models.rows.encode_blocks import read_training
from betahat_models.rows.source import RowSource
from betahat_models.rows.training import Rows, Training, draw_sample
from betahat_models.solvers.solution import CLOSE, TIGHT, Accuracy
from betahat_models.tables import Table
from betahat_models.terms.design import Design
from betahat_models.terms.registry import requested_terms

_MOST_DRAWN_ROWS = 200_000
_MOST_DRAWN_CELLS = 4_000_000
_FEWEST_DRAWN_ROWS = 2_000
_MOST_TURNS = 50
_SETTLED, _ROUGHLY = 1e-6, 0.05
"""The change in a family's own parameters at which they stand: for the served model, and for its folds."""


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
    directions = requested_directions(source.header, training.schema, training.outcome.family, options, requests)
    spec = Spec(training.schema, training.outcome, options, training.weighting, requests, directions=directions)
    prevalence_of(options.prevalence, spec.outcome)
    sample_size = training.row_count if source.is_whole else min(training.row_count, _sample_size(spec, source))
    check_bootstrap(options, training.row_count, sample_size)
    limits.check_memory(spec.numbers_held(sample_size))
    notices = list[Notice]()
    plan = plan_validation(spec, training, source.store, notices)
    if not plan.has_pieces:
        training = replace(training, blocks=plan.rows)
    end = 0.3 if options.bootstrap else 1.0
    early = within(progress, 0.14 * (1 - end), end)
    spec, validation, estimate = _estimate(training, spec, plan, accuracy, notices, early)

    early(0.9, "reporting")
    if plan.has_pieces:  # Only few rows are ever cut into pieces, and then all are drawn.
        sample_size = training.row_count
    rows = training.rows or draw_sample(training.blocks, sample_size, options.seed)
    held_out = None
    if validation and validation.reported:
        held_out = predict_held_out(validation, estimate, rows, len(rows.y) < training.row_count, sample_size)
    losses = validation.losses if validation else {}
    scorers = validation.scorers if validation and baseline else {}
    del validation  # The folds' solvers hold several numbers a row, and the report needs as many again.
    fit = score_fit(training, spec, estimate, rows, held_out)
    corrected = None
    if options.bootstrap:
        corrected = optimism_corrected(fit, _refit_resample, notices, within(progress, end, 0.98))
    state = build_report(fit, losses, plan.folds.cutoffs, corrected, notices, started)
    check_repair(state)
    if scorecard.refusal(state) is None:
        state = _with_bin_totals(state, estimate.scorer.design, training.blocks)
    if baseline:
        state = _with_baseline(state, fit, scorers)
    if source.store is None:
        return state
    streaming = {"place": source.store.name, "passes": source.store.passes, "bytes": training.stored_bytes}
    return replace(state, report=state.report | {"fit": state.report["fit"] | {"streaming": streaming}})


def _sample_size(spec: Spec, source: RowSource) -> int:
    """Say how many rows stand for those that stream, in the figures that cannot be summed."""
    most = max(_MOST_DRAWN_CELLS // (len(spec.schema.features) + 3 * spec.scores), _FEWEST_DRAWN_ROWS)
    return min(most, _MOST_DRAWN_ROWS, source.sample_rows)


def _estimate(
    training: Training, spec: Spec, plan: Plan, accuracy: Accuracy, notices: list[Notice], progress: Progress
) -> tuple[Spec, CrossValidation | None, Estimate]:
    """Tune and validate in the plan's folds, and then refit on all the rows.

    The folds of a family that learns its loss take it from a first fit to all the rows.
    """
    validation = None
    if plan.folds.numbers:
        progress(0.15, "validating")
        if spec.family.learns_loss:
            first = replace(spec.with_optional(()), final=False)
            spec = spec.with_family(refit(training.blocks, first, None, CLOSE, [])[0].family)
        validation = cross_validate(spec, plan, training.row_count, notices, within(progress, 0.15, 0.7))
    spec = validation.spec if validation else spec.with_optional(())
    progress(0.8 if validation else 0.15, "fitting")
    spec, estimate = refit(training.blocks, spec, validation, accuracy, notices)
    return spec, validation, estimate


def refit(
    rows: Dataset[Rows], spec: Spec, validation: CrossValidation | None, accuracy: Accuracy, notices: list[Notice]
) -> tuple[Spec, Estimate]:
    """Fit all the rows, and whatever else the family learns. Where that changes its loss, the two take turns."""
    if validation is None or spec.requests or validation.plan.has_pieces:
        encoded = EncodedRows(rows, spec)
    else:
        encoded = validation.shared
    estimate = None
    for _ in range(_MOST_TURNS * spec.family.learns_loss):
        before = spec.family
        estimate = _coefficients(encoded, replace(spec, final=False), validation, CLOSE, [], estimate)
        spec = _learnt(rows, spec, estimate)
        if np.allclose(astuple(spec.family), astuple(before), rtol=_SETTLED if spec.final else _ROUGHLY, atol=0):
            break
    estimate = _coefficients(encoded, spec, validation, accuracy, notices, estimate)
    return spec if spec.family.learns_loss else _learnt(rows, spec, estimate), estimate


def _refit_resample(rows: Dataset[Rows], spec: Spec) -> Estimate:
    return refit(rows, searched_again(rows, spec), None, CLOSE, [])[1]


def _learnt(rows: Dataset[Rows], spec: Spec, estimate: Estimate) -> Spec:
    scorer = estimate.scorer
    scored = rows.map(lambda block: spec.scored(block, scorer.scores(block.features)))
    return spec.with_family(spec.family.learnt(scored.cached()))


def _coefficients(
    encoded: EncodedRows,
    spec: Spec,
    validation: CrossValidation | None,
    accuracy: Accuracy,
    notices: list[Notice],
    last_turn: Estimate | None,
) -> Estimate:
    """Fit the coefficients, at the penalty that was given or chosen."""
    if spec.is_unpenalised:
        return estimate_unpenalised(encoded, None, spec)
    path = PenalisedPath(encoded, None, spec)
    if last_turn is not None and not spec.options.hidden_units:  # It starts there. A network would stay there.
        path.adopt(last_turn.penalty, last_turn.solution)
    if validation is not None:
        guide = validation.paths[0] if spec.options.solver == "auto" else None
        return path.estimate(validation.penalty, accuracy, guide)
    if (penalty := spec.options.strength) is None:
        penalty = 1e-9 if spec.family.is_additive else 1 / path.problem.observations
        if candidates := spec.options.candidates:
            penalty = candidates[np.abs(np.log(np.divide(candidates, penalty))).argmin()]
        message = f"there are too few rows to choose a penalty out of sample, so {penalty:.3g} was used"
        notices.append(Notice("penalty_not_tuned", message))
    return path.estimate(penalty, accuracy)


def _with_bin_totals(state: ModelState, design: Design, rows: Dataset[Rows]) -> ModelState:
    totals = rows.reduce(lambda block: scorecard.class_totals(design, block.features, block.y, block.weights))
    return replace(state, bin_totals=tuple(totals))


def _with_baseline(state: ModelState, fit: ScoredFit, path: dict[float, Scorer]) -> ModelState:
    """Add what the service keeps of the training rows: for drift, for plots, and to know them again."""
    training, judged = fit.training, fit.judged
    summaries = fit.meanwhile(
        partial(summaries_of, state, judged.among, judged.rows, judged.scores, judged.weights, path)
    )
    baseline = fit.meanwhile(partial(summarise, state, fit.trained.among))
    keys = training.blocks.map(lambda rows: (case_keys(rows.features, rows.y), rows.weights))
    are_cells = training.weighting.kind == "counts" and fit.trained.weights.max() > 1
    fingerprint = Fingerprint.of(keys, training.row_count, are_cells)
    return replace(state, baseline=baseline(), summaries=summaries(), fingerprints=(fingerprint,))
