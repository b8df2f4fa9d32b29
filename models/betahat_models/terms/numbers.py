"""Numbers, booleans and dates as they are, each with an indicator of its gaps if training had any."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, take_rows
from betahat_models.core.container import require
from betahat_models.core.declared import conflict
from betahat_models.core.errors import quote
from betahat_models.schema.columns import position_of
from betahat_models.schema.features import MISSING_LEVEL, FeatureType
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.term import Effect, Inputs, Request, Stored, Symbols, Term, TrainingRows, unclaimed


class Numbers(Term):
    """A run of number features. One term takes them all, so that 20,000 of them cost one product and no copy."""

    kind = "numbers"

    def __init__(self, schema: Schema, inputs: range, marks_gaps: bool = True) -> None:
        self._run = slice(inputs.start, inputs.stop)
        owners = np.arange(inputs.start, inputs.stop).repeat(1 + (schema.gaps[self._run] & marks_gaps))
        super().__init__(schema, inputs, len(owners))
        self.owners = owners
        self.is_gap = self.is_indicator = np.append(False, owners[1:] == owners[:-1])
        self.is_value = ~self.is_gap

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        free = unclaimed(range(len(training.schema.numbers)), earlier)
        runs = np.split(free, np.flatnonzero(np.diff(free) > 1) + 1)
        return [cls(training.schema, range(run[0], run[-1] + 1)) for run in runs if len(run)]

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        run = range(stored.inputs[0], stored.inputs[0] + len(stored.inputs))
        require(stored.inputs == tuple(run) and run.stop <= len(stored.schema.numbers), "a run of numbers")
        return cls(stored.schema, run)

    def names(self) -> list[str]:
        features = self.schema.numbers
        pairs = zip(self.owners.tolist(), self.is_gap.tolist(), strict=True)
        return [f"{features[index].name}={MISSING_LEVEL}" if gap else features[index].name for index, gap in pairs]

    def encode(self, inputs: Inputs) -> Floats:
        if self.width == len(self.inputs):
            return inputs.values[:, self._run]
        columns = take_rows(inputs.values.T, self.owners).T
        columns[:, self.is_gap] = 0.0 if inputs.gaps is None else inputs.gaps[:, self.owners[self.is_gap]]
        return columns

    def effect(self, coefficients: Floats) -> Effect:
        run = self._run
        if self.width == len(self.inputs):
            return lambda inputs: inputs.values[:, run] @ coefficients
        slopes = coefficients[self.is_value]
        jumps = coefficients[self.is_gap]
        with_gaps = self.owners[self.is_gap]

        def effect(inputs: Inputs) -> Floats:
            scores: Floats = inputs.values[:, run] @ slopes
            return scores if inputs.gaps is None else scores + inputs.gaps[:, with_gaps] @ jumps

        return effect

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        scores = symbols.values.columns(self.inputs) @ coefficients[self.is_value]
        if not coefficients[self.is_gap].any():
            return scores
        return scores + ex.where(symbols.gaps.columns(self.owners[self.is_gap]), 1.0, 0.0) @ coefficients[self.is_gap]

    def contributions(self, inputs: Inputs, coefficients: Floats, means: Floats) -> Floats:
        by_column = (self.encode(inputs) - means)[:, :, None] * coefficients
        return np.add.reduceat(by_column, np.flatnonzero(self.is_value), axis=1)

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        of_columns = np.where(self.is_gap, means * (1 - means), self.scales(deviations) ** 2)
        squares = np.einsum("dk,dk->d", coefficients, coefficients)
        return np.bincount(self.owners - self.inputs[0], squares * of_columns)

    def rises(self, index: int) -> Floats:
        return np.array([(self.owners == index) & self.is_value], dtype=float)

    def factor(self, index: int) -> Term:
        return Numbers(self.schema, range(index, index + 1), marks_gaps=False)


def named_numbers(
    table: Table, schema: Schema, names: str | Sequence[str] | None, option: str, types: Sequence[FeatureType]
) -> list[int]:
    """The indices of the features that an option names, which must have one of these types."""
    indices = {feature.name: index for index, feature in enumerate(schema.indexed)}
    named = set()
    for given in [names] if isinstance(names, str) else names or ():
        name = table.names[position_of(table, given, option)]
        if name not in indices:
            raise conflict(f"{option} needs {quote(name)} as a feature, and it is not one; see features")
        if (found := schema.indexed[indices[name]].type) not in types:
            raise conflict(f"{option} takes a {' or a '.join(types)}, and {quote(name)} has the type {found}")
        named.add(indices[name])
    return sorted(named)
