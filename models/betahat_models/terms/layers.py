"""How parameters turn terms into scores: directly, or through one hidden layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.families.losses import expit
from betahat_models.options.fitting import Activation
from betahat_models.terms.blocks import DesignMatrix

Backward: TypeAlias = Callable[[Floats], Floats]
"""Takes a gradient with respect to the scores, and gives the one with respect to the parameters."""


@dataclass(frozen=True)
class Linear:
    """Scores that are linear in the parameters, which are the flattened (scores, width) coefficients."""

    scores: int
    width: int

    def matrix(self, theta: Floats) -> Floats:
        return theta.reshape(self.scores, self.width)

    def forward(self, terms: DesignMatrix, theta: Floats) -> tuple[Floats, Backward]:
        return terms.times(self.matrix(theta)), lambda gradient: terms.transposed_times(gradient).ravel()

    def spread(self, by_term: Floats) -> Floats:
        """A value for each parameter, from one for each term."""
        return np.concatenate([by_term] * self.scores)

    def start(self) -> Floats:
        return np.zeros(self.scores * self.width)


def activate(activation: Activation, inputs: Floats, corner: float = 0.0) -> tuple[Floats, Floats]:
    """The outputs of hidden units, and their slopes. Within ±`corner` of 0, a ReLU is a parabola."""
    if activation == "relu" and corner:
        slopes = np.clip(inputs / (2 * corner) + 0.5, 0, 1)
        return np.maximum(inputs, corner * slopes**2), slopes
    if activation == "relu":
        return np.maximum(inputs, 0), inputs > 0
    if activation == "sigmoid":
        outputs = expit(inputs)
        return outputs, outputs * (1 - outputs)
    return inputs, np.ones_like(inputs)


def activation_expression(activation: Activation, inputs: ex.Expression) -> ex.Expression:
    return {"relu": ex.maximum(inputs, 0.0), "sigmoid": ex.expit(inputs), "identity": inputs}[activation]


@dataclass(frozen=True)
class Network:
    """One hidden layer. The parameters are its weights (units, width), then the outputs' (scores, 1 + units)."""

    scores: int
    width: int
    units: int
    activation: Activation
    corner: float = 0.0

    def layers(self, theta: Floats) -> tuple[Floats, Floats]:
        split = self.units * self.width
        return theta[:split].reshape(self.units, -1), theta[split:].reshape(self.scores, -1)

    def forward(self, terms: DesignMatrix, theta: Floats) -> tuple[Floats, Backward]:
        hidden, output = self.layers(theta)
        values, slopes = activate(self.activation, terms.times(hidden), self.corner)
        units = DesignMatrix(values, intercept=True)

        def backward(gradient: Floats) -> Floats:
            inner = terms.transposed_times(gradient @ output[:, 1:] * slopes)
            return np.concatenate([inner.ravel(), units.transposed_times(gradient).ravel()])

        return units.times(output), backward

    def spread(self, by_term: Floats) -> Floats:
        output = np.concatenate([[0.0], np.ones(self.units)])
        return np.concatenate([np.tile(by_term, self.units), np.tile(output, self.scores)])

    def start(self, seed: int, attempt: int) -> Floats:
        """Units that bend at even steps across the data, in random directions, under outputs near zero.

        With larger outputs, the first steps would undo them by flattening the units.
        """
        random = np.random.default_rng([seed, attempt])
        slopes = random.standard_normal((self.units, self.width - 1))
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
        hidden = 3 * np.column_stack([np.linspace(-1, 1, self.units + 2)[1:-1] * 1.3, slopes])
        output = 0.01 * random.standard_normal(self.scores * (1 + self.units)) / np.sqrt(1 + self.units)
        return np.concatenate([hidden.ravel(), output])
