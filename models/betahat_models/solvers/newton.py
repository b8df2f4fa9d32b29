"""Newton's method, with steps from a fresh Hessian, a kept one or conjugate gradients, by the problem's size.

Under a lasso or an elastic net, each step minimises Newton's quadratic model by coordinate descent over a working set.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, column_extremes
from betahat_models.core.dataset import MemoryDataset, block_slices, collect
from betahat_models.solvers.conjugate_gradients import ConjugateGradients
from betahat_models.solvers.descent import Direction, LinearMap, damped_inverse, descend, safe_cholesky
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Point, Solution
from betahat_models.terms.blocks import Block

Step: TypeAlias = Callable[[Point, Floats], Floats]
"""The step from a point, given the Hessian of the loss."""

LEAST_KEPT_CELLS = 200_000
"""With fewer rows × parameters, a fresh Hessian costs less than the calls around it."""
MAX_FORMED_WIDTH = 1_000
"""With more parameters for one score, steps come from conjugate gradients."""
_LEAST_SINGLE_RCOND = 1e-6
"""A sum in float32 keeps about seven digits."""
_LEAST_SINGLE_WIDTH = 16
_HALVED_ROWS = 2_000
"""With this many rows a parameter, half of them give a first Hessian that serves as well as all."""
_MANY_ENTRIES = 12
"""With so many sparse entries a row, a Hessian costs some thirty passes."""
_FIRST_SAMPLED_ROWS, _GROWTH = 20, 2
"""The rows a parameter from which such a Hessian is first summed, and how many times as many each later one gets."""
_HARDLY_SAMPLED = 0.05
"""Columns have unit scale, so one whose curvature is below this share of the usual was all but missed by a sample."""


def is_worth_keeping(objective: Objective) -> bool:
    return objective.row_loss.steady and objective.row_count * len(objective.l2) >= LEAST_KEPT_CELLS


def steered(objective: Objective, start: Floats, accuracy: Accuracy, step: Step) -> tuple[Floats, Direction]:
    """Give a start, and directions that take their steps from a kept Hessian."""
    kept: _KeptHessian = objective.hints.setdefault("hessian", _KeptHessian())
    return kept.steering(objective, start, accuracy, step)


class _KeptHessian:
    """A Hessian of the loss alone, which serves every penalty and every fold. Each step corrects it (BFGS).

    It only steers: the gradient that the steps follow, and by which they are judged, is exact and in float64.
    """

    def __init__(self) -> None:
        self._matrix: Floats | None = None
        self._single = True
        self._may_halve = False
        self._sampled_rows = _FIRST_SAMPLED_ROWS

    def steering(self, objective: Objective, start: Floats, accuracy: Accuracy, step: Step) -> tuple[Floats, Direction]:
        """Return where to start, and how to go on from each point."""
        if self._matrix is None and not start.any() and (sampled := _sampled_start(objective, step)) is not None:
            start, self._matrix, self._may_halve = sampled
        # A new one is due when the old one would take more passes to gain some digits than the new one costs.
        passes = 1 + len(start) / 80
        slow = min(10 ** (-6 / passes), 0.1)
        last: tuple[Floats, Floats, float] | None = None

        def direction(point: Point) -> Floats:
            nonlocal last
            gradient = point.gradient - objective.l2 * point.theta
            if self._matrix is not None:
                if last is not None:
                    self._correct(point.theta - last[0], gradient - last[1])
                move = step(point, self._matrix)
                gain = point.gain(move)
                rate = 0.0 if last is None else gain / last[2]
                nearly_there = gain * rate <= accuracy.decrement and rate < 0.1
                if gain > 0 and (rate <= slow or nearly_there):
                    last = point.theta, gradient, gain
                    return move
            self._matrix = self._fresh(objective, point.theta)
            move = step(point, self._matrix)
            last = point.theta, gradient, max(point.gain(move), 1e-300)
            return move

        return start, direction

    def _fresh(self, objective: Objective, theta: Floats) -> Floats:
        halved = self._may_halve and objective.row_count > _HALVED_ROWS * len(theta)
        self._may_halve = False
        if halved:
            data = objective.data.map(lambda block: block.take(slice(len(block.y) // 2 + 1)))
            half = replace(objective, data=data, total_weight=data.reduce(lambda block: block.weights.sum()) + 1e-300)
            if (matrix := _in_single_precision(half, theta)) is not None:
                return matrix
        if (matrix := _of_sampled_indicators(objective, theta, self._sampled_rows)) is not None:
            self._sampled_rows *= _GROWTH
            return matrix
        if self._single and (matrix := _in_single_precision(objective, theta)) is not None:
            return matrix
        self._single = False
        return objective.loss_hessian(theta)

    def _correct(self, move: Floats, change: Floats) -> None:
        assert self._matrix is not None
        expected = self._matrix @ move
        seen, foreseen = float(change @ move), float(expected @ move)
        if 0 < 0.1 * foreseen < seen < 10 * foreseen:
            self._matrix = self._matrix + np.outer(change, change / seen) - np.outer(expected, expected / foreseen)


def _of_sampled_indicators(objective: Objective, theta: Floats, rows_a_parameter: int) -> Floats | None:
    """Sum the Hessian over some of the rows, where each has so many sparse entries that their pairs are dear."""
    stride = objective.row_count // (rows_a_parameter * len(theta))
    if stride < 2 or objective.row_loss.couples_rows or len(theta) < 2 * _MANY_ENTRIES:
        return None
    if objective.remembered("entries", partial(_entries, objective)) < _MANY_ENTRIES:
        return None

    def drawn(block: Block) -> Integers:
        return np.flatnonzero((np.arange(len(block.y)) * _GOLDEN % 1 < 1 / stride) & (block.weights > 0))

    weight = objective.data.reduce(lambda block: block.weights[drawn(block)].sum())
    some = replace(
        objective, data=objective.data.map(lambda block: block.take(drawn(block))), total_weight=weight + 1e-300
    )
    matrix = some.loss_hessian(theta)
    return matrix if np.diag(matrix).min() > _HARDLY_SAMPLED * np.median(np.diag(matrix)) else None


def _entries(objective: Objective) -> float:
    """Count the sparse entries of an average row."""
    count = objective.data.reduce(lambda block: 0 if block.terms.sparse is None else block.terms.sparse.nnz)
    return float(count / objective.row_count)


def _in_single_precision(objective: Objective, theta: Floats) -> Floats | None:
    """Sum the Hessian in float32. Give None where it is too ill-conditioned, or a held-out value overflowed."""
    if len(theta) < _LEAST_SINGLE_WIDTH:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = objective.loss_hessian(theta, precision=np.float32)
    sound = np.isfinite(matrix).all() and safe_cholesky(objective.regular(matrix), _LEAST_SINGLE_RCOND) is not None
    return matrix if sound else None


_ROWS_A_PARAMETER = 200
_FEWEST_ROWS_A_PARAMETER = 40
_FEWEST_ROWS = 4_000
_LARGEST_SHARE = 8
"""One row in this many."""
_MOST_CELLS = 16_000_000
_FAR_OUT = 6
"""Deviations."""
_DOUBT = 4
_GOLDEN = (5**0.5 - 1) / 2


def _sampled_start(objective: Objective, step: Step) -> tuple[Floats, Floats | None, bool] | None:
    """Fit a sample of the rows, unless that would save nothing or could give another row a boundless loss.

    It gives the parameters, about the loss's Hessian there, and whether any part of the rows is like the whole.
    """
    if (max_curvature := objective.row_loss.max_curvature) is None:
        return None
    zero = np.zeros_like(objective.l2)
    most = min(objective.row_count // _LARGEST_SHARE, _MOST_CELLS // objective.linear.width)
    size = min(max(_ROWS_A_PARAMETER * len(zero), _FEWEST_ROWS), most)
    if size < max(_FEWEST_ROWS_A_PARAMETER * len(zero), _FEWEST_ROWS) or (sample := _sample(objective, size)) is None:
        return None
    terms = sample.terms.dense
    weights = sample.weights
    data = MemoryDataset[Block](list(map(sample.take, block_slices(*terms.shape))), objective.data.threads)
    # A few more rows of doubt at a far extreme keep a rare indicator from separating the sample.
    # One that the sample missed, and so never left its mean, is held at 0.
    extremes = np.abs(column_extremes(terms)).max(axis=0)
    doubt = objective.linear.spread(
        max_curvature * np.where(extremes > _FAR_OUT, _DOUBT * extremes**2, 0.1) / size + (extremes < 0.9)
    )
    small = replace(objective, data=data, total_weight=float(weights.sum()), l2=objective.l2 + doubt, memo={})
    hessian = None

    def direction(point: Point) -> Floats:
        nonlocal hessian
        hessian = small.loss_hessian(point.theta, precision=np.float32) + np.diag(doubt)
        return step(point, hessian)

    # The sample's own error, as a decrement, is about parameters / rows.
    enough = Accuracy(decrement=0.3 * len(zero) / size, gradient=1.0, patience=0.05, checked=False)
    theta = descend("newton", small.at, direction, zero, enough, small.flattens).theta
    return theta, hessian, bool(extremes.min() > 0.9 and extremes.max() <= _FAR_OUT)


def _sample(objective: Objective, size: int) -> Block | None:
    """Draw about `size` rows, unless terms are sparse. Those of a rare class are taken more often, and weigh less."""
    total = objective.total_weight
    sums, squares, is_sparse = objective.data.reduce(
        lambda block: (block.weights @ block.y, block.weights @ block.y**2, block.terms.sparse is not None)
    )
    means = sums / total
    variance = float((squares / total - means**2).sum())
    if is_sparse or not variance > 1e-12:
        return None

    def block_sample(block: Block) -> Block:
        surprise = np.einsum("nk->n", (block.y - means) ** 2) / variance
        chances = np.minimum(block.weights * (size / total / 2) * (1 + surprise), 1)
        # Multiples of the golden ratio are spread evenly, and fall in step with no cycle in the rows.
        draws = np.arange(1, len(chances) + 1) * _GOLDEN
        rows = np.flatnonzero(draws - np.floor(draws) < chances)
        taken = block.take(rows)
        return replace(taken, terms=taken.terms.explicit(), weights=taken.weights / chances[rows])

    sample = Block.joined(collect(objective.data, block_sample))
    return sample if len(sample.y) > size / 10 else None


_HARDLY_MOVED = 1e-6
_SERVES = 1e-5
"""After a step of less than the first decrement, the same Hessian serves while each promises this share of the last."""


def newton(
    objective: Objective, start: Floats, accuracy: Accuracy, invert: Callable[[Floats], LinearMap] = damped_inverse
) -> Solution:
    """Minimise by Newton's method. `invert` is for a caller who knows of a pattern in the Hessian."""

    def step(point: Point, loss_hessian: Floats) -> Floats:
        return -invert(objective.regular(loss_hessian))(point.gradient)

    inverse = None
    gain = math.inf

    def fresh(point: Point) -> Floats:
        nonlocal inverse, gain
        if inverse is not None and (gain < _HARDLY_MOVED or accuracy.rough):
            move = -inverse(point.gradient)
            promised = point.gain(move)
            is_last = accuracy.rough and promised <= min(accuracy.decrement / 10, gain / 100)
            if is_last or promised < _SERVES * gain:
                gain = promised
                return move
        inverse = invert(objective.regular(objective.whole_hessian(point.theta)))
        move = -inverse(point.gradient)
        gain = point.gain(move)
        return move

    direction: Direction
    if not _can_form_hessian(objective) and objective.l2.any():
        accuracy = replace(accuracy, decrement=1e-22, negligible=1e-25) if accuracy.repeatable else accuracy
        steps = objective.remembered("conjugate gradients", lambda: ConjugateGradients(objective))
        direction = partial(steps, objective, accuracy)
    elif is_worth_keeping(objective):
        start, direction = steered(objective, start, accuracy, step)
    else:
        direction = fresh
    return descend("newton", objective.at, direction, start, accuracy, objective.flattens)


def _can_form_hessian(objective: Objective) -> bool:
    """Several scores multiply the cost of a Hessian by k², and that of a product with it by only k."""
    return objective.needs_hessian or len(objective.l2) <= (MAX_FORMED_WIDTH if objective.linear.scores == 1 else 300)


_MAX_SWEEPS = 100
_FEWEST_ADMITTED = 100
_MAX_WHOLE_HESSIAN = 300
"""With more parameters, a fresh Hessian of the working set costs less than a kept one of them all."""


def coordinate_descent(objective: Objective, start: Floats, accuracy: Accuracy) -> Solution:
    """Minimise a lasso or an elastic net by proximal Newton steps."""
    l1 = np.zeros_like(start) if objective.l1 is None else objective.l1

    def step(point: Point, loss_hessian: Floats | None = None) -> Floats:
        active = _working_set(point, l1)
        if loss_hessian is None:
            hessian = objective.hessian(point.theta, active)
        else:
            hessian = objective.with_ridge(loss_hessian, active)
        # Keeps the model bounded where it is flat: copies of a column, or all classes moving together.
        hessian[np.diag_indices_from(hessian)] += 1e-11 * np.abs(np.diag(hessian)) + 1e-14
        _make_convex(hessian)
        move = np.zeros_like(start)
        theta = point.theta[active]
        tolerance = 1e-3 * point.optimality
        move[active] = _minimise_model(hessian, point.gradient[active], theta, l1[active], tolerance) - theta
        return move

    direction: Direction = step
    if is_worth_keeping(objective) and len(start) <= _MAX_WHOLE_HESSIAN:
        start, direction = steered(objective, start, accuracy, step)
    return descend("coordinate_descent", objective.at, direction, start, accuracy)


def _working_set(point: Point, l1: Floats) -> Mask:
    """Pick the parameters that are not zero, and as many again of those that most want to leave it."""
    active: Mask = (point.theta != 0) | (l1 == 0)
    wanting = np.where(active, 0, point.violation)
    keenest = np.argsort(-wanting)[: max(_FEWEST_ADMITTED, int(active.sum()))]
    active[keenest[wanting[keenest] > 0]] = True
    return active


def _make_convex(hessian: Floats) -> None:
    """Raise the diagonal where a focal or normalised loss curves downwards, so that the model has a minimum."""
    try:
        np.linalg.cholesky(hessian)
    except np.linalg.LinAlgError:
        hessian[np.diag_indices_from(hessian)] += 2 * abs(np.linalg.eigvalsh(hessian)[0]) + 1e-14


def _minimise_model(hessian: Floats, gradient: Floats, start: Floats, l1: Floats, tolerance: float) -> Floats:
    """Minimise gᵀδ + ½δᵀHδ + Σ l1·|start + δ|. Sweeps find the signs, and a solve then finds the sizes."""
    theta, slope = start.copy(), gradient.copy()
    diagonal = np.diag(hessian).tolist()
    limits = l1.tolist()
    for _ in range(_MAX_SWEEPS):
        for j, (curvature, limit) in enumerate(zip(diagonal, limits, strict=True)):
            old = theta[j]
            pull = curvature * old - slope[j]
            new = 0.0 if abs(pull) <= limit else (pull - limit if pull > 0 else pull + limit) / curvature
            if new != old:
                theta[j] = new
                slope += (new - old) * hessian[j]
        theta = _solve_on_support(hessian, slope, theta, l1)
        slope = gradient + hessian @ (theta - start)
        if Point(theta, 0.0, slope, l1).optimality <= tolerance:
            break
    return theta


def _solve_on_support(hessian: Floats, slope: Floats, theta: Floats, l1: Floats) -> Floats:
    """Head for the minimum with these signs, and stop at zero any parameter that would change its own."""
    support = (theta != 0) | (l1 == 0)
    if not support.any():
        return theta
    step = np.zeros_like(theta)
    step[support] = -damped_inverse(hessian[np.ix_(support, support)])((slope + l1 * np.sign(theta))[support])
    crossing = (l1 > 0) & (theta * (theta + step) < 0)
    if not crossing.any():
        return theta + step
    reach = np.where(crossing, -theta / np.where(crossing, step, 1), np.inf)

    def stopped(size: float) -> Floats:
        return np.where(reach <= size, 0.0, theta + size * step)

    def model(candidate: Floats) -> float:
        change = candidate - theta
        return float(change @ (slope + 0.5 * hessian @ change) + l1 @ np.abs(candidate))

    return min((stopped(size) for size in np.geomspace(max(reach.min(), 1e-300), 1, 8)), key=model)
