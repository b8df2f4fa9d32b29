"""Sums over each fold's own rows. Any set of folds is then a sum of sums, so all of them together cost one pass."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from betahat_models.arrays import Floats, Integers, Mask, by_column, grouped, product
from betahat_models.dataset import Dataset, collect
from betahat_models.features.design import Design
from betahat_models.objective.terms import Block, Products, Terms, assembled
from betahat_models.tables.lazy import lazy

Part: TypeAlias = Mask | None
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

    def powers(self, part: Part) -> tuple[Floats, Floats]:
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
        """For each of some parts, or for all the rows. Columns that lie around 0 need no shift."""
        design, (low, high) = self.design, self.design.schema.ranges
        moved = not (design.schema.complete and (np.abs(design.fill) <= high - low).all())
        shift = self.shift[design.intercept : design.dense_width]

        def block_sums(pair: tuple[Block, Integers]) -> Floats:
            terms, weights = pair[0].terms, pair[0].weights[None]
            weights = weights if parts is None else weights * parts.take(pair[1] + 1, axis=1)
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

        return self.shift * moved, self.blocks.reduce(block_sums)

    def products(self, part: Part) -> Floats:
        """The weighted sums of the products of [y − `y_shift`, 1, terms − `shift`]."""
        return np.asarray((self._products if part is None else self._products[part]).sum(axis=0))

    def squared_errors(self, part: Part, coefficients: Floats) -> Floats | None:
        """The weighted sum for each of some models (m, d), or None where too many of its digits would cancel."""
        products, start = self.products(part), int(self.design.intercept)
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
