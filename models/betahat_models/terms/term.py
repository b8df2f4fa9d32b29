"""What every kind of term does, and what it is given to do it with.

A feature is known by its index in `Schema.indexed`. A term's coefficients are (width, k), with 0 for a dropped column.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.container import Fields
from betahat_models.core.dataset import Dataset
from betahat_models.core.expressions import Expression
from betahat_models.core.statistics import Weighting
from betahat_models.options import FitOptions
from betahat_models.schema.features import Features
from betahat_models.schema.outcome import Outcome
from betahat_models.schema.schema import Schema
from betahat_models.schema.words import WordCounts
from betahat_models.tables import Table


class Inputs(NamedTuple):
    """The features of some rows, with the gaps in their numbers filled."""

    values: Floats
    gaps: Mask | None
    """Where `values` were filled. None if nowhere."""
    codes: Integers
    words: tuple[WordCounts, ...] = ()

    @classmethod
    def of(cls, features: Features, fill: Floats, complete: bool = False) -> "Inputs":
        """Fill the gaps, which copies the numbers only if there is one. `complete` promises that there is none."""
        if complete or not (gaps := np.isnan(features.numbers)).any():
            return cls(features.numbers, None, features.codes, features.words)
        return cls(np.where(gaps, fill, features.numbers), gaps, features.codes, features.words)


class Symbols(NamedTuple):
    """`Inputs` as expressions. Each text has one of its own, which counts as `expressions.Level` does."""

    values: Expression
    gaps: Expression
    codes: Sequence[Expression]


class Entries(NamedTuple):
    """Columns that are mostly 0: the rising indices (n, m) of a few in each row, and their values there."""

    indices: Integers
    values: Floats

    @classmethod
    def of(cls, columns: "Floats | Entries") -> "Entries":
        if isinstance(columns, Entries):
            return columns
        return cls(np.broadcast_to(np.arange(columns.shape[1]), columns.shape), columns)


Effect: TypeAlias = Callable[[Inputs], Floats]
"""Gives a term's part (n, k) of the scores."""


class Request(NamedTuple):
    """A term that the options ask for, before it has been learnt."""

    kind: type["Term"]
    inputs: tuple[int, ...]
    width: int
    """It adds at most this many columns to the design."""
    entries: int
    """At most this many of them are not 0 in a row."""
    is_optional: bool = False
    """Whether it is kept only if validation prefers it."""
    given: tuple[float, ...] = ()
    """Any numbers that the options fix, such as the edges of steps."""
    found: tuple[Any, ...] = ()
    """Its columns, where a search of the rows has chosen them."""


class WeightedRows(Protocol):
    @property
    def features(self) -> Features: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def y(self) -> Floats: ...
    @property
    def row_numbers(self) -> Integers: ...


@dataclass(frozen=True)
class TrainingRows:
    """What terms learn from: all the rows, or a fold's, among which a held-out row has the weight 0."""

    schema: Schema
    options: FitOptions
    rows: Dataset[WeightedRows]
    fill: Floats
    shares: tuple[Floats, ...]
    outcome: Outcome
    weighting: Weighting


class Stored(NamedTuple):
    """One term of an artifact, whose `fields` have passed their own checks."""

    schema: Schema
    shares: tuple[Floats, ...]
    inputs: tuple[int, ...]
    fields: dict[str, Any]


class Term(ABC):
    """Some columns of the design, made from one feature or several. Once made, it is never changed."""

    kind: ClassVar[str]
    """Its name in an artifact."""
    fields: ClassVar[Fields] = {}
    """The attributes that an artifact keeps of it."""
    option: ClassVar[str | None] = None
    """The option of a fit that asks for it, if one does."""
    is_main: ClassVar[bool] = True
    """Every feature enters by exactly one main term. Any other term builds on those."""
    is_curve: ClassVar[bool] = False
    """Whether its coefficients mean little one by one."""
    sums_to_one: ClassVar[bool] = False
    """Whether its columns do in every row, and so can stand for an intercept."""
    note: ClassVar[str] = ""
    """What a reader of the coefficients needs to be told."""
    is_sparse = False
    """Whether `encode` gives `Entries`, or for words a CSR matrix."""
    is_chosen = False
    """Whether a fit chose its columns from the target, which leaves that fit no valid standard errors."""

    def __init__(self, schema: Schema, inputs: Sequence[int], width: int) -> None:
        self.schema = schema
        self.inputs = inputs
        self.width = width
        self.owners = np.full(width, inputs[0])
        """The feature that each column is listed under."""
        self.is_value: Mask = np.zeros(width, dtype=bool)
        """Which columns are their number feature's own value."""
        self.is_gap: Mask = np.zeros(width, dtype=bool)
        """Which columns are 1 where their number feature had a gap. Each comes right after that feature's value."""
        self.is_indicator: Mask = np.zeros(width, dtype=bool)
        """Which columns are only ever 0 or 1."""
        self.penalty_factors = np.ones(width)
        """What a standardised fit multiplies each coefficient by in the penalty, beside its `scales`."""

    @classmethod
    def is_asked_for(cls, options: FitOptions) -> bool:
        return cls.option is not None and getattr(options, cls.option) is not None

    @classmethod
    def requested(
        cls, table: Table, schema: Schema, rows: Dataset[WeightedRows], options: FitOptions, earlier: Sequence[Request]
    ) -> list[Request]:
        """Read this kind's option, which was given. Its names are those of the table's columns."""
        return []

    @classmethod
    @abstractmethod
    def learn(cls, requests: Sequence[Request], training: TrainingRows, earlier: Sequence["Term"]) -> list[Self]:
        """Make all the terms of this kind, so that they can share their passes over the rows."""

    @classmethod
    @abstractmethod
    def load(cls, stored: Stored, earlier: Sequence["Term"]) -> Self:
        """Make the term again, and `require` that what was stored fits together."""

    @abstractmethod
    def names(self) -> list[str]:
        """The name of each column."""

    @property
    def label(self) -> str:
        """The name of a term that is asked for as a whole."""
        return ":".join(self.schema.indexed[index].name for index in self.inputs)

    def scales(self, deviations: Floats) -> Floats:
        """The size of a typical change in each column, from the standard deviation of each number feature."""
        scales = np.ones(self.width)
        scales[self.is_value] = deviations[self.owners[self.is_value]]
        return scales

    def wanted(self, present: Mask, penalised: bool, has_constant: bool) -> Mask:
        """Choose the columns of a fit. Those that are `present` are not 0 in all its rows.

        A penalty treats all columns alike. Without one, those that the others are sure to span are left out, as in R.
        """
        return np.ones(self.width, dtype=bool)

    def reference(self, kept: Mask, coefficients: Floats) -> str | None:
        """Name the group of rows that its coefficients are measured against, if there is one."""
        return None

    def rises(self, index: int) -> Floats:
        """A matrix (m, width) such that the effect of this input never falls if `rises @ coefficients ≥ 0`."""
        raise NotImplementedError

    def check(self, table: Table, features: Features) -> None:  # noqa: B027
        """Refuse a caller's rows that it cannot score."""

    @abstractmethod
    def encode(self, inputs: Inputs) -> Floats | Entries:
        """The columns (n, width) of some training rows."""

    def effect(self, coefficients: Floats) -> Effect:
        """Prepare to score any rows, also those with a level that training did not have."""
        return lambda inputs: np.asarray(self.encode(inputs)) @ coefficients

    @abstractmethod
    def expression(self, symbols: Symbols, coefficients: Floats) -> Expression:
        """Express `effect` for an export."""

    def contributions(self, inputs: Inputs, coefficients: Floats, means: Floats) -> Floats:
        """Share the effect, less that of the columns' training `means`, among the inputs: (n, inputs, k)."""
        return np.asarray(self.effect(coefficients)(inputs) - means @ coefficients)[:, None]

    @abstractmethod
    def variances(self, coefficients: Floats, means: Floats, deviations: Floats) -> Floats:
        """For each input, about the variance of its part of the scores. It needs no rows."""

    def ranks(self, coefficients: Floats, means: Floats) -> Integers:
        """Where a report lists each column among those of its feature, or −1 for nowhere. Ties keep their order."""
        return np.zeros(self.width, dtype=int)

    def factor(self, index: int) -> "Term":
        """The columns of one input, without those of its gaps, as a term that another can build on."""
        return self

    def linear_parts(self, coefficients: Floats, about_means: bool) -> Iterator[tuple[int | None, Floats]]:
        """What main terms take over when this one is restated about 0, or about the means of its factors.

        Each is a feature with coefficients of its `factor`, or None with a constant (k,).
        """
        return iter(())


def main_term(terms: Sequence[Term], index: int) -> Term:
    """The term by which a feature enters."""
    return next(term for term in terms if term.is_main and index in term.inputs)


def unclaimed(indices: range, terms: Sequence[Term]) -> Integers:
    """The features among these that have no main term yet."""
    claimed = [index for term in terms if term.is_main for index in term.inputs]
    return np.setdiff1d(np.arange(indices.start, indices.stop), claimed, assume_unique=True)
