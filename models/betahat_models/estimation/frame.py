"""Training rows as solvers see them: terms and targets of unit scale, and the way back from there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from betahat_models.arrays import Floats, Mask
from betahat_models.dataset import Dataset, gather
from betahat_models.errors import DataError
from betahat_models.estimation.draft import draft_design
from betahat_models.estimation.spec import Spec
from betahat_models.features.design import VALUE, Design
from betahat_models.features.training import Rows
from betahat_models.objective.families import Family
from betahat_models.objective.objective import Objective
from betahat_models.objective.predictors import Linear, Network
from betahat_models.objective.terms import Block, Terms
from betahat_models.weighted import quantiles

_MAX_CACHED_BYTES = 128 * 2**20
"""A fold's encoded terms are kept up to this size, and the final fit's up to five times as much."""
_FAR_FROM_ZERO = 1e3
"""Centring inside a product loses this factor in precision, at most; past it, terms are written out."""


@dataclass(frozen=True)
class Frame:
    spec: Spec
    rows: Dataset[Rows]
    row_count: int
    total_weight: float
    design: Design
    centre: Floats
    scale: Floats
    units: Floats
    """The penalty is on coefficient × unit. The intercept's unit is 0."""
    y_centre: float = 0.0
    y_scale: float = 1.0
    dropped: tuple[tuple[str, str], ...] = ()
    whitener: Floats | None = None
    """An upper triangle R. Where it is given, solvers see the orthonormal terms X·R⁻¹."""

    @cached_property
    def data(self) -> Dataset[Block]:
        data = self.rows.map(self._block)
        free = self.design.is_plain and self.spec.schema.complete and not self._written_out
        budget = _MAX_CACHED_BYTES * (5 if self.spec.final else 1)
        return data.cached() if free or 8 * self.row_count * self.design.dense_width <= budget else data

    @cached_property
    def _written_out(self) -> bool:
        return self.whitener is not None or bool(np.any(np.abs(self.centre) > _FAR_FROM_ZERO * self.scale))

    def _block(self, rows: Rows) -> Block:
        terms = replace(
            self.design.encode(rows.features, self.spec.schema.complete), centre=self.centre, scale=self.scale
        )
        if self.whitener is not None:
            terms = Terms(solve_triangular(self.whitener, terms.to_array().T, trans="T").T)
        elif self._written_out:
            terms = terms.explicit()
        y = self.spec.outcome.fitted_scale(rows.y)
        return Block(terms, y if self.spec.outcome.classes else (y - self.y_centre) / self.y_scale, rows.weights)

    @property
    def penalty_weights(self) -> Floats:
        """The penalty is on parameter × this."""
        return self.units / self.scale

    def objective(self, family: Family, predictor: Linear | Network) -> Objective:
        """With no penalty."""
        l2 = np.zeros_like(predictor.spread(self.scale))
        return Objective(self.data, self.row_count, self.total_weight, family, predictor, l2)

    def keeping(self, terms: Mask) -> "Frame":
        design = self.design
        owners = [""] * design.intercept + design.owners
        gone = tuple((owners[term], design.names[term]) for term in np.flatnonzero(~terms))
        kept = {name: getattr(self, name)[terms] for name in ("centre", "scale", "units")}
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


def learn_frame(rows: Dataset[Rows], spec: Spec, penalised: bool) -> Frame:
    """Rows of weight 0 teach it nothing. Constant terms are dropped."""
    row_count, total = rows.reduce(lambda block: (np.count_nonzero(block.weights), block.weights.sum()))
    design = draft_design(rows, spec, penalised)
    means, variances = _moments(rows, design, total)
    level = np.concatenate([[False] * design.intercept, design.is_level]).astype(bool)
    uncentred = (level & design.has_sparse_levels) | (not design.intercept)
    centre = np.where(uncentred, 0.0, means)
    deviation = np.sqrt(variances)
    constant = np.where(level, (means == 0) | (means > 1 - 1e-14), deviation <= 1e-15 * np.abs(means))
    scale = np.where(uncentred, np.hypot(deviation, means), deviation)
    value = np.concatenate([[False] * design.intercept, design.parts[:, 1] == VALUE]).astype(bool) & ~level
    units = np.where(value & ~constant & spec.options.standardize, deviation, 1.0)
    keep = ~constant if design.intercept else scale > 0
    if design.intercept:
        centre[0], scale[0], units[0], keep[0] = 0.0, 1.0, 0.0, True
    if spec.final and not keep.any():
        raise DataError("no_features", "every feature is 0 throughout, and with intercept=false that leaves nothing")
    frame = Frame(spec, rows, int(row_count), float(total), replace(design, means=means), centre, scale, units)
    frame = frame if keep.all() else frame.keeping(keep)
    return frame if spec.outcome.classes else _with_target_scale(frame)


def _moments(rows: Dataset[Rows], design: Design, total: float) -> tuple[Floats, Floats]:
    """The weighted mean and variance of each term, in two passes so that nothing cancels."""
    complete = design.schema.complete
    encoded = rows.map(lambda block: (design.encode(block.features, complete), block.weights[:, None] / total))
    rough = encoded.reduce(lambda block: block[0].transposed_times(block[1]))[0]
    if design.has_sparse_levels:
        rough[design.intercept :][design.is_level] = 0.0
    rough[: design.intercept] = 0.0

    def block_sums(block: tuple[Terms, Floats]) -> tuple[Floats, Floats]:
        terms = replace(block[0], centre=rough, scale=np.ones_like(rough)).explicit()
        return terms.transposed_times(block[1])[0], terms.squares(block[1])[0]

    shift, squares = encoded.reduce(block_sums)
    means = rough + shift
    means[: design.intercept] = 1.0
    return means, np.maximum(squares - shift**2, 0)


def _with_target_scale(frame: Frame) -> Frame:
    """The absolute loss is chosen for its indifference to outliers, so its scale must ignore them too."""
    outcome, intercept = frame.spec.outcome, frame.design.intercept
    targets = frame.rows.map(lambda rows: (outcome.fitted_scale(rows.y)[:, 0], rows.weights))
    centre = targets.reduce(lambda block: block[0] @ block[1]) / frame.total_weight if intercept else 0.0
    scale = np.sqrt(targets.reduce(lambda block: (block[0] - centre) ** 2 @ block[1]) / frame.total_weight)
    if outcome.loss == "absolute":
        y, weights = gather(targets, lambda block: np.column_stack(block)[block[1] > 0]).T
        centre = float(quantiles(y, weights, 0.5)) if intercept else 0.0
        scale = float(quantiles(np.abs(y - centre), weights, 0.5)) or scale
    usable = scale > max(1e-14 * abs(centre), 1e-140)
    return replace(frame, y_centre=float(centre), y_scale=float(scale) if usable else max(abs(centre), 1.0))
