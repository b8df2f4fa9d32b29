"""What every solver returns, and when it may say that it converged."""

from dataclasses import dataclass

from betahat_models.arrays import Floats
from betahat_models.objective.objective import Point

CONVERGED = 1e-8
"""The largest gradient, on terms and targets of unit scale, at which a fit counts as converged."""


@dataclass(frozen=True)
class Accuracy:
    """Newton-like solvers stop on the `decrement`, the gain that their next step promises, and the others
    on the `gradient`. Each gives up after `patience` times its usual number of steps."""

    decrement: float
    gradient: float
    patience: float = 1.0

    @property
    def rough(self) -> bool:
        return self.gradient > CONVERGED


TIGHT = Accuracy(decrement=1e-15, gradient=1e-11)
"""For a served model: as far as float64 goes, with a margin over `CONVERGED`."""
LOOSE = Accuracy(decrement=1e-4, gradient=1e-5, patience=0.2)
"""For comparing penalties. The step that meets this is still taken, so the error left is far smaller."""


@dataclass(frozen=True)
class Solution:
    solver: str
    theta: Floats
    history: tuple[float, ...]
    """The objective after each iteration."""
    optimality: float
    converged: bool

    @staticmethod
    def at(solver: str, point: Point, history: list[float]) -> "Solution":
        """Whatever made the solver stop, the verdict comes from the gradient at its answer."""
        optimality = point.optimality
        return Solution(solver, point.theta, tuple(history or [point.value]), optimality, optimality <= CONVERGED)
