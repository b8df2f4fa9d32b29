"""What `interactions=auto` adds: ramps of one number, and products of a ramp or a level with another.

A ramp is 0 up to one end, 1 from the other on, and straight between them. So a narrow one is a step, and a wide one is
a line. Sums of their products make surfaces.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.core.container import Array, Fields, require
from betahat_models.schema.features import Feature
from betahat_models.schema.schema import Schema
from betahat_models.terms.levels import Levels
from betahat_models.terms.term import Inputs, Request, Stored, Symbols, Term, TrainingRows, WeightedRows

MOST_COLUMNS = 1_000
NARROWEST = 1e-100
"""No number passes 1e100, so a ramp of this width cannot overflow."""
_DIGITS = 6
"""Of a ramp's ends in its name, unless it takes more to tell them apart."""


class Ramp(NamedTuple):
    """A factor of a column. Of a text it is the indicator of a level, and both its ends are that level's code."""

    feature: int
    zero: float
    one: float


Column: TypeAlias = tuple[Ramp, ...]
"""One ramp, or the product of two."""


def ramp_values(values: Floats, zero: Floats, one: Floats) -> Floats:
    """Each of m ramps at each of n values."""
    by_ramp: Floats = (values - zero[:, None]) / (one - zero)[:, None]  # NumPy is slow along short rows.
    return by_ramp.clip(0, 1, out=by_ramp).T


class Ramps(Term):
    """Columns of one feature or of two, each of which is the product of a `Ramp` of each."""

    kind = "ramps"
    fields: ClassVar[Fields] = dict.fromkeys(("zeros", "ones", "means"), Array((None, None), -1e100, 1e100))
    is_main = False
    is_chosen = True
    note = "ramp(x, a, b) runs from 0 where x is a to 1 where it is b, and is flat beyond."

    def __init__(self, schema: Schema, shares: tuple[Floats, ...], inputs: Sequence[int], ramps: Floats) -> None:
        self.zeros, self.ones, self.means = ramps
        """Each is (inputs, width). The means are of the factors, in training."""
        super().__init__(schema, inputs, self.zeros.shape[1])
        first = len(schema.numbers)
        self._levels = {index: Levels(schema, index, shares[index - first]) for index in inputs if index >= first}

    @classmethod
    def request(cls, columns: Mapping[Column, float]) -> Request:
        """Ask for some columns that have the same features, each with the factor of its penalty."""
        inputs = tuple(ramp.feature for ramp in next(iter(columns)))
        return Request(cls, inputs, len(columns), len(columns), found=tuple(columns.items()))

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        if not requests:
            return []
        terms = []
        for request in requests:
            columns, factors = zip(*request.found, strict=True)
            _, zeros, ones = np.array(columns).T.copy()
            term = cls(training.schema, training.shares, request.inputs, np.array([zeros, ones, 0 * ones]))
            term.penalty_factors = np.array(factors)
            terms.append(term)
        fill = training.fill

        def block_sums(block: WeightedRows) -> tuple[float, list[Floats]]:
            inputs = Inputs.of(block.features, fill)
            return block.weights.sum(), [block.weights @ np.array(term._factors(inputs)) for term in terms]

        weight, sums = training.rows.reduce(block_sums)
        for term, total in zip(terms, sums, strict=True):
            term.means = total / weight
        return terms

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        schema = stored.schema
        zeros, ones, means = (stored.fields[name] for name in cls.fields)
        require(zeros.shape == ones.shape == means.shape and len(zeros) == len(stored.inputs) <= 2, "some ramps")
        others = sum(term.width for term in earlier if isinstance(term, cls))
        require(0 < zeros.shape[1] <= MOST_COLUMNS - others, "the number of ramps")
        for index, zero, one in zip(stored.inputs, zeros, ones, strict=True):
            if index < len(schema.numbers):
                require(np.all(np.abs(one - zero) >= NARROWEST), "the ends of a ramp")
            else:
                require(np.isin(one, range(len(schema.indexed[index].level_names))).all(), "the level of a ramp")
        return cls(schema, stored.shares, stored.inputs, np.array([zeros, ones, means]))

    def names(self) -> list[str]:
        return list(map(":".join, zip(*map(self._factor_names, range(len(self.inputs))), strict=True)))

    def _factor_names(self, side: int) -> list[str]:
        index = self.inputs[side]
        if index in self._levels:
            names = self._levels[index].names()
            return [names[int(code)] for code in self.ones[side]]
        feature = self.schema.numbers[index]
        if feature.type == "boolean":
            return [feature.name if one else f"{feature.name}=false" for one in self.ones[side]]
        ends = _spelt(feature, {*self.zeros[side].tolist(), *self.ones[side].tolist()})
        pairs = zip(self.zeros[side], self.ones[side], strict=True)
        return [f"ramp({feature.name}, {ends[zero]}, {ends[one]})" for zero, one in pairs]

    def _picks(self, side: int) -> Floats:
        """The coefficients (levels, width) under which a text's effect is its factor of each column."""
        codes = np.arange(self._levels[self.inputs[side]].width)
        return np.asarray(codes[:, None] == self.ones[side], dtype=float)

    def _factors(self, inputs: Inputs) -> list[Floats]:
        """Each feature's factor (n, width). A level that training did not have gets the average over the levels."""
        return [
            self._levels[index].effect(self._picks(side))(inputs)
            if index in self._levels
            else ramp_values(inputs.values[:, index], self.zeros[side], self.ones[side])
            for side, index in enumerate(self.inputs)
        ]

    def encode(self, inputs: Inputs) -> Floats:
        first, *second = self._factors(inputs)
        return first * second[0] if second else first

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        first, *second = (
            self._levels[index].expression(symbols, self._picks(side))
            if index in self._levels
            else ex.clip((symbols.values.columns([index]) - zero) / (one - zero), 0.0, 1.0)
            for side, (index, zero, one) in enumerate(zip(self.inputs, self.zeros, self.ones, strict=True))
        )
        return (first * second[0] if second else first) @ coefficients

    def contributions(self, inputs: Inputs, coefficients: Floats, means: Floats) -> Floats:
        """Shapley's values: each feature gets what it does at the other's average, and half of what is left."""
        if len(self.inputs) == 1:
            return super().contributions(inputs, coefficients, means)
        first, second = self._factors(inputs)
        total = (first * second - means) @ coefficients
        lead = (first * self.means[1] - second * self.means[0]) @ coefficients
        return np.stack([(total + lead) / 2, (total - lead) / 2], axis=1)

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        """Take the columns for independent indicators, and share their variance evenly."""
        variance = np.abs(means * (1 - means)) @ (coefficients**2).sum(axis=1)
        return np.full(len(self.inputs), variance / len(self.inputs))


def _spelt(feature: Feature, values: set[float]) -> dict[float, str]:
    """Write some values of a feature briefly, and each in its own way."""
    if feature.type == "date" and max(map(abs, values)) < 1e7:
        texts = {days: str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00") for days in values}
    else:
        texts = {value: f"{value:.{_DIGITS}g}" for value in values}
    return texts if len(set(texts.values())) == len(values) else {value: repr(value) for value in values}
