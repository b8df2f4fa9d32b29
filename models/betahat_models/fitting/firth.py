"""Fits by Firth's method, with tests and intervals from the profile, since its likelihood is far from quadratic."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space

from betahat_models.core.arrays import Floats
from betahat_models.core.intervals import Inference, critical_value, two_sided
from betahat_models.fitting.covariance import inverse_root, with_standard_errors
from betahat_models.fitting.scaled import ScaledProblem
from betahat_models.fitting.spec import Estimate
from betahat_models.solvers.descent import plain_newton
from betahat_models.solvers.firth import Firth
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import TIGHT, Accuracy, Point

_MAX_WORK = 1e8
"""Profiles take some twenty Hessians a term, of n·d³ operations each. This is about two seconds."""
_MAX_STEPS = 25
_NEAR_ENOUGH = Accuracy(decrement=1e-8, gradient=1.0, patience=0.1)
"""The step that meets this is still taken, which leaves the objective exact to rounding."""


def estimate_firth(problem: ScaledProblem, likelihood: Objective) -> Estimate:
    """Maximise the penalised likelihood, and profile it where that takes a few seconds at most."""
    width = problem.design.width
    total = problem.observations * problem.scaling.loss_scale
    firth = Firth(likelihood, total)
    solution = plain_newton(firth, np.zeros(width), TIGHT)
    # The determinant in the penalty depends on the units of the terms, by a constant.
    contrasts = problem.unscaled(np.eye(width)).T
    constant = (np.linalg.slogdet(contrasts)[1] - width / 2 * np.log(total)) / total
    stated = replace(solution, history=tuple(value + constant for value in solution.history))
    log_prior = total * (likelihood.at(solution.theta).value - stated.history[-1])
    estimate = with_standard_errors(
        replace(problem.estimate(stated), firth=True, log_prior=log_prior), problem, likelihood
    )
    if estimate.inference is None or estimate.inference.covariance != "model":
        return estimate
    root, augmented = (
        inverse_root(information(solution.theta), total)
        for information in (likelihood.hessian, firth.augmented_information)
    )
    assert root is not None and augmented is not None
    columns = {
        **estimate.inference.columns,
        "augmented_std_error": np.linalg.norm(contrasts @ augmented, axis=1)[None],
    }
    if not _can_profile(problem):
        return replace(estimate, inference=replace(estimate.inference, columns=columns))
    columns |= _profile(
        firth, solution.theta, estimate.scorer.coefficients[0], contrasts, root, problem.spec.options.coverage
    )
    return replace(estimate, inference=Inference(columns, "model", "likelihood_ratio"))


def _can_profile(problem: ScaledProblem) -> bool:
    """Whether it is quick enough. Fewer observations than terms leave a likelihood too flat to follow."""
    width = problem.design.width
    models = max(len(problem.spec.outcome.classes) - 1, 1)
    work = models * width * (problem.row_count * width * (width**2 + 100) + 1e6)
    return problem.observations >= width and work <= _MAX_WORK


@dataclass(frozen=True)
class _Slice:
    """The objective on the plane `origin` + `basis`·u."""

    whole: Firth
    origin: Floats
    basis: Floats

    def at(self, theta: Floats) -> Point:
        point = self.whole.at(self.origin + self.basis @ theta)
        return Point(theta, point.value, point.gradient @ self.basis)

    def hessian(self, theta: Floats) -> Floats:
        return np.asarray(self.basis.T @ self.whole.hessian(self.origin + self.basis @ theta) @ self.basis)


class _Profile:
    """The best objective as one coefficient, contrast·θ, is moved by a number of standard errors."""

    def __init__(self, firth: Firth, best: Point, contrast: Floats, root: Floats) -> None:
        self._firth, self._best = firth, best
        self.error = float(np.linalg.norm(contrast @ root))
        self._along = root @ (contrast @ root) / self.error
        self._basis = null_space(contrast[None])
        self._visited = {0.0: best.theta}

    def at(self, distance: float) -> tuple[float, float]:
        """The square root of the likelihood-ratio statistic, and its slope."""
        nearest, *others = sorted(self._visited, key=lambda visited: abs(visited - distance))
        along = (self._visited[nearest] - self._visited[others[0]]) / (nearest - others[0]) if others else self._along
        start = self._visited[nearest] + (distance - nearest) * along
        if not np.isfinite(self._firth.at(start).value):
            if abs(distance - nearest) < 1e-3:
                return np.nan, np.nan
            return self.at(distance) if np.isfinite(self.at((nearest + distance) / 2)[0]) else (np.nan, np.nan)
        inside = plain_newton(_Slice(self._firth, start, self._basis), np.zeros(self._basis.shape[1]), _NEAR_ENOUGH)
        point = self._firth.at(start + self._basis @ inside.theta)
        self._visited[distance] = point.theta
        total = self._firth.observations
        root = np.sqrt(max(2 * total * self._best.rise_to(point), 1e-300))
        return float(root), float(total * point.gradient @ self._along / root)

    def limit(self, side: int, goal: float) -> float:
        """The distance at which the statistic reaches the `goal`: Newton's method, within a bracket."""
        low = 0.0
        high = np.inf
        distance = goal
        for _ in range(_MAX_STEPS):
            value, slope = self.at(side * distance)
            guess = distance + (goal - value) / max(side * slope, 1e-9)
            if not abs(value - goal) > 1e-6:  # The error of the guess is about the square of that.
                return side * guess
            low, high = (distance, high) if value < goal else (low, distance)
            distance = guess if low < guess < min(high, 2 * distance) else min((low + high) / 2, 2 * distance)
        return np.nan


def _profile(
    firth: Firth, theta: Floats, estimates: Floats, contrasts: Floats, root: Floats, level: float
) -> dict[str, Floats]:
    """The statistic, p-value and limits, each (1, d), of the `estimates`, which move as `contrasts`·θ does."""
    best = firth.at(theta)
    rows = []
    for estimate, contrast in zip(estimates.tolist(), contrasts, strict=True):
        curve = _Profile(firth, best, contrast, root)
        limits = [estimate + curve.error * curve.limit(side, critical_value(level, None)) for side in (-1, 1)]
        rows.append([np.sign(estimate) * curve.at(-estimate / curve.error)[0], *limits])
    statistic, lower, upper = np.array(rows).T[:, None]
    return {"statistic": statistic, "p_value": two_sided(statistic, None), "lower": lower, "upper": upper}
