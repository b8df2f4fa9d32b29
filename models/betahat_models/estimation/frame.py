"""Training rows as solvers see them: terms and targets of unit scale, and the way back from there."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from betahat_models.arrays import Floats, Integers, Mask
from betahat_models.dataset import FEW_CELLS, Dataset
from betahat_models.errors import DataError
from betahat_models.estimation.draft import level_shares, wanted_terms
from betahat_models.estimation.encoded import Encoded, within
from betahat_models.estimation.medians import medians
from betahat_models.estimation.moments import target_scale, term_moments
from betahat_models.estimation.spec import Spec
from betahat_models.estimation.sums import Part
from betahat_models.features.design import Design
from betahat_models.features.training import Rows
from betahat_models.objective.basis import Basis, Refills
from betahat_models.objective.families import Family
from betahat_models.objective.objective import Objective, Quadratic
from betahat_models.objective.predictors import Linear, Network
from betahat_models.objective.terms import Block, Terms
from betahat_models.tables.lazy import lazy

_FAR_FROM_ZERO = 1e3
"""Centring inside a product loses this factor in precision, at most; past it, terms are written out."""


@dataclass(frozen=True)
class Frame:
    spec: Spec
    encoded: Encoded
    part: Part
    row_count: int
    total_weight: float
    design: Design
    kept: Integers
    """The places of the design's terms among the encoded ones."""
    refills: Refills | None
    centre: Floats
    scale: Floats
    units: Floats
    """The penalty is on coefficient × unit. The intercept's unit is 0."""
    products: Floats | None
    y_centre: float = 0.0
    y_scale: float = 1.0
    dropped: tuple[tuple[str, str], ...] = ()
    whitener: Floats | None = None
    """An upper triangle R. Where it is given, solvers see the orthonormal terms X·R⁻¹."""

    @property
    def rows(self) -> Dataset[Rows]:
        return self.encoded.rows_of(self.part)

    @property
    def observations(self) -> float:
        return self.encoded.observations(self.part)

    @lazy
    def data(self) -> Dataset[Block]:
        encoded, data = self.encoded, self.encoded.blocks.map(self.view)
        return data.cached() if encoded.can_keep_copy(self.spec) or (encoded.is_kept and not self._is_written) else data

    @property
    def shares_terms(self) -> bool:
        """Whether its passes read the encoded rows themselves, and not a copy of its own."""
        return not self._is_written or self.data.streams or not self.encoded.can_keep_copy(self.spec)

    @lazy
    def _is_small(self) -> bool:
        return self.encoded.size(None)[0] * self.encoded.design.dense_width <= FEW_CELLS

    @lazy
    def _is_written(self) -> bool:
        if self._is_small or self.whitener is not None:
            return True
        return bool((np.abs(self.centre) > _FAR_FROM_ZERO * self.scale).any())

    @lazy
    def view(self) -> Callable[[tuple[Block, Integers]], Block]:
        """From one of `Encoded.blocks` to one of `data`."""
        encoded, outcome, part = self.encoded, self.spec.outcome, self.part
        basis = Basis(
            self.centre, self.scale, None if len(self.kept) == encoded.design.width else self.kept, self.refills
        )
        small, written_out = self._is_small, self._is_written
        whitener, y_centre, y_scale = self.whitener, self.y_centre, self.y_scale
        # One class against the rest is fitted on the terms that were encoded for them all.
        column = outcome.positive if outcome.family != encoded.spec.outcome.family else None

        def scaled(pair: tuple[Block, Integers]) -> Block:
            block = within(part, pair)
            if small and block.weights.any():
                block = block.weighed()
            terms = Terms(block.terms.dense, block.terms.sparse, block.terms.intercept, basis)
            if whitener is not None:
                terms = Terms(solve_triangular(whitener, terms.to_array().T, trans="T").T)
            elif written_out:
                terms = terms.explicit()
            y = block.y if column is None else block.y[:, [column]]
            return Block(terms, y if outcome.classes else (y - y_centre) / y_scale, block.weights)

        return scaled

    @property
    def penalty_weights(self) -> Floats:
        """The penalty is on parameter × this."""
        return self.units / self.scale

    def objective(self, family: Family, predictor: Linear | Network) -> Objective:
        """With no penalty."""
        l2 = np.zeros_like(predictor.spread(self.scale))
        objective = Objective(self.data, self.row_count, self.total_weight, family, predictor, l2)
        if objective.quadratic and self.products is not None and self.whitener is None:
            objective.memo["quadratic"] = self._quadratic(self.products)
        return objective

    def _quadratic(self, products: Floats) -> Quadratic:
        encoded, first = self.encoded, 2 - self.design.intercept
        basis = Basis(self.centre - encoded.sums.shift[self.kept], self.scale, self.kept, self.refills)
        sums = basis.sums(products[:, first:], products[:, 1:2])
        moved = self.y_centre - encoded.sums.y_shift
        pull = (sums[0] - moved * sums[1]) / self.y_scale
        spread = (products[0, 0] - 2 * moved * products[0, 1] + moved**2) / self.y_scale**2
        gram = basis.sums(sums[first:].T, sums[1:2].T)
        return Quadratic(spread / 2, -pull, (gram + gram.T) / 2)

    def keeping(self, terms: Mask, named: Mask | None = None) -> "Frame":
        """The other terms count as dropped: all of them, or those that are `named`."""
        design = self.design
        places = np.flatnonzero(~terms if named is None else ~terms & named) if self.spec.final else ()
        gone = tuple((design.owners[term - design.intercept], design.names[term]) for term in places)
        kept = {name: getattr(self, name)[terms] for name in ("kept", "centre", "scale", "units")}
        return replace(self, design=design.keeping(terms), dropped=self.dropped + gone, **kept)

    def unscaled(self, parameters: Floats) -> Floats:
        """The linear map from parameters (m, d) to coefficients of the raw terms."""
        if self.whitener is not None:
            parameters = solve_triangular(self.whitener, parameters.T).T
        raw: Floats = parameters / self.scale
        if self.design.intercept:
            raw[:, 0] -= raw @ self.centre
        return raw

    def coefficients(self, parameters: Floats) -> Floats:
        """The same, and in the target's own units too."""
        return self.in_target_units(self.unscaled(parameters))

    def in_target_units(self, layer: Floats) -> Floats:
        layer = layer * self.y_scale
        if self.design.intercept:
            layer[:, 0] += self.y_centre
        return layer


def learn_frame(encoded: Encoded, part: Part, spec: Spec, penalised: bool) -> Frame:
    """Only the rows of `part` teach it anything. Constant terms are dropped."""
    (row_count, total), design, refills = encoded.size(part), encoded.design, None
    if part is not None:
        design, refills = _relearnt(encoded, part, row_count)
    moments = term_moments(encoded, part, refills)
    means, deviation, places = moments.means, np.sqrt(moments.variances), np.arange(design.width)
    level = places >= design.width - np.count_nonzero(design.is_level)
    uncentred = places >= design.dense_width * design.intercept
    centre, scale = np.where(uncentred, 0.0, means), np.where(uncentred, np.hypot(deviation, means), deviation)
    constant = np.where(level, (means == 0) | (means > 1 - 1e-14), deviation <= 1e-15 * np.abs(means))
    units = np.ones(design.width)
    if spec.options.standardize:
        units[encoded.values] = np.where(constant, 1.0, deviation)[encoded.values]
    wanted = wanted_terms(design, penalised)
    keep = wanted & (~constant if design.intercept else scale > 0)
    if part is not None and penalised and not spec.options.hidden_units:
        # Folds can guide each other only if they have the same terms. The penalty holds an idle one at 0.
        varies = np.ones(design.width, dtype=bool)
        varies[encoded.values] = np.less(*design.schema.ranges)
        idle = varies & ~keep
        scale[idle] = units[idle] = np.maximum(np.abs(means[idle]), 1.0)
        keep |= idle & (~uncentred | (means == 0))
    if design.intercept:
        centre[0], scale[0], units[0], keep[0] = 0.0, 1.0, 0.0, True
    if spec.final and not keep.any():
        raise DataError("no_features", "every feature is 0 throughout, and with intercept=false that leaves nothing")
    target = (0.0, 1.0) if spec.outcome.classes else target_scale(encoded, part, moments.products)
    frame = Frame(
        spec,
        encoded,
        part,
        row_count,
        total,
        replace(design, means=means),
        places,
        refills,
        centre,
        scale,
        units,
        moments.products,
        *target,
    )
    return frame if keep.all() else frame.keeping(keep, wanted)


def _relearnt(encoded: Encoded, part: Part, row_count: int) -> tuple[Design, Refills | None]:
    """The design with a fold's own medians and level shares."""
    design, rows = encoded.design, encoded.rows_of(part)
    gaps, fill, refills = np.flatnonzero(design.schema.gaps), design.fill.copy(), None
    if len(gaps):
        own = medians(rows, gaps, row_count)
        fill[gaps] = np.where(np.isnan(own), fill[gaps], own)
    if len(moved := np.flatnonzero(fill != design.fill)):  # A gap's indicator comes right after its value.
        refills = Refills(encoded.values[moved], encoded.values[moved] + 1, (fill - design.fill)[moved])
    return replace(design, fill=fill, shares=level_shares(rows, encoded.spec)), refills
