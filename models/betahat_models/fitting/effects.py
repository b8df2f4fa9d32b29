"""Average marginal effects: how far each feature moves the prediction, or each probability, over the training rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import uniform
from betahat_models.core.statistics import critical_value
from betahat_models.families.survival import RiskSets
from betahat_models.fitting.assessment import ScoredFit
from betahat_models.fitting.feature_tests import columns_by_owner, degrees_of_freedom
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.rows.training import Rows
from betahat_models.terms.design import Design
from betahat_models.terms.levels import Indicators, Levels
from betahat_models.terms.numbers import Numbers
from betahat_models.terms.steps import Steps
from betahat_models.terms.term import Inputs, Term

_MOST_LEVELS = 100
_MOST_EFFECTS = 1_000
_MOST_ANSWERS = {False: 200_000, True: 2_000_000}
"""To work out for one report, without standard errors and with. It keeps their cost to a small part of a fit's."""
_FEWEST_ROWS = 1_000
_MOST_ROWS = 100_000
_MOST_DRAWN = 20_000
_SCORES_A_FEATURE = 3
"""With more, as for many grades, it is far quicker to differentiate by each number than by each score."""
_STRATA = 2**15 - 1
_SCORE_STEP = 2.0**-13
_VALUE_STEP = 1e-5
"""Of central differences: in a score, and as a share of a number's spread. Each leaves some seven digits."""


class _Average(NamedTuple):
    """A weighted sum of answers, and its derivatives by the coefficients."""

    values: Floats
    """(answers,)."""
    gradient: Floats
    """(answers, scores, d), or no more than 0 where there are no standard errors to want it."""

    def less(self, other: "_Average") -> "_Average":
        return _Average(self.values - other.values, self.gradient - other.gradient)


class _Counterfactuals:
    """The average answer of a model for some rows, with one feature or one score changed in all of them."""

    def __init__(self, spec: Spec, estimate: Estimate, rows: Rows, with_gradients: bool) -> None:
        self._scorer = scorer = estimate.scorer
        self._design = design = scorer.design
        self._family = spec.family
        self._features = rows.features
        self._shares = rows.weights / rows.weights.sum()
        inputs = Inputs.of(rows.features, design.fill)
        gaps = np.zeros(inputs.values.shape, dtype=bool) if inputs.gaps is None else inputs.gaps
        self._inputs = Inputs(inputs.values.copy("K"), gaps, inputs.codes.copy("K"))
        self._matrix = design.encode(rows.features) if with_gradients else None
        self._coefficients = design.padded(scorer.coefficients)
        self._columns = design.padded(np.arange(1.0, design.width + 1)[None])[:, 0].astype(int) - 1
        """Where the design has each of the terms' columns, or −1."""
        self._starts = np.cumsum([0, *(term.width for term in design.terms)]).tolist()
        self._is_identity = _is_identity(spec, estimate)
        if self._is_identity:  # The rest of a score cancels, and would only cost digits.
            self._layer = np.zeros((len(rows.y), 1))
        else:
            self._layer = design.scoring(scorer.coefficients)(rows.features)

    def _answers(self, layer: Floats) -> Floats:
        return layer if self._is_identity else self._family.mean(self._scorer.from_layer(layer.copy(), self._features))

    def _average(self, layer: Floats, shares: Floats, changed: list[tuple[Term, Any]]) -> _Average:
        answers = self._answers(layer)
        if self._matrix is None:
            return _Average(shares @ answers, np.zeros(()))
        slopes = np.ones_like(layer)
        if not self._is_identity:
            steps = _SCORE_STEP * np.eye(layer.shape[1])
            changes = np.stack([self._answers(layer + step) - self._answers(layer - step) for step in steps], axis=2)
            slopes = changes.reshape(len(layer), -1) / (2 * _SCORE_STEP)
        slopes *= shares[:, None]
        gradient = self._matrix.transposed_times(slopes)
        for term, indices in changed:
            columns = self._columns[indices]
            gradient[:, columns[columns >= 0]] = _column_sums(term, self._inputs, slopes)[:, columns >= 0]
        return _Average(shares @ answers, gradient.reshape(answers.shape[1], layer.shape[1], -1))

    def _terms_of(self, index: int) -> Iterator[tuple[Term, Any]]:
        """Yield the terms that a feature's value enters, each with its indices among all the terms' columns."""
        for term, start in zip(self._design.terms, self._starts, strict=False):
            if index in term.inputs and term.is_main:
                yield term.factor(index), start + np.flatnonzero((term.owners == index) & ~term.is_gap)
            elif index in term.inputs:
                yield term, np.arange(start, start + term.width)

    def _column(self, index: int) -> Floats:
        count = self._inputs.values.shape[1]
        return self._inputs.values[:, index] if index < count else self._inputs.codes[:, index - count]

    def changes(self, index: int, settings: list[Any], factors: Floats | float = 1.0) -> list[_Average]:
        """Find how far each later setting of a feature moves the answers from the first, times each row's factor."""
        terms = list(self._terms_of(index))
        effects = [term.effect(self._coefficients[indices]) for term, indices in terms]
        rest = self._layer - (0 if self._is_identity else sum(effect(self._inputs) for effect in effects))
        column = self._column(index)
        assert self._inputs.gaps is not None
        gaps = self._inputs.gaps[:, index : index + 1]  # A text has none.
        original = column.copy(), gaps.copy()
        shares = self._shares * factors
        averages = []
        for setting in settings:
            column[:] = setting
            gaps[:] = np.isnan(setting).all()
            averages.append(self._average(sum((effect(self._inputs) for effect in effects), rest), shares, terms))
        column[:], gaps[:] = original
        return [average.less(averages[0]) for average in averages[1:]]

    def derivative(self, index: int) -> _Average:
        """Differentiate by a number, through whatever it enters. At an end of its range that is from one side."""
        feature = self._design.schema.numbers[index]
        values = self._column(index)
        spread = self._shares @ np.abs(values - self._design.fill[index]) or feature.high - feature.low
        spread = np.minimum(spread, values) if feature.low > 0 else spread  # It may enter by its logarithm.
        step = np.maximum(_VALUE_STEP * spread, 4 * np.spacing(np.abs(values)))
        below = np.maximum(values - step, feature.low)
        above = np.minimum(values + step, feature.high)
        return self.changes(index, [below, above], 1 / (above - below))[0]

    def straight_derivatives(self, columns: list[int]) -> list[_Average]:
        """Differentiate by numbers that enter only as these columns. All share the derivatives by the scores."""
        shares = self._shares / (2 * _SCORE_STEP)
        by_score = [
            self._average(self._layer + step, shares, []).less(self._average(self._layer - step, shares, []))
            for step in _SCORE_STEP * np.eye(self._layer.shape[1])
        ]
        slopes, bends = map(np.array, zip(*by_score, strict=True))
        coefficients = self._scorer.coefficients[:, columns].T
        if self._matrix is None:
            return [_Average(values, np.zeros(())) for values in coefficients @ slopes]
        gradients = np.tensordot(coefficients, bends, 1)
        gradients[np.arange(len(columns)), :, :, columns] += slopes.T
        return list(map(_Average, coefficients @ slopes, gradients))


def _is_identity(spec: Spec, estimate: Estimate) -> bool:
    return spec.family.is_additive and not spec.family.averages_links and estimate.scorer.output is None


def _column_sums(term: Term, inputs: Inputs, values: Floats) -> Floats:
    """Sum values (n, m) times each of a term's columns: (m, width)."""
    encoded = term.encode(inputs)
    if isinstance(encoded, np.ndarray):
        return np.asarray(values.T @ encoded)
    indices = encoded.indices.ravel()
    return np.array([np.bincount(indices, (encoded.values * each[:, None]).ravel(), term.width) for each in values.T])


class _Contrast(NamedTuple):
    """What is to be worked out for one feature."""

    feature: int
    """In `Schema.indexed`."""
    names: list[str]
    """Of its effects."""
    settings: list[float]
    """The values that are compared, or none for a derivative."""
    straight: int | None = None
    """The one column by which a number enters, if it is differentiated and enters by no other."""


def _bent(design: Design) -> set[int]:
    """Find the features whose effect on the score differs from row to row."""
    others = (term for term in design.terms if not isinstance(term, Numbers | Indicators))
    return {index for term in others for index in term.inputs}


def _contrasts(design: Design, rows: Rows) -> Iterator[_Contrast]:
    """Plan a change for each level or step, and for what is only ever 0 or 1, and a derivative for any other number."""
    schema = design.schema
    indices = {feature.name: index for index, feature in enumerate(schema.indexed)}
    grouped = {term.inputs[0]: term for term in design.terms if isinstance(term, Indicators)}
    bent = _bent(design)
    own = dict(zip(*(each.tolist() for each in design.values[::-1]), strict=True))
    for feature in schema.features:
        index = indices[feature.name]
        if (term := grouped.get(index)) is not None:
            if 1 < len(groups := np.flatnonzero(term.shares)) <= _MOST_LEVELS:
                names = term.names()
                yield _Contrast(index, [names[group] for group in groups[1:]], _members(term)[groups].tolist())
        elif feature.low < feature.high and (index in own or index in bent):
            values = rows.features.numbers[:, index]
            if (feature.low, feature.high) == (0, 1) and not ((values > 0) & (values < 1)).any():
                yield _Contrast(index, [feature.name], [0, 1])
            else:
                yield _Contrast(index, [feature.name], [], None if index in bent else own[index])


def _members(term: Indicators) -> Floats:
    """Give a value or a code in each group of a feature. NaN is a gap."""
    if isinstance(term, Steps):
        return np.concatenate([[term.schema.numbers[term.inputs[0]].low], term.edges, [np.nan]])
    assert isinstance(term, Levels)
    codes = np.zeros(term.width + 1, dtype=int)
    groups = term.group_of_level()
    codes[groups] = np.arange(len(groups))
    return codes


@np.errstate(over="ignore", invalid="ignore")
def marginal_effects(fit: ScoredFit) -> dict[str, Any]:
    """Give the report's `effects`, with errors by the delta method, and the number of rows that they average over."""
    spec, estimate = fit.spec, fit.estimate
    design, outcome, inference = estimate.scorer.design, spec.outcome, estimate.inference
    labels: list[Any] = list(outcome.classes if spec.scores > 1 else outcome.classes[outcome.positive or 0 :][:1]) or [
        None
    ]
    unlisted = dict.fromkeys(("effects", "effects_row_count"))
    if len(design.schema.features) * len(labels) > _MOST_EFFECTS:
        return unlisted
    contrasts = list(_contrasts(design, fit.trained.among))
    if sum(len(each.names) for each in contrasts) * len(labels) > _MOST_EFFECTS:
        return unlisted
    # The errors of classes that are fitted apart are not independent, and how they go together is not known.
    root = None if inference is None or spec.family.binary is not None else inference.root
    if root is not None and spec.family.is_censored:
        root = _with_baseline_error(root[0], fit)[None]
    straight = [each.straight for each in contrasts if each.straight is not None]
    if _SCORES_A_FEATURE * len(straight) < spec.scores:
        contrasts, straight = [each._replace(straight=None) for each in contrasts], []
    passes = 2 * len(estimate.scorer.coefficients) * bool(straight)
    passes += sum(len(each.settings) or 2 for each in contrasts if each.straight is None)
    cost = max(passes, 1) * len(labels) * (1 if root is None else spec.scores)
    rows, scale = fit.trained.among, 1.0
    row_count = len(rows.y)
    affordable = min(max(_MOST_ANSWERS[root is not None] // cost, _FEWEST_ROWS), _MOST_ROWS)
    if _is_identity(spec, estimate) and not _bent(design):  # Every row has the same effects.
        rows = rows.take(slice(1))
    elif row_count > affordable:
        row_count = min(affordable, _MOST_DRAWN)
        rows, scale = _representatives(fit, row_count)
    model = _Counterfactuals(spec, estimate, rows, with_gradients=root is not None)
    derivatives = iter(model.straight_derivatives(straight) if straight else ())
    names: list[str] = []
    averages: list[_Average] = []
    for index, of_feature, settings, column in contrasts:
        names += of_feature
        if settings:
            averages += model.changes(index, settings)
        else:
            averages.append(model.derivative(index) if column is None else next(derivatives))
    table = [
        {"term": name, "class": label, "estimate": value, "std_error": None, "interval": None}
        for name, average in zip(names, averages, strict=True)
        for label, value in zip(labels, (scale * average.values).tolist(), strict=True)
    ]
    if root is not None and table:
        gradients = scale * np.reshape([average.gradient for average in averages], (len(table), -1))
        errors = np.hypot.reduce(gradients @ root.reshape(gradients.shape[1], -1), axis=1, initial=0.0)
        margins = errors * np.repeat([*_critical_values(spec, estimate, contrasts)], len(labels))
        for entry, error, margin in zip(table, errors.tolist(), margins.tolist(), strict=True):
            entry |= {"std_error": error, "interval": [entry["estimate"] - margin, entry["estimate"] + margin]}
    return {"effects": table, "effects_row_count": row_count}


def _critical_values(spec: Spec, estimate: Estimate, contrasts: list[_Contrast]) -> Iterator[float]:
    """Yield each effect's, on the degrees of freedom of the coefficient of its name, or else of its feature's."""
    design, inference = estimate.scorer.design, estimate.inference
    assert inference is not None
    owned = columns_by_owner(design)
    for contrast in contrasts:
        columns = owned.get(design.schema.indexed[contrast.feature].name, [])
        for name in contrast.names:
            named = [column for column in columns if design.names[column] == name] or columns
            yield critical_value(spec.options.coverage, degrees_of_freedom(inference, np.s_[:, named]))


def _representatives(fit: ScoredFit, count: int) -> tuple[Rows, float]:
    """Draw rows to stand for all, and give the factor that their averages need.

    They are spread evenly along the first score, on which an effect mostly depends. A row is drawn in proportion to its
    weight and, under the log link, to its mean, as its effects are.
    """
    rows, scores = fit.trained.among, fit.trained.scores[:, 0]
    family = fit.spec.family
    sizes = family.mean(scores) if family.has_log_link else None
    strata = (scores - scores.min()) * (_STRATA / (np.ptp(scores) or 1.0))
    order = np.argsort(strata.astype(np.int16), kind="stable")  # Small integers sort fastest.
    reached = np.cumsum((rows.weights if sizes is None else rows.weights * sizes)[order])
    turns = np.arange(count)
    marks = (turns + uniform(turns, fit.spec.options.seed)) * (reached[-1] / count)
    drawn = np.sort(order.take(np.searchsorted(reached, marks), mode="clip"))
    weights = np.ones(count) if sizes is None else 1 / sizes[drawn]
    return replace(rows.take(drawn), weights=weights), float(reached[-1] / rows.weights.sum() * weights.mean())


def _with_baseline_error(root: Floats, fit: ScoredFit) -> Floats:
    """Give Cox's intercept, the log baseline hazard at the horizon, its error: through the slopes, and its own."""
    rows, spec = fit.trained.among, fit.spec
    sets = RiskSets(spec.outcome.fitted_scale(rows.y)[:, 0], rows.weights, spec.weighting.counts_cases)
    hazards = sets.hazards(fit.trained.scores[sets.order, 0])
    steps = hazards.steps * (sets.times <= spec.family.horizon)[sets.time_of_step]
    shares = steps / max(steps.sum(), 1e-300)
    pull = shares / hazards.sums
    weights = np.zeros((len(rows.y), 1))
    weights[sets.order, 0] = sets.while_at_risk(sets.by_time(pull), sets.by_time(pull * sets.gone))
    weights[sets.order, 0] *= sets.weights * hazards.risks
    means = fit.estimate.scorer.design.encode(rows.features).transposed_times(weights)[0]
    events = rows.weights * (rows.y[:, 1] > 0)
    event_weight = events @ (rows.weights / fit.judged.weighting.draws(rows.weights)) / events.sum()
    own = np.sqrt(event_weight * pull.sum() / max(steps.sum(), 1e-300))
    return np.column_stack([np.vstack([-means[1:] @ root[1:], root[1:]]), np.eye(len(root), 1) * own])
