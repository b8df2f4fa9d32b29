"""Rows that are encoded once for the served model and all its folds, with each fold's design and sums."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, by_column, grouped, product
from betahat_models.core.dataset import Dataset, collect, gather, uniform
from betahat_models.core.lazy import lazy
from betahat_models.core.quantiles import sampled_medians
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows, medians
from betahat_models.solvers.objective import MAX_KEPT_GRAM
from betahat_models.terms.blocks import Block, DesignMatrix, Products, assembled, with_values
from betahat_models.terms.design import Design
from betahat_models.terms.registry import learn_terms
from betahat_models.terms.term import TrainingRows

FoldMask: TypeAlias = Mask | None
"""Some rows, looked up by their fold + 1. None is all of them."""

_MAX_SUMMED_GROUPS = 24
_CANCELLED = 1e-6
"""A sum of squared errors below this share of its terms has lost too many digits."""
_MAX_CACHED_BYTES = 640 * 2**20
"""Encoded terms are kept up to this size; a fold that has terms of its own gets a fifth of it."""
_MAX_PRODUCTS = 30_000_000
"""Numbers in the products of all folds together."""


def _sum_of(part: FoldMask, by_group: Floats) -> Floats:
    return np.asarray((by_group if part is None else by_group[:, part]).sum(axis=1))


def weigh_part(part: FoldMask, pair: tuple[Block, Integers]) -> Block:
    """Give the weight 0 to the rows of an encoded block that are outside a part."""
    block, folds = pair
    return block if part is None else Block(block.terms, block.y, block.weights * part.take(folds + 1), block.offset)


@dataclass(frozen=True)
class EncodedRows:
    """Training rows as raw columns. A fold is a `FoldMask` of them, and its sums come from passes that all share."""

    rows: Dataset[Rows]
    spec: Spec
    groups: int = 1
    """One more than the highest fold + 1, or 1 where no part of the rows will be asked for."""

    @lazy
    def _totals(self) -> Floats:
        """The number of rows that have a weight, the sum of the weights, and of their squares: (3, groups)."""

        def block_totals(rows: Rows) -> Floats:
            weights = rows.weights
            if self.groups == 1:
                return np.array([[np.count_nonzero(weights)], [weights.sum()], [weights @ weights]])
            return np.array([np.bincount(rows.folds + 1, by, self.groups) for by in (weights > 0, weights, weights**2)])

        return self.rows.reduce(block_totals)

    def size(self, part: FoldMask) -> tuple[int, float]:
        """Count the rows of a part, and sum their weights."""
        count, weight, _ = _sum_of(part, self._totals).tolist()
        return int(count), weight

    def observations(self, part: FoldMask) -> float:
        """Say how many observations the rows are worth. With no scale to estimate, a precision counts trials."""
        count, weight, squares = _sum_of(part, self._totals).tolist()
        if self.spec.weighting.kind == "sampling":
            return float(weight**2 / squares)
        return float(count if self.spec.weighting.kind == "precision" and self.spec.family.has_scale else weight)

    def rows_of(self, part: FoldMask) -> Dataset[Rows]:
        """Give the rows the weight 0 outside a part, so that a fold needs no copy of the data."""
        if part is None:
            return self.rows
        return self.rows.map(lambda rows: replace(rows, weights=rows.weights * part.take(rows.folds + 1)))

    @lazy
    def design(self) -> Design:
        """A design with every column that a fit to these rows could want. Its `means` are yet to be measured.

        A fit never fills a feature that has no gaps, so for those a rough median does until `with_medians`.
        """
        fill = _rough_medians(self.rows, self.size(None)[0])
        if len(with_gaps := np.flatnonzero(self.spec.schema.gaps)):
            fill[with_gaps] = np.nan_to_num(medians(self.rows, with_gaps))
        return _learn_design(self.rows, self.spec, fill)

    def design_of(self, part: FoldMask) -> Design:
        """Learn the design again from a fold's rows. It has no requested terms, so its columns stay the same."""
        if part is None:
            return self.design
        rows = self.rows_of(part)
        fill = self.design.fill.copy()
        if len(with_gaps := np.flatnonzero(self.spec.schema.gaps)):
            learnt = medians(rows, with_gaps)
            fill[with_gaps] = np.where(np.isnan(learnt), fill[with_gaps], learnt)
        return _learn_design(rows, self.spec, fill) if self.design.shares else replace(self.design, fill=fill)

    @lazy
    def encode(self) -> Callable[[Rows], tuple[Block, Integers]]:
        """The function that turns rows into a block of raw columns, and the fold of each."""
        design = self.design
        spec = self.spec

        def encoded(rows: Rows) -> tuple[Block, Integers]:
            terms = design.encode(rows.features, spec.schema.complete)
            if not terms.dense.flags.aligned:  # As in a mapped .npz file. BLAS would be given a copy for each product.
                terms = replace(terms, dense=terms.dense.copy("K"))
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

    @lazy
    def is_kept(self) -> bool:
        """Whether the encoded blocks stay in memory. Plain, aligned numbers do, since they need no copy."""
        is_plain = self.design.is_plain and self.spec.schema.complete
        if self.can_keep_copy(self.spec) or (is_plain and self.rows.streams):
            return True
        return is_plain and self.rows.reduce(lambda rows: rows.features.numbers.flags.aligned, min)

    def can_keep_copy(self, spec: Spec) -> bool:
        return 8 * self.size(None)[0] * self.design.dense_width <= _MAX_CACHED_BYTES / (1 if spec.final else 5)

    def blocks_of(self, part: FoldMask) -> Dataset[Block]:
        return self.blocks.map(partial(weigh_part, part))

    @lazy
    def shift(self) -> Floats:
        """Sums are taken about the rough medians, which are near enough to the means for little to cancel."""
        shift = np.zeros(self.design.width)
        columns, features = self.design.values
        shift[columns] = self.design.fill[features]
        return shift

    def powers(self, part: FoldMask) -> tuple[Floats, Floats]:
        """Give a point, and the weighted sums (2, terms but the intercept) of each term less it, and of its square."""
        if part is not None and self.groups > _MAX_SUMMED_GROUPS:
            about, sums = self._powers_under(part[None])
            return about, sums[:, 0]
        about, sums = self._powers
        return about, _sum_of(part, sums)

    @lazy
    def _powers(self) -> tuple[Floats, Floats]:
        return self._powers_under(np.eye(self.groups, dtype=bool) if 1 < self.groups <= _MAX_SUMMED_GROUPS else None)

    def _powers_under(self, parts: Mask | None) -> tuple[Floats, Floats]:
        """Take `powers` for each of some parts, or for all the rows. Columns that lie around 0 need no shift."""
        design = self.design
        low, high = design.schema.ranges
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
        """Sum the weighted products of [y − `y_shift`, 1, terms − `shift`]."""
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
        groups = self.groups

        def by_fold(pair: tuple[Block, Integers]) -> list[Products]:
            block = pair[0]
            runs = [slice(None)]
            if groups > 1:
                order, runs = grouped(pair[1], range(-1, groups - 1))
                block = block.take(order)
            dense = block.terms.dense
            joined = np.empty_like(dense, shape=(len(dense), 2 + dense.shape[1]))
            joined[:, 0] = block.y[:, 0] - y_shift
            joined[:, 1] = 1.0
            np.subtract(dense, shift[: dense.shape[1]], out=joined[:, 2:])
            block = replace(block, terms=DesignMatrix(joined, block.terms.sparse))
            return [part.terms.cross(part.weights, part.terms) for part in map(block.take, runs)]

        return np.array([assembled(parts) for parts in self.blocks.reduce(by_fold)])

    def wants_products(self, part: FoldMask) -> bool:
        """Whether a fit to these rows needs a Gram matrix in any case, and one for each fold can be kept."""
        options = self.spec.options
        width = self.design.width
        squared = self.spec.family.loss.quadratic and options.solver not in ("lbfgs", "sgd")
        if options.hidden_units or not (squared or options.strength == 0):
            return False
        return width <= min(MAX_KEPT_GRAM, self.size(part)[0]) and self.groups * width**2 <= _MAX_PRODUCTS


_LONGEST_STEP = 1_000
_MOST_EXACT_CELLS = 2_000_000
_DRAWN_ROWS = 10_000


def with_medians(design: Design, rows: Dataset[Rows], row_count: int) -> Design:
    """Replace the rough medians of the features that had no gaps. They fill only later gaps, so a sample may serve."""
    fill = design.fill.copy()
    complete = np.flatnonzero(~design.schema.gaps)
    if row_count > 2 * _DRAWN_ROWS and row_count * len(complete) > _MOST_EXACT_CELLS:
        values = rows.map(lambda block: (block.features.numbers, block.weights))
        fill[complete] = sampled_medians(values, complete, _DRAWN_ROWS)
    else:
        fill[complete] = medians(rows, complete, complete=True)
    return replace(design, fill=fill, schema=design.schema.with_floors(fill, row_count))


def _learn_design(rows: Dataset[Rows], spec: Spec, fill: Floats) -> Design:
    shares = _level_shares(rows, spec)
    terms = learn_terms(
        spec.requests, TrainingRows(spec.schema, spec.options, rows, fill, shares, spec.outcome, spec.weighting)
    )
    width = sum(term.width for term in terms)
    intercept = spec.options.intercept
    return Design(spec.schema, intercept, terms, np.ones(width, dtype=bool), fill, shares, np.zeros(intercept + width))


def _rough_medians(rows: Dataset[Rows], row_count: int) -> Floats:
    step = max(min(row_count // 9, 100), row_count // 1_000, 1)

    def block_sample(block: Rows) -> Floats:
        # Where a step is longer than a block, a row of each would be more than is wanted.
        is_passed = step > _LONGEST_STEP and uniform(block.row_numbers[:1], 0)[0] * step > len(block.y)
        return block.features.numbers[: 0 if is_passed else None : step].copy()

    sample = np.sort(gather(rows, block_sample), axis=0)
    return np.array(sample[len(sample) // 2])


def _level_shares(rows: Dataset[Rows], spec: Spec) -> tuple[Floats, ...]:
    counts = [len(feature.level_names) for feature in spec.schema.texts]

    def block_totals(block: Rows) -> list[Floats]:
        pairs = zip(block.features.codes.T, counts, strict=True)
        return [np.bincount(codes + 1, block.weights, minlength=count + 1) for codes, count in pairs]

    # The word that was drawn from a free text may be unseen, and so have the code −1.
    return tuple(totals[1:] / totals.sum() for totals in rows.reduce(block_totals)) if counts else ()
