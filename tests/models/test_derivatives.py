"""Every gradient and Hessian against finite differences."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from betahat_models.core.dataset import MemoryDataset
from betahat_models.families import linear, logistic, softmax
from betahat_models.families.losses import Referenced
from betahat_models.solvers.firth import Firth
from betahat_models.solvers.objective import Objective
from betahat_models.terms.blocks import Block, DesignMatrix, Linear, Network, Standardizer

ROWS, WIDTH = 30, 6
RANDOM = np.random.default_rng(0)
NUMBERS, SHARES = RANDOM.standard_normal((ROWS, 1)), RANDOM.dirichlet(np.ones(3), ROWS)
ONE_HOT = np.eye(3)[RANDOM.integers(3, size=ROWS)]
FAMILIES = {
    "squared": (linear.Squared(), NUMBERS, 1),
    "absolute": (linear.Absolute(0.3), NUMBERS, 1),
    "logistic": (logistic.BinaryCrossEntropy(), SHARES[:, :1], 1),
    "one_vs_rest": (logistic.BinaryCrossEntropy(), ONE_HOT, 3),
    "softmax": (softmax.CrossEntropy(), SHARES, 3),
    "softmax with a reference": (Referenced(softmax.CrossEntropy(), 1), SHARES, 2),
    "binary focal": (logistic.BinaryFocal(2.0), ONE_HOT[:, :1], 1),
    "gentle binary focal": (logistic.BinaryFocal(0.5), ONE_HOT, 3),
    "softmax focal": (softmax.Focal(2.0), ONE_HOT, 3),
    "logit_norm": (softmax.LogitNorm(0.3), SHARES, 3),
}


def objective_of(family, y, predictor, ridge=0.1):
    """Weighted rows in two blocks, with an intercept, dense terms and sparse ones."""
    random = np.random.default_rng(1)
    levels = sp.csr_array(np.eye(3)[random.integers(3, size=ROWS), 1:])
    centre, scale = np.array([0, 1, 2, -1, 0, 0.0]), np.array([1, 2, 0.5, 3, 0.7, 0.4])
    terms = DesignMatrix(random.standard_normal((ROWS, 3)) + centre[1:4], levels, True, Standardizer(centre, scale))
    block = Block(terms, y, random.integers(0, 4, ROWS).astype(float), None)
    data = MemoryDataset([block.take(slice(0, 11)), block.take(slice(11, None))])
    l2 = ridge * predictor.spread(np.arange(WIDTH, dtype=float))
    return Objective(data, ROWS, block.weights.sum(), family, predictor, l2), 0.4 * random.standard_normal(len(l2))


def differences(function, theta, step=1e-6):
    return np.array(
        [(function(theta + move) - function(theta - move)) / (2 * step) for move in step * np.eye(len(theta))]
    )


def assert_derivatives(problem, theta, hessian=True):
    assert_allclose(problem.at(theta).gradient, differences(lambda t: problem.at(t).value, theta), atol=1e-7)
    if hessian:
        assert_allclose(problem.hessian(theta), differences(lambda t: problem.at(t).gradient, theta), atol=1e-7)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_linear_objective_has_the_right_gradient_and_hessian(name):
    family, y, scores = FAMILIES[name]
    assert_derivatives(*objective_of(family, y, Linear(scores, WIDTH)))


@pytest.mark.parametrize("name", FAMILIES)
def test_part_of_a_hessian_is_that_part_of_the_whole(name):
    family, y, scores = FAMILIES[name]
    objective, theta = objective_of(family, y, Linear(scores, WIDTH))
    active = np.arange(len(theta)) % 5 != 0
    whole = differences(lambda t: objective.at(t).gradient, theta)
    assert_allclose(objective.hessian(theta, active), whole[np.ix_(active, active)], atol=1e-7)


@pytest.mark.parametrize(("activation", "corner"), [("identity", 0), ("sigmoid", 0), ("relu", 0), ("relu", 0.3)])
@pytest.mark.parametrize("name", ["squared", "logistic", "softmax"])
def test_a_hidden_layer_has_the_right_gradient(name, activation, corner):
    family, y, scores = FAMILIES[name]
    assert_derivatives(*objective_of(family, y, Network(scores, WIDTH, 4, activation, corner)), hessian=False)


def test_firths_objective_has_the_right_gradient_and_hessian():
    likelihood, theta = objective_of(logistic.BinaryCrossEntropy(), ONE_HOT[:, :1], Linear(1, WIDTH), ridge=0)
    assert_derivatives(Firth(likelihood, likelihood.total_weight), theta)
