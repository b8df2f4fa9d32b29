"""A number that bends: its value, and cubic B-splines on knots at its quantiles. Both are flat outside the knots."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.container import Array, Fields, require
from betahat_models.core.dataset import Dataset
from betahat_models.core.declared import conflict
from betahat_models.core.errors import quote
from betahat_models.core.lazy import lazy
from betahat_models.core.quantiles import WeightedColumns, column_quantiles
from betahat_models.options import FitOptions
from betahat_models.schema.columns import position_of
from betahat_models.schema.features import MISSING_LEVEL
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.term import Inputs, Request, Stored, Symbols, Term, TrainingRows, WeightedRows

_KNOTS = 5
_TAIL = 0.01
"""The share of the rows that lies beyond each outer knot, at most."""
_MOST_KNOTS = 100
_FEWEST_VALUES = 10
_KNOT_STEPS = 4
_THIRDS = np.linspace(0, 1, 4)


class Spline(Term):
    """A curve, whose columns are the value, any indicator of gaps, and the len(knots) + 2 B-splines."""

    kind = "spline"
    fields: ClassVar[Fields] = {"knots": Array(low=-1e100, high=1e100)}
    option = "splines"
    is_curve = True
    note = "A spline's coefficients mean little one by one: see its feature's curve instead."

    def __init__(self, schema: Schema, index: int, knots: Floats, marks_gaps: bool = True) -> None:
        self.knots = knots
        self._first = 1 + (marks_gaps and schema.numbers[index].has_gaps)
        """The column of the first B-spline."""
        super().__init__(schema, (index,), self._first + len(knots) + 2)
        self.is_value[0] = True
        self.is_gap[1 : self._first] = True
        self.is_indicator = self.is_gap

    @classmethod
    def requested(
        cls, table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions, earlier: Sequence[Request]
    ) -> list[Request]:
        if options.splines == "none" and table.find("none") is None:
            return []
        bendable = _bendable(schema, rows)
        names = list(bendable)
        if options.splines not in ("all", "auto"):
            given = [options.splines] if isinstance(options.splines, str) else options.splines or []
            names = [table.names[position_of(table, name, "splines")] for name in given]
        if wrong := [name for name in names if name not in bendable]:
            detail = f"splines need a number feature with 10 or more distinct values, and {quote(wrong[0])} is not one"
            raise conflict(detail)
        count = len(_knot_levels(options)) + 2
        indices = sorted({bendable[name] for name in names})
        return [Request(cls, (index,), count, count, options.splines == "auto") for index in indices]

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        indices = [request.inputs[0] for request in requests]
        numbers = training.rows.map(lambda block: (block.features.numbers, block.weights))
        levels = _knot_levels(training.options)
        quantiles = column_quantiles(numbers, np.array(indices), levels)
        knots = {index: _untied(numbers, index, row, levels) for index, row in zip(indices, quantiles, strict=True)}
        return [cls(training.schema, index, knots[index]) for index in indices if len(knots[index]) > 1]

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        knots = stored.fields["knots"]
        require(2 <= len(knots) <= _MOST_KNOTS and np.all(np.diff(knots) > 0), "a list of knots")
        require(len(stored.inputs) == 1 and stored.inputs[0] < len(stored.schema.numbers), "the feature of a spline")
        return cls(stored.schema, stored.inputs[0], knots)

    def names(self) -> list[str]:
        splines = [f"spline({self.label}, {number})" for number in range(1, len(self.knots) + 3)]
        return [self.label, f"{self.label}={MISSING_LEVEL}"][: self._first] + splines

    def wanted(self, present: Mask, penalised: bool, has_constant: bool) -> Mask:
        wanted = np.ones(self.width, dtype=bool)
        if not penalised:  # The B-splines span both a constant and the value.
            wanted[self._first] = not has_constant
            wanted[-1] = False
        return wanted

    @lazy
    def _basis(self) -> Callable[[Floats], Floats]:
        return _b_splines(self.knots)

    def encode(self, inputs: Inputs) -> Floats:
        columns = self._at(inputs.values[:, self.inputs[0]])
        if inputs.gaps is not None and self._first > 1:
            columns[:, 1] = inputs.gaps[:, self.inputs[0]]
        return columns

    def _at(self, values: Floats) -> Floats:
        """The columns of values that are no gaps."""
        columns = np.zeros((len(values), self.width), order="F")
        columns[:, 0] = values.clip(self.knots[0], self.knots[-1])
        columns[:, self._first :] = self._basis(columns[:, 0])
        return columns

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        """A cubic between each two knots, in a variable that runs from 0 to 1 whatever the feature's units."""
        knots = self.knots
        value = ex.clip(symbols.values.columns(self.inputs), knots[0], knots[-1])
        piece = ex.Bin(value, knots[1:-1])
        along = (value - ex.Lookup(knots[:-1, None], piece)) / ex.Lookup(np.diff(knots)[:, None], piece)
        cubics = _cubics(knots) @ coefficients[self._first :]
        curve: ex.Expression = ex.Lookup(cubics[:, 3], piece)
        for degree in (2, 1, 0):
            curve = curve * along + ex.Lookup(cubics[:, degree], piece)
        scores = value @ coefficients[:1] + curve
        if self._first == 1:
            return scores
        return scores + ex.where(symbols.gaps.columns(self.inputs), coefficients[1], 0.0)

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        # Knots are quantiles, so even steps between them follow the rows.
        steps = np.arange(0.5, _KNOT_STEPS * (len(self.knots) - 1)) / _KNOT_STEPS
        curve = self._at(np.interp(steps, range(len(self.knots)), self.knots)) @ coefficients
        return np.array([curve.var(axis=0).sum()])

    def rises(self, index: int) -> Floats:
        """Between two knots the slope is a parabola, which is not negative where its Bézier points are not."""
        points = self.knots[:-1, None] + np.diff(self.knots)[:, None] * _THIRDS
        columns = self._at(points.ravel()).reshape(*points.shape, -1)
        bernstein = np.vander(_THIRDS, increasing=True) * np.vander(1 - _THIRDS) * [1, 3, 3, 1]
        slopes = np.diff(np.linalg.solve(bernstein, columns - columns[:, :1]), axis=1)
        return np.vstack([*slopes[:, :2], slopes[-1, 2]])  # A piece ends with the slope with which the next starts.

    def factor(self, index: int) -> Term:
        return Spline(self.schema, index, self.knots, marks_gaps=False)


def _knot_levels(options: FitOptions) -> list[float]:
    """The quantiles of the knots, which are evenly spaced but for the outer two."""
    steps = (options.knots or _KNOTS) - 1
    tail = min(_TAIL, 0.5 / steps)
    return [tail, *(step / steps for step in range(1, steps)), 1 - tail]


def _bendable(schema: Schema, rows: Dataset[WeightedRows]) -> dict[str, int]:
    """The index of each number feature that has enough distinct values, by its name."""
    distinct = rows.reduce(
        lambda block: list(map(_few_distinct, block.features.numbers.T)),
        lambda left, right: [_few_distinct(np.concatenate(pair)) for pair in zip(left, right, strict=True)],
    )
    return {schema.numbers[index].name: index for index, values in enumerate(distinct) if len(values) == _FEWEST_VALUES}


def _few_distinct(values: Floats) -> Floats:
    """As many distinct values as a spline needs, if there are so many."""
    for sample in (values[:100], values):
        if len(distinct := np.unique(sample[~np.isnan(sample)])) >= _FEWEST_VALUES:
            break
    return distinct[:_FEWEST_VALUES].copy()


def _untied(numbers: WeightedColumns, index: int, knots: Floats, levels: Sequence[float]) -> Floats:
    """Where one value fills the span between two knots, take the knots from the other values, and keep the ends."""
    if tied := knots[1:][np.diff(knots) == 0].tolist():
        others = numbers.map(lambda block: (block[0], block[1] * ~np.isin(block[0][:, index], tied)))
        low, *inner, high = column_quantiles(others, np.array([index]), levels)[0]
        if not np.isnan(low):
            knots = np.array([min(low, knots[0]), *inner, max(high, knots[-1])])
    return np.unique(knots)


def _b_splines(knots: Floats) -> Callable[[Floats], Floats]:
    """The len(knots) + 2 cubic B-splines, as a function of values within the knots."""
    from scipy.interpolate import BSpline  # Slow to import, and most models have no splines.

    padded = np.concatenate([[knots[0]] * 3, knots, [knots[-1]] * 3])
    basis: Callable[[Floats], Floats] = BSpline(padded, np.eye(len(knots) + 2), 3)
    return basis


def _cubics(knots: Floats) -> Floats:
    """Each B-spline between each two knots, as the cubic through four of its points: (pieces, 4, splines)."""
    powers = np.vander(_THIRDS, increasing=True)
    pieces = zip(knots[:-1], np.diff(knots), strict=True)
    return np.array([np.linalg.solve(powers, _b_splines((knots - low) / width)(_THIRDS)) for low, width in pieces])
