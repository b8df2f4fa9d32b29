"""Fits with a penalty or a hidden layer, each started from the nearest one before it, and several folds at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.dataset import MemoryDataset, collect
from betahat_models.families.family import Scaling
from betahat_models.fitting.encoded import EncodedRows, FoldMask
from betahat_models.fitting.scaled import ScaledProblem, scale_problem
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.model.scorer import Scorer
from betahat_models.solvers.choice import choose, solve
from betahat_models.solvers.descent import LinearMap, damped_inverse
from betahat_models.solvers.newton import LEAST_KEPT_CELLS, MAX_FORMED_WIDTH, newton
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import LOOSE, Accuracy, Solution
from betahat_models.terms.blocks import Block, DesignMatrix, Linear, Network, Products

_NETWORK_STARTS = 3
_MISLED = 1.5
"""A guess whose objective is this many times the guide's own is of no help."""


class _Solved(dict[float, Solution]):
    """The answers along a path, by penalty, with the latest last."""

    def keep(self, penalty: float, solution: Solution) -> None:
        self.pop(penalty, None)
        self[penalty] = solution

    def nearest(self, penalty: float) -> float:
        return min(self, key=lambda earlier: abs(math.log(earlier / penalty)))

    def start_near(self, penalty: float) -> Floats:
        """Pick a start. The gradient at the latest anchor is known, so a first step from there costs no pass."""
        near = self[nearest := self.nearest(penalty)]
        return near.anchor if near.anchor is not None and nearest == next(reversed(self)) else near.theta


class PenalisedPath:
    """The fits of one problem at any penalties, which remembers its answers as starts for the next."""

    def __init__(self, encoded: EncodedRows, part: FoldMask, spec: Spec) -> None:
        options = spec.options
        self.problem = problem = scale_problem(encoded, part, spec, penalised=True)
        self._predictor: Linear | Network = problem.layer
        if options.hidden_units:
            self._predictor = Network(spec.scores, problem.design.width, options.hidden_units, options.activation)
        self._unpenalised = problem.objective(self._predictor)
        self._weights = self._predictor.spread(problem.penalty_weights)
        self._solved = _Solved()
        # A network's objective is stated for the problem of unit scale, and so needs no conversion.
        self._stated = Scaling(problem.scaling.loss) if options.hidden_units else problem.scaling

    def _objective(self, penalty: float) -> Objective:
        """Make the stated objective divided by `loss_scale`, in the parameters of the unit-scale problem."""
        ratio = self.problem.spec.options.l1_ratio
        scale = self._stated.scale
        strength = penalty / self._stated.loss_scale
        l1 = strength * ratio * scale * self._weights if ratio and penalty else None
        return self._unpenalised.penalised(strength * (1 - ratio) * (scale * self._weights) ** 2, l1)

    def useful_range(self) -> tuple[float, float, float]:
        """Find penalties that leave almost no model, that have let every term in, and that have almost no effect."""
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
            below = 1e-7 if problem.spec.family.kind == "classes" else 1e-10
            ranges.append(self._span(entries, 100 * max(1, crowding), below))
        if unit.l1 is not None:
            pull = np.abs(unit.at(np.zeros_like(unit.l2)).gradient[penalised]).max() + 1e-12
            # The factor 2 leaves room for folds in which a term pulls harder than in this one.
            ranges.append(self._span(pull / unit.l1[penalised], 2, 1e-3 if crowding > 1 else 1e-6))
        high, settled, low = np.min(ranges, axis=0).tolist()
        return high, settled, low

    def _span(self, entries: Floats, above: float, below: float) -> tuple[float, float, float]:
        """Find the useful range, from the penalty at which each term enters. Unstandardised ones enter one by one."""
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
        run = partial(solve, objective, self._solver(objective), accuracy=accuracy, seed=spec.options.seed)
        if not isinstance(self._predictor, Network):
            solution = run(self._start(objective, penalty, guide))
        elif penalty in self._solved:
            solution = self._solved[penalty]  # It would start from the same point, and end there again.
        else:
            validated = None if guide is None else guide._solved[penalty].theta
            solution = run(self._network_start(objective, self._predictor, validated))
        return self.problem.with_scores(self.adopt(penalty, solution), objective)

    @property
    def _has_many_words(self) -> bool:
        return bool(self.problem.spec.schema.free_texts) and self.problem.design.width > MAX_FORMED_WIDTH

    def _solver(self, objective: Objective) -> str:
        """Name the solver. A row has so few words that conjugate gradients cost far less than any factor."""
        asked = self.problem.spec.options.solver
        return (
            "newton"
            if asked == "auto" and self._has_many_words and choose(objective) in ("cholesky", "dual")
            else asked
        )

    def adopt(self, penalty: float, solution: Solution) -> Estimate:
        self._solved.keep(penalty, solution)
        stated = solution.scaled(self._stated.loss_scale)
        return Estimate(self._scorer(solution.theta), stated, penalty, self.problem.dropped)

    def first_pass(self, penalty: float, guide: "PenalisedPath") -> tuple[Objective, Floats] | None:
        """Give the objective, and the point at which `estimate` will first need its loss, if that can be told."""
        objective = self._unpenalised
        if not objective.row_loss.steady or objective.row_loss.couples_rows or isinstance(self._predictor, Network):
            return None
        nearest_start, guess = self._starts(penalty, self._usable(guide, penalty))
        theta = nearest_start if guess is None else guess
        return (objective, theta) if theta.any() and not objective.knows_loss(theta) else None

    def _usable(self, guide: "PenalisedPath | None", penalty: float) -> "PenalisedPath | None":
        if guide is None or penalty not in guide._solved:
            return None
        return guide if np.array_equal(guide.problem.kept, self.problem.kept) else None

    def _starts(self, penalty: float, guide: "PenalisedPath | None") -> tuple[Floats, Floats | None]:
        """Give the nearest answer so far; and that, moved as the guide's has moved since."""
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
        if objective.quadratic and not self._has_many_words and choose(objective) in ("cholesky", "dual"):
            return np.zeros_like(objective.l2)
        nearest_start, guess = self._starts(penalty, guide)
        if guide is None or guess is None:
            return nearest_start
        cheap = objective.summarised() if "quadratic" in objective.memo else objective
        with np.errstate(over="ignore", invalid="ignore"):
            value = cheap.at(guess).value
        return guess if value < _MISLED * guide._solved[penalty].history[-1] + 0.01 else nearest_start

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
        coefficients = problem.coefficients(theta, self._unpenalised)
        if problem.scaling.loss.shift_invariant and problem.design.intercept:
            coefficients[:, 0] -= coefficients[:, 0].mean()
        return Scorer(problem.design, coefficients, tau=spec.tau)


_MAX_STACKED_PARAMETERS = 300


@dataclass(frozen=True)
class _Diagonal(DesignMatrix):
    """A block-diagonal matrix. `dense` is (folds, d, n): each fold's terms, transposed."""

    def times(self, coefficients: Floats) -> Floats:
        by_fold = coefficients.reshape(len(coefficients), len(self.dense), -1).transpose(1, 0, 2)
        return np.asarray((by_fold @ self.dense).transpose(0, 2, 1).reshape(-1, len(coefficients)))

    def transposed_times(self, values: Floats) -> Floats:
        sums = self.dense @ values.reshape(len(self.dense), -1, values.shape[1])
        return np.asarray(sums.reshape(-1, values.shape[1]).T)

    def explicit(self, precision: Any = np.float64) -> DesignMatrix:
        return self

    def cross(self, weights: Floats, other: DesignMatrix) -> Products:
        folds, width, _ = self.dense.shape
        weights = weights.reshape(folds, 1, -1)
        if weights.min() >= 0:  # One operand twice lets BLAS work out half of the symmetric result.
            left = right = self.dense * np.sqrt(weights)
        else:
            left = self.dense * weights
            right = self.dense
        whole = np.zeros((folds, width, folds, width))
        each = np.arange(folds)
        whole[each, :, each] = left @ right.transpose(0, 2, 1)
        return (whole.reshape(folds * width, -1),)


def can_stack(paths: list[PenalisedPath]) -> bool:
    """Whether these are ridge fits of one unscaled loss, so small that each Newton step forms a fresh Hessian."""
    spec = paths[0].problem.spec
    width = paths[0].problem.design.width
    parameters = len(paths) * width * spec.scores
    rows = max(path.problem.row_count for path in paths)
    alike = len(paths) > 1 and all(path.problem.design.width == width for path in paths)
    loss = spec.family.loss
    unscaled = loss.steady and not loss.couples_rows and all(path.problem.scaling == Scaling(loss) for path in paths)
    plain = unscaled and not spec.options.l1_ratio and not spec.options.hidden_units and not spec.directions
    small = parameters <= _MAX_STACKED_PARAMETERS and rows * parameters < LEAST_KEPT_CELLS
    return alike and plain and small and width > 1


class Stack:
    """Several folds as one problem, whose objective is the mean of their own."""

    def __init__(self, paths: list[PenalisedPath]) -> None:
        self._paths = paths
        problems = [path.problem for path in paths]
        spec = problems[0].spec
        width = problems[0].design.width
        rows = max(problem.row_count for problem in problems)
        dense = np.zeros((len(paths), width, rows))
        weights = np.zeros((len(paths), rows))
        y = np.zeros((len(paths), rows, spec.scores))
        offsets = np.zeros((len(paths), rows, 1))
        for fold, problem in enumerate(problems):
            block = Block.joined(collect(problem.data, Block.weighed))
            used = slice(problem.row_count)
            dense[fold, :, used] = block.terms.dense.T
            y[fold, used] = block.y
            weights[fold, used] = block.weights / problem.total_weight
            block.with_offset(offsets[fold, used])
            y[fold, problem.row_count :] = y[fold, 0]  # Shorter folds are padded with rows of no weight.
        offset = offsets.reshape(-1, 1) if spec.schema.offsets else None
        data = MemoryDataset[Block]([Block(_Diagonal(dense), y.reshape(-1, spec.scores), weights.ravel(), offset)])
        predictor = Linear(spec.scores, len(paths) * width)
        self._unit = predictor.spread(np.concatenate([problem.penalty_weights**2 for problem in problems])) / len(paths)
        self._objective = Objective(data, rows, len(paths), spec.family.loss, predictor, 0 * self._unit)
        self._solved = _Solved()

    def _invert(self, hessian: Floats) -> LinearMap:
        """No fold's parameters meet another's, so each has a factor of its own."""
        scores = self._objective.linear.scores
        folds = len(self._paths)
        blocks = hessian.reshape(2 * (scores, folds, len(hessian) // scores // folds))
        inverses = [damped_inverse(blocks[:, at, :, :, at].reshape(len(hessian) // folds, -1)) for at in range(folds)]

        def times(vector: Floats) -> Floats:
            parts = vector.reshape(scores, folds, -1).transpose(1, 0, 2).reshape(folds, -1)
            solved = np.array([inverse(part) for inverse, part in zip(inverses, parts, strict=True)])
            return solved.reshape(folds, scores, -1).transpose(1, 0, 2).ravel()

        return times

    def estimates(self, penalty: float, accuracy: Accuracy) -> list[Estimate]:
        start = self._solved.start_near(penalty) if self._solved else self._objective.linear.start()
        accuracy = replace(accuracy, decrement=accuracy.decrement / len(self._paths))
        joint = newton(self._objective.penalised(penalty * self._unit, None), start, accuracy, self._invert)
        self._solved.keep(penalty, joint)
        thetas = joint.theta.reshape(self._objective.linear.scores, len(self._paths), -1)
        return [
            path.adopt(penalty, Solution(joint.solver, thetas[:, fold].ravel(), joint.history, math.inf, False))
            for fold, path in enumerate(self._paths)
        ]


_MOST_NUMBERS = 2_000_000
"""In the gradients of one pass."""


def share_first_pass(paths: Sequence[PenalisedPath], penalty: float, guide: PenalisedPath) -> None:
    """Work out the loss where each fold will start, which is all that most need."""
    encoded = guide.problem.encoded
    wanted = [
        (*first, path.problem)
        for path in paths
        if path.problem.encoded is encoded and path.problem.shares_terms and (first := path.first_pass(penalty, guide))
    ]
    if len(wanted) < 2 or sum(len(theta) for _, theta, _ in wanted) > _MOST_NUMBERS:
        return
    with np.errstate(over="ignore", invalid="ignore"):  # A start that is too far is given up when it is looked at.
        if any(problem.is_written for _, _, problem in wanted):
            views = [(objective, theta, problem.view) for objective, theta, problem in wanted]
            sums = encoded.blocks.reduce(lambda pair: [one.block_sums(view(pair), at) for one, at, view in views])
        else:
            sums = _sums_in_one_product(encoded, wanted)
    for (objective, theta, _), total in zip(wanted, sums, strict=True):
        objective.keep_loss(theta, total)


def _sums_in_one_product(
    encoded: EncodedRows, folds: list[tuple[Objective, Floats, ScaledProblem]]
) -> list[tuple[float, Floats]]:
    """Give each fold's total of `block_sums`. Their coefficients stand side by side, so the terms are read once."""
    raws = [problem.basis.raw(one.linear.matrix(theta), encoded.design.width) for one, theta, problem in folds]
    coefficients, constants = map(np.concatenate, zip(*raws, strict=True))
    views = [(objective, problem.view) for objective, _, problem in folds]

    def block_sums(pair: tuple[Block, Integers]) -> tuple[Floats, Floats, Floats]:
        terms = pair[0].terms
        scores = np.add(terms.times(coefficients), constants, order="F")
        parts = zip(views, np.hsplit(scores, len(views)), strict=True)
        losses, slopes = zip(*(one.weighted(view(pair), z) for (one, view), z in parts), strict=True)
        joined = np.concatenate([slope.T for slope in slopes]).T
        return np.array(losses), terms.transposed_times(joined), joined.sum(axis=0)[:, None]

    losses, *sums = encoded.blocks.reduce(block_sums)
    by_fold = zip(folds, losses.tolist(), *(np.split(each, len(folds)) for each in sums), strict=True)
    return [(loss, one.linear.gathered(problem.basis.sums(*own))) for (one, _, problem), loss, *own in by_fold]
