"""Predictions with all that a call may ask to have beside them, and the `FittedModel` that gives them in Python."""

import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from betahat_models.calibration.conformal import class_conformity, prediction_sets
from betahat_models.calibration.report import HEADLINE
from betahat_models.calibration.seen import Exceedance
from betahat_models.core.arrays import FEW_NUMBERS, Floats, Integers
from betahat_models.core.declared import conflict
from betahat_models.core.documents import plain
from betahat_models.core.errors import Notice, OptionError, counted, first_rows, quote
from betahat_models.core.statistics import critical_value
from betahat_models.families.losses import log_softmax
from betahat_models.model.events import NO_COUNTS, asked_of, event_fields, log_hazards, with_default_event
from betahat_models.model.predictor import NOT_VALIDATED, ModelState, Predictor, has_evidence
from betahat_models.model.scorecard import guess_notices, origin_notices, points_of, reasons_for, scorecard
from betahat_models.model.scorer import LARGEST_SCORE, sum_of_squares
from betahat_models.options import PredictOptions, ScorecardOptions
from betahat_models.schema.columns import column_for
from betahat_models.schema.external_predictions import ExternalPredictions, read_outputs
from betahat_models.schema.features import Features
from betahat_models.schema.identifiers import find_id_column
from betahat_models.tables import Cell, Notation, Table
from betahat_models.terms.steps import with_gap_bins


def identity(predictor: Predictor) -> dict[str, Any]:
    """Give the first fields of a report, which say what the model predicts."""
    outcome = predictor.outcome
    return {
        "family": "calibrator" if predictor.scorer is None else outcome.family.name,
        "target": outcome.name,
        "classes": list(outcome.classes) or None,
        "positive_class": None if outcome.positive is None else outcome.classes[outcome.positive],
        "threshold": predictor.threshold,
    }


def offset_columns(predictor: Predictor) -> dict[str, str | None]:
    """The fields of a report that name the columns of the offset and the exposure."""
    offsets = () if predictor.scorer is None else predictor.scorer.design.schema.offsets
    return {"offset": None, "exposure": None} | {offset.role: offset.name for offset in offsets}


def headline(predictor: Predictor) -> dict[str, Any] | None:
    """Give the main figures of a classifier's calibration, if it has been measured."""
    if not has_evidence(predictor) or not predictor.outcome.classes:
        return None
    return {name: predictor.calibration[name] for name in HEADLINE}


def faults(calibration: dict[str, Any]) -> list[Notice]:
    """The warnings of a calibration report that say that a model's answers are wrong, or could not be checked."""
    codes = ("miscalibrated", "biased_mean", "short_follow_up")
    entries = (entry for entry in calibration["warnings"] if entry["code"] in codes)
    return [Notice(entry["code"], entry["message"]) for entry in entries]


class Scored(NamedTuple):
    scores: Floats
    features: Features | None
    notices: list[Notice]

    def logits(self, predictor: Predictor) -> Floats:
        return self.scores if self.features is None else predictor.outcome.logits(self.scores)


def score(predictor: Predictor, table: Table, outputs: ExternalPredictions | None, **rules: str | None) -> Scored:
    """Scores from a model's features or, for a calibrator, from another model's outputs."""
    if predictor.scorer is None:
        outputs = outputs or read_outputs(table, None, None)
        return Scored(outputs.probabilities(predictor.outcome, predictor.input_classes)[1], None, list(table.notices))
    if outputs is not None:
        raise conflict(f"this model takes rows of features; {outputs.kind} are for one made by POST /calibrators")
    schema = predictor.scorer.design.schema
    if any(rules.values()):
        schema = replace(schema, **{name: rule for name, rule in rules.items() if rule})  # type: ignore[arg-type]
    features, notices = schema.conform(table)
    for term in predictor.scorer.design.terms:
        term.check(table, features)
    scores = predictor.scorer.scores(features)
    if not sum_of_squares(scores) < 1e300:  # One quick call clears nearly every request.
        rows = np.flatnonzero(~(np.abs(scores) < LARGEST_SCORE).all(axis=1))
        if len(rows):
            raise table.error("invalid_value", None, rows, lambda _: "the values are too large to score")
    return Scored(scores, features, [*table.notices, *with_gap_bins(notices, predictor.scorer.design.terms)])


def with_id_column(predictor: Predictor, table: Table, options: PredictOptions) -> PredictOptions:
    """Settle `id_column=auto` as a column's name, or as none. A column that is called auto stands."""
    if options.id_column != "auto" or table.find("auto") is not None:
        return options
    inputs = () if predictor.scorer is None else predictor.scorer.design.schema.inputs
    others = [*(feature.name for feature in inputs), predictor.outcome.name or "y"]
    return replace(options, id_column=find_id_column(table, others))


def answer(
    predictor: Predictor,
    table: Table,
    outputs: ExternalPredictions | None,
    options: PredictOptions,
    probabilities: bool,
    scored: Scored | None = None,
) -> dict[str, Any]:
    """Answer a call to predict.

    Arrays stay arrays, for the caller to encode, and an entry that is not finite stands for null.
    `scored` is for a caller who has already called `score` on these rows.
    """
    if probabilities or predictor.outcome.classes:
        predictor = asked_of(predictor, with_default_event(predictor, options))
    changed = predictor.is_changed_by(options)
    predictor.cutoff(options)  # It refuses a threshold where there are not two classes.
    predictor.outcome.confirm_positive(options.positive_class)
    if not predictor.outcome.classes and (probabilities or options.logits):
        name = predictor.outcome.family.name
        detail = f"this is a {name} model, which has no probabilities or logits; /predict gives its values"
        raise OptionError("not_a_classifier", detail)
    if scored is None:
        scored = score(predictor, table, outputs, missing=options.missing, unseen=options.unseen)
    if predictor.outcome.classes:
        body = _classes(predictor, scored, options, probabilities, changed)
    else:
        body = _values(predictor, scored, options)
    if options.confidence is not None:
        body |= _confidence(predictor, scored, options)
    if options.explain:
        body |= _explanation(predictor, scored, options)
    if options.points:
        if not predictor.outcome.classes:
            raise conflict("points measure the odds of a class, and this answer is a quantity")
        body["points"] = points_of(predictor.served(scored.logits(predictor), options), predictor.outcome, options)
    if options.reasons:
        body["reasons"] = reasons_for(predictor, table, scored.features, options.reasons)
        scored.notices.extend(origin_notices(predictor))
    if options.points or options.reasons:
        scored.notices.extend(guess_notices(predictor.outcome, options.positive_class))
    if options.id_column is not None:
        body["id_column"] = options.id_column
        body["ids"] = column_for(table, options.id_column, "id_column").verbatim() if table.row_count else []
    body["warnings"] = list(map(Notice.as_dict, scored.notices))
    return body


def _classes(
    predictor: Predictor, scored: Scored, options: PredictOptions, probabilities: bool, changed: bool
) -> dict[str, Any]:
    outcome = predictor.outcome
    served = predictor.served(scored.logits(predictor), options)
    shares = _softmax(served)
    body: dict[str, Any] = {"classes": list(outcome.classes)} if probabilities else {}
    if outcome.positive is not None and (
        probabilities or options.explain or options.logits or options.points or options.reasons
    ):
        body["positive_class"] = outcome.classes[outcome.positive]
    body |= event_fields(outcome)
    if probabilities:
        body |= {"probabilities": shares, "calibration": None if changed else headline(predictor)}
    if options.threshold is not None and outcome.positive_guessed and options.positive_class is None:
        guess = quote(outcome.classes[outcome.positive or 0])
        message = f"the threshold is for {guess}, which the fit guessed to be the positive class"
        scored.notices.append(Notice("positive_class_guessed", message))
    if probabilities and isinstance(predictor, ModelState) and predictor.evidence is None:
        scored.notices.append(Notice("not_validated", NOT_VALIDATED))
    elif probabilities and changed:
        message = "these options change the probabilities, so the stored ECE is not theirs; /calibration takes them too"
        scored.notices.append(Notice("calibration_unknown", message))
    if isinstance(outcome, Exceedance) and not isinstance(predictor, ModelState):
        message = f"this model's probabilities have not been checked: {NO_COUNTS}"
        scored.notices.append(Notice("calibration_unknown", message))
    if not probabilities or options.cutoff is not None:
        indices = predicted_classes(predictor, shares, options).tolist()
        body["predictions"] = list(map(outcome.classes.__getitem__, indices))
    if options.logits and scored.features is None:
        logs = log_softmax(served)
        body["logits"] = logs if outcome.positive is None else logs[:, outcome.positive] - logs[:, 1 - outcome.positive]
    elif options.logits:
        scores = _shifted(predictor, scored.scores, options)
        body["logits"] = scores if outcome.family.score_per_class else scores[:, 0]
    if options.coverage is not None:
        bound = _conformal_bound(predictor, options, scored, "every set holds every class")
        labels = np.array(outcome.classes, dtype=object)
        body["sets"] = [labels[inside].tolist() for inside in prediction_sets(log_softmax(served), bound)]
    return body


def _shifted(predictor: Predictor, scores: Floats, options: PredictOptions) -> Floats:
    """Restate scores as the coefficient table gives them, with any correction for prevalence in its intercept.

    Grades have one score, with no cut point in it. That of a time is the log cumulative hazard at the call's horizon.
    """
    outcome = predictor.outcome
    if outcome.family.is_ordered and predictor.scorer is not None:
        return np.asarray(scores[..., :1] - predictor.scorer.stated[0, 0])
    if outcome.family.is_censored:
        return np.asarray(scores + log_hazards(outcome.logits(np.zeros((1, 1)))).item())
    return scores if predictor.intercept_shift is None or not options.calibrated else scores + predictor.intercept_shift


def _softmax(logits: Floats) -> Floats:
    if len(logits) == 1 and logits.size <= FEW_NUMBERS:
        top = max(row := logits.tolist()[0])
        total = sum(weights := [math.exp(logit - top) for logit in row])
        return np.array([[weight / total for weight in weights]])
    shares = logits.T.copy()  # NumPy reduces short rows slowly, and whole columns quickly.
    shares -= np.maximum.reduce(shares)
    np.exp(shares, shares)
    shares /= np.add.reduce(shares)
    return shares.T.copy()


def decide(probabilities: Floats, positive: int | None, threshold: float | None) -> Integers:
    """The index of each row's predicted class."""
    if positive is None or threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    return np.where(probabilities[:, positive] > threshold, positive, 1 - positive)


def predicted_classes(predictor: Predictor, probabilities: Floats, options: PredictOptions) -> Integers:
    """The index of each row's class."""
    return decide(probabilities, predictor.outcome.positive, predictor.cutoff(options))


def _values(predictor: Predictor, scored: Scored, options: PredictOptions) -> dict[str, Any]:
    family = predictor.outcome.family
    spread = predictor.spread
    body = {"predictions": family.mean(scored.scores)[:, 0]}
    if options.coverage is not None:
        if spread is not None and spread.residual_sd is not None:
            errors = np.hypot(_std_errors(predictor, scored), spread.residual_sd)[:, None]
            margin = critical_value(options.coverage, spread.df) * errors
        else:
            margin = np.array(_conformal_bound(predictor, options, scored, "the intervals have no ends"))
        body["intervals"] = family.interval(scored.scores, margin)
    if len(rows := np.flatnonzero(np.isinf(body["predictions"]))):
        message = f"{counted(len(rows), 'prediction')} too large for a number, so null stands there"
        scored.notices.append(Notice("undefined", message, None, first_rows(rows), (len(rows), "prediction")))
    return body


def _conformal_bound(predictor: Predictor, options: PredictOptions, scored: Scored, otherwise: str) -> float:
    """Find the conformity score under which the asked share of held-out rows lie: infinite, if they are too few."""
    if not isinstance(predictor, ModelState) or predictor.held_out.source == "training":
        raise conflict("coverage rests on held-out rows, and this model was fitted with none; refit it with folds")
    assert options.coverage is not None
    if not predictor.outcome.classes:
        conformity = predictor.held_out.errors
    elif predictor.is_changed_by(options):
        conformity = class_conformity(predictor.held_out_sample(options))
    else:
        conformity = predictor.conformity_scores
    if np.isinf(bound := conformity.bound(options.coverage)):
        rows = counted(len(predictor.held_out.y), "held-out row")
        message = f"{rows} cannot vouch for so high a coverage, so {otherwise}"
        scored.notices.append(Notice("coverage_too_high", message))
    return bound


def _std_errors(predictor: Predictor, scored: Scored) -> Floats:
    if predictor.spread is None or predictor.scorer is None or scored.features is None:
        raise conflict("confidence needs a model with one score, standard errors, and at most 1,000 terms")
    root = predictor.spread.root
    if predictor.outcome.family.is_ordered:  # Take the first score's rows, and then its cut point out of it.
        root = np.delete(root, slice(1, predictor.outcome.score_count), axis=0)
        root[0] -= predictor.scorer.design.stated(root.T)[:, 0]
    with np.errstate(over="ignore"):
        return predictor.scorer.std_errors(scored.features, root)


def _confidence(predictor: Predictor, scored: Scored, options: PredictOptions) -> dict[str, Any]:
    outcome = predictor.outcome
    if outcome.family.is_censored:
        raise conflict("confidence would leave out the uncertainty of a survival model's baseline hazard")
    errors = _std_errors(predictor, scored)
    assert predictor.spread is not None and options.confidence is not None
    repaired = predictor.calibrator is not None and predictor.calibrator.changes and options.calibrated
    is_adjusted = options.temperature not in (None, 1) or options.prevalence is not None
    if is_adjusted or (repaired and predictor.intercept_shift is None):
        raise conflict("confidence describes the fitted probability alone; add calibrated=false, and no other change")
    df = predictor.spread.robust_df or predictor.spread.df
    margins = np.outer(critical_value(options.confidence, df) * errors, [-1, 1])
    limits = _shifted(predictor, scored.scores, options) + margins
    if isinstance(outcome, Exceedance):
        limits = np.exp(outcome.logits(limits.reshape(-1, 1))[:, 1]).reshape(-1, 2)
    elif not outcome.family.is_ordered:
        limits = outcome.family.mean(limits)
    return {"std_errors": errors, "confidence_intervals": limits}


def _explanation(predictor: Predictor, scored: Scored, options: PredictOptions) -> dict[str, Any]:
    if predictor.scorer is None or scored.features is None:
        raise conflict("explain shares a score among features, and a calibrator has none")
    shares, baseline = predictor.scorer.explain(scored.features)
    baseline = _shifted(predictor, baseline, options)
    if len(baseline) == 1:
        shares = shares[:, :, 0]
        baseline = baseline[0]
    schema = predictor.scorer.design.schema
    names = [feature.name for feature in schema.features]
    contributions = [dict(zip(names, row, strict=True)) for row in shares.tolist()]
    for offset, added in zip(schema.offsets, scored.features.offsets.T, strict=True):
        baseline = baseline + offset.mean
        for row, share in zip(contributions, (added - offset.mean).tolist(), strict=True):
            row[offset.name] = row.get(offset.name, 0.0) + share  # The column may be a feature too.
    body = {"contributions": contributions, "baseline": baseline.tolist()}
    if schema.free_texts:
        texts = predictor.scorer.explain_words(scored.features, is_one_score=shares.ndim == 2)
        body["words"] = [dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True)]
    return body


@dataclass(frozen=True, repr=False)
class FittedModel:
    """A finished model, which never changes.

    Rows are an array, a list of rows or of records, a mapping of columns, or a DataFrame.

    A calibrator takes another model's probabilities in their place.
    """

    _state: ModelState

    @property
    def classes(self) -> list[Cell] | None:
        """The order of the probabilities. None for a linear model."""
        return list(self._state.outcome.classes) or None

    def predict(self, X: Any, **options: Any) -> np.ndarray[Any, Any]:
        """A label or a number for each row."""
        return np.asarray(self._answer(X, options, probabilities=False)["predictions"])

    def predict_proba(self, X: Any, **options: Any) -> Floats:
        """The probabilities (n, classes)."""
        return np.asarray(self._answer(X, options, probabilities=True)["probabilities"])

    def answer(self, X: Any, **options: Any) -> dict[str, Any]:
        """All that POST /predict would answer: warnings, and whatever the options add."""
        document: dict[str, Any] = plain(self._answer(X, options, probabilities=False))
        return document

    def report(self) -> dict[str, Any]:
        """Give a copy of the model report."""
        report: dict[str, Any] = pickle.loads(pickle.dumps(self._state.report))  # Ten times as quick as `deepcopy`.
        return report

    def equation(self) -> dict[str, Any]:
        """The whole equation, as GET /models/{ref}/export?format=json gives it."""
        from betahat_models.model.equation import equation_of  # It is written by the artifact, which imports this file.

        return equation_of(self._state)

    def scorecard(self, **options: Any) -> dict[str, Any]:
        """The table of points, as GET /models/{ref}/scorecard gives it."""
        return scorecard(self._state, ScorecardOptions.of(options))

    def _answer(self, X: Any, options: dict[str, Any], probabilities: bool) -> dict[str, Any]:
        if options.get("record") or options.get("time_column") is not None:
            raise conflict("record keeps predictions in the service's database, and this model has none")
        if self._state.scorer is None and _are_numbers(X):
            outputs = read_outputs(None, X, None)
            return answer(self._state, outputs.table, outputs, PredictOptions.of(options), probabilities)
        table = Table.of(X, None, Notation.taken_from(options))
        settled = with_id_column(self._state, table, PredictOptions.of(options))
        return answer(self._state, table, None, settled, probabilities)

    def __repr__(self) -> str:
        report = self._state.report
        return f"<FittedModel {report['family']}: {len(report['features'])} features, {report['row_count']} rows>"


def _are_numbers(X: Any) -> bool:
    """Whether these are bare probabilities, and not a table whose columns say what they hold."""
    return isinstance(X, np.ndarray) or (isinstance(X, list) and not (X and isinstance(X[0], Mapping)))
