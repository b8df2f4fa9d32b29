"""Runs of a model's life: a fit by the product, live rows from a known population, and the monitor's looks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, ndtr, softmax

from betahat_models.fitting.fit import fit_table
from betahat_models.model.answers import score
from betahat_models.monitoring.completeness import judge
from betahat_models.monitoring.drift import Drift
from betahat_models.monitoring.history import History, Tallies
from betahat_models.monitoring.records import MOST_TRIALS, cells_of, kept_scores, with_gaps_marked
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

    def labelled(self, outcomes):
        """The `y` and the options of a fit, from outcomes as the service keeps them."""
        return outcomes, {"family": {0: "linear", 2: "logistic"}.get(self.classes, "softmax")}

    def scored(self, count, random, is_log_mean=False):
        """Features and their true scores, in which a slope turns about the intercept and leaves a mean as it is."""
        X, z = Population.draw(replace(self, classes=0, noise=0.0, slope=1.0, shift=0.0), count, random)
        z = self.intercept + self.slope * (z - self.intercept) + self.shift
        return X, z + is_log_mean * (1 - self.slope**2) * self.strength**2 / 2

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
        X, z = self.scored(count, random, is_log_mean=True)
        exposures = self.exposure * np.exp(random.standard_normal(count))
        frailties = random.gamma(self.noise**-2, self.noise**2, count) if self.noise else 1.0
        return np.column_stack([X, exposures]), random.poisson(np.exp(z) * exposures * frailties).astype(float)

    def labelled(self, outcomes):
        return outcomes, {"family": "poisson", "exposure": f"x{self.features}"}


@dataclass(frozen=True)
class Claims(Counts):
    """The total cost of `Counts` of claims, each lognormal with a mean of 1,000. `tail` is the SD of its log."""

    tail: float = 1.0

    def draw(self, count, random):
        X, counts = super().draw(count, random)
        costs = 1_000 * random.lognormal(-(self.tail**2) / 2, self.tail, int(counts.sum()))
        return X, np.bincount(np.repeat(np.arange(count), counts.astype(int)), costs, count)

    def labelled(self, outcomes):
        return outcomes, super().labelled(outcomes)[1] | {"family": "tweedie"}


@dataclass(frozen=True)
class Amounts(Population):
    """Gamma amounts with a shape of 2 or, given the standard deviation of their log as `tail`, lognormal ones."""

    classes: int = 0
    strength: float = 0.5
    intercept: float = 7.0
    tail: float = 0.0

    def draw(self, count, random):
        X, z = self.scored(count, random, is_log_mean=True)
        ratios = random.lognormal(-(self.tail**2) / 2, self.tail, count) if self.tail else random.gamma(2, 0.5, count)
        return X, np.exp(z) * ratios

    def labelled(self, outcomes):
        return outcomes, {"family": "gamma"}


@dataclass(frozen=True)
class Linked(Population):
    """Two classes under another link."""

    link: str = "probit"

    def draw(self, count, random):
        X, z = self.scored(count, random)
        return X, 1.0 * (random.random(count) < (ndtr(z) if self.link == "probit" else -np.expm1(-np.exp(z))))

    def labelled(self, outcomes):
        return outcomes, {"family": "logistic", "link": self.link}


@dataclass(frozen=True)
class Grades(Population):
    """Four grades under proportional odds."""

    intercept: float = 0.0

    def draw(self, count, random):
        X, z = self.scored(count, random)
        return X, np.searchsorted([-1.5, 0, 2], z + random.logistic(size=count)).astype(float)

    def labelled(self, outcomes):
        return outcomes, {"family": "ordinal"}


@dataclass(frozen=True)
class Groups(Population):
    """Events among about 20 trials. `noise` is the standard deviation of the log odds of like groups."""

    noise: float = 0.0
    tail: float = 1.0
    """The standard deviation of the logarithm of the trials."""

    def draw(self, count, random):
        X, z = self.scored(count, random)
        trials = np.ceil(20 * random.lognormal(0, self.tail, count)).astype(int)
        events = random.binomial(trials, expit(z + self.noise * random.standard_normal(count)))
        return X, events + (trials - 1.0) * MOST_TRIALS

    def labelled(self, outcomes):
        further, events = np.divmod(outcomes, MOST_TRIALS)
        return events, {"family": "logistic", "trials": (further + 1).tolist()}


@dataclass(frozen=True)
class Times(Population):
    """Weibull times, of which about 35% are under the horizon of 1. A censored one is negative."""

    strength: float = 0.8
    intercept: float = -1.0
    lost: float = 0.115
    """The hazard of being censored. This censors 20% of the rows, and 0.65 censors 60%."""
    noise: float = 0.0
    """The standard deviation of a frailty's logarithm, under which the hazards are not proportional."""
    step: float = 0.0
    """Times are rounded up to a multiple of this."""

    def draw(self, count, random):
        X, z = self.scored(count, random)
        z += self.noise * random.standard_normal(count)
        times = (random.exponential(size=count) * np.exp(-z)) ** (1 / 1.3)
        ends = random.exponential(1 / self.lost, count)
        if self.step:
            times, ends = np.ceil(np.array([times, ends]) / self.step) * self.step
        return X, np.where(times <= ends, times, -ends)

    def labelled(self, outcomes):
        return np.abs(outcomes), {"family": "survival", "event": (outcomes > 0).tolist(), "horizon": 1}


def so_far(outcomes, ages):
    """Everyone is reported on up to the present."""
    return np.where(np.abs(outcomes) > ages, -ages, outcomes)


def only_events(outcomes, ages):
    return np.where((outcomes > 0) & (outcomes <= ages), outcomes, np.nan)


def only_ended(outcomes, ages):
    """Events and losses are reported at once, and those still at risk never."""
    return np.where(np.abs(outcomes) <= ages, outcomes, np.nan)


def at_the_horizon(outcomes, ages):
    """Events are reported at once, and the others when they reach the horizon."""
    return np.where((ages >= 1) | ((outcomes > 0) & (outcomes <= ages)), so_far(outcomes, np.minimum(ages, 1)), np.nan)


def stale(outcomes, ages):
    """Events are reported at once, and the last report on the others is half a horizon old."""
    earlier = np.where(ages > 0.5, so_far(outcomes, ages - 0.5), np.nan)
    return np.where((outcomes > 0) & (outcomes <= ages), outcomes, earlier)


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
        X, outcomes = population.draw(rows, random)
        y, usual = population.labelled(outcomes)
        return cls(fit(X, y, **usual | options), random)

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

    def followed(self, history, reported, pace=3_000):
        """The history as it is `reported` now, where `pace` predictions are made in the time of a horizon."""
        return replace(history, outcomes=reported(history.outcomes, (len(history) - history.times) / pace))

    def follow_up_statuses(self, population, reported, looks=20, every=500):
        """What each look says, as predictions are added and older ones are followed for longer."""
        history = self.history((population, looks * every))
        ends = range(every, len(history) + 1, every)
        return [self.judge(self.followed(history.take(slice(end)), reported)).status for end in ends]

    def notices_drift(self, before, after):
        return self.drifts(self.tallies((before, 10_000), (after, 500)), [42])
