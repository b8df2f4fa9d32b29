"""The covariance of unpenalised parameters, as a root L with L·Lᵀ = covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, solve_triangular

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import Notice, counted
from betahat_models.families.losses import Curvature
from betahat_models.fitting.scaled import ScaledProblem
from betahat_models.rows.training import Rows
from betahat_models.solvers.descent import safe_cholesky
from betahat_models.solvers.objective import Objective
from betahat_models.terms.blocks import Block

_ENOUGH_GROUPS = 30
_MOST_GROUP_CELLS = 20_000_000
_MOST_LOOSE_GROUPS = 100_000
_LEAST_DF = 0.25
"""Of a coefficient that one row or one group settles. Its interval is then 40,000 standard errors wide."""


class UndefinedError(Exception):
    """There are no standard errors, for this reason."""

    @property
    def notice(self) -> Notice:
        return Notice("no_standard_errors", f"there are no standard errors: {self}")


class Sandwich(NamedTuple):
    root: Floats
    df: Floats | None = None
    """Of each coefficient's t test (k, d), where a few heavy rows or groups may carry much of its variance."""
    notices: tuple[Notice, ...] = ()

    @property
    def typical_df(self) -> float | None:
        return None if self.df is None else float(np.median(self.df))


def inverse_root(hessian: Floats, total_weight: float) -> Floats | None:
    """The root of the inverse information, from the Hessian of the mean loss; None where that is singular."""
    root = safe_cholesky(hessian * total_weight, 1e-14) if len(hessian) else None
    return None if root is None else np.asarray(solve_triangular(root, np.eye(len(root))))


def sandwich(
    problem: ScaledProblem,
    objective: Objective,
    theta: Floats,
    bread: Floats,
    kind: str,
    signs: bool = False,
    least: float = 0.0,
    cautious: bool = False,
) -> Sandwich:
    """The robust covariance of that `kind`. `bread` is the root of the inverse information, at the weights' own scale.

    A median regression goes by the `signs` of its residuals. No variance is under `least` times the bread's.
    A `cautious` one has degrees of freedom whatever the weights, for the coefficients that rest on a few rows.
    """
    weighting, shape = problem.spec.weighting, objective.linear
    roots, as_repeated = bread.reshape(shape.scores, shape.width, -1), weighting.counts_cases

    def residuals_of(block: Block) -> Floats:
        z = objective.scores(block, theta)
        residuals = objective.row_loss.evaluate(z, block.y)[1]
        if kind == "hc3":
            leverage = np.where(block.weights > 0, 1.0 if as_repeated else block.weights, 0.0)
            return _left_out(residuals, objective.row_loss.curvature(z, block.y).scaled(leverage), block, roots)
        return np.sign(residuals) if signs else residuals

    def middle(block: Block) -> Curvature:
        residuals, weights = residuals_of(block), block.weights if as_repeated else block.weights**2
        return Curvature(np.zeros_like(residuals), ((residuals * weights[:, None], residuals),))

    df, notices = None, list[Notice]()
    if kind == "cluster":
        meat, df = _clustered(problem, residuals_of, _influences(problem, objective, theta, roots), notices)
    else:
        meat = objective.outer_sum(middle)
    if (weighting.kind == "sampling" or cautious) and kind != "cluster":
        influences_of = _influences(problem, objective, theta, roots)
        df = _degrees_of_freedom(objective.data.reduce(lambda b: _powers(influences_of(b), weighting.draws(b.weights))))
    if weighting.kind == "sampling" and kind == "hc0":
        meat *= problem.row_count / (problem.row_count - 1)
    sizes, directions = eigh(bread.T @ meat @ bread)
    root = bread @ (directions * np.sqrt(np.maximum(sizes, least)))
    return Sandwich(root, None if df is None else df.reshape(shape.scores, -1), tuple(notices))


def _left_out(residuals: Floats, curvature: Curvature, block: Block, roots: Floats) -> Floats:
    """HC3's residuals, divided by 1 − h. For several scores that is I − C·G, with G the covariance of the scores."""
    spread = np.stack([block.terms.times(root.T) for root in roots], axis=1)
    rest = np.eye(len(roots)) - curvature.matrices() @ (spread @ spread.transpose(0, 2, 1))
    if np.abs(np.linalg.det(rest)).min() < 1e-9:
        raise UndefinedError("one row settles a coefficient; use covariance=hc0")
    return np.asarray(np.linalg.solve(rest, residuals[:, :, None])[:, :, 0])


def _influences(
    problem: ScaledProblem, objective: Objective, theta: Floats, roots: Floats
) -> Callable[[Block], Floats]:
    """How far a typical error of each row moves each coefficient (n, k·d), up to a factor."""
    directions = [problem.unscaled(root @ root.T).T for root in roots]
    directions = [rows / np.abs(rows).max(axis=1, keepdims=True) for rows in directions]
    total = problem.total_weight

    def influences(block: Block) -> Floats:
        variances = objective.row_loss.curvature(objective.scores(block, theta), block.y).diagonal_entries()
        errors = np.sqrt(np.abs(variances)) * (block.weights[:, None] / total)
        return np.hstack([block.terms.times(rows) * errors[:, [k]] for k, rows in enumerate(directions)])

    return influences


def _powers(influences: Floats, draws: Floats) -> Floats:
    """The sums of the rows' shares of each variance, and of their squares. A row is split among its `draws`."""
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
        """The same in one run, which has each group once."""
        keys, values = map(np.concatenate, zip(*self.runs, strict=True))
        is_pooled = self.is_pooled or len(np.unique(keys)) > self.most
        groups, members = np.unique(keys % self.most if is_pooled else keys, return_inverse=True)
        sums = np.column_stack([np.bincount(members, column) for column in values.T])
        return _GroupSums([(groups, sums)], self.most, is_pooled)


def _clustered(
    problem: ScaledProblem,
    residuals_of: Callable[[Block], Floats],
    influences_of: Callable[[Block], Floats],
    notices: list[Notice],
) -> tuple[Floats, Floats]:
    """The meat of the gradients summed within groups, × G/(G − 1), and the degrees of freedom."""
    view, encode = problem.view, problem.encoded.encode
    weighting = problem.spec.weighting

    def block_sums(rows: Rows) -> _GroupSums:
        assert rows.groups is not None
        block = view(encode(rows))
        terms, residuals = block.terms.to_array(), residuals_of(block) * block.weights[:, None]
        influences = influences_of(block)
        variances = influences**2 / weighting.draws(block.weights)[:, None]
        columns = np.hstack([*(terms * column[:, None] for column in residuals.T), influences, variances])
        most = max(_MOST_GROUP_CELLS // columns.shape[1], 2 * columns.shape[1])
        return _GroupSums([(rows.groups, columns)], most).settled()

    ((groups, sums),) = problem.rows.reduce(block_sums).settled().runs
    if (count := len(groups)) < 2:
        raise UndefinedError("they are clustered by groups, and all the rows are of one group")
    if count < _ENOUGH_GROUPS:
        message = (
            f"the standard errors are clustered on only {counted(count, 'group')}, so they are rough and the "
            "intervals wide; if the rows of a group are independent, use covariance=model"
        )
        notices.append(Notice("few_groups", message))
    gradients, influences, variances = np.hsplit(sums, 3)
    # As if half of each row's error were its group's, under which the large groups carry most of the variance.
    sizes = np.sqrt(influences**2 + variances)
    return gradients.T @ gradients * count / (count - 1), _degrees_of_freedom(_powers(sizes, np.ones(count)))
