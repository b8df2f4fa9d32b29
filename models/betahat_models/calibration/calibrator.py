"""Calibrators: maps from a model's probabilities to truer ones, by slope·logit + offset or by isotonic curves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from betahat_models.calibration.sample import Sample, against_rest
from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import MemoryDataset, block_slices
from betahat_models.core.errors import DataError, OptionError, listed
from betahat_models.families.losses import expit, log_softmax, softplus
from betahat_models.options import Method
from betahat_models.schema.outcome import Outcome
from betahat_models.solvers.descent import plain_newton, safe_cholesky
from betahat_models.solvers.solution import Accuracy, Point

CERTAIN = 1e200
"""The log odds that stands for a probability of exactly 1. No score comes near it."""
_LIKELIEST = float(np.log(0.6))
"""Only one class of a row can have a greater log probability."""
_SAME_SCORE = 1e-13
"""Log odds that are nearer than this, as a share of their size, are one score that was worked out in two ways."""


def class_log_odds(logs: Floats) -> Floats:
    """The finite log odds that curves take, from log probabilities (n, K). Of two classes, the second's alone."""
    logs = np.maximum(logs, -CERTAIN)
    return np.diff(logs) if logs.shape[1] == 2 else against_rest(logs, np.exp(logs))


def fit_curve(log_odds: Floats, y: Floats, weights: Floats) -> Floats:
    """Fit one class's isotonic curve (2, m): its knots, and the rate at each.

    Between knots it is linear in the probability. The knots are kept as log odds, because every probability past a
    log odds of 37 rounds to 1, and every one below −745 to 0. The weights count outcomes, and half of one at each end
    keeps the curve away from 0 and 1.
    """
    from scipy.optimize import isotonic_regression  # Slow to import, and wanted only here.

    points, ranks = np.unique(log_odds, return_inverse=True)
    is_new = np.diff(points, prepend=-np.inf) > _SAME_SCORE * np.maximum(np.abs(points), 1)
    points, ranks = points[is_new], (np.cumsum(is_new) - 1)[ranks]
    totals, events = np.bincount(ranks, weights), np.bincount(ranks, weights * y)
    events[0] += 0.5
    np.add.at(totals, [0, -1], 0.5)
    fitted = isotonic_regression(events / totals, weights=totals)
    ends = np.unique(np.concatenate([fitted.blocks[:-1], fitted.blocks[1:] - 1]))
    return np.array([points[ends], fitted.x[ends]])


def rates_at(curve: Floats, log_odds: Floats) -> Floats:
    """Read a curve at these log odds. It is flat outside its knots."""
    knots, rates = curve
    if len(knots) == 1:
        return np.full(len(log_odds), rates[0])
    z = log_odds.clip(knots[0], knots[-1])
    piece = np.searchsorted(knots[1:-1], z, side="right")
    low, high = knots[piece], knots[piece + 1]
    # (σ(z) − σ(low)) / (σ(high) − σ(low)), where σ(z) − σ(low) = σ(z)·σ(−low)·(1 − exp(low − z)).
    along = np.exp(softplus(-high) - softplus(-z)) * np.expm1(low - z) / np.expm1(low - high)
    return np.asarray(np.minimum(rates[piece] + along * np.diff(rates)[piece], rates[piece + 1]))


def rates_at_probabilities(curve: Floats, probabilities: Floats) -> Floats:
    """Read a curve of artifact format 1, whose knots are probabilities."""
    scale = 2.0**500  # It changes no digit, and keeps the slope between two tiny knots finite.
    return np.asarray(np.interp(probabilities * scale, curve[0] * scale, curve[1]))


def log_odds_expression(logs: ex.Expression) -> ex.Expression:
    """Express `class_log_odds` of every class, for an export."""
    logs = ex.maximum(logs, -CERTAIN)
    is_top = logs > _LIKELIEST
    others = ex.log_sum_exp(ex.where(is_top, -CERTAIN, logs))
    return logs - ex.where(is_top, others, ex.log(1.0 - ex.exp(ex.minimum(logs, _LIKELIEST))))


def rates_expression(curve: Floats, inputs: ex.Expression, on_log_odds: bool) -> ex.Expression:
    """Express `rates_at` or `rates_at_probabilities`, for an export."""
    # A curve of one knot is flat, as is one with that rate at 0 and at 1.
    knots, rates = curve if curve.shape[1] > 1 else np.array([[0, 1], curve[1].repeat(2)])
    z = ex.clip(inputs, knots[0], knots[-1])
    piece = ex.Bin(z, knots[1:-1])

    def of_piece(values: Floats) -> ex.Expression:
        return ex.Lookup(values[:, None], piece)

    if on_log_odds:
        part = (1.0 - ex.exp(of_piece(knots[:-1]) - z)) / of_piece(-np.expm1(-np.diff(knots)))
        along = ex.exp(of_piece(softplus(-knots[1:])) + ex.log_expit(z)) * part
    else:
        along = (z - of_piece(knots[:-1])) / of_piece(np.diff(knots))
    return ex.minimum(of_piece(rates[:-1]) + along * of_piece(np.diff(rates)), of_piece(rates[1:]))


LEAST_PROBABILITY = 1e-15
"""No repaired probability is lower, so none rounds to exactly 0 or 1."""
_LEAST_LOG = float(np.log(LEAST_PROBABILITY))
_HOTTEST = 1e3
_ROUNDING = 1e-14
"""How far apart two ways of working out a probability may leave it, as a share of it."""
_LEAST_PREVALENCE = 1e-100
"""Rows are weighted by it, and the square of a smaller weight would underflow."""
_FEWEST_REPAIRED_ROWS = 10
NO_FLOOR = -700.0
"""Where the fit saw no probability of 0, one that comes later is about the least that a float can hold."""


@dataclass(frozen=True)
class Calibrator:
    method: Literal["none"] | Method
    base_rates: Floats
    """The shares of the classes among the rows for which its probabilities are true, before `prevalence`."""
    slope: float = 1.0
    offsets: Floats | None = None
    curves: tuple[Floats, ...] = ()
    """An isotonic curve for each class; for two classes, for the second only."""
    floor: float = NO_FLOOR
    """The logarithm that stands for a probability of exactly 0."""
    prevalence: Floats | None = None
    on_log_odds: bool = True
    """Whether the knots of the curves are log odds. In artifact format 1 they are probabilities."""

    @property
    def changes(self) -> bool:
        return self.method != "none" or self.prevalence is not None

    def apply(self, logits: Floats) -> Floats:
        """Logits (n, K) of the repaired probabilities."""
        if not self.changes:
            return logits
        logs = log_softmax(logits)
        if self.curves:
            rates = self._isotonic_rates(logs)
            logs = np.log(np.hstack([1 - rates, rates]) if len(self.curves) == 1 else rates)
        else:
            logs = self.slope * self._floored(logs) + (0.0 if self.offsets is None else self.offsets)
        if self.prevalence is not None:
            logs = logs + np.log(self.prevalence / self.base_rates)
        return never_certain(logs)

    def _floored(self, logs: Floats) -> Floats:
        """Put the floor in place of a probability of 0, and let nothing rank below it."""
        return np.maximum(logs, self.floor) if self.floor > NO_FLOOR else np.where(np.isinf(logs), self.floor, logs)

    def _isotonic_rates(self, logs: Floats) -> Floats:
        if self.on_log_odds:
            return np.column_stack(list(map(rates_at, self.curves, class_log_odds(logs).T)))
        probabilities = np.exp(self._floored(logs)[:, -len(self.curves) :])
        return np.column_stack(list(map(rates_at_probabilities, self.curves, probabilities.T)))

    def expression(self, logits: ex.Expression) -> ex.Expression:
        """Express the softmax of `apply`, for an export."""
        if not self.changes:
            return ex.softmax(logits)
        logs = ex.log_softmax(logits)
        floored = (
            ex.maximum(logs, self.floor)
            if self.floor > NO_FLOOR
            else ex.where(ex.equal(logs, -np.inf), self.floor, logs)
        )
        if self.curves:
            inputs = log_odds_expression(logs) if self.on_log_odds else ex.exp(floored)
            curves = enumerate(self.curves, len(self.base_rates) - len(self.curves))
            rates = [rates_expression(curve, inputs.columns([index]), self.on_log_odds) for index, curve in curves]
            logs = ex.log(ex.Join((1.0 - rates[0], rates[0]) if len(rates) == 1 else tuple(rates)))
        else:
            # A slope for each class: onnxruntime drops a product with a lone number that is 1 in single precision.
            logs = floored * np.full(len(self.base_rates), self.slope) + (0.0 if self.offsets is None else self.offsets)
        if self.prevalence is not None:
            logs = logs + np.log(self.prevalence / self.base_rates)
        probabilities = ex.softmax(logs) + LEAST_PROBABILITY
        return probabilities / ex.Reduce("sum", probabilities)

    def steep_step(self, tolerance: float) -> float | None:
        """The first probability at which a curve rises so fast that rounding can move a row by `tolerance`."""
        for knots, rates in self.curves:
            sizes = np.maximum(np.abs(knots[:-1]), 1) if self.on_log_odds else knots[1:]
            if len(steep := knots[:-1][np.diff(rates) * _ROUNDING * sizes > tolerance * np.diff(knots)]):
                return float((expit(steep) if self.on_log_odds else steep)[0])
        return None

    def describe(self, outcome: Outcome) -> dict[str, Any]:
        """List the parameters for a report. For two classes, intercepts and shares are those of the positive one."""
        entry: dict[str, Any] = {"method": self.method}
        if self.method == "temperature":
            entry["temperature"] = 1 / self.slope
        if self.method == "platt":
            entry["slope"] = self.slope
        positive = outcome.positive
        if self.offsets is not None and positive is not None:
            entry["intercept"] = self.offsets[positive] - self.offsets[1 - positive]
        elif self.offsets is not None:
            entry["intercepts"] = self.offsets - self.offsets.mean()
        if self.curves and self.on_log_odds:
            pairs = zip(outcome.classes[-len(self.curves) :], self.curves, strict=True)
            entry["curves"] = [{"class": label, "log_odds": x, "probabilities": y} for label, (x, y) in pairs]
        if self.prevalence is not None:
            entry["prevalence"] = self.prevalence if positive is None else self.prevalence[positive]
        return entry


def never_certain(logits: Floats) -> Floats:
    """Normalise logits, and add `LEAST_PROBABILITY` to each probability."""
    return np.asarray(np.logaddexp(log_softmax(logits), _LEAST_LOG))


def prevalence_of(given: Any, outcome: Outcome) -> Floats | None:
    """The option `prevalence` as a share for each class."""
    if given is None:
        return None
    if isinstance(given, int | float) and outcome.positive is not None:
        given = np.insert([1.0 - given], outcome.positive, given)
    numbers = not isinstance(given, int | float) and all(isinstance(share, float | np.floating) for share in given)
    if not numbers or len(given) != len(outcome.classes) or not min(given) > 0 or not abs(sum(given) - 1) <= 0.02:
        detail = f"prevalence must be a share above 0 for each of {listed(outcome.classes)}, summing to 1"
        raise OptionError("invalid_option", detail)
    if min(given) < _LEAST_PREVALENCE:
        raise OptionError("invalid_option", f"prevalence must be at least {_LEAST_PREVALENCE:g} for each class")
    return np.array([share / sum(given) for share in given])


def check_repairable(sample: Sample) -> Sample:
    """Give back a sample on which a calibrator can be fitted, and refuse any other."""
    if sample.follow_up is not None and sample.follow_up.shortfall:
        raise DataError("too_few_rows", sample.follow_up.shortfall)
    if sample.draws.sum() < _FEWEST_REPAIRED_ROWS or np.count_nonzero(sample.base_rates) < 2:
        detail = f"a calibrator needs at least {_FEWEST_REPAIRED_ROWS} labelled rows that the model has not seen"
        raise DataError("too_few_rows", f"{detail}, of two classes")
    return sample


def fit_calibrator(
    sample: Sample, method: Literal["none"] | Method, prevalence: Floats | None, trained_rates: Floats | None = None
) -> Calibrator:
    """Fit a calibrator. With the method `none`, probabilities keep the `trained_rates` of their model."""
    rates = sample.base_rates if trained_rates is None or method != "none" else trained_rates
    # Half a row keeps the correction for prevalence finite where a class is absent.
    calibrator = Calibrator(method, np.where(rates > 0, rates, 0.5 / sample.draws.sum()), prevalence=prevalence)
    if method == "isotonic":
        return replace(calibrator, curves=_isotonic_curves(sample))
    logs = sample.log_probabilities
    if np.isinf(logs).any():
        # A 0 from a forest, or from rounding, means "below the smallest that it can say".
        floor = float(min(logs[np.isfinite(logs)].min() - np.log(2), np.log(1e-3)))
        calibrator, logs = replace(calibrator, floor=floor), np.maximum(logs, floor)
    if method == "none":
        return calibrator
    relative = logs[:, :-1] - logs[:, -1:]
    free = {"slope": method != "intercept", "offsets": method != "temperature"}
    scaling = fit_scaling(relative, sample.y, sample.weights, **free)
    if not scaling.exists:
        # Platt's remedy: a class seen m times is taken to be true with probability (m + 1)/(m + K).
        count = sample.y.shape[1]
        doubt = sample.y @ (count / (sample.draws @ sample.y + count))
        softened = sample.y * (1 - doubt[:, None]) + doubt[:, None] / count
        scaling = fit_scaling(relative, softened, sample.weights, **free)
    if method == "temperature":
        return replace(calibrator, slope=max(scaling.slope, 1 / _HOTTEST))
    return replace(calibrator, slope=scaling.slope, offsets=np.append(scaling.offsets, 0.0))


def _isotonic_curves(sample: Sample) -> tuple[Floats, ...]:
    weights = sample.weights * sample.draws.sum() / sample.weights.sum()
    log_odds = class_log_odds(sample.log_probabilities).T
    curves = (fit_curve(column, y, weights) for column, y in zip(log_odds, sample.y.T[-len(log_odds) :], strict=True))
    return tuple(np.array([knots, rates.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)]) for knots, rates in curves)


def cross_fitted(sample: Sample, calibrator: Calibrator, folds: Integers, seen: Callable[[Sample], Sample]) -> Floats:
    """Each row's repaired logits, from a calibrator like this one that was fitted to what was `seen` in other folds."""
    if calibrator.method == "none":
        return calibrator.apply(sample.log_probabilities)
    logits = np.empty_like(sample.log_probabilities)
    for fold in np.unique(folds):
        held = folds == fold
        inner = fit_calibrator(seen(sample.take(~held)), calibrator.method, calibrator.prevalence)
        logits[held] = inner.apply(sample.log_probabilities[held])
    return logits


_Block = tuple[Floats, Floats, Floats]
_Sums = tuple[float, Floats, Floats]
"""The mean loss, its gradient and its Hessian, in (slope, offsets)."""
_ACCURACY = Accuracy(decrement=1e-11, gradient=1e-11)
"""The step that meets this is still taken, which leaves an error of about 1e-11."""


@dataclass(frozen=True)
class Scaling:
    slope: float
    offsets: Floats
    inverse_hessian: Floats | None
    """Of the mean loss, in the free parameters. None where the outcomes are separated, or do not settle the slope."""

    @property
    def exists(self) -> bool:
        return self.inverse_hessian is not None


def _two_class_sums(parameters: Floats, block: _Block) -> _Sums:
    x, y, shares = block
    z = parameters[0] * x + parameters[1]
    small = np.exp(-np.abs(z))
    rarer = small / (1 + small)
    # The error of the likelier class comes first, which keeps the digits where a probability rounds to 1.
    wrong = ~np.signbit(z) - y
    residual, curvature = shares * (wrong - np.copysign(rarer, z)), shares * rarer * (1 - rarer)
    along = curvature * x
    hessian = np.array([[along @ x, along.sum()], [along.sum(), curvature.sum()]])
    return float(shares @ (wrong * z + np.log1p(small))), np.array([residual @ x, residual.sum()]), hessian


def _many_class_sums(parameters: Floats, block: _Block) -> _Sums:
    """Sum the softmax loss and its derivatives. The last class has a logit and an offset of 0."""
    x, y, shares = block
    logs = log_softmax(parameters[0] * x + np.append(parameters[1:], 0.0))
    p = np.exp(logs)
    weighted, residual = shares[:, None] * p, shares[:, None] * (p - y)
    centred = x - np.einsum("nk,nk->n", p, x)[:, None]
    along = weighted * centred
    hessian = np.empty((len(parameters), len(parameters)))
    hessian[0, 0] = np.vdot(along, centred)
    hessian[0, 1:] = hessian[1:, 0] = along.sum(axis=0)[:-1]
    hessian[1:, 1:] = (np.diag(weighted.sum(axis=0)) - weighted.T @ p)[:-1, :-1]
    gradient = np.append(np.vdot(residual, centred), residual.sum(axis=0)[:-1])
    return -float(shares @ np.einsum("nk,nk->n", y, logs)), gradient, hessian


class _Problem:
    """The loss as a function of those of (slope, offsets) that are `free`. The others stay at 1 and 0.

    One pass gives the Hessian with the gradient, since Newton's method nearly always wants both.
    """

    def __init__(self, blocks: list[_Block], sums: Callable[[Floats, _Block], _Sums], free: Mask) -> None:
        self._data, self._block_sums, self._free = MemoryDataset[_Block](blocks), sums, free
        self._latest: tuple[bytes, _Sums] | None = None

    def parameters(self, theta: Floats, slope: float = 1.0) -> Floats:
        parameters = np.zeros(len(self._free))
        parameters[0] = slope
        parameters[self._free] = theta
        return parameters

    def at(self, theta: Floats) -> Point:
        value, gradient, _ = self._sums(theta)
        return Point(theta, value, gradient[self._free])

    def hessian(self, theta: Floats) -> Floats:
        return self._sums(theta)[2][self._free][:, self._free]

    def _sums(self, theta: Floats) -> _Sums:
        if self._latest is None or self._latest[0] != theta.tobytes():
            parameters = self.parameters(theta)
            self._latest = theta.tobytes(), self._data.reduce(lambda block: self._block_sums(parameters, block))
        return self._latest[1]


def fit_scaling(logits: Floats, y: Floats, weights: Floats, slope: bool, offsets: bool) -> Scaling:
    """Fit a slope and offsets to `logits` (n, k) against a last class. `y` is (n, k + 1), or (n, 1) if k is 1."""
    count, shares = logits.shape[1], weights / weights.sum()
    if count == 1:
        x, y, sums = logits[:, 0], np.ascontiguousarray(y[:, 0]), _two_class_sums
    else:
        x, sums = np.pad(logits, ((0, 0), (0, 1))), _many_class_sums
    free = np.array([slope] + [offsets] * count)
    problem = _Problem([(x[rows], y[rows], shares[rows]) for rows in block_slices(len(y), count)], sums, free)
    # From a slope of 1, very large logits would leave Newton's method no curvature to go by.
    first = 10 / max(float((shares @ np.abs(logits)).max()), 10.0)
    theta = plain_newton(problem, np.append(first, np.zeros(count))[free], _ACCURACY).theta
    parameters = problem.parameters(theta)
    root = safe_cholesky(problem.hessian(theta), 1e-12)
    if root is None or not np.diag(root).min() > 1e-100:
        return Scaling(float(parameters[0]), parameters[1:], None)
    half = np.linalg.inv(root)
    inverse = half @ half.T
    step = problem.parameters(inverse @ problem.at(theta).gradient, slope=0.0)
    # As for any logistic model, a next step that still moves a score far means that there is no maximum.
    settled = np.abs(step[0] * logits + step[1:]).max() < 0.5
    return Scaling(float(parameters[0]), parameters[1:], inverse if settled else None)
