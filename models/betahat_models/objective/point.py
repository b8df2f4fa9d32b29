"""What a solver knows of an objective at one set of parameters."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.tables.lazy import lazy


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
        """Terms and targets have unit scale here, so this does not depend on the user's units."""
        return float(np.maximum.reduce(self.violation, initial=0.0))

    def rise_to(self, other: "Point") -> float:
        """The change in value. One too small to survive subtraction is found from the two gradients."""
        rise = other.value - self.value
        if not abs(rise) <= 1e-11 * max(abs(self.value), 1e-3):
            return rise
        return self.expected_rise(other.theta, (self.gradient + other.gradient) / 2)

    def gain(self, step: Floats) -> float:
        """What the slope promises for a step: the Newton decrement, if it is Newton's."""
        return (
            -self.expected_rise(self.theta + step, self.gradient)
            if self.l1 is not None
            else -float(self.gradient @ step)
        )

    def expected_rise(self, theta: Floats, gradient: Floats) -> float:
        smooth = float(gradient @ (theta - self.theta))
        return smooth if self.l1 is None else smooth + float(self.l1 @ (np.abs(theta) - np.abs(self.theta)))


class TwiceDifferentiable(Protocol):
    def at(self, theta: Floats) -> Point: ...

    def hessian(self, theta: Floats) -> Floats: ...
