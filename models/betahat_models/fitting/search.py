"""The search of `interactions=auto`: forward selection of ramps, and of their products, by score tests.

Each round fits a working model, screens the features and their pairs by the derivatives of its loss, and adds the
columns that pass a test given all that it has. A product is tested given its own two ramps, so that a bend in one
feature is not taken for an interaction. Only the columns are kept: the fit itself estimates their coefficients.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import Dataset, MemoryDataset
from betahat_models.families.family import ScoredRows
from betahat_models.fitting.pair_screen import Axis, Derivatives, Screen, number_axis, text_axis
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows, draw_sample
from betahat_models.solvers.choice import solve
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.partial_likelihood import PartialObjective, in_order_of_risk
from betahat_models.solvers.solution import LOOSE
from betahat_models.terms.blocks import Block, DesignMatrix, Linear, SharedSlopes
from betahat_models.terms.ramps import Column, Ramps
from betahat_models.terms.splines import Spline

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 5_000, 50_000, 1_000_000
"""The rows that are searched are a sample, which is smaller where there are many features and scores."""
_MOST_FEATURES = 80
_MOST_OWN_COLUMNS = 500
_CASES_AN_OWN_COLUMN = 5
"""Of the working model as it starts. Past any of these limits, it has the features that are strongest by themselves."""
_LEAST_FREEDOM = 0.5
"""With a column for every two cases, the residuals are too little to test by."""
_OWN_RAMPS = 3
"""A number starts as a line with one bend."""
_ROUNDS = 12
_RAMPS_A_ROUND, _PAIRS_A_ROUND = 6, 12
"""So many are tested. A product brings two ramps at most, so all the rounds stay within `ramps.MOST_COLUMNS`."""
_SHARE_OF_BEST = 0.25
"""A column with less than this share of a round's best statistic waits: it may only echo that one."""
_OWN_RIDGE, _FOUND_RIDGE = 3.0, 0.25
"""The precisions of the working model's priors: of the columns with which it starts, and of those that it finds."""
_LEAST_DISPERSION = 1e-8
"""Residuals that are smaller than its root, on the unit scale, are what is left of an exact fit."""
_CORNER = 0.5
"""A loss with a corner has no curvature to test by, so it is rounded over this width, on the unit scale."""

_FIRST_PAIR_LEVEL = 0.015
"""About the chance that rows with no interaction give one."""
_NEXT_PAIR_LEVEL = 0.05
"""For each pair that has been found, as in Benjamini and Hochberg's rule: about the share of pairs that are false."""
_FURTHER_LEVEL = 0.3
"""Of one more ramp, or one more product of a pair that has one. A false one names no feature wrongly."""
_LEAST_FACTOR, _MOST_FACTOR = 0.2, 1.5
"""As in the adaptive lasso, the fit penalises a found column in inverse proportion to its working coefficient."""


def with_found(rows: Dataset[Rows], spec: Spec) -> Spec:
    """Search some rows, and ask for what is found there in place of anything that was found before."""
    by_features = defaultdict[tuple[int, ...], dict[Column, float]](dict)
    for column, factor in _search(_sample(rows, spec), spec).items():
        by_features[_features(column)][column] = factor
    found = [Ramps.request(by_features[key]) for key in sorted(by_features, key=lambda key: (len(key), key))]
    return replace(spec, requests=(*(request for request in spec.requests if not request.found), *found))


def searched_again(rows: Dataset[Rows], spec: Spec) -> Spec:
    """Repeat any search in the rows of a fold or a resample, whose model must owe nothing to other rows."""
    return with_found(rows, spec) if any(request.found for request in spec.requests) else spec


def _sample(rows: Dataset[Rows], spec: Spec) -> Rows:
    most = _MOST_CELLS // max(len(spec.schema.features) * spec.scores, 1)
    weighed = rows.map(lambda block: block.take(block.weights > 0))
    return draw_sample(weighed, min(max(most, _FEWEST_ROWS), _MOST_ROWS), spec.options.seed)


def _features(column: Column) -> tuple[int, ...]:
    return tuple(ramp.feature for ramp in column)


class _WorkingModel:
    """A ridge fit of the family's loss, on the unit scale, to columns that are added as the search goes."""

    def __init__(self, rows: Rows, spec: Spec) -> None:
        self._groups = None if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
        self._repeats = spec.weighting.repeats(rows.weights)
        self._counts_cases = spec.weighting.counts_cases
        weights = rows.weights * (spec.weighting.draws(rows.weights).sum() / rows.weights.sum())
        y = spec.outcome.fitted_scale(rows.y)
        block = Block(DesignMatrix(np.ones((len(y), 1))), y, weights, rows.features.offset)
        if spec.family.is_additive:
            block = Block(block.terms, block.net_y, weights, None)
        at_zero = ScoredRows(block.y, block.with_offset(np.zeros_like(y)), weights, spec.weighting)
        scaling = spec.family.scaling(MemoryDataset([at_zero]), True, None)
        self._block = replace(block, y=scaling.targets(block.y))
        self._loss = scaling.loss.rounded(_CORNER)
        self._priors = np.zeros(1)
        self.coefficients = np.zeros((spec.scores, 1))
        self.dispersion = 1.0

    @property
    def columns(self) -> Floats:
        return self._block.terms.dense

    @property
    def ridge(self) -> Floats:
        """The penalty on the summed loss. Less noise calls for less of it."""
        return self._priors * self.dispersion

    @property
    def cases(self) -> float:
        return float(self._repeats.sum())

    @property
    def freedom(self) -> float:
        """The share of the noise that the columns leave in the residuals."""
        return max(1 - self.columns.shape[1] / self.cases, 1 / self.cases)

    def add(self, columns: Sequence[Floats], prior: float) -> None:
        added = np.array(columns)
        added -= added.mean(axis=1, keepdims=True)
        self._block = replace(self._block, terms=DesignMatrix(np.vstack([self.columns.T, added]).T))
        self._priors = np.append(self._priors, np.full(len(added), prior))
        self.coefficients = np.pad(self.coefficients, ((0, 0), (0, len(added))))

    def fit(self) -> Derivatives:
        """Fit the columns, and again for as long as that leaves far less noise than the ridge was meant for."""
        while True:
            assumed = self.dispersion
            gradient, curvature = self._solved()
            gradient = gradient * self._block.weights[:, None]
            curvature = np.maximum(curvature, 1e-12) * self._block.weights[:, None]
            squares = gradient**2 / (self._repeats[:, None] * self.freedom)
            self.dispersion = max(float(squares.sum() / curvature.sum()), _LEAST_DISPERSION)
            if not self.dispersion < assumed / 2:
                return Derivatives(gradient, curvature, squares, self.dispersion)

    def sandwiches(self, parts: Floats) -> list[Floats]:
        """Estimate the covariance of the sums of some parts (n, m): from the rows, and from any groups of them."""
        units = [parts / np.sqrt(self._repeats)[:, None]]
        if self._groups is not None and (count := self._groups.max() + 1) > 1:
            sums = np.array([np.bincount(self._groups, each) for each in parts.T]).T
            shares = np.bincount(self._groups, self._block.weights) / self._block.weights.sum()
            units.append((sums - np.outer(shares, sums.sum(axis=0))) * math.sqrt(count / (count - 1)))
        return [each.T @ each / self.freedom for each in units]

    def _solved(self) -> tuple[Floats, Floats]:
        """Find the coefficients, and each row's gradient and curvature by the scores that a column can move."""
        block, loss, start = self._block, self._loss, self.coefficients
        layer = (SharedSlopes if loss.shares_slopes else Linear)(*start.shape)
        total = float(block.weights.sum())
        objective = Objective(
            MemoryDataset([block]), len(block.y), total, loss, layer, layer.spread(self.ridge) / total
        )
        if loss.couples_rows:
            objective = in_order_of_risk(objective, self._counts_cases)
        theta = np.append(start[:, 0], start[0, 1:]) if loss.shares_slopes else start.ravel()
        theta = solve(objective, "auto", theta, LOOSE).theta
        self.coefficients = layer.matrix(theta)
        scores = objective.scores(block, theta)
        if isinstance(objective, PartialObjective):  # Martingale residuals, and the expected events.
            sets = objective.sets
            events, expected = np.zeros((2, len(scores), 1))
            events[sets.order, 0] = sets.events
            expected[sets.order, 0] = sets.hazards(scores[sets.order, 0]).expected
            return expected - events, expected
        gradient = loss.evaluate(scores, block.y)[1]
        curvature = loss.expected().curvature(scores, block.y)
        if loss.shares_slopes:
            together = curvature.times(np.ones_like(scores))
            return gradient.sum(axis=1, keepdims=True), together.sum(axis=1, keepdims=True)
        return gradient, curvature.diagonal_entries()


class _ScoreTests:
    """Rao's tests of some columns, each given the working model's and any of the others.

    A score's variance is the largest of the model's and its sandwiches'. Several scores are tested one by one.
    """

    def __init__(self, model: _WorkingModel, derivatives: Derivatives, columns: dict[Column, Floats]) -> None:
        self._positions = {column: position for position, column in enumerate(columns)}
        own = model.columns
        new = np.array(list(columns.values())).T
        scores, information, sandwich = [], [], []
        by_score = zip(derivatives.gradient.T, derivatives.curvature.T, model.coefficients, strict=False)
        for gradient, curvature, coefficients in by_score:
            rooted = own * np.sqrt(curvature)[:, None]
            weighted = new * curvature[:, None]
            gram = rooted.T @ rooted + np.diag(model.ridge + 1e-12 * curvature.sum())
            slopes = np.linalg.solve(gram, own.T @ weighted)
            residuals = new - (slopes.T @ own.T).T  # Which keeps both operands column by column.
            scores.append(gradient @ residuals - (model.ridge * coefficients) @ slopes)
            information.append(weighted.T @ residuals + _FOUND_RIDGE * model.dispersion * np.eye(len(columns)))
            sandwich.append(model.sandwiches(residuals * gradient[:, None]))
        self._scores = np.array(scores)
        self._information = np.array(information)
        self._covariances = np.concatenate([self._information[:, None] * model.dispersion, sandwich], axis=1)
        self.degrees = max(len(scores) - 1, 1)
        """The gradients of K classes sum to about 0, and so have K − 1 degrees of freedom."""

    def statistic(self, column: Column, given: Sequence[Column]) -> float:
        """About χ² on `degrees`, where the column is of no use."""
        tested = self._positions[column]
        others = sorted({self._positions[each] for each in given})
        among = self._information[:, others]
        contrast = np.zeros_like(self._scores)
        contrast[:, tested] = 1.0
        contrast[:, others] = -np.linalg.solve(among[:, :, others], among[:, :, tested, None])[:, :, 0]
        variances = (contrast[:, None, None] @ self._covariances @ contrast[:, None, :, None]).max(axis=(1, 2, 3))
        return float(np.mean((contrast * self._scores).sum(axis=1) ** 2 / variances) * self.degrees)


def _search(rows: Rows, spec: Spec) -> dict[Column, float]:
    """Find the columns that the rows call for, each with the factor of its penalty."""
    model = _WorkingModel(rows, spec)
    axes = _strongest(_axes(rows, spec), model)
    offered = [axis for axis in axes if axis.feature not in spec.directions]
    if not offered:
        return {}
    gaps = [np.isnan(rows.features.numbers[:, axis.feature]) for axis in axes if not axis.is_text]
    own = [axis.column(ramp) for axis in axes for ramp in axis.ramps[: _own_count(axis)]]
    model.add(own + [each for each in gaps if each.any()], _OWN_RIDGE)
    found: list[Column] = []
    derivatives = model.fit()
    for _ in range(_ROUNDS):
        if model.freedom < _LEAST_FREEDOM or not (taken := _round(model, derivatives, offered, found)):
            break
        found += taken
        model.add(list(taken.values()), _FOUND_RIDGE)
        derivatives = model.fit()
    sizes = np.abs(model.coefficients[:, model.columns.shape[1] - len(found) :]).max(axis=0)
    factors = _MOST_FACTOR / np.clip(sizes / math.sqrt(model.dispersion), 1, _MOST_FACTOR / _LEAST_FACTOR)
    wanted = _wanted(found, offered, spec)
    sharpness = {ramp: value for axis in offered for ramp, value in axis.sharpness.items()}
    return {
        column: factor * math.prod(sharpness[ramp] for ramp in column)
        for column, factor in zip(found, factors.tolist(), strict=True)
        if column in wanted
    }


def _axes(rows: Rows, spec: Spec) -> list[Axis]:
    schema, features = spec.schema, rows.features
    cases = spec.weighting.repeats(rows.weights)
    axes = [number_axis(index, values, rows.weights) for index, values in enumerate(features.numbers.T)]
    axes += [
        text_axis(index, codes, rows.weights, cases, spec.options.min_level_count)
        for index, codes in enumerate(features.codes.T, len(schema.numbers))
        if schema.indexed[index].type == "text"
    ]
    return [axis for axis in axes if axis is not None]


def _own_count(axis: Axis) -> int:
    return len(axis.ramps) if axis.is_text else min(len(axis.ramps), _OWN_RAMPS)


def _strongest(axes: list[Axis], model: _WorkingModel) -> list[Axis]:
    """Keep as many of the features as the search can afford, by what each adds to a model that has none yet."""
    counts = np.array(list(map(_own_count, axes)))
    most = min(_MOST_OWN_COLUMNS, model.cases / _CASES_AN_OWN_COLUMN)
    if len(axes) <= _MOST_FEATURES and counts.sum() <= most:
        return axes
    screen = Screen(axes, model.fit(), _FOUND_RIDGE)
    order = np.argsort([-screen.best(position)[0] for position in range(len(axes))], kind="stable")[:_MOST_FEATURES]
    return [axes[position] for position in np.sort(order[np.cumsum(counts[order]) <= most])]


def _round(
    model: _WorkingModel, derivatives: Derivatives, axes: Sequence[Axis], found: list[Column]
) -> dict[Column, Floats]:
    """Test the likeliest new columns, the strongest first, and give those that pass with their values."""
    screen = Screen(axes, derivatives, _FOUND_RIDGE)
    ramps = sorted((screen.best(position) for position, axis in enumerate(axes) if axis.can_bend), reverse=True)
    products = [screen.best(*pair) for pair in screen.likely_pairs(_PAIRS_A_ROUND)]
    tested = [column for _, column in ramps[:_RAMPS_A_ROUND] + products if column not in found]
    if not tested:
        return {}
    needs = {column: [(ramp,) for ramp in column if len(column) > 1 and (ramp,) not in found] for column in tested}
    axis_of = {axis.feature: axis for axis in axes}
    values = {
        each: np.prod([axis_of[ramp.feature].column(ramp) for ramp in each], axis=0)
        for column in tested
        for each in (*needs[column], column)
    }
    tests = _ScoreTests(model, derivatives, values)
    taken: dict[Column, Floats] = {}
    floor = 0.0
    for column in sorted(tested, key=lambda column: -tests.statistic(column, needs[column])):
        # The first product waits for stronger ramps to be fitted, since it may stand in for a bend that is missing.
        is_early = len(column) == 2 and taken and max(map(len, [*found, *taken])) == 1
        if column in taken or is_early:
            continue
        statistic = tests.statistic(column, [*taken, *needs[column]])
        if statistic > max(scipy.special.chdtri(tests.degrees, _level(column, [*found, *taken], axis_of)), floor):
            taken |= {each: values[each] for each in (*needs[column], column)}
            floor = max(floor, _SHARE_OF_BEST * statistic)
    return taken


def _level(column: Column, found: Sequence[Column], axes: Mapping[int, Axis]) -> float:
    """Give the p-value below which a column is taken, by Bonferroni's rule.

    A feature's ramps overlap so much that they count for about as many tests as its coarse ones.
    """
    features = _features(column)
    tests = math.prod(axes[feature].coarse for feature in features)
    pairs = {_features(each) for each in found if len(each) == 2}
    if len(column) == 1:
        return _FURTHER_LEVEL / (tests * len(axes))
    if features in pairs:
        return _FURTHER_LEVEL / (tests * len(pairs))
    return (_NEXT_PAIR_LEVEL * len(pairs) or _FIRST_PAIR_LEVEL) / (tests * math.comb(len(axes), 2))


def _wanted(found: Sequence[Column], axes: Sequence[Axis], spec: Spec) -> set[Column]:
    """Keep the products and their ramps. Other ramps stay only where the options let any number bend."""
    products = {column for column in found if len(column) == 2}
    ramps: set[Column] = {(ramp,) for column in products for ramp in column}
    if spec.options.splines in ("auto", "all"):
        shaped = {each.inputs for each in spec.requests if each.kind.is_main and each.kind is not Spline}
        ramps |= {column for column in found if _features(column) not in shaped}
    bending = {(axis.feature,) for axis in axes if axis.can_bend}
    return products | {column for column in ramps if _features(column) in bending}
