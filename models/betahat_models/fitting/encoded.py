"""Rows that are encoded once for the served model and all its folds, with each fold's sums."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, by_column, grouped, product
from betahat_models.core.dataset import Dataset, collect
from betahat_models.core.lazy import lazy
from betahat_models.fitting.draft import draft_design
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows
from betahat_models.solvers.objective import MAX_KEPT_GRAM
from betahat_models.terms.blocks import Block, DesignMatrix, Products, assembled, with_values
from betahat_models.terms.design import Design

FoldMask: TypeAlias = Mask | None
"""Some rows, looked up by their fold + 1. None is all of them."""

_MAX_SUMMED_GROUPS = 24
_CANCELLED = 1e-6


@dataclass(frozen=True)
class FoldSums:
    blocks: Dataset[tuple[Block, Integers]]
    design: Design
    shift: Floats
    """Sums are taken about the rough medians, which are near enough to the means for little to cancel."""
    groups: int
    known: Floats | None
    """`Training.sums`."""

    def powers(self, part: FoldMask) -> tuple[Floats, Floats]:
        """A point, and the weighted sums (2, terms but the intercept) of each term less it, and of that squared."""
        if part is not None and self.groups > _MAX_SUMMED_GROUPS:
            about, sums = self._powers_under(part[None])
            return about, sums[:, 0]
        about, sums = self._powers
        return about, (sums if part is None else sums[:, part]).sum(axis=1)

    @lazy
    def _powers(self) -> tuple[Floats, Floats]:
        if self.known is not None and self.design.is_plain and self.design.schema.complete:
            return np.zeros(self.design.width), self.known[:, None]
        return self._powers_under(np.eye(self.groups, dtype=bool) if 1 < self.groups <= _MAX_SUMMED_GROUPS else None)

    def _powers_under(self, parts: Mask | None) -> tuple[Floats, Floats]:
        """Take `powers` for each of some parts, or for all the rows. Columns that lie around 0 need no shift."""
        design = self.design
        (low, high) = self.design.schema.ranges
        moved = not (design.schema.complete and (np.abs(design.fill) <= high - low).all())
        shift = self.shift[design.intercept : design.dense_width]
        are_indicators = design.is_indicator[design.dense_width :].all()

        def block_sums(pair: tuple[Block, Integers]) -> Floats:
            terms = pair[0].terms
            weights = pair[0].weights[None]
            weights = weights if parts is None else weights * parts.take(pair[1] + 1, axis=1)
            dense = by_column(np.subtract, terms.dense, shift) if moved else terms.dense
            first = product(weights, dense)
            if len(weights) == 1 and weights.min() == weights.max():
                second = weights[:, :1] * np.einsum("nd,nd->d", dense, dense)
            else:
                second = product(weights, np.square(dense, out=dense if moved else None))
            if terms.sparse is None:
                return np.array([first, second])
            sums = (terms.sparse.T @ weights.T).T
            squares = sums if are_indicators else (with_values(terms.sparse, terms.sparse.data**2).T @ weights.T).T
            return np.array([np.hstack([first, sums]), np.hstack([second, squares])])

        return self.shift * moved, self.blocks.reduce(block_sums)

    def products(self, part: FoldMask) -> Floats:
        """The weighted sums of the products of [y − `y_shift`, 1, terms − `shift`]."""
        return np.asarray((self._products if part is None else self._products[part]).sum(axis=0))

    def squared_errors(self, part: FoldMask, coefficients: Floats) -> Floats | None:
        """Sum the weighted squared errors of some models (m, d). None where too many digits would cancel."""
        products = self.products(part)
        start = int(self.design.intercept)
        constants = coefficients[:, :start].sum(axis=1) + coefficients @ self.shift - self.y_shift
        errors = np.column_stack([-np.ones(len(constants)), constants, coefficients[:, start:]])
        sums: Floats = np.einsum("md,md->m", errors @ products, errors)
        return sums if (sums > _CANCELLED * (np.abs(errors) @ np.sqrt(np.diag(products))) ** 2).all() else None

    @lazy
    def y_shift(self) -> float:
        def middle(values: list[float]) -> float:
            return sorted(values)[len(values) // 2]

        return middle(collect(self.blocks, lambda pair: middle(pair[0].y[::97, 0].tolist())))

    @lazy
    def _products(self) -> Floats:
        shift = self.shift[self.design.intercept :]
        y_shift = self.y_shift

        def by_fold(pair: tuple[Block, Integers]) -> list[Products]:
            block = pair[0]
            runs = [slice(None)]
            if self.groups > 1:
                order, runs = grouped(pair[1], range(-1, self.groups - 1))
                block = block.take(order)
            dense = block.terms.dense
            joined = np.empty_like(dense, shape=(len(dense), 2 + dense.shape[1]))
            joined[:, 0] = block.y[:, 0] - y_shift
            joined[:, 1] = 1.0
            np.subtract(dense, shift[: dense.shape[1]], out=joined[:, 2:])
            parts = map(
                Block(DesignMatrix(joined, block.terms.sparse), block.y, block.weights, block.offset).take, runs
            )
            return [part.terms.cross(part.weights, part.terms) for part in parts]

        return np.array([assembled(parts) for parts in self.blocks.reduce(by_fold)])


_MAX_CACHED_BYTES = 640 * 2**20
"""Encoded terms are kept up to this size; a fold that has terms of its own gets a fifth of it."""
_MAX_PRODUCTS = 30_000_000
"""Numbers in the products of all folds together."""


def within(part: FoldMask, pair: tuple[Block, Integers]) -> Block:
    """Give the weight 0 to the rows of an encoded block that are outside a part."""
    block, folds = pair
    return block if part is None else Block(block.terms, block.y, block.weights * part[folds + 1], block.offset)


@dataclass(frozen=True)
class EncodedRows:
    rows: Dataset[Rows]
    spec: Spec
    groups: int = 1
    """One more than the highest fold + 1, or 1 where no part of the rows will be asked for."""
    known_sums: Floats | None = None
    """`Training.sums`."""

    @lazy
    def _totals(self) -> Floats:
        """The number of rows that have a weight, the sum of the weights, and of their squares: (3, groups)."""

        def block_totals(rows: Rows) -> Floats:
            weights = rows.weights
            if self.groups == 1:
                return np.array([[np.count_nonzero(weights)], [weights.sum()], [weights @ weights]])
            return np.array([np.bincount(rows.folds + 1, by, self.groups) for by in (weights > 0, weights, weights**2)])

        return self.rows.reduce(block_totals)

    def _totals_of(self, part: FoldMask) -> list[float]:
        return list((self._totals if part is None else self._totals[:, part]).sum(axis=1).tolist())

    def size(self, part: FoldMask) -> tuple[int, float]:
        """How many rows, and of what weight."""
        count, weight, _ = self._totals_of(part)
        return int(count), weight

    def observations(self, part: FoldMask) -> float:
        """How many observations the rows are worth. With no scale to estimate, a precision counts trials."""
        count, weight, squares = self._totals_of(part)
        if self.spec.weighting.kind == "sampling":
            return weight**2 / squares
        return count if self.spec.weighting.kind == "precision" and self.spec.family.has_scale else weight

    def rows_of(self, part: FoldMask) -> Dataset[Rows]:
        """The rows, with the weight 0 outside a part, so that a fold needs no copy of the data."""
        if part is None:
            return self.rows
        return self.rows.map(lambda rows: replace(rows, weights=rows.weights * part[rows.folds + 1]))

    @lazy
    def design(self) -> Design:
        return draft_design(self.rows, self.spec, self.size(None)[0])

    @lazy
    def encode(self) -> Callable[[Rows], tuple[Block, Integers]]:
        """The function that turns rows into a block of raw columns, and the fold of each."""
        design = self.design
        spec = self.spec
        complete = self.spec.schema.complete

        def encoded(rows: Rows) -> tuple[Block, Integers]:
            terms = design.encode(rows.features, complete)
            block = Block(terms, spec.outcome.fitted_scale(rows.y), rows.weights, rows.features.offset)
            if block.offset is not None and spec.family.is_additive:
                # The target's scale and its sums must be those of y less the offset.
                block = Block(terms, block.net_y, block.weights, None)
            return block, rows.folds

        return encoded

    @lazy
    def blocks(self) -> Dataset[tuple[Block, Integers]]:
        blocks = self.rows.map(self.encode)
        return blocks.cached() if self.is_kept else blocks

    @property
    def is_kept(self) -> bool:
        """Whether the encoded blocks stay in memory. Plain numbers do, since they need no copy."""
        return (self.design.is_plain and self.spec.schema.complete) or self.can_keep_copy(self.spec)

    def can_keep_copy(self, spec: Spec) -> bool:
        return 8 * self.size(None)[0] * self.design.dense_width <= _MAX_CACHED_BYTES / (1 if spec.final else 5)

    def blocks_of(self, part: FoldMask) -> Dataset[Block]:
        return self.blocks.map(partial(within, part))

    @lazy
    def sums(self) -> FoldSums:
        shift = np.zeros(self.design.width)
        columns, features = self.design.values
        shift[columns] = self.design.fill[features]
        return FoldSums(self.blocks, self.design, shift, self.groups, self.known_sums)

    def wants_products(self, part: FoldMask) -> bool:
        """Whether a fit to these rows needs a Gram matrix in any case, and one for each fold can be kept."""
        options = self.spec.options
        width = self.design.width
        squared = self.spec.family.loss.quadratic and options.solver not in ("lbfgs", "sgd")
        if options.hidden_units or not (squared or options.strength == 0):
            return False
        return width <= min(MAX_KEPT_GRAM, self.size(part)[0]) and self.groups * width**2 <= _MAX_PRODUCTS
