"""Training rows as solvers see them: columns and targets of unit scale, and the way back from there."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import FEW_CELLS, Dataset, gather
from betahat_models.core.errors import DataError
from betahat_models.core.lazy import lazy
from betahat_models.families.family import Scaling, ScoredRows
from betahat_models.families.linear import Squared
from betahat_models.families.losses import Loss
from betahat_models.fitting.directions import constraints_of, with_exact_ties
from betahat_models.fitting.encoded import EncodedRows, FoldMask, weigh_part
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.scorer import Scorer
from betahat_models.rows.training import Rows
from betahat_models.solvers.constrained import binding
from betahat_models.solvers.objective import Objective, Quadratic
from betahat_models.solvers.partial_likelihood import PartialObjective, in_order_of_risk
from betahat_models.solvers.solution import Solution
from betahat_models.terms.blocks import Block, DesignMatrix, Linear, Network, Refills, SharedSlopes, Standardizer
from betahat_models.terms.design import Design

_CANCELLED = 1e-3
"""A variance below this share of the mean square is measured again, about the mean."""


def _moments(encoded: EncodedRows, part: FoldMask, refills: Refills | None) -> tuple[Floats, Floats, Floats | None]:
    """Measure each column's mean and variance in some rows, from the shared sums where those have the digits.

    With them comes the mean of `EncodedRows.products`, if those are wanted and have their digits too.
    """
    design = encoded.design
    shift = encoded.shift
    total = encoded.size(part)[1]
    products = encoded.products(part) / total if encoded.wants_products(part) else None
    start = int(design.intercept)
    if products is None:
        first, second = np.ones((2, design.width))
        shift, sums = encoded.powers(part)
        first[start:], second[start:] = sums / total
    else:
        first = products[1, 2 - start :].copy()
        second = np.diag(products)[2 - start :].copy()
    if refills is not None:  # A gap was at the shift, and so has added nothing yet.
        second[refills.values] += refills.changes**2 * first[refills.gaps]
        first[refills.values] += refills.changes * first[refills.gaps]
    means = shift + first
    variances = second - first**2
    means[:start] = variances[:start] = 1.0
    if (variances >= _CANCELLED * second).all():
        return means, variances, products
    rough = means.copy()
    rough[:start] = rough[design.dense_width :] = 0.0
    basis = Standardizer(rough, np.ones_like(rough), None, refills)

    def block_sums(block: Block) -> tuple[Floats, Floats]:
        terms = DesignMatrix(block.terms.dense, block.terms.sparse, design.intercept, basis).explicit()
        shares = block.weights[:, None] / total
        return terms.transposed_times(shares)[0], terms.squares(shares)[0]

    first, second = encoded.blocks_of(part).reduce(block_sums)
    means = rough + first
    means[:start] = 1.0
    return means, np.maximum(second - first**2, 0), None


def _scaling(encoded: EncodedRows, part: FoldMask, spec: Spec, products: Floats | None) -> Scaling:
    moments = None
    if products is not None and products[0, 1] ** 2 < (1 - _CANCELLED) * products[0, 0]:
        moments = float(encoded.y_shift + products[0, 1]), float(np.sqrt(products[0, 0] - products[0, 1] ** 2))
    weighting = spec.weighting

    def at_zero(block: Block) -> ScoredRows:
        return ScoredRows(block.y, block.with_offset(np.zeros_like(block.y)), block.weights, weighting)

    scaling = spec.family.scaling(encoded.blocks_of(part).map(at_zero), encoded.design.intercept, moments)
    if scaling.fault is not None and spec.final:
        raise DataError("invalid_value", scaling.fault)
    return scaling


_FAR_FROM_ZERO = 1e3
"""Centring inside a product loses this factor in precision, at most; past it, terms are written out."""


@dataclass(frozen=True)
class ScaledProblem:
    """One fold's view of the encoded rows, or the served model's. It makes their objective, and reads its answer."""

    spec: Spec
    encoded: EncodedRows
    part: FoldMask
    row_count: int
    total_weight: float
    design: Design
    kept: Integers
    """The indices of the design's columns among the encoded ones."""
    refills: Refills | None
    centre: Floats
    scale: Floats
    units: Floats
    """The penalty is on coefficient × unit. The intercept's unit is 0."""
    products: Floats | None
    scaling: Scaling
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
        encoded = self.encoded
        data = self.encoded.blocks.map(self.view)
        return data.cached() if encoded.can_keep_copy(self.spec) or (encoded.is_kept and not self.is_written) else data

    @property
    def shares_terms(self) -> bool:
        """Whether its passes read the encoded rows themselves, and not a copy of its own."""
        return not self.is_written or self.data.streams or not self.encoded.can_keep_copy(self.spec)

    @lazy
    def _is_small(self) -> bool:
        return self.encoded.size(None)[0] * self.encoded.design.dense_width <= FEW_CELLS

    @lazy
    def is_written(self) -> bool:
        """Whether its blocks have their scaled terms written out, and so no `basis`."""
        if self._is_small or self.whitener is not None:
            return True
        return bool((np.abs(self.centre) > _FAR_FROM_ZERO * self.scale).any())

    @lazy
    def basis(self) -> Standardizer:
        kept = None if len(self.kept) == self.encoded.design.width else self.kept
        return Standardizer(self.centre, self.scale, kept, self.refills)

    @lazy
    def view(self) -> Callable[[tuple[Block, Integers]], Block]:
        """The function that turns one of `EncodedRows.blocks` into one of `data`."""
        encoded = self.encoded
        outcome = self.spec.outcome
        part = self.part
        basis = self.basis
        small = self._is_small
        written_out = self.is_written
        whitener = self.whitener
        scaling = self.scaling
        # One class against the rest is fitted on the terms that were encoded for them all.
        column = outcome.positive if outcome.family != encoded.spec.outcome.family else None

        def scaled(pair: tuple[Block, Integers]) -> Block:
            block = weigh_part(part, pair)
            if small and block.weights.any():
                block = block.weighed()
            terms = DesignMatrix(block.terms.dense, block.terms.sparse, block.terms.intercept, basis)
            if whitener is not None:
                terms = DesignMatrix(solve_triangular(whitener, terms.to_array().T, trans="T").T)
            elif written_out:
                terms = terms.explicit()
            y = block.y if column is None else block.y[:, [column]]
            return Block(terms, scaling.targets(y), block.weights, block.offset)

        return scaled

    @property
    def penalty_weights(self) -> Floats:
        """What each parameter is multiplied by in the penalty."""
        return self.units / self.scale

    @lazy
    def squares(self) -> Objective:
        """Least squares on these terms, whose memo keeps their Gram matrix or their triangle once it is worked out."""
        squares = self.objective(Linear(1, self.design.width), Squared())
        if self.spec.scores == 1:
            return squares
        return replace(squares, data=squares.data.map(lambda block: replace(block, y=block.y[:, :1])))

    def objective(self, predictor: Linear | Network | None = None, loss: Loss | None = None) -> Objective:
        """Make the mean loss of these rows, with no penalty yet: by default the family's, of linear scores."""
        predictor = predictor or self.layer
        l2 = np.zeros_like(predictor.spread(self.scale))
        objective = Objective(self.data, self.row_count, self.total_weight, loss or self.scaling.loss, predictor, l2)
        if len(self.constraints):
            objective = replace(objective, constraints=self._of_parameters(self.constraints))
        if objective.quadratic and self.products is not None and self.whitener is None:
            objective.memo["quadratic"] = self._quadratic(self.products)
        if objective.row_loss.couples_rows:
            return in_order_of_risk(objective, self.spec.weighting.counts_cases)
        return objective

    @lazy
    def constraints(self) -> Floats:
        """What `increasing` and `decreasing` ask of the coefficients of the raw columns: (m, d)."""
        directions = self.spec.directions
        return constraints_of(self.design, directions) if directions else np.zeros((0, self.design.width))

    def _of_parameters(self, constraints: Floats) -> Floats:
        """Restate constraints for the parameters, among which each score may have an intercept of its own."""
        scaled = constraints / self.scale
        if self.whitener is not None:
            scaled = solve_triangular(self.whitener, scaled.T, trans="T").T
        return np.pad(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), ((0, 0), (self.spec.scores - 1, 0)))

    @property
    def layer(self) -> Linear:
        kind = SharedSlopes if self.spec.family.loss.shares_slopes else Linear
        return kind(self.spec.scores, self.design.width, self.design.level_runs)

    def coefficients(self, theta: Floats, objective: Objective) -> Floats:
        """Turn the parameters of one of its objectives into the coefficients of the raw columns."""
        coefficients = self.in_target_units(self.unscaled(objective.linear.matrix(theta)))
        if objective.constraints is not None:
            coefficients = with_exact_ties(coefficients, self.constraints[binding(objective.constraints, theta)])
        if isinstance(objective, PartialObjective):
            coefficients[:, 0] += objective.log_baseline(theta, self.spec.family.horizon)
        return coefficients

    def with_scores(self, estimate: Estimate, objective: Objective) -> Estimate:
        """Give a served model the scores that its solver's last pass has left in the blocks, if they are its own."""
        spec = self.spec
        if objective.data.streams or not (spec.final and spec.scores == 1 and isinstance(objective.predictor, Linear)):
            return estimate
        # The solver may have seen an offset as part of the target, and has not seen a baseline hazard.
        if spec.schema.offsets or objective.row_loss.couples_rows:
            return estimate
        theta = estimate.solution.theta
        scores = gather(objective.data, lambda block: objective.scores(block, theta))
        return replace(estimate, scores=scores * self.scaling.scale + self.scaling.centre)

    def _quadratic(self, products: Floats) -> Quadratic:
        encoded = self.encoded
        first = 2 - self.design.intercept
        basis = Standardizer(self.centre - encoded.shift[self.kept], self.scale, self.kept, self.refills)
        sums = basis.sums(products[:, first:], products[:, 1:2])
        moved = (self.scaling.centre if self.scaling.moves_targets else 0.0) - encoded.y_shift
        pull = (sums[0] - moved * sums[1]) / self.scaling.scale
        spread = (products[0, 0] - 2 * moved * products[0, 1] + moved**2) / self.scaling.scale**2
        gram = basis.sums(sums[first:].T, sums[1:2].T)
        return Quadratic(spread / 2, -pull, (gram + gram.T) / 2)

    def keeping(self, columns: Mask, named: Mask | None = None) -> "ScaledProblem":
        """Leave out the other columns. All of those are reported as dropped, or only the `named` ones."""
        design = self.design
        reported = np.flatnonzero(~columns if named is None else ~columns & named) if self.spec.final else ()
        dropped = tuple((design.owners[index - design.intercept], design.names[index]) for index in reported)
        kept = {name: getattr(self, name)[columns] for name in ("kept", "centre", "scale", "units")}
        return replace(self, design=design.keeping(columns), dropped=self.dropped + dropped, **kept)

    def unscaled(self, parameters: Floats) -> Floats:
        """Map parameters (m, d), linearly, to coefficients of the raw columns."""
        if self.whitener is not None:
            parameters = solve_triangular(self.whitener, parameters.T).T
        raw: Floats = parameters / self.scale
        if self.design.intercept:
            raw[:, 0] -= raw @ self.centre
        return raw

    def in_target_units(self, layer: Floats) -> Floats:
        layer = layer * self.scaling.scale
        if self.design.intercept:
            layer[:, 0] += self.scaling.centre
        return layer

    def estimate(self, solution: Solution, objective: Objective, reference: int | None = None) -> Estimate:
        """Make the model of an unpenalised solution, which has no parameters for a `reference` class."""
        coefficients = self.coefficients(solution.theta, objective)
        if reference is not None:
            coefficients = np.insert(coefficients, reference, 0.0, axis=0)
        scorer = Scorer(self.design, coefficients, tau=self.spec.tau)
        stated = solution.scaled(self.scaling.loss_scale)
        free = len(solution.theta) - objective.row_loss.couples_rows
        return Estimate(scorer, stated, 0.0, self.dropped, free, reference=reference)


def scale_problem(encoded: EncodedRows, part: FoldMask, spec: Spec, penalised: bool) -> ScaledProblem:
    """Centre and scale the columns by the rows of `part` alone, and drop those that are constant there."""
    draft = encoded.design
    design = encoded.design_of(part)
    refills = _refills(draft, design.fill)
    means, variances, products = _moments(encoded, part, refills)
    deviation = np.sqrt(variances)
    indices = np.arange(design.width)
    uncentred = indices >= draft.dense_width * design.intercept
    centre = np.where(uncentred, 0.0, means)
    scale = np.where(uncentred, np.hypot(deviation, means), deviation)
    constant = np.where(draft.is_indicator, (means == 0) | (means > 1 - 1e-14), deviation <= 1e-15 * np.abs(means))
    values, features = draft.values
    units = np.ones(design.width)
    if spec.options.standardize:
        deviations = np.ones(len(design.fill))
        deviations[features] = np.where(constant, 1.0, deviation)[values]
        units = draft.scales(deviations) * draft.by_column(lambda term: term.penalty_factors, 1.0)
    wanted = design.wanted((means != 0) | (deviation > 0), penalised)
    keep = wanted & (~constant if design.intercept else scale > 0)
    if part is not None and penalised and not spec.options.hidden_units:
        # Folds can guide each other only if they have the same columns. The penalty holds an idle one at 0.
        varies = np.ones(design.width, dtype=bool)
        varies[values] = np.less(*design.schema.ranges)[features]
        idle = varies & ~keep
        scale[idle] = units[idle] = np.maximum(np.abs(means[idle]), 1.0)
        keep |= idle & (~uncentred | (means == 0))
    if design.intercept:
        centre[0] = units[0] = 0.0
        scale[0] = 1.0
        keep[0] = True
    if spec.final and not keep.any():
        raise DataError("no_features", "every feature is 0 throughout, and with intercept=false that leaves nothing")
    scaling = _scaling(encoded, part, spec, products)
    design = replace(design, means=means)
    problem = ScaledProblem(
        spec, encoded, part, *encoded.size(part), design, indices, refills, centre, scale, units, products, scaling
    )
    return problem if keep.all() else problem.keeping(keep, wanted)


def _refills(draft: Design, fill: Floats) -> Refills | None:
    """Find what turns columns that were filled with the draft's medians into those filled with a fold's."""
    values, features = draft.values
    changes = (fill - draft.fill)[features]
    if not len(moved := np.flatnonzero(changes)):
        return None
    return Refills(values[moved], values[moved] + 1, changes[moved])  # A gap's indicator comes right after its value.
