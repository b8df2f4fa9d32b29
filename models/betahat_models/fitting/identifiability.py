"""Whether maximum likelihood has one finite answer: collinear terms, and separated classes."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve, qr, solve_triangular, svd

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.dataset import Dataset
from betahat_models.core.errors import Notice, listed
from betahat_models.fitting.scaled import ScaledProblem
from betahat_models.rows.training import Rows
from betahat_models.solvers.descent import newton_step, plain_newton, safe_cholesky
from betahat_models.solvers.least_squares import triangle
from betahat_models.solvers.newton import is_worth_keeping, newton
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import TIGHT, Accuracy, Solution
from betahat_models.terms.blocks import Block
from betahat_models.terms.design import Design

_WELL_CONDITIONED = 1e-6
"""From a Gram matrix with this reciprocal condition number, standard errors keep ten digits."""
_PLAINLY_INDEPENDENT = 1e-9
_MAX_COPY_WORK = 5e8
_ROUNDING = 1e-13
"""A term is collinear if what the earlier ones leave of it is this small beside the numbers that cancelled."""


def identify(problem: ScaledProblem) -> ScaledProblem:
    """Drop the terms that earlier ones give exactly, and whiten the rest if they are ill-conditioned."""
    width = problem.design.width
    tall = width <= problem.row_count
    if not width or (tall and safe_cholesky(problem.squares.hessian(np.zeros(width)), _WELL_CONDITIONED) is not None):
        return problem
    whole = triangle(problem.squares)[:, :width]
    kept = _independent(whole, np.hypot(1, problem.centre / problem.scale), problem.row_count)
    root = qr(whole[:, kept], mode="r")[0][: kept.sum()]
    is_sound = safe_cholesky(root.T @ root, _WELL_CONDITIONED) is not None
    return replace(problem if kept.all() else problem.keeping(kept), whitener=None if is_sound else root)


def copied_columns(rows: Rows, design: Design) -> list[Notice]:
    """Warn of collinear columns, which under a penalty harm no prediction but mislead a reader of coefficients."""
    count = len(rows.y)
    if count * min(len(design.schema.numbers), count) ** 2 > 4 * _MAX_COPY_WORK:
        return []
    features = design.schema.numbers
    used = set(design.values[1].tolist())
    indices = [
        at for at, feature in enumerate(features) if feature.low < feature.high and at in used and not feature.has_gaps
    ]
    if not 1 < len(indices) < count or count * len(indices) * (len(indices) + 100) > _MAX_COPY_WORK:
        return []
    numbers = rows.features.numbers
    # Columns that are independent in some of the rows are so in all of them.
    sample = numbers[:: max(count // (3 * len(indices) + 50), 1), indices]
    sample -= sample.mean(axis=0)
    if safe_cholesky(sample.T @ sample, _PLAINLY_INDEPENDENT) is not None:
        return []
    if not (names := [features[index].name for index in np.array(indices)[_dependent_columns(numbers[:, indices])]]):
        return []
    message = (
        f"{listed(names, 20)}: given exactly by earlier columns, so the penalty shares one effect among "
        "them; exclude leaves such columns out"
    )
    return [Notice("collinear", message, names[0])]


def _dependent_columns(numbers: Floats) -> Mask:
    """Tell which of some varying columns, with no gaps, the earlier ones and a constant give exactly."""
    means, deviations = numbers.mean(axis=0), numbers.std(axis=0)
    unit = (numbers - means) / (deviations * np.sqrt(len(numbers)))
    if safe_cholesky(unit.T @ unit, _WELL_CONDITIONED) is not None:
        return np.zeros(numbers.shape[1], dtype=bool)
    unit -= unit.mean(axis=0)
    return ~_independent(qr(unit, mode="r")[0][: unit.shape[1]], np.hypot(1, means / deviations), len(unit))


def _independent(columns: Floats, raw_sizes: Floats, row_count: int) -> Mask:
    """Find the independent columns by Gram-Schmidt, in the terms' order, so that of two copies the later goes."""
    height = min(*columns.shape, row_count)
    basis = np.zeros((height, len(columns)))
    factor = np.zeros((height, height))
    kept = np.zeros(columns.shape[1], dtype=bool)
    rank = 0
    for term, column in enumerate(columns.T):
        if rank == height:
            break
        rest = column.copy()
        along = np.zeros(rank)
        for _ in range(2):  # The second round restores the orthogonality that the first lost.
            part = basis[:rank] @ rest
            rest = rest - part @ basis[:rank]
            along = along + part
        length = np.linalg.norm(rest)
        multiples = solve_triangular(factor[:rank, :rank], along, check_finite=False) if rank else along
        if length > _ROUNDING * (raw_sizes[term] + np.abs(multiples) @ raw_sizes[kept]):
            basis[rank] = rest / length
            factor[:rank, rank] = along
            factor[rank, rank] = length
            kept[term] = True
            rank = rank + 1
    return kept


def least_norm(whole: ScaledProblem, identified: ScaledProblem, theta: Floats) -> Floats:
    """Find the parameters of all terms that give the same scores, with the least norm in penalty units."""
    parameters = theta.reshape(-1, identified.design.width)
    if identified.whitener is not None:
        parameters = solve_triangular(identified.whitener, parameters.T).T
    columns = triangle(whole.squares)[:, :-1]
    free = int(whole.design.intercept)
    scores = columns[:, np.isin(whole.kept, identified.kept)] @ parameters.T
    weights = whole.penalty_weights[free:]
    rank = identified.design.width - free
    left, sizes, right = svd(columns[free:, free:] / weights, full_matrices=False)
    slopes = (right[:rank].T / sizes[:rank]) @ (left[:, :rank].T @ scores[free:]) / weights[:, None]
    intercept = (scores[:free] - columns[:free, free:] @ slopes) / columns[0, 0]
    return np.vstack([intercept, slopes]).T.ravel()


_BEFORE_ROUNDING = Accuracy(decrement=1e-11, gradient=TIGHT.gradient)
"""Under separation the Hessian shrinks with the gain, and here it still has five digits."""
_NEAR = Accuracy(decrement=1e-9, gradient=1.0, patience=0.06, checked=False)


def maximise(likelihood: Objective) -> tuple[Solution, Floats | None]:
    """Find the maximum of a likelihood, or else the direction in which it rises for ever.

    A Newton step that moves no score by as much as 1 proves that the maximum exists: the residuals that
    it leads to keep their signs, and no separating direction could be orthogonal to them. Under
    separation, every step moves some score by 1 or more.
    """
    start = likelihood.linear.start()
    history = tuple[float, ...]()
    if is_worth_keeping(likelihood):  # Cheap steps go most of the way, and exact ones then give the proof.
        near = newton(likelihood, start, _NEAR)
        start, history = near.theta, near.history
    solution = plain_newton(likelihood, start, _BEFORE_ROUNDING)
    solution = replace(solution, history=history + solution.history)
    if not len(solution.theta):
        return solution, None
    direction = newton_step(likelihood, likelihood.at(solution.theta))
    if _largest_move(likelihood, direction) < likelihood.row_loss.drift:
        return solution, None
    if solution.history[-1] > 1e-8:
        # One huge value drifts too, for a while. Follow it as far as float64 can tell the two apart.
        steps = 8 + np.log(likelihood.row_count)
        further = plain_newton(likelihood, solution.theta, Accuracy(0.0, 0.0, patience=steps / 200, negligible=0))
        root = safe_cholesky(likelihood.hessian(further.theta), 1e-13)
        gradient = likelihood.at(further.theta).gradient
        moved = _largest_move(likelihood, further.theta - solution.theta)
        is_settled = (
            root is not None
            and _largest_move(likelihood, cho_solve((root, False), gradient)) < likelihood.row_loss.drift
        )
        if is_settled and moved > 100 * steps:
            return further, None
    return solution, direction


def _largest_move(likelihood: Objective, step: Floats) -> float:
    def block_move(block: Block) -> float:
        moves = block.terms.times(likelihood.linear.matrix(step))[block.weights > 0]
        return float((moves.max(axis=1, initial=0) - moves.min(axis=1, initial=0)).max(initial=0))

    return likelihood.data.reduce(block_move, max)


def separating_parts(problem: ScaledProblem, targets: Dataset[Block], direction: Floats) -> list[int]:
    """List the design's parts that separate a class on their own, or else those that count most in `direction`."""
    design = problem.design
    least, greatest = problem.spec.family.bounds

    def block_ranges(block: Block) -> Floats:
        """The least value, and minus the greatest, of each term in the rows that pull a score up, and down."""
        terms = block.terms.to_array()
        terms = terms if problem.whitener is None else terms @ problem.whitener
        sides = [(block.weights > 0) & side for y in block.y.T for side in (y > least, y < greatest)]
        return np.array([[values[side].min(axis=0, initial=np.inf) for values in (terms, -terms)] for side in sides])

    ranges: Floats = targets.reduce(block_ranges, lambda a, b: np.minimum(a, b)).reshape(-1, 2, 2, design.width)
    apart = (ranges[:, 0, 0] + ranges[:, 1, 1] > -1e-9) | (ranges[:, 1, 0] + ranges[:, 0, 1] > -1e-9)
    sizes = np.abs(problem.unscaled(direction) * problem.scale).max(axis=0)
    alone = np.asarray(apart.any(axis=0))[design.intercept :]
    sizes = sizes[design.intercept :]
    chosen = alone if alone.any() else sizes > 0.01 * sizes.max(initial=0)
    return [part for part in np.argsort(-sizes).tolist() if chosen[part]]
