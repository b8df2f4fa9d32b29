"""A model of two classes as a table of points, and the points and the reasons of a prediction.

points = base_score + points_to_double × log₂(odds against the positive class / base_odds)
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.declared import conflict
from betahat_models.core.errors import Notice, listed, quote
from betahat_models.model.predictor import ModelState, Predictor
from betahat_models.options import ScaleOptions, ScorecardOptions
from betahat_models.schema.features import MISSING_LEVEL, Features
from betahat_models.schema.outcome import Outcome
from betahat_models.schema.schema import Schema
from betahat_models.tables import Cell, Table
from betahat_models.terms.design import Design
from betahat_models.terms.levels import Indicators, Levels
from betahat_models.terms.steps import Steps
from betahat_models.terms.term import Inputs, Term

_NO_EFFECT = 1e-12
"""A share of the score that is no larger is rounding, and no reason."""
_SAME_POINTS = 1e-10
"""Points that differ by no more than this differ by rounding."""
_BOOLEAN_BINS = ("false", "true", MISSING_LEVEL)
_FIGURES = ("count", "event_rate", "weight_of_evidence")


def points_of(logits: Floats, outcome: Outcome, scale: ScaleOptions) -> Floats:
    """Put served logits (n, 2) on the scale of points."""
    if outcome.positive is None:
        raise conflict("points measure the odds of one class against another, and this model does not have two")
    doublings = (-_log_odds(logits, outcome) - math.log(scale.base_odds)) / math.log(2)
    return scale.base_score + scale.points_to_double * doublings


def _log_odds(logits: Floats, outcome: Outcome) -> Floats:
    positive = outcome.positive or 0
    return np.asarray(logits[..., positive] - logits[..., 1 - positive])


def guess_notices(outcome: Outcome, confirmed: Cell | None) -> list[Notice]:
    """Warn where the fit guessed which class is the risk, since points and reasons turn over with that."""
    if not outcome.positive_guessed or confirmed is not None:
        return []
    guess = quote(outcome.classes[outcome.positive or 0])
    message = f"the risk is that of {guess}, which the fit guessed to be the positive class; positive_class sets it"
    return [Notice("positive_class_guessed", message)]


def origin_notices(predictor: Predictor) -> list[Notice]:
    """Warn where there is no average row to measure reasons from."""
    design = None if predictor.scorer is None else predictor.scorer.design
    if design is None or design.means[design.intercept :].any() or not design.schema.features:
        return []
    message = (
        "an equation has no average row, so these reasons are measured from 0 in each number and from each reference "
        "level; /recalibrate on labelled rows gives it one"
    )
    return [Notice("not_validated", message)]


def reasons_for(predictor: Predictor, table: Table, features: Features | None, most: int) -> list[list[dict[str, Any]]]:
    """List for each row the features that raised its score above the training average, the one that did most first."""
    scorer = predictor.scorer
    outcome = predictor.outcome
    if scorer is None or features is None:
        raise conflict("reasons are features, and a calibrator has none")
    if outcome.family.score_per_class and outcome.positive is None:
        raise conflict("reasons need one risk, and this model has a score for each class; explain shares out each")
    shares = scorer.explain(features)[0]
    shares = _log_odds(shares, outcome) if outcome.family.score_per_class else shares[:, :, 0]
    ranked = np.argsort(-shares, axis=1, kind="stable")[:, :most]
    schema = scorer.design.schema
    names = [feature.name for feature in schema.features]
    values = _values(schema, table, features, np.unique(ranked).tolist())
    return [
        [
            {"feature": names[index], "value": values[index][row], "contribution": share}
            for index, share in zip(indices, of_row, strict=True)
            if share > _NO_EFFECT
        ]
        for row, (indices, of_row) in enumerate(
            zip(ranked.tolist(), np.take_along_axis(shares, ranked, axis=1).tolist(), strict=True)
        )
    ]


def _values(schema: Schema, table: Table, features: Features, wanted: list[int]) -> dict[int, list[Cell | None]]:
    """The cells of some of the schema's features: numbers and truths as they were read, and the rest as they came."""
    if not wanted:
        return {}
    positions = dict(zip((feature.name for feature in schema.inputs), schema.positions(table), strict=True))
    numbers = dict(zip((feature.name for feature in schema.numbers), features.numbers.T, strict=True))
    values = {}
    for index in wanted:
        feature = schema.features[index]
        if (read_as := {"number": float, "boolean": bool}.get(feature.type)) is None:
            values[index] = [cell if cell != "" else None for cell in table.column(positions[feature.name]).verbatim()]
        else:
            values[index] = [None if math.isnan(value) else read_as(value) for value in numbers[feature.name].tolist()]
    return values


def refusal(predictor: Predictor) -> str | None:
    """Say why the log odds of a model are no sum of one table entry for each feature, if they are not."""
    scorer = predictor.scorer
    family = predictor.outcome.family
    if scorer is None:
        return "a calibrator has no features"
    if predictor.outcome.positive is None or not family.linear_logits or scorer.tau is not None:
        return "its score is not the log odds of one class against another, as that of logistic regression is"
    if scorer.output is not None:
        return "a hidden layer mixes the features"
    schema = scorer.design.schema
    if schema.free_texts:
        return f"the free text {quote(schema.free_texts[0].name)} has no bins; explain gives what each word adds"
    if schema.offsets:
        return f"its {schema.offsets[0].role} has no bins"
    for term in scorer.design.terms:
        if len(term.inputs) > 1 and not term.is_main:
            return f"the points of {quote(term.label)} would depend on two features at once; refit without interactions"
        features = () if isinstance(term, Indicators) else (schema.indexed[index] for index in term.inputs)
        if unbinned := [feature.name for feature in features if feature.type != "boolean" or not term.is_main]:
            return f"there are no bins for {listed(unbinned)}; refit with binned=all, and no splines"
    return None


def _feature_terms(design: Design) -> list[tuple[int, Term]]:
    """Each of `Schema.indexed` with its term, in a design that has only main terms."""
    return sorted(((index, term) for term in design.terms for index in term.inputs), key=lambda pair: pair[0])


def class_totals(design: Design, features: Features, y: Floats, weights: Floats) -> list[Floats]:
    """Sum the weight of each class in each bin (bins, 2), for each of `Schema.indexed`."""
    inputs = Inputs.of(features, design.fill)
    by_class = weights * y.T
    totals = []
    for index, term in _feature_terms(design):
        if isinstance(term, Indicators):
            bins: Integers = np.maximum(term.groups(inputs), 0)  # Only a row of no weight can be in no group.
        else:
            bins = np.nan_to_num(features.numbers[:, index], nan=_BOOLEAN_BINS.index(MISSING_LEVEL)).astype(int)
        totals.append(np.column_stack([np.bincount(bins, column, bin_count(term)) for column in by_class]))
    return totals


def bin_count(term: Term) -> int:
    return term.width if isinstance(term, Indicators) else len(_BOOLEAN_BINS)


def totals_fit(state: ModelState) -> bool:
    """Tell whether a model's `bin_totals` are those of its own bins."""
    if not state.bin_totals:
        return True
    if state.scorer is None or refusal(state) is not None:
        return False
    return list(map(len, state.bin_totals)) == [bin_count(term) for _, term in _feature_terms(state.scorer.design)]


class _Bin(NamedTuple):
    group: int
    """Its row of the feature's totals."""
    example: float
    """A value, or a level's code, that falls in it."""
    entry: dict[str, Any]


def _bin(group: int, example: float, name: str, **fields: Any) -> _Bin:
    blank = {"lower": None, "upper": None, "levels": None, "takes_gaps": name == MISSING_LEVEL}
    return _Bin(group, example, {"bin": name} | blank | fields)


def _bins(design: Design, index: int, term: Term) -> Iterator[_Bin]:
    feature = design.schema.indexed[index]
    if isinstance(term, Steps):
        edges = term.edges.tolist()
        of_gaps = (
            None
            if term.has_gaps or not feature.takes_gaps
            else term.edges.searchsorted(design.fill[index], side="right")
        )
        for group, (name, lower, upper) in enumerate(
            zip(term.group_names(), [None, *edges], [*edges, None], strict=False)
        ):
            example = -math.inf if lower is None else lower
            yield _bin(group, example, name, lower=lower, upper=upper, takes_gaps=bool(group == of_gaps))
        if term.has_gaps:
            yield _bin(term.width - 1, math.nan, MISSING_LEVEL)
    elif isinstance(term, Levels):
        members: dict[int, list[int]] = {}
        for code, group in enumerate(term.group_of_level().tolist()):
            members.setdefault(group, []).append(code)
        levels = feature.level_names
        for group, name in enumerate(term.group_names()):
            if codes := members.get(group):
                yield _bin(group, codes[0], name, levels=[levels[code] for code in codes])
    else:
        of_gaps = None if feature.has_gaps or not feature.takes_gaps else design.fill[index]
        for value in (False, True):
            yield _bin(value + 0, value, _BOOLEAN_BINS[value], levels=[value], takes_gaps=bool(value == of_gaps))
        if of_gaps not in (0, 1) and feature.takes_gaps:
            yield _bin(_BOOLEAN_BINS.index(MISSING_LEVEL), math.nan, MISSING_LEVEL)


def _examples(design: Design, bins: list[list[_Bin]]) -> Features:
    """Make rows of which the nth is in the nth bin of every feature that has so many."""
    cells = np.zeros((max(map(len, bins), default=0), len(bins)))
    for column, of_feature in zip(cells.T, bins, strict=True):
        column[: len(of_feature)] = [each.example for each in of_feature]
    numbers, codes = np.hsplit(cells, [len(design.schema.numbers)])
    return Features(numbers, codes.astype(np.int32), cells[:, :0])


def _joined(bins: list[_Bin], points: list[float]) -> list[tuple[list[_Bin], float]]:
    """Gather neighbouring steps that have equal points, as a constraint leaves them. Other bins stay apart."""
    runs: list[tuple[list[_Bin], float]] = []
    for each, of_bin in zip(bins, points, strict=False):
        if each.entry["lower"] is not None and abs(of_bin - runs[-1][1]) <= _SAME_POINTS:
            runs[-1][0].append(each)
        else:
            runs.append(([each], of_bin))
    return runs


def _entry(run: list[_Bin]) -> dict[str, Any]:
    """Describe neighbouring steps as one."""
    first, last = run[0].entry, run[-1].entry
    if len(run) == 1:
        return first
    name = f"{first['bin'].partition(', ')[0]}, {last['bin'].partition(', ')[2]}"
    return first | {"bin": name, "upper": last["upper"], "takes_gaps": any(each.entry["takes_gaps"] for each in run)}


def _evidence(
    state: ModelState, index: int, runs: list[list[_Bin]]
) -> tuple[dict[int, dict[str, float]], float | None]:
    """Give the count, event rate and weight of evidence of each run with rows, and the feature's information value."""
    if not state.bin_totals:  # It has seen no rows, or its artifact is of a format that had none.
        return {}, None
    totals = np.array([sum(state.bin_totals[index][each.group] for each in run) for run in runs])
    groups = np.flatnonzero(totals.any(axis=1))
    totals = totals[groups]
    positive = state.outcome.positive or 0
    counts = totals.sum(axis=1)
    a_case = counts.sum() / state.report["row_count"] if state.report.get("weight_kind") == "sampling" else 1.0
    # A bin that lacks a class would have infinite evidence, so it gets half a case of each.
    smoothed = totals + a_case / 2 * (totals == 0).any(axis=1, keepdims=True)
    events, others = (smoothed / np.maximum(totals.sum(axis=0), a_case / 2)).T[[positive, 1 - positive]]
    weights_of_evidence = np.log(others / events)
    table = np.column_stack([counts, totals[:, positive] / counts, weights_of_evidence]).tolist()
    figures = {group: dict(zip(_FIGURES, row, strict=True)) for group, row in zip(groups.tolist(), table, strict=True)}
    return figures, float((others - events) @ weights_of_evidence)


def scorecard(state: ModelState, options: ScorecardOptions) -> dict[str, Any]:
    """Tabulate the points of each bin. A feature's average 0 over the training rows, as do those of an unseen level."""
    if (reason := refusal(state)) is not None:
        raise conflict(f"this model has no scorecard: {reason}")
    scorer, outcome, calibrator = state.scorer, state.outcome, state.calibrator
    assert scorer is not None and calibrator is not None and outcome.positive is not None
    outcome.confirm_positive(options.positive_class)
    state.is_changed_by(options)  # It refuses what this model cannot take.
    if calibrator.curves and options.calibrated:
        detail = "an isotonic calibrator bends the log odds, so no table of points adds up to them"
        raise conflict(f"{detail}; recalibrate with calibrate=platt, or add calibrated=false")
    # Points are linear in the model's own log odds, so two values of those settle the line.
    at_0, at_1 = points_of(state.served(np.outer([0, 1], np.eye(2)[outcome.positive]), options), outcome, options)

    def to_points(scores: Floats) -> Floats:
        return np.asarray((at_1 - at_0) * _log_odds(outcome.logits(scores), outcome))

    design = scorer.design
    bins = [list(_bins(design, index, term)) for index, term in _feature_terms(design)]
    shares, baseline = scorer.explain(_examples(design, bins))
    indices = {feature.name: index for index, feature in enumerate(design.schema.indexed)}
    rows = []
    information_value: dict[str, float | None] = {}
    for position, feature in enumerate(design.schema.features):
        index = indices[feature.name]
        runs = _joined(bins[index], (to_points(shares[:, position]) + 0.0).tolist())
        figures, information_value[feature.name] = _evidence(state, index, [run for run, _ in runs])
        for number, (run, points) in enumerate(runs):
            evidence = figures.get(number, dict.fromkeys(_FIGURES))
            rows.append({"feature": feature.name} | _entry(run) | evidence | {"points": points})
    return {
        "positive_class": outcome.classes[outcome.positive],
        **{name: float(getattr(options, name)) for name in ScaleOptions.annotations()},
        "base_points": float(at_0 + to_points(baseline[None])[0]),
        "rows": rows,
        "information_value": information_value,
        "warnings": [notice.as_dict() for notice in guess_notices(outcome, options.positive_class)],
    }
