"""Rows whose terms are worked out once, for the served model and for all of its folds."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from betahat_models.arrays import Floats, Integers, Mask, by_column, grouped, product
from betahat_models.dataset import Dataset
from betahat_models.estimation.draft import draft_design
from betahat_models.estimation.spec import Spec
from betahat_models.features.design import VALUE, Design
from betahat_models.features.training import Rows
from betahat_models.objective.objective import MAX_KEPT_GRAM
from betahat_models.objective.terms import Block, Products, Terms, assembled
from betahat_models.tables.lazy import lazy

Part: TypeAlias = Mask | None
"""Which rows train, looked up by their fold + 1. None is all of them."""

_MAX_CACHED_BYTES = 640 * 2**20
"""Encoded terms are kept up to this size; a fold that has terms of its own gets a fifth of it."""
_MAX_SUMMED_GROUPS = 24
_MAX_PRODUCTS = 30_000_000
"""Numbers in the products of all folds together."""


@dataclass(frozen=True)
class Encoded:
    rows: Dataset[Rows]
    spec: Spec
    groups: int = 1
    """One more than the highest fold + 1, or 1 where no part of the rows will be asked for."""
    known_sums: Floats | None = None
    """`Training.sums`."""

    @lazy
    def _totals(self) -> Floats:
        """The number of rows that have a weight, and their weight: (2, groups)."""

        def block_totals(rows: Rows) -> Floats:
            if self.groups == 1:
                return np.array([[np.count_nonzero(rows.weights)], [rows.weights.sum()]])
            return np.array([np.bincount(rows.folds + 1, by, self.groups) for by in (rows.weights > 0, rows.weights)])

        return self.rows.reduce(block_totals)

    def size(self, part: Part) -> tuple[int, float]:
        """How many rows, and of what weight."""
        count, weight = (self._totals if part is None else self._totals[:, part]).sum(axis=1).tolist()
        return int(count), weight

    def rows_of(self, part: Part) -> Dataset[Rows]:
        """Held-out rows get the weight 0, so that a fold needs no copy of the data."""
        if part is None:
            return self.rows
        return self.rows.map(lambda rows: replace(rows, weights=rows.weights * part[rows.folds + 1]))

    @lazy
    def design(self) -> Design:
        return draft_design(self.rows, self.spec, self.size(None)[0])

    @lazy
    def values(self) -> Integers:
        """The term of each number feature's own value."""
        return np.flatnonzero((self.design.parts[:, 1] == VALUE) & ~self.design.is_level) + self.design.intercept

    @lazy
    def shift(self) -> Floats:
        """Sums are taken about the rough medians, which are near enough to the means for little to cancel."""
        shift = np.zeros(self.design.width)
        shift[self.values] = self.design.fill
        return shift

    @lazy
    def blocks(self) -> Dataset[tuple[Block, Integers]]:
        """Raw terms, and the fold of each row."""
        design, spec, complete = self.design, self.spec, self.spec.schema.complete

        def encode(rows: Rows) -> tuple[Block, Integers]:
            return Block(
                design.encode(rows.features, complete), spec.outcome.fitted_scale(rows.y), rows.weights
            ), rows.folds

        blocks = self.rows.map(encode)
        return blocks.cached() if self.is_kept else blocks

    @property
    def is_kept(self) -> bool:
        """Plain numbers need no copy."""
        return (self.design.is_plain and self.spec.schema.complete) or self.can_keep_copy(self.spec)

    def can_keep_copy(self, spec: Spec) -> bool:
        return 8 * self.size(None)[0] * self.design.dense_width <= _MAX_CACHED_BYTES / (1 if spec.final else 5)

    def blocks_of(self, part: Part) -> Dataset[Block]:
        if part is None:
            return self.blocks.map(lambda pair: pair[0])
        return self.blocks.map(lambda pair: Block(pair[0].terms, pair[0].y, pair[0].weights * part[pair[1] + 1]))

    def sums(self, part: Part) -> tuple[Floats, Floats, Floats]:
        """A point, and the mean of each term less that point, and of its square. The intercept's are 1."""
        if self.groups > _MAX_SUMMED_GROUPS:
            about, sums = self._sums_of(self.blocks_of(part).map(lambda block: (block, block.weights[None])))
        else:
            about, sums = self._sums
            sums = sums if part is None else sums[:, part]
        first, second = np.ones((2, self.design.width))
        first[self.design.intercept :], second[self.design.intercept :] = sums.sum(axis=1) / self.size(part)[1]
        return about, first, second

    @lazy
    def _sums(self) -> tuple[Floats, Floats]:
        if self.known_sums is not None and self.design.is_plain and self.spec.schema.complete:
            return np.zeros(self.design.width), self.known_sums[:, None]
        groups = np.arange(-1, self.groups - 1)[:, None]
        if self.groups == 1:
            return self._sums_of(self.blocks.map(lambda pair: (pair[0], pair[0].weights[None])))
        return self._sums_of(self.blocks.map(lambda pair: (pair[0], pair[0].weights * (pair[1] == groups))))

    def _sums_of(self, weighted: Dataset[tuple[Block, Floats]]) -> tuple[Floats, Floats]:
        """Under each row of weights: (2, rows of weights, terms). Columns that lie around 0 need no shift."""
        design, (low, high) = self.design, self.spec.schema.ranges
        moved = not (design.schema.complete and (np.abs(design.fill) <= high - low).all())
        shift = self.shift[design.intercept : design.dense_width]

        def block_sums(pair: tuple[Block, Floats]) -> Floats:
            terms, weights = pair[0].terms, pair[1]
            dense = by_column(np.subtract, terms.dense, shift) if moved else terms.dense
            first = product(weights, dense)
            if len(weights) == 1 and weights.min() == weights.max():
                second = weights[:, :1] * np.einsum("nd,nd->d", dense, dense)
            else:
                second = product(weights, np.square(dense, out=dense if moved else None))
            if terms.sparse is None:
                return np.array([first, second])
            levels = (terms.sparse.T @ weights.T).T
            return np.array([np.hstack([first, levels]), np.hstack([second, levels])])

        return self.shift * moved, weighted.reduce(block_sums)

    def products(self, part: Part) -> Floats | None:
        """Mean products of [y − `y_shift`, 1, terms − `shift`], where the fit needs a Gram matrix in any case.

        They are summed once for each fold's own rows, so all the folds together cost one Gram matrix.
        """
        options, width = self.spec.options, self.design.width
        squared = self.spec.outcome.loss in ("squared", "squared_log") and options.solver not in ("lbfgs", "sgd")
        if options.hidden_units or not (squared or options.strength == 0):
            return None
        if width > min(MAX_KEPT_GRAM, self.size(part)[0]) or self.groups * width**2 > _MAX_PRODUCTS:
            return None
        return np.asarray((self._products if part is None else self._products[part]).sum(axis=0) / self.size(part)[1])

    def squared_errors(self, group: int, coefficients: Floats) -> Floats | None:
        """The weighted sum of each of some models' squared errors on one fold's rows, from its products alone.

        None where those are not at hand, or would lose their digits. `coefficients` (m, d) are of this design's terms.
        """
        if "_products" not in self.__dict__:
            return None
        products, start = self._products[group], int(self.design.intercept)
        constants = coefficients[:, :start].sum(axis=1) + coefficients @ self.shift - self.y_shift
        errors = np.column_stack([-np.ones(len(constants)), constants, coefficients[:, start:]])
        sums: Floats = np.einsum("md,md->m", errors @ products, errors)
        return sums if (sums > 1e-6 * (np.abs(errors) @ np.sqrt(np.diag(products))) ** 2).all() else None

    @lazy
    def y_shift(self) -> float:
        middles = self.blocks.reduce(lambda pair: pair[0].y[::997, 0].tolist(), lambda left, right: left + right)
        return float(sorted(middles)[len(middles) // 2])

    @lazy
    def _products(self) -> Floats:
        shift, y_shift = self.shift[self.design.intercept :], self.y_shift

        def by_fold(pair: tuple[Block, Integers]) -> list[Products]:
            block, runs = pair[0], [slice(None)]
            if self.groups > 1:
                order, runs = grouped(pair[1], range(-1, self.groups - 1))
                block = block.take(order)
            dense = block.terms.dense
            joined = np.empty_like(dense, shape=(len(dense), 2 + dense.shape[1]))
            joined[:, 0], joined[:, 1] = block.y[:, 0] - y_shift, 1.0
            np.subtract(dense, shift[: dense.shape[1]], out=joined[:, 2:])
            parts = map(Block(Terms(joined, block.terms.sparse), block.y, block.weights).take, runs)
            return [part.terms.cross(part.weights, part.terms) for part in parts]

        return np.array([assembled(parts) for parts in self.blocks.reduce(by_fold)])
