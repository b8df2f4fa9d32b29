"""Fitting several folds at once: small ones as one problem, and large ones in one shared pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import MemoryDataset, collect
from betahat_models.families.family import Scaling
from betahat_models.fitting.penalised import PenalisedPath
from betahat_models.fitting.spec import Estimate
from betahat_models.solvers.descent import Inverse, damped_inverse
from betahat_models.solvers.newton import LEAST_KEPT_CELLS, newton
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import Accuracy, Solution, Solved
from betahat_models.terms.blocks import Block, DesignMatrix, Products
from betahat_models.terms.layers import Linear

_MAX_PARAMETERS = 300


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
    unscaled = loss.steady and all(path.problem.scaling == Scaling(loss) for path in paths)
    plain = unscaled and not spec.options.l1_ratio and not spec.options.hidden_units
    return alike and plain and width > 1 and parameters <= _MAX_PARAMETERS and rows * parameters < LEAST_KEPT_CELLS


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
        self._solved = Solved()

    def _invert(self, hessian: Floats) -> Inverse:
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
    """Work out the loss where each fold will start, which is all that most need. No answer changes by it."""
    encoded = guide.problem.encoded
    wanted = [
        (*first, path.problem.view)
        for path in paths
        if path.problem.encoded is encoded and path.problem.shares_terms and (first := path.first_pass(penalty, guide))
    ]
    if len(wanted) < 2 or sum(len(theta) for _, theta, _ in wanted) > _MOST_NUMBERS:
        return
    with np.errstate(over="ignore", invalid="ignore"):  # A start that is too far is given up when it is looked at.
        sums = encoded.blocks.reduce(lambda pair: [each.block_sums(view(pair), theta) for each, theta, view in wanted])
    for (objective, theta, _), total in zip(wanted, sums, strict=True):
        objective.keep_loss(theta, total)
