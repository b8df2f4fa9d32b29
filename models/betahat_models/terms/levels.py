"""A text feature, as an indicator of each of its levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.lazy import lazy
from betahat_models.terms.term import (
    Effect,
    Entries,
    Inputs,
    Request,
    StoredTerm,
    Symbols,
    Term,
    TrainingRows,
    unclaimed,
)


@dataclass(frozen=True, eq=False)
class Levels(Term):
    """The indicators of one text's levels. A level that training did not have gets the average effect."""

    shares: Floats
    """The share of the training rows in each level."""

    kind = "levels"
    sums_to_one = True

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        schema = training.schema
        first = len(schema.numbers)
        free = unclaimed(range(first, len(schema.features)), earlier).tolist()
        return [cls(schema, (index,), training.shares[index - first]) for index in free]

    @classmethod
    def load(cls, stored: StoredTerm, earlier: Sequence[Term]) -> Self:
        text = stored.inputs[0] - len(stored.schema.numbers)
        stored.require(len(stored.inputs) == 1 and text >= 0, "the feature of some levels")
        return cls(stored.schema, stored.inputs, stored.shares[text])

    @property
    def _text(self) -> int:
        return self.inputs[0] - len(self.schema.numbers)

    @property
    def width(self) -> int:
        return len(self.shares)

    @lazy
    def is_indicator(self) -> Mask:
        return np.ones(self.width, dtype=bool)

    @property
    def is_sparse(self) -> bool:
        return True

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
