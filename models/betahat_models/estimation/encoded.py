"""Rows whose terms are worked out once, for the served model and for all of its folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.dataset import Dataset
from betahat_models.estimation.draft import draft_design
from betahat_models.estimation.spec import Spec
from betahat_models.estimation.sums import FoldSums, Part
from betahat_models.features.design import VALUE, Design
from betahat_models.features.training import Rows
from betahat_models.objective.objective import MAX_KEPT_GRAM
from betahat_models.objective.terms import Block
from betahat_models.tables.lazy import lazy

_MAX_CACHED_BYTES = 640 * 2**20
"""Encoded terms are kept up to this size; a fold that has terms of its own gets a fifth of it."""
_MAX_PRODUCTS = 30_000_000
"""Numbers in the products of all folds together."""


def within(part: Part, pair: tuple[Block, Integers]) -> Block:
    """One of `Encoded.blocks`, in which only the rows of a part have a weight."""
    block, folds = pair
    return block if part is None else Block(block.terms, block.y, block.weights * part[folds + 1])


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
        """The number of rows that have a weight, the sum of the weights, and of their squares: (3, groups)."""

        def block_totals(rows: Rows) -> Floats:
            weights = rows.weights
            if self.groups == 1:
                return np.array([[np.count_nonzero(weights)], [weights.sum()], [weights @ weights]])
            return np.array([np.bincount(rows.folds + 1, by, self.groups) for by in (weights > 0, weights, weights**2)])

        return self.rows.reduce(block_totals)

    def _totals_of(self, part: Part) -> list[float]:
        return list((self._totals if part is None else self._totals[:, part]).sum(axis=1).tolist())

    def size(self, part: Part) -> tuple[int, float]:
        """How many rows, and of what weight."""
        count, weight, _ = self._totals_of(part)
        return int(count), weight

    def observations(self, part: Part) -> float:
        """How many observations the rows are worth. As in R's `glm`, a classifier's exposure is a number of trials."""
        count, weight, squares = self._totals_of(part)
        if self.spec.weighting.kind == "sampling":
            return weight**2 / squares
        return count if self.spec.weighting.kind == "precision" and not self.spec.outcome.classes else weight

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
    def encode(self) -> Callable[[Rows], tuple[Block, Integers]]:
        """From rows to their raw terms, and the fold of each."""
        design, spec, complete = self.design, self.spec, self.spec.schema.complete

        def encoded(rows: Rows) -> tuple[Block, Integers]:
            terms = design.encode(rows.features, complete)
            return Block(terms, spec.outcome.fitted_scale(rows.y), rows.weights), rows.folds

        return encoded

    @lazy
    def blocks(self) -> Dataset[tuple[Block, Integers]]:
        blocks = self.rows.map(self.encode)
        return blocks.cached() if self.is_kept else blocks

    @property
    def is_kept(self) -> bool:
        """Plain numbers need no copy."""
        return (self.design.is_plain and self.spec.schema.complete) or self.can_keep_copy(self.spec)

    def can_keep_copy(self, spec: Spec) -> bool:
        return 8 * self.size(None)[0] * self.design.dense_width <= _MAX_CACHED_BYTES / (1 if spec.final else 5)

    def blocks_of(self, part: Part) -> Dataset[Block]:
        return self.blocks.map(partial(within, part))

    @lazy
    def sums(self) -> FoldSums:
        shift = np.zeros(self.design.width)
        shift[self.values] = self.design.fill
        return FoldSums(self.blocks, self.design, shift, self.groups, self.known_sums)

    def wants_products(self, part: Part) -> bool:
        """Whether a fit to these rows needs a Gram matrix in any case, and one for each fold can be kept."""
        options, width = self.spec.options, self.design.width
        squared = self.spec.outcome.loss in ("squared", "squared_log") and options.solver not in ("lbfgs", "sgd")
        if options.hidden_units or not (squared or options.strength == 0):
            return False
        return width <= min(MAX_KEPT_GRAM, self.size(part)[0]) and self.groups * width**2 <= _MAX_PRODUCTS
