"""Runs of a model's life: a fit by the product, live rows from a known population, and the monitor's looks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from betahat_models.fitting.fit import fit_table
from betahat_models.model.answers import score
from betahat_models.monitoring.completeness import judge
from betahat_models.monitoring.drift import Drift
from betahat_models.monitoring.history import History, Tallies
from betahat_models.monitoring.records import cells_of, kept_scores, with_gaps_marked
from betahat_models.options import AdjustOptions, FitOptions
from betahat_models.tables import Table


@dataclass(frozen=True)
class Population:
    """Normal features, whose true score has the standard deviation `strength`. With no classes, the noise has 1."""

    classes: int = 2
    features: int = 8
    strength: float = 1.5
    intercept: float = -1.2
    shift: float = 0.0
    slope: float = 1.0
    noise: float = 1.0
    moved: float = 0.0
    """The mean of the first feature."""

    @cached_property
    def coefficients(self):
        values = np.random.default_rng(1).standard_normal((self.features, self.classes if self.classes > 2 else 1))
        return self.strength * values / np.linalg.norm(values, axis=0)

    def draw(self, count, random):
        X = random.standard_normal((count, self.features))
        X[:, 0] += self.moved
        z = self.slope * X @ self.coefficients
        z[:, 0] += self.slope * self.intercept + self.shift
        if not self.classes:
            return X, z[:, 0] + self.noise * random.standard_normal(count)
        p = softmax(z if self.classes > 2 else np.hstack([0 * z, z]), axis=1)
        return X, (random.random((count, 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1).astype(float)

    def changed(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class Counts(Population):
    """Poisson counts, whose last column is an exposure. `noise` is the relative spread of rates among like rows."""

    classes: int = 0
    strength: float = 0.5
    noise: float = 0.0
    exposure: float = 1.0
    """The median. The longest hundredth are a hundred times as long as the shortest."""

    def draw(self, count, random):
        X, z = Population.draw(replace(self, noise=0.0, slope=1.0, shift=0.0), count, random)
        z = self.intercept + self.slope * (z - self.intercept) + self.shift
        z += (1 - self.slope**2) * self.strength**2 / 2  # So that a slope leaves the mean rate as it is.
        exposures = self.exposure * np.exp(random.standard_normal(count))
        frailties = random.gamma(self.noise**-2, self.noise**2, count) if self.noise else 1.0
        return np.column_stack([X, exposures]), random.poisson(np.exp(z) * exposures * frailties).astype(float)


def by_class(*rates):
    """A chance of arrival for each class."""
    return lambda history: np.array(rates)[history.outcomes.astype(int)]


def delayed(*means):
    """Each class's outcomes come after an exponential delay, whose mean is so many predictions."""
    return lambda history: -np.expm1((history.times - len(history)) / by_class(*means)(history))


def by_value(history):
    """The larger an outcome, the likelier it is to have come."""
    return expit(2 * (history.outcomes - history.outcomes.mean()) / history.outcomes.std())


def by_score(history):
    """The riskier a row, the less likely it is to be labelled, whatever its outcome."""
    return expit(-history.scores[:, 0])


def approved(chance=lambda _: 1.0):
    """Only the rows that score below a cut-off can have an outcome."""
    return lambda history: (history.scores[:, 0] < -0.5) * chance(history)


def fit(X, y, **options):
    return fit_table(Table.of(X), y, FitOptions.of(options), baseline=True)


class Life:
    """What the service would have stored for one model, had each row come in a request of its own."""

    def __init__(self, state, random=None):
        self.state, self._random = state, random

    @classmethod
    def of(cls, population, rows, seed, **options):
        random = np.random.default_rng([seed, rows])
        family = {0: "linear", 2: "logistic"}.get(population.classes, "softmax")
        if isinstance(population, Counts):
            family, options = "poisson", options | {"exposure": f"x{population.features}"}
        return cls(fit(*population.draw(rows, random), **{"family": family} | options), random)

    def history(self, *stages):
        """Each stage is a population and a number of rows."""
        X, y = self._draw(stages)
        return self.history_of(X, y)

    def history_of(self, X, y):
        scored = score(self.state, Table.of(X), None)
        return History(np.arange(len(y)), kept_scores(self.state, scored.scores, scored.features), np.asarray(y, float))

    def tallies(self, *stages):
        return self.tallies_of(self._draw(stages)[0])

    def tallies_of(self, rows):
        state, table = self.state, Table.of(rows)
        scored = score(state, table, None)
        features = with_gaps_marked(state.scorer.design.schema, scored.features, table)
        cells = cells_of(state, state.baseline, kept_scores(state, scored.scores, features), features)
        pages = np.split(cells, range(250, len(cells), 250))
        counts = np.array([np.bincount(page.ravel(), minlength=state.baseline.starts[-1]) for page in pages], np.uint8)
        sizes = np.array([len(page) for page in pages])
        return Tallies(np.arange(len(pages)), sizes, 0 * sizes, counts)

    def _draw(self, stages):
        parts = [population.draw(count, self._random) for population, count in stages]
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def judge(self, history):
        return judge(self.state, AdjustOptions(), history)

    def alarms(self, history, looks):
        """Whether any look, each at so many of the first outcomes, says `miscalibrated`."""
        return any(self.judge(history.take(slice(end))).status == "miscalibrated" for end in looks)

    def drifts(self, tallies, looks):
        """Whether any look, each at so many of the first pages, says `drift`."""
        drift = Drift(self.state, self.state.baseline)
        parts = (Tallies(*(array[:end] for array in vars(tallies).values())) for end in looks)
        return any(drift.judge(part)[1] for part in parts)

    def false_alarm(self, population, every=500):
        return self.alarms(self.history((population, 20 * every)), range(every, 21 * every, every))

    def false_drift(self, population):
        return self.drifts(self.tallies((population, 10_000)), range(2, 41, 2))

    def notices(self, before, after, within=500, past=10_000):
        """Whether a single look, so many outcomes after a change that ends a steady past, says `miscalibrated`."""
        return self.alarms(self.history((before, past), (after, within)), [past + within])

    def arrived(self, history, chance, weighted=False):
        """The history in which each outcome has come with its `chance(history)`, and perhaps a weight to match."""
        chances = np.broadcast_to(chance(history), len(history))
        known = self._random.random(len(history)) < chances
        weights = np.where(known, 1 / np.maximum(chances, 1e-9), np.nan) if weighted else None
        return replace(history, outcomes=np.where(known, history.outcomes, np.nan), sent_weights=weights)

    def statuses(self, population, chance, looks=20, every=500, weighted=False):
        """What each look says, as predictions are added and the outcomes of older ones come in."""
        history, seed, found = self.history((population, looks * every)), self._random.integers(2**32), []
        for end in range(every, len(history) + 1, every):
            self._random = np.random.default_rng(seed)  # An outcome that has come stays.
            found.append(self.judge(self.arrived(history.take(slice(end)), chance, weighted)).status)
        return found

    def notices_drift(self, before, after):
        return self.drifts(self.tallies((before, 10_000), (after, 500)), [42])
