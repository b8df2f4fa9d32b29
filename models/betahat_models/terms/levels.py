"""A text feature, as an indicator of each of its levels."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.container import require
from betahat_models.schema.features import Schema
from betahat_models.terms.term import Effect, Entries, Inputs, Request, Stored, Symbols, Term, TrainingRows, unclaimed


class Levels(Term):
    """The indicators of one text's levels. A level that training did not have gets the average effect."""

    kind = "levels"
    sums_to_one = True
    is_sparse = True

    def __init__(self, schema: Schema, index: int, shares: tuple[Floats, ...]) -> None:
        self._text = index - len(schema.numbers)
        self.shares = shares[self._text]
        """The share of the training rows in each level."""
        super().__init__(schema, (index,), len(self.shares))
        self.is_indicator[:] = True

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        schema = training.schema
        free = unclaimed(range(len(schema.numbers), len(schema.features)), earlier)
        return [cls(schema, index, training.shares) for index in free.tolist()]

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        is_text = len(stored.inputs) == 1 and stored.inputs[0] >= len(stored.schema.numbers)
        require(is_text, "the feature of some levels")
        return cls(stored.schema, stored.inputs[0], stored.shares)

    def names(self) -> list[str]:
        feature = self.schema.texts[self._text]
        return [f"{feature.name}={level}" for level in feature.level_names]

    def wanted(self, present: Mask, penalised: bool, has_constant: bool) -> Mask:
        wanted = self.shares > 0
        if has_constant and not penalised:
            wanted[wanted.argmax()] = False
        return wanted

    def encode(self, inputs: Inputs) -> Entries:
        codes = inputs.codes[:, self._text, None]
        return Entries(np.maximum(codes, 0), codes >= 0)

    def _table(self, coefficients: Floats, length: int) -> Floats:
        """The effect of each code, and the average one in the rows after those."""
        table = np.tile(self.shares @ coefficients, (length, 1))
        seen = np.flatnonzero(self.shares)
        table[seen] = coefficients[seen]
        return table

    def effect(self, coefficients: Floats) -> Effect:
        table = self._table(coefficients, self.width + 1)  # The code of an unseen level is −1.
        text = self._text
        return lambda inputs: table.take(inputs.codes[:, text], axis=0)

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        table = self._table(coefficients, len(self.schema.texts[self._text].levels) + 2)
        return ex.Lookup(table, symbols.codes[self._text])

    def contributions(self, inputs: Inputs, coefficients: Floats, means: Floats) -> Floats:
        return super().contributions(inputs, coefficients, self.shares)  # So an unseen level adds exactly 0.

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        return np.array([(self.shares @ (coefficients - self.shares @ coefficients) ** 2).sum()])
