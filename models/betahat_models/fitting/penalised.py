"""Fits with a penalty or a hidden layer, each started from the nearest one before it."""

from dataclasses import replace
from functools import partial

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import gather
from betahat_models.families.family import Scaling
from betahat_models.fitting.scaled import ScaledProblem
from betahat_models.fitting.spec import Estimate
from betahat_models.model.scorer import Scorer
from betahat_models.solvers.choice import choose, solve
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import LOOSE, Accuracy, Solution, Solved
from betahat_models.terms.layers import Linear, Network

_NETWORK_STARTS = 3
_MISLED = 1.5
"""A guess whose objective is this many times the guide's own is of no help."""


class PenalisedPath:
    """The fits of one problem at any penalties, which remembers its answers as starts for the next."""

    def __init__(self, problem: ScaledProblem) -> None:
        spec = problem.spec
        options = problem.spec.options
        self.problem = problem
        self._predictor: Linear | Network = Linear(spec.scores, problem.design.width)
        if options.hidden_units:
            self._predictor = Network(spec.scores, problem.design.width, options.hidden_units, options.activation)
        self._unpenalised = problem.objective(problem.scaling.loss, self._predictor)
        self._weights = self._predictor.spread(problem.penalty_weights)
        self._solved = Solved()
        # A network's objective is stated for the problem of unit scale, and so needs no conversion.
        self._stated = Scaling(problem.scaling.loss) if options.hidden_units else problem.scaling

    def _objective(self, penalty: float) -> Objective:
        """The stated objective divided by `loss_scale`, in the parameters of the unit-scale problem."""
        ratio = self.problem.spec.options.l1_ratio
        scale = self._stated.scale
        strength = penalty / self._stated.loss_scale
        l1 = strength * ratio * scale * self._weights if ratio and penalty else None
        return self._unpenalised.penalised(strength * (1 - ratio) * (scale * self._weights) ** 2, l1)

    def useful_range(self) -> tuple[float, float, float]:
        """Penalties that leave almost no model, that have let every term in, and that have almost no effect."""
        problem = self.problem
        penalised = self._weights > 0
        if isinstance(self._predictor, Network):
            high = 0.4 * problem.scaling.loss.typical_curvature
            return high, high, 1e-6
        if not penalised.any():
            return 1.0, 1.0, 1.0
        unit = self._objective(1.0)
        ranges = []
        crowding = problem.design.width / problem.row_count
        if unit.l2.any():
            entries = problem.scaling.loss.typical_curvature / unit.l2[penalised]
            ranges.append(
                self._span(entries, 100 * max(1, crowding), 1e-7 if problem.spec.family.kind == "classes" else 1e-10)
            )
        if unit.l1 is not None:
            pull = np.abs(unit.at(np.zeros_like(unit.l2)).gradient[penalised]).max() + 1e-12
            # The factor 2 leaves room for folds in which a term pulls harder than in this one.
            ranges.append(self._span(pull / unit.l1[penalised], 2, 1e-3 if crowding > 1 else 1e-6))
        high, settled, low = np.min(ranges, axis=0).tolist()
        return high, settled, low

    def _span(self, entries: Floats, above: float, below: float) -> tuple[float, float, float]:
        """The useful range, from the penalty at which each term enters. Unstandardised ones enter one by one."""
        high = above * entries.max()
        last = max(entries.min(), 1e-24 * entries.max())
        if self.problem.spec.options.standardize:
            return high, high, below * last
        # Among hundreds of terms, the faintest are not worth the slow fits that reaching them takes.
        return high, last if len(entries) <= 500 else float(np.median(entries)), below * last

    def estimate(self, penalty: float, accuracy: Accuracy, guide: "PenalisedPath | None" = None) -> Estimate:
        """Fit at one penalty. A `guide`, such as another fold, has solved a like problem, and only saves steps."""
        spec = self.problem.spec
        if (guide := self._usable(guide, penalty)) is not None:
            self._unpenalised.hints.update(guide._unpenalised.hints)
        objective = self._objective(penalty)
        run = partial(solve, objective, spec.options.solver, accuracy=accuracy, seed=spec.options.seed)
        if not isinstance(self._predictor, Network):
            solution = run(self._start(objective, penalty, guide))
        elif penalty in self._solved:
            solution = self._solved[penalty]  # It would start from the same place, and end there again.
        else:
            validated = None if guide is None else guide._solved[penalty].theta
            solution = run(self._network_start(objective, self._predictor, validated))
        estimate = self.adopt(penalty, solution)
        if objective.data.streams or not (spec.final and spec.scores == 1 and isinstance(self._predictor, Linear)):
            return estimate
        if spec.schema.offsets:  # The solver may have seen them as part of the target.
            return estimate
        # The last pass has left them in the blocks.
        scores = gather(objective.data, lambda block: objective.scores(block, solution.theta))
        return replace(estimate, scores=scores * self.problem.scaling.scale + self.problem.scaling.centre)

    def adopt(self, penalty: float, solution: Solution) -> Estimate:
        self._solved.keep(penalty, solution)
        stated = solution.scaled(self._stated.loss_scale)
        return Estimate(self._scorer(solution.theta), stated, penalty, self.problem.dropped)

    def first_pass(self, penalty: float, guide: "PenalisedPath") -> tuple[Objective, Floats] | None:
        """The objective, and the point at which `estimate` will first need its loss, if that can be told."""
        objective = self._unpenalised
        if not objective.row_loss.steady or isinstance(self._predictor, Network):
            return None
        nearest_start, guess = self._starts(penalty, self._usable(guide, penalty))
        theta = nearest_start if guess is None else guess
        return (objective, theta) if theta.any() and not objective.knows_loss(theta) else None

    def _usable(self, guide: "PenalisedPath | None", penalty: float) -> "PenalisedPath | None":
        is_like = (
            guide is not None and penalty in guide._solved and np.array_equal(guide.problem.kept, self.problem.kept)
        )
        return guide if is_like else None

    def _starts(self, penalty: float, guide: "PenalisedPath | None") -> tuple[Floats, Floats | None]:
        """The nearest answer so far; and that, moved as the guide's has moved since."""
        led = None if guide is None else guide._solved[penalty]
        if not self._solved:
            return np.zeros_like(self._weights), None if led is None else led.theta
        nearest, nearest_start = self._solved.nearest(penalty), self._solved.start_near(penalty)
        before = None if guide is None else guide._solved.get(nearest)
        # A guide that has not moved has nothing to tell, and a lasso's move would spoil this one's zeros.
        if led is None or before is None or led.anchor is before.anchor or self.problem.spec.options.l1_ratio:
            return nearest_start, None
        return nearest_start, self._solved[nearest].theta + led.theta - before.theta

    def _start(self, objective: Objective, penalty: float, guide: "PenalisedPath | None") -> Floats:
        if objective.quadratic and choose(objective) in ("cholesky", "dual"):
            return np.zeros_like(objective.l2)
        nearest_start, guess = self._starts(penalty, guide)
        if guide is None or guess is None:
            return nearest_start
        cheap = objective.summarised() if "quadratic" in objective.memo else objective
        with np.errstate(over="ignore", invalid="ignore"):
            return (
                guess if cheap.at(guess).value < _MISLED * guide._solved[penalty].history[-1] + 0.01 else nearest_start
            )

    def _network_start(self, objective: Objective, network: Network, validated: Floats | None) -> Floats:
        """Pick a start, which is never the last penalty's answer, since a network that was flattened cannot recover.

        The served network starts from the best of several, so that it is not left in a worse minimum than
        those that were validated.
        """
        seed = self.problem.spec.options.seed
        starts = [network.start(seed, attempt) / np.sqrt(1 + objective.l2) for attempt in range(_NETWORK_STARTS)]
        if not self.problem.spec.final:
            return np.asarray(starts[0])
        starts[1:] = starts[1:] if validated is None else [validated]
        tried = [solve(objective, "lbfgs", start, LOOSE) for start in starts]
        return min(tried, key=lambda solution: solution.history[-1]).theta

    def _scorer(self, theta: Floats) -> Scorer:
        problem = self.problem
        spec = self.problem.spec
        if isinstance(self._predictor, Network):
            hidden, output = self._predictor.layers(theta)
            output = problem.in_target_units(output)
            return Scorer(problem.design, problem.unscaled(hidden), output, spec.options.activation, spec.tau)
        coefficients = problem.coefficients(self._predictor.matrix(theta))
        if problem.scaling.loss.shift_invariant and problem.design.intercept:
            coefficients[:, 0] -= coefficients[:, 0].mean()
        return Scorer(problem.design, coefficients, tau=spec.tau)
