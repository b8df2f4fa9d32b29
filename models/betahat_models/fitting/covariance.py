"""Standard errors and Wald tests of unpenalised fits. A covariance is held as a root L, with L·Lᵀ = covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh, solve_triangular

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.errors import Notice, counted
from betahat_models.core.statistics import Covariance, Inference
from betahat_models.families.family import ScoredRows
from betahat_models.families.losses import Curvature
from betahat_models.fitting.scaled import ScaledProblem
from betahat_models.fitting.spec import Estimate
from betahat_models.model.scorer import Scorer
from betahat_models.rows.training import Rows
from betahat_models.solvers.descent import safe_cholesky
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.partial_likelihood import PartialObjective
from betahat_models.terms.blocks import Block, Linear

_ENOUGH_GROUPS = 30
_MOST_GROUP_CELLS = 20_000_000
_MOST_LOOSE_GROUPS = 100_000
_BLIND = 1e-6
"""A robust variance under this share of the model's is 0 but for rounding."""
_LEAST_DF = 1.0
"""Of a coefficient that one row or one group all but settles. Its interval then reaches 12.7 standard errors."""


class UndefinedError(Exception):
    """There are no standard errors, for this reason."""


def with_standard_errors(estimate: Estimate, problem: ScaledProblem, objective: Objective) -> Estimate:
    """Add standard errors from the objective's curvature, or from a sandwich where the model's own would not hold."""
    if not problem.spec.final and not problem.scaling.loss.quadratic:  # A fold needs them only for t intervals.
        return estimate
    try:
        return _with_wald_tests(estimate, problem, replace(objective, row_loss=objective.row_loss.expected()))
    except UndefinedError as reason:
        return estimate.with_notice(Notice("no_standard_errors", f"there are no standard errors: {reason}"))


def _with_wald_tests(estimate: Estimate, problem: ScaledProblem, objective: Objective) -> Estimate:
    spec, scaling = problem.spec, problem.scaling
    theta = estimate.solution.theta
    scale, df = _scale(problem, estimate, objective)
    if (bread := inverse_root(objective.hessian(theta), problem.total_weight)) is None:
        raise UndefinedError("the information is singular")
    kind, fault = _covariance_kind(problem, estimate)
    model_scale = scale * np.sqrt(problem.total_weight / problem.observations)
    notices = []
    if fault is not None:
        remedy = "wrong; covariance=auto gives robust ones" if kind == "model" else "robust ones (hc0)"
        notices.append(Notice("overdispersed", f"{fault}, so the standard errors are {remedy}"))
    root, term_df = bread * model_scale, None
    if kind != "model":
        unit = scale if scaling.loss.has_corner else 1.0
        if isinstance(objective, PartialObjective):
            meat, term_df = _meat_of_risk_sets(problem, objective, theta, kind, notices)
        else:
            meat, term_df = _meat(problem, objective, theta, bread, kind, fault is not None, notices)
        sizes, directions = eigh(bread.T @ meat @ bread)
        # The model's own variance stands in for a term that one group or one row has to itself, which leaves that no
        # residual, whatever its error. It is also the least for separated rows, which have next to none.
        variance = (model_scale / unit) ** 2
        is_blind = (sizes < _BLIND * variance) & (term_df is not None)
        is_floored = is_blind | (estimate.firth and spec.options.covariance == "auto")
        root = bread @ (directions * np.sqrt(np.maximum(sizes, variance * is_floored))) * unit
    if not np.isfinite(root).all():
        raise UndefinedError("the residuals are too large for a number")

    roots = [problem.unscaled(part.T).T * scaling.scale for part in objective.linear.matrix(root)]
    std_errors = np.hypot.reduce(roots, axis=2, initial=0.0)  # Their squares may be past a float's range.
    whole = np.array(roots)
    robust_df = None if term_df is None else float(np.median(term_df))
    if estimate.reference is not None:
        whole = np.insert(whole, estimate.reference, 0.0, axis=0)
        std_errors = np.insert(std_errors, estimate.reference, np.nan, axis=0)
        term_df = None if term_df is None else np.insert(term_df, estimate.reference, np.nan, axis=0)
    name = "kernel" if scaling.loss.has_corner and kind == "model" else kind
    coefficients, level = estimate.scorer.coefficients, spec.options.coverage
    inference = Inference.wald(coefficients, std_errors, whole, df if term_df is None else term_df, name, level)
    residual_sd = scale * scaling.scale if scaling.loss.quadratic else None
    of_parameters = np.vstack([*(part[:1] for part in roots[:-1]), roots[-1]])  # Any cuts' intercepts, then the slopes.
    covariance = None if spec.family.score_per_class else Covariance(of_parameters, df, residual_sd, robust_df)
    return replace(estimate, inference=inference, spread=covariance).with_notice(*notices)


def _covariance_kind(problem: ScaledProblem, estimate: Estimate) -> tuple[str, str | None]:
    """Choose the kind of standard errors, and give any fault that the family finds with the model's own."""
    spec = problem.spec
    if spec.covariance != "model":
        return spec.covariance, None
    if spec.family.likelihood != spec.family.loss:
        return "hc0", None  # The curvature of a loss that is no likelihood is no variance.
    fault = spec.family.dispersion_fault(_scored_rows(problem, estimate.scorer), len(estimate.solution.theta))
    return "hc0" if fault is not None and spec.options.covariance == "auto" else "model", fault


def _scale(problem: ScaledProblem, estimate: Estimate, objective: Objective) -> tuple[float, float | None]:
    """Find σ in the solver's units, for one case or a row of the mean weight, and any degrees of freedom of it."""
    spec, scaling = problem.spec, problem.scaling
    if not spec.family.has_scale:
        return scaling.loss_scale**-0.5, None
    count = problem.total_weight if spec.weighting.counts_cases else problem.row_count
    if (df := count - problem.design.width) <= 0:
        raise UndefinedError("there are no more rows than coefficients")
    if scaling.loss.has_corner:
        return _corner_scale(problem, objective, estimate.solution.theta), df
    family = spec.family
    rows = _scored_rows(problem, estimate.scorer)
    if estimate.deviance is not None:
        pearson = estimate.deviance
    else:
        pearson = rows.reduce(lambda block: block.weights @ family.pearson(block.y, block.scores)[:, 0] ** 2)
    return float(np.sqrt(pearson / df * (count / problem.total_weight) / scaling.loss_scale)), df


def _corner_scale(problem: ScaledProblem, objective: Objective, theta: Floats) -> float:
    def block_rows(block: Block) -> Floats:
        columns = np.column_stack([block.y, objective.scores(block, theta), block.weights])
        return np.asarray(columns[block.weights > 0])

    y, scores, weights = np.hsplit(gather(objective.data, block_rows), 3)
    rows = ScoredRows(y, scores, weights[:, 0], problem.spec.weighting)
    if (scale := problem.spec.family.error_scale(rows, problem.observations)) is None:
        raise UndefinedError("most residuals are exactly 0")
    return scale


def _scored_rows(problem: ScaledProblem, scorer: Scorer) -> Dataset[ScoredRows]:
    spec = problem.spec
    return problem.rows.map(lambda rows: spec.scored(rows, scorer.scores(rows.features)))


def inverse_root(hessian: Floats, total_weight: float) -> Floats | None:
    """Find the root of the inverse information, from the Hessian of the mean loss; None where that is singular."""
    root = safe_cholesky(hessian * total_weight, 1e-14) if len(hessian) else None
    return None if root is None else np.asarray(solve_triangular(root, np.eye(len(root))))


def _meat(
    problem: ScaledProblem,
    objective: Objective,
    theta: Floats,
    bread: Floats,
    kind: str,
    cautious: bool,
    notices: list[Notice],
) -> tuple[Floats, Floats | None]:
    """Find the middle of a sandwich of that `kind`. `bread` is the root of the inverse information.

    A loss with a corner goes by the signs of its residuals. Where a few heavy rows or groups may carry much of a
    variance, each coefficient also gets degrees of freedom (k, d); a `cautious` one has them whatever the weights.
    """
    weighting = problem.spec.weighting
    shape = objective.linear
    roots = shape.matrix(bread)
    as_repeated = weighting.counts_cases
    has_corner = problem.scaling.loss.has_corner

    def residuals_of(block: Block) -> Floats:
        z = objective.scores(block, theta)
        residuals = objective.row_loss.evaluate(z, block.y)[1]
        if kind == "hc3":
            leverage = np.where(block.weights > 0, 1.0 if as_repeated else block.weights, 0.0)
            return _left_out(residuals, objective.row_loss.curvature(z, block.y).scaled(leverage), block, roots)
        return np.sign(residuals) if has_corner else residuals

    def middle(block: Block) -> Curvature:
        residuals = residuals_of(block)
        weights = block.weights if as_repeated else block.weights**2
        return Curvature(np.zeros_like(residuals), ((residuals * weights[:, None], residuals),))

    if kind == "cluster":
        meat, df = _clustered(problem, shape, residuals_of, _influences(problem, objective, theta, roots), notices)
        return meat, df.reshape(shape.scores, -1)
    meat = objective.outer_sum(middle)
    if weighting.kind == "sampling" and kind == "hc0":
        meat *= problem.row_count / (problem.row_count - 1)
    if weighting.kind != "sampling" and not cautious:
        return meat, None
    influences_of = _influences(problem, objective, theta, roots)
    powers = objective.data.reduce(lambda block: _powers(influences_of(block), weighting.repeats(block.weights)))
    return meat, _degrees_of_freedom(powers).reshape(shape.scores, -1)


def _meat_of_risk_sets(
    problem: ScaledProblem, objective: PartialObjective, theta: Floats, kind: str, notices: list[Notice]
) -> tuple[Floats, Floats | None]:
    """Find the middle of Lin and Wei's sandwich, from the rows' score residuals."""
    residuals = objective.score_residuals(theta)
    weights = objective.sets.weights[:, None]
    if kind != "cluster":
        is_sampling = problem.spec.weighting.kind == "sampling"
        meat = residuals.T @ (residuals * (weights if problem.spec.weighting.counts_cases else weights**2))
        return meat * (len(weights) / (len(weights) - 1) if is_sampling else 1), None
    groups = gather(problem.rows, lambda rows: np.asarray(rows.groups))[objective.sets.order]
    ((_, sums),) = _GroupSums([(groups, residuals * weights)], len(groups)).settled().runs
    count = _counted_groups(len(sums), notices)
    return sums.T @ sums * count / (count - 1), np.full((1, len(theta)), count - 1.0)


def _left_out(residuals: Floats, curvature: Curvature, block: Block, roots: Floats) -> Floats:
    """Divide residuals by 1 − h, for HC3. For several scores that is I − C·G, with G the covariance of the scores."""
    score_roots = np.stack([block.terms.times(root.T) for root in roots], axis=1)
    rest = np.eye(len(roots)) - curvature.matrices() @ (score_roots @ score_roots.transpose(0, 2, 1))
    if np.abs(np.linalg.det(rest)).min() < 1e-9:
        raise UndefinedError("one row settles a coefficient; use covariance=hc0")
    return np.asarray(np.linalg.solve(rest, residuals[:, :, None])[:, :, 0])


def _influences(
    problem: ScaledProblem, objective: Objective, theta: Floats, roots: Floats
) -> Callable[[Block], Floats]:
    """Make a function for how far each row's typical error moves each coefficient (n, k·d), up to a factor."""
    directions = [problem.unscaled(root @ root.T).T for root in roots]
    directions = [rows / np.abs(rows).max(axis=1, keepdims=True) for rows in directions]
    total = problem.total_weight

    def influences(block: Block) -> Floats:
        variances = objective.row_loss.curvature(objective.scores(block, theta), block.y).diagonal_entries()
        errors = np.sqrt(np.abs(variances)) * (block.weights[:, None] / total)
        return np.hstack([block.terms.times(rows) * errors[:, [k]] for k, rows in enumerate(directions)])

    return influences


def _powers(influences: Floats, draws: Floats) -> Floats:
    """Sum the rows' shares of each variance, and their squares. A row is split among its `draws`."""
    shares = influences**2 / np.maximum(draws, 1e-300)[:, None]
    return np.array([shares.sum(axis=0), (1 / np.maximum(draws, 1)) @ np.square(shares)])


def _degrees_of_freedom(powers: Floats) -> Floats:
    """Satterthwaite's: one less than the effective number of the rows, or groups, that carry each variance."""
    return np.asarray(np.maximum(powers[0] ** 2 / np.maximum(powers[1], 1e-300) - 1, _LEAST_DF))


@dataclass(frozen=True)
class _GroupSums:
    """Sums within groups. Past `most` groups, they are pooled at random, which keeps them independent."""

    runs: list[tuple[Integers, Floats]]
    most: int
    is_pooled: bool = False

    def __add__(self, other: "_GroupSums") -> "_GroupSums":
        both = _GroupSums(self.runs + other.runs, self.most, self.is_pooled or other.is_pooled)
        loose = sum(len(keys) for keys, _ in both.runs[1:])
        return both.settled() if loose > min(self.most, _MOST_LOOSE_GROUPS) else both

    def settled(self) -> "_GroupSums":
        """Join the runs into one, which has each group once."""
        keys, values = map(np.concatenate, zip(*self.runs, strict=True))
        is_pooled = self.is_pooled or len(np.unique(keys)) > self.most
        groups, members = np.unique(keys % self.most if is_pooled else keys, return_inverse=True)
        sums = np.column_stack([np.bincount(members, column) for column in values.T])
        return _GroupSums([(groups, sums)], self.most, is_pooled)


def _clustered(
    problem: ScaledProblem,
    shape: Linear,
    residuals_of: Callable[[Block], Floats],
    influences_of: Callable[[Block], Floats],
    notices: list[Notice],
) -> tuple[Floats, Floats]:
    """Find the meat of the gradients summed within groups, × G/(G − 1), and the degrees of freedom."""
    view = problem.view
    encode = problem.encoded.encode
    weighting = problem.spec.weighting

    def block_sums(rows: Rows) -> _GroupSums:
        assert rows.groups is not None
        block = view(encode(rows))
        terms = block.terms.to_array()
        residuals = residuals_of(block) * block.weights[:, None]
        influences = influences_of(block)
        variances = influences**2 / weighting.repeats(block.weights)[:, None]
        columns = np.hstack([*(terms * column[:, None] for column in residuals.T), influences, variances])
        most = max(_MOST_GROUP_CELLS // columns.shape[1], 2 * columns.shape[1])
        return _GroupSums([(rows.groups, columns)], most).settled()

    ((groups, sums),) = problem.rows.reduce(block_sums).settled().runs
    count = _counted_groups(len(groups), notices)
    gradients, influences, variances = np.hsplit(sums, 3)
    gradients = shape.gathered(gradients.T.reshape(shape.scores, shape.width, count))
    # As if half of each row's error were its group's, under which the large groups carry most of the variance.
    sizes = np.sqrt(influences**2 + variances)
    return gradients @ gradients.T * count / (count - 1), _degrees_of_freedom(_powers(sizes, np.ones(count)))


def _counted_groups(count: int, notices: list[Notice]) -> int:
    """Refuse one group, and warn of few."""
    if count < 2:
        raise UndefinedError("they are clustered by groups, and all the rows are of one group")
    if count < _ENOUGH_GROUPS:
        message = (
            f"the standard errors are clustered on only {counted(count, 'group')}, so they are rough and the "
            "intervals wide; if the rows of a group are independent, use covariance=model"
        )
        notices.append(Notice("few_groups", message))
    return count
