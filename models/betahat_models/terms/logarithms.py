"""A positive number that enters by its natural logarithm, with an indicator of its gaps if training had any."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.core.container import Fields, Number, require
from betahat_models.core.dataset import Dataset
from betahat_models.core.declared import conflict
from betahat_models.core.errors import quote
from betahat_models.options import FitOptions
from betahat_models.schema.features import MISSING_LEVEL, Features
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.numbers import named_numbers
from betahat_models.terms.term import Inputs, Request, Stored, Symbols, Term, TrainingRows, WeightedRows


class Logarithm(Term):
    """A gap is filled with the median before the logarithm is taken."""

    kind = "logarithm"
    fields: ClassVar[Fields] = {"deviation": Number(0, 1e4)}
    option = "logged"

    def __init__(self, schema: Schema, index: int, deviation: float, marks_gaps: bool = True) -> None:
        self.deviation = deviation
        """The standard deviation of the logarithm in training."""
        super().__init__(schema, (index,), 1 + (marks_gaps and schema.numbers[index].has_gaps))
        self.is_gap[1:] = True
        self.is_indicator = self.is_gap

    @classmethod
    def requested(
        cls, table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions, earlier: Sequence[Request]
    ) -> list[Request]:
        indices = named_numbers(table, schema, options.logged, "logged", ("number",))
        for feature in (schema.numbers[index] for index in indices):
            if feature.low <= 0:
                detail = f"logged needs values above 0, and {quote(feature.name)} goes down to {feature.low:g}"
                raise conflict(f"{detail}; splines and binned take any value")
        return [Request(cls, (index,), 0, 0) for index in indices]

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        if not requests:
            return []
        fill = training.fill
        indices = [request.inputs[0] for request in requests]

        def block_sums(block: WeightedRows) -> Floats:
            """Sum the powers 0 to 2 of each logarithm, about that of the median so that little cancels."""
            logs = np.log(Inputs.of(block.features, fill).values[:, indices] / fill[indices])
            return np.array([block.weights @ logs**power for power in range(3)])

        weights, firsts, seconds = training.rows.reduce(block_sums)
        deviations = np.sqrt(np.maximum(seconds / weights - (firsts / weights) ** 2, 0))
        return [cls(training.schema, *pair) for pair in zip(indices, deviations.tolist(), strict=True)]

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        numbers = stored.schema.numbers
        index = stored.inputs[0]
        require(len(stored.inputs) == 1 and index < len(numbers), "a logged feature")
        require(numbers[index].low > 0 or not numbers[index].has_range, "the range of a logged feature")
        return cls(stored.schema, index, stored.fields["deviation"])

    def names(self) -> list[str]:
        return [f"log({self.label})", f"{self.label}={MISSING_LEVEL}"][: self.width]

    def scales(self, deviations: Floats) -> Floats:
        return np.where(self.is_gap, 1.0, self.deviation or 1.0)

    def check(self, table: Table, features: Features) -> None:
        values = features.numbers[:, self.inputs[0]]
        if len(rows := np.flatnonzero(values <= 0)):
            raise table.error(
                "invalid_value",
                self.label,
                rows,
                lambda row: f"{values[row]:g} has no logarithm, which the model takes",
            )

    def encode(self, inputs: Inputs) -> Floats:
        index = self.inputs[0]
        values = inputs.values[:, index]
        columns = np.zeros((len(values), self.width), order="F")
        # A caller's rows have passed `check`, but those that a plot makes up may leave the range.
        columns[:, 0] = np.log(np.where(values > 0, values, self.schema.numbers[index].low))
        if inputs.gaps is not None and self.width > 1:
            columns[:, 1] = inputs.gaps[:, index]
        return columns

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        value = symbols.values.columns(self.inputs)
        scores = ex.log(ex.Checked(value, ~(value > 0.0))) @ coefficients[:1]
        if self.width == 1:
            return scores
        return scores + ex.where(symbols.gaps.columns(self.inputs), coefficients[1], 0.0)

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        of_columns = np.where(self.is_gap, means * (1 - means), self.deviation**2)
        return np.array([of_columns @ (coefficients**2).sum(axis=1)])

    def rises(self, index: int) -> Floats:
        return np.eye(1, self.width)

    def factor(self, index: int) -> Term:
        return Logarithm(self.schema, index, self.deviation, marks_gaps=False)
