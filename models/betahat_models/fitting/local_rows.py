"""What local rows give an imported model, in place of the training rows that it lacks."""

from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.documents import finished
from betahat_models.core.errors import DataError, counted
from betahat_models.core.statistics import Moments
from betahat_models.evaluation.labelled import Labelled
from betahat_models.evaluation.metrics import error_metrics, error_sums
from betahat_models.fitting.assessment import Predictions, quantity_evidence
from betahat_models.fitting.report import validation_entry
from betahat_models.model import scorecard
from betahat_models.model.answers import faults
from betahat_models.model.predictor import ModelState
from betahat_models.model.scorer import Scorer
from betahat_models.monitoring.drift import summarise, summarise_outputs, summarise_scores
from betahat_models.plot_data.building import summaries_of
from betahat_models.rows.training import Rows
from betahat_models.schema.columns import column_ranges, extents_of
from betahat_models.schema.features import Features

_FEWEST_ROWS = 10


def _as_rows(rows: Labelled, features: Features) -> Rows:
    count = len(rows.y)
    return Rows(features, rows.y, rows.weights, np.zeros(count, dtype=np.int16), np.arange(count))


def validated_quantity(state: ModelState, rows: Labelled, offset: Floats | None, source: str, seed: int) -> ModelState:
    """Measure a regression on rows that it has not seen. Its intervals will rest on their errors."""
    count = len(rows.y)
    if count < _FEWEST_ROWS:
        raise DataError("too_few_rows", f"there are {counted(count, 'labelled row')}, and it takes {_FEWEST_ROWS}")
    nothing = np.empty((count, 0))
    among = _as_rows(rows, Features(nothing, nothing.astype(np.int32), nothing if offset is None else offset))
    judged = Predictions(
        source, among, among.row_numbers, rows.y, rows.scores, rows.weights, among.folds, rows.weighting, None, count
    )
    evidence = quantity_evidence(judged, state.outcome, seed)
    metrics = error_metrics(state.outcome, error_sums(state.outcome, rows.y, rows.scores, rows.weights, offset))
    report = {name: value for name, value in state.report.items() if name != "warnings"} | {
        "validation": validation_entry(source, 0, seed, None, {}),
        "metrics": {"training": None, "validation": metrics},
    }
    return replace(state, evidence=evidence, report=finished(report, [*rows.notices, *faults(evidence.calibration)]))


def with_local_rows(state: ModelState, rows: Labelled, kept: Floats | None = None) -> ModelState:
    """Keep of the rows that validated a model what a fit keeps of its own: for drift, plots and explanations.

    Recorded outcomes have no features, so they leave any earlier baseline, or else give one of their `kept` scores.
    """
    if rows.features is None and state.baseline is not None:
        return state
    report = state.report | {"row_count": len(rows.y), "weight_kind": rows.weighting.reported_kind}
    state = replace(state, report=report)
    if state.scorer is None or rows.features is None:
        if kept is not None:
            return replace(state, baseline=summarise_scores(state, kept, rows.weights))
        return replace(state, baseline=summarise_outputs(state))
    local = _as_rows(rows, rows.features)
    scorer = _centred_on(state.scorer, local)
    features = [feature.describe() for feature in scorer.design.schema.features]
    state = replace(state, scorer=scorer, report=report | {"features": features})
    if scorecard.refusal(state) is None:
        totals = scorecard.class_totals(scorer.design, local.features, local.y, local.weights)
        state = replace(state, bin_totals=tuple(totals))
    summaries = summaries_of(state, local, local.row_numbers, scorer.scores(local.features), local.weights, {})
    return replace(state, baseline=summarise(state, local), summaries=summaries)


def _centred_on(scorer: Scorer, rows: Rows) -> Scorer:
    """Give a scorer the ranges of these rows and, where its equation had no means, theirs. No prediction changes."""
    design = scorer.design
    schema = design.schema
    numbers = rows.features.numbers
    extents = extents_of(column_ranges(np.where(np.isnan(numbers).all(axis=0), design.fill, numbers), None))
    ranged = (replace(each, low=low, high=high) for each, (low, high, _) in zip(schema.numbers, extents, strict=True))
    added = (Moments.of(column, rows.weights) for column in rows.features.offsets.T)
    offsets = tuple(offset.measured(moments) for offset, moments in zip(schema.offsets, added, strict=True))
    means = design.means
    if all(feature.is_stated for feature in schema.features):
        shares = rows.weights[:, None] / rows.weights.sum()
        means = design.encode(rows.features).transposed_times(shares).ravel()
    schema = replace(schema.with_features(ranged), offsets=offsets)
    return replace(scorer, design=replace(design, schema=schema, means=means))
