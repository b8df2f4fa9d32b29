"""Features that put each row in one of a few groups: a text's levels, as they are or with the rare ones pooled."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.container import Array, Fields, require
from betahat_models.core.dataset import Dataset
from betahat_models.options import FitOptions
from betahat_models.schema.features import OTHER_LEVEL, UNSEEN
from betahat_models.schema.schema import Schema
from betahat_models.tables import Table
from betahat_models.terms.term import (
    Effect,
    Entries,
    Inputs,
    Request,
    Stored,
    Symbols,
    Term,
    TrainingRows,
    WeightedRows,
    unclaimed,
)


class Indicators(Term):
    """A column for each group of one feature's values. A row of no group that training had gets the average effect."""

    sums_to_one = True
    is_sparse = True

    def __init__(self, schema: Schema, index: int, shares: Floats) -> None:
        self.shares = shares
        """The share of the training rows in each group. All are 0 in an imported equation, which has no such rows."""
        super().__init__(schema, (index,), len(shares))
        self.is_indicator[:] = True

    @abstractmethod
    def groups(self, inputs: Inputs) -> Integers:
        """The group of each row, or `UNSEEN`."""

    @abstractmethod
    def group_names(self) -> Sequence[str]:
        """The name of each group."""

    def names(self) -> list[str]:
        label = self.label
        return [f"{label}={name}" for name in self.group_names()]

    def wanted(self, present: Mask, penalised: bool, has_constant: bool) -> Mask:
        wanted = self.shares > 0
        if has_constant and not penalised:
            wanted[wanted.argmax()] = False
        return wanted

    def reference(self, kept: Mask, coefficients: Floats) -> str | None:
        if self.schema.indexed[self.inputs[0]].is_stated:  # An equation keeps every column, and states a 0.
            blank = ~coefficients.any(axis=1)
        else:
            blank = ~kept & (np.arange(self.width) == np.argmax(self.shares > 0))
        return self.group_names()[int(blank.argmax())] if blank.any() else None

    def encode(self, inputs: Inputs) -> Entries:
        groups = self.groups(inputs)[:, None]
        return Entries(np.maximum(groups, 0), groups >= 0)

    def table(self, coefficients: Floats) -> Floats:
        """The effect of each group, and then the average one, which the index `UNSEEN` picks."""
        table = np.tile(self.shares @ coefficients, (self.width + 1, 1))
        seen = np.flatnonzero(self.shares) if self.shares.any() else np.arange(self.width)
        table[seen] = coefficients[seen]
        return table

    def effect(self, coefficients: Floats) -> Effect:
        table = self.table(coefficients)
        groups = self.groups
        return lambda inputs: table.take(groups(inputs), axis=0)

    def contributions(self, inputs: Inputs, coefficients: Floats, means: Floats) -> Floats:
        return super().contributions(inputs, coefficients, self._centre(means))

    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        shares = self._centre(means)
        return np.array([(shares @ (coefficients - shares @ coefficients) ** 2).sum()])

    def _centre(self, means: Floats) -> Floats:
        """The shares, about which an unseen level adds exactly 0; or for want of any, the columns' means."""
        return self.shares if self.shares.any() else means


class Levels(Indicators):
    """The indicators of one text's levels."""

    kind = "levels"

    def __init__(self, schema: Schema, index: int, shares: Floats) -> None:
        self._text = index - len(schema.numbers)
        super().__init__(schema, index, shares)

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        schema = training.schema
        first = len(schema.numbers)
        free = unclaimed(range(first, len(schema.features)), earlier)
        return [cls(schema, index, training.shares[index - first]) for index in free.tolist()]

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        return cls(stored.schema, stored.inputs[0], _stored_shares(stored))

    def groups(self, inputs: Inputs) -> Integers:
        return inputs.codes[:, self._text]

    def group_names(self) -> Sequence[str]:
        return self.schema.texts[self._text].level_names

    def group_of_level(self) -> Integers:
        """The group of each of the feature's `level_names`."""
        return np.arange(self.width)

    def expression(self, symbols: Symbols, coefficients: Floats) -> ex.Expression:
        groups = np.append(self.group_of_level(), [UNSEEN, UNSEEN])[: len(self.schema.texts[self._text].levels) + 2]
        return ex.Lookup(self.table(coefficients)[groups], symbols.codes[self._text])


class PooledLevels(Levels):
    """The indicators of a text's common levels, and then one for all its rare ones."""

    kind = "pooled_levels"
    fields: ClassVar[Fields] = {"is_rare": Array(low=0, high=1, is_mask=True)}
    option = "min_level_count"

    def __init__(self, schema: Schema, index: int, shares: Floats, is_rare: Mask) -> None:
        self.is_rare = is_rare
        groups = np.where(is_rare, np.count_nonzero(~is_rare), np.cumsum(~is_rare) - 1)
        self._groups = np.append(np.where(shares > 0, groups, UNSEEN), UNSEEN).astype(np.int32)
        super().__init__(schema, index, np.append(shares[~is_rare], shares[is_rare].sum()))

    @classmethod
    def requested(
        cls, table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions, earlier: Sequence[Request]
    ) -> list[Request]:
        taken = {request.inputs for request in earlier}
        texts = range(len(schema.numbers), len(schema.features)) if options.min_level_count > 1 else ()
        return [Request(cls, (index,), 0, 0) for index in texts if (index,) not in taken]

    @classmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence[Term]) -> list[Self]:
        if not requests:
            return []
        schema = training.schema
        weighting = training.weighting
        first = len(schema.numbers)
        sizes = {request.inputs[0] - first: len(schema.indexed[request.inputs[0]].level_names) for request in requests}

        def block_counts(block: WeightedRows) -> list[Floats]:
            cases = weighting.draws(block.weights) * (block.weights > 0)
            return [np.bincount(block.features.codes[:, text], cases, size) for text, size in sizes.items()]

        terms = []
        for text, counts in zip(sizes, training.rows.reduce(block_counts), strict=True):
            is_rare = counts < training.options.min_level_count
            is_rare[len(schema.texts[text].levels) :] = False  # Gaps keep a level of their own.
            if np.count_nonzero(counts[is_rare]) > 1:
                terms.append(cls(schema, first + text, training.shares[text], is_rare))
        return terms

    @classmethod
    def load(cls, stored: Stored, earlier: Sequence[Term]) -> Self:
        shares = _stored_shares(stored)
        require(len(stored.fields["is_rare"]) == len(shares), "the list of rare levels")
        return cls(stored.schema, stored.inputs[0], shares, stored.fields["is_rare"])

    def groups(self, inputs: Inputs) -> Integers:
        return self._groups.take(inputs.codes[:, self._text])

    def group_names(self) -> Sequence[str]:
        return [name for name, rare in zip(super().group_names(), self.is_rare, strict=True) if not rare] + [
            OTHER_LEVEL
        ]

    def group_of_level(self) -> Integers:
        return self._groups[:-1]


def _stored_shares(stored: Stored) -> Floats:
    text = stored.inputs[0] - len(stored.schema.numbers)
    require(len(stored.inputs) == 1 and text >= 0, "the feature of some levels")
    return stored.shares[text]
