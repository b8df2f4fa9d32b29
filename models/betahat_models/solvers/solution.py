"""What a solver knows at one set of parameters, what it returns, and when it may say that it converged."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.lazy import lazy


@dataclass(frozen=True)
class Point:
    """The objective's `value` at `theta`, and the gradient of its smooth part."""

    theta: Floats
    value: float
    gradient: Floats
    l1: Floats | None = None

    @property
    def violation(self) -> Floats:
        """How far each parameter is from its optimality condition: the least subgradient, in size."""
        if self.l1 is None:
            return np.asarray(np.abs(self.gradient))
        at_zero = np.maximum(np.abs(self.gradient) - self.l1, 0)
        return np.asarray(np.where(self.theta == 0, at_zero, np.abs(self.gradient + self.l1 * np.sign(self.theta))))

    @lazy
    def optimality(self) -> float:
        """The largest violation. Terms and targets have unit scale here, so it does not depend on the user's units."""
        return float(np.maximum.reduce(self.violation, initial=0.0))

    def rise_to(self, other: "Point") -> float:
        """Find the change in value. One too small to survive subtraction is found from the two gradients."""
        rise = other.value - self.value
        if not abs(rise) <= 1e-11 * max(abs(self.value), 1e-3):
            return rise
        return self.expected_rise(other.theta, (self.gradient + other.gradient) / 2)

    def gain(self, step: Floats) -> float:
        """Find what the slope promises for a step: the Newton decrement, if it is Newton's."""
        if self.l1 is None:
            return -float(self.gradient @ step)
        return -self.expected_rise(self.theta + step, self.gradient)

    def expected_rise(self, theta: Floats, gradient: Floats) -> float:
        smooth = float(gradient @ (theta - self.theta))
        return smooth if self.l1 is None else smooth + float(self.l1 @ (np.abs(theta) - np.abs(self.theta)))


class TwiceDifferentiable(Protocol):
    def at(self, theta: Floats) -> Point: ...

    def hessian(self, theta: Floats) -> Floats: ...


CONVERGED = 1e-8
"""The largest gradient, on terms and targets of unit scale, at which a fit counts as converged."""
_DEAR_PASS = 4_000_000


@dataclass(frozen=True)
class Accuracy:
    """Newton-like solvers stop on the `decrement`, the gain that their next step promises, and the others
    on the `gradient`. Each gives up after `patience` times its usual number of steps."""

    decrement: float
    gradient: float
    patience: float = 1.0
    checked: bool = True
    """Whether the rows are passed over once more, for the gradient after the last step."""
    negligible: float = 1e-24
    """A step that promises less is not taken, once the gradient counts as converged."""
    repeatable: bool = False
    """Whether conjugate gradients go on to the last digits. Their steps magnify rounding, and so the order of sums."""

    @property
    def rough(self) -> bool:
        return self.gradient > CONVERGED

    def for_size(self, row_count: int, parameters: int) -> "Accuracy":
        """Let the last step gain no more than 4 units of deviance, since more rows tell closer models apart.

        They also make a pass too dear for a step that moves the scores by 1e-7.
        """
        if self.decrement * row_count > 4:
            return replace(self, decrement=4 / row_count)
        return replace(self, negligible=1e-14) if row_count * parameters > _DEAR_PASS else self


TIGHT = Accuracy(decrement=1e-15, gradient=1e-11)
"""For a served model: as far as float64 goes, with a margin over `CONVERGED`."""
REPEATABLE = replace(TIGHT, repeatable=True)
"""For a served model that must not depend on where its rows are."""
CLOSE = Accuracy(decrement=1e-12, gradient=1e-11, checked=False)
"""For the folds whose scores are reported. The step that meets this is still taken, so far less error is left."""
LOOSE = Accuracy(decrement=1e-4, gradient=1e-5, patience=0.2, checked=False)
"""For comparing penalties."""


@dataclass(frozen=True)
class Solution:
    solver: str
    theta: Floats
    history: tuple[float, ...]
    """The objective after each iteration."""
    optimality: float
    converged: bool
    anchor: Floats | None = None
    """Where the last step was not checked, the point that it left. The history ends there."""

    @staticmethod
    def at(solver: str, point: Point, history: list[float]) -> "Solution":
        """Make the solution at a point. Whatever made the solver stop, the verdict comes from the gradient there."""
        optimality = point.optimality
        return Solution(solver, point.theta, tuple(history or [point.value]), optimality, optimality <= CONVERGED)

    def scaled(self, factor: float) -> "Solution":
        """Restate it for an objective that is so many times this one."""
        return self if factor == 1 else replace(self, history=tuple(value * factor for value in self.history))
