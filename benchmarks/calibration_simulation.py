"""Whether the intervals, p-values and sets are as sure as they say, on populations whose true ECE is known.

.venv/bin/python -m benchmarks.calibration_simulation [intervals] [p_values] [sets] [regression] [families]
"""

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import bdtr, expit, ndtr, softmax

from betahat_models import fit
from betahat_models.calibration.ece import Bins, Events, noise_test
from betahat_models.calibration.report import brief_report
from betahat_models.calibration.sample import Sample
from betahat_models.calibration.seen import seen_sample
from betahat_models.core.errors import Limits
from betahat_models.core.statistics import Weighting
from betahat_models.fitting.recalibration import new_calibrator
from betahat_models.model.answers import answer
from betahat_models.model.events import asked_of
from betahat_models.options import AdjustOptions, BinningOptions, PredictOptions, RepairOptions
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.schema.outcome import find_truth
from betahat_models.tables import Table

SIZES = (100, 1_000, 10_000)
TRUE_ECES = (0.0, 0.02, 0.05, 0.1)
FITS = {100: 60, 1_000: 15, 10_000: 3}
"""How many models are fitted at each size. The coverage of a larger one varies less."""
KINDS = ("positive_class", "top_label", "classwise")
WEIGHTINGS = ("none", "counts", "sampling", "sampling by class", "prevalence")
SHAPES = {
    # Name: the spread of the logits, the head start of the first class, the fault, the binning.
    "overconfident": (2.0, 0.0, "uniform", "width"),
    "shifted": (1.0, 1.0, "last", "mass"),
    "nearly certain": (1.0, 9.0, "last", "width"),
    "wavy": (1.5, 0.0, "wavy", "width"),
}


@dataclass(frozen=True)
class Population:
    """Equally likely rows, with the probabilities that a model claims and the true ones."""

    claimed: Sample
    truth: np.ndarray
    kind: str
    binning: str

    @staticmethod
    def of(kind, shape, ece, weighting, random):
        spread, lead, fault, binning = SHAPES[shape]
        rows, classes = 40 if weighting == "counts" else 250, 2 if kind == "positive_class" else 4
        logits = spread * random.standard_normal((rows, classes)) + lead * np.eye(classes)[0]
        p = softmax(logits, axis=1)
        wave = np.where(np.sin(15 * p.max(axis=1)) > 0, p.argmax(axis=1), p.argmin(axis=1))
        far = {"uniform": np.full_like(p, 1 / classes), "last": 0 * p + np.eye(classes)[-1]}.get(fault)
        far = np.eye(classes)[wave] if far is None else far
        claimed = Sample.of(tuple(range(classes)), 1 if classes == 2 else None, logits, far, np.ones(rows), Weighting())
        # The ECE is linear in the share of the way from the claimed probabilities to the far ones.
        share = ece / Bins.of(claimed, Events.of(claimed, kind, 1), 10, binning).ece
        assert share <= 1, "this population cannot be so wrong"
        return Population(claimed, p + share * (far - p), kind, binning)

    def draws(self, size, weighting, runs, random, whole=False):
        classes = self.truth.shape[1]
        # With `prevalence`, or by class, the last class is sampled three times as often as it occurs.
        boosts = np.append(np.ones(classes - 1), 3 if weighting in ("prevalence", "sampling by class") else 1)
        cells, kind = self.truth * boosts, "sampling" if weighting.startswith("sampling") else "counts"
        reached = np.cumsum(cells) / cells.sum()
        for _ in range(runs):
            drawn = np.searchsorted(reached[:-1], np.sort(random.random(size)))
            weights = np.ones(size)
            if kind == "sampling":
                weights = random.lognormal(0, 1, size) / boosts[drawn % classes]
            elif weighting == "counts" or (size > 1_000 and not whole):
                # Counting equal rows gives the same interval as listing them, and sooner.
                drawn, weights = np.unique(drawn, return_counts=True)
            weights, y = weights.astype(float), np.eye(classes)[drawn % classes]
            sample = replace(
                self.claimed.take(drawn // classes), y=y, weights=weights, draws=Weighting(kind).draws(weights)
            )
            yield sample.reweighted(self.truth.mean(axis=0)) if weighting == "prevalence" else sample

    def measure(self, sample):
        events = Events.of(sample, self.kind, 1)
        return events, Bins.of(sample, events, 10, self.binning)


def table(title, first, columns):
    names = [*first, *columns]
    print(f"\n{title}\n\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def cases():
    return itertools.product(KINDS, WEIGHTINGS)


def coverage(population, ece, size, weighting, random):
    """Runs go on, 70 at a time and up to 1,400, until so few misses would have under a 2% chance at 94% coverage."""
    misses = 0
    for run, sample in enumerate(population.draws(size, weighting, 1_400, random), 1):
        lower, upper = population.measure(sample)[1].ece_interval(sample.effective_rows)
        misses += not lower <= ece <= upper
        if run % 70 == 0 and bdtr(misses, run, 0.06) < 0.02:
            break
    return 100 * (1 - misses / run)


def intervals(random):
    title = "Coverage of ece_interval, in %: the worst of 16 settings (and their mean)."
    table(title, ["kind", "weights"], [f"{size:,} rows" for size in SIZES])
    for kind, weighting in cases():
        covered = {size: [] for size in SIZES}
        for shape, ece in itertools.product(SHAPES, TRUE_ECES):
            population = Population.of(kind, shape, ece, weighting, random)
            for size in SIZES:
                covered[size].append(coverage(population, ece, size, weighting, random))
        line(f"`{kind}`", weighting, *(f"{min(own):.1f} ({np.mean(own):.1f})" for own in covered.values()))


def p_values(random):
    title = "How often p_value ≤ 0.05 for a calibrated model, in %. 300 runs each: a standard error of 1.3."
    table(title, ["kind", "weights"], [f"{size:,} rows" for size in SIZES])
    every = []
    for kind, weighting in cases():
        rates = []
        for size in SIZES:
            rejected = []
            # A nearly certain model seldom fails the test at all, and would only flatter the mean.
            for shape in ("overconfident", "shifted"):
                population = Population.of(kind, shape, 0.0, weighting, random)
                for seed, sample in enumerate(
                    population.draws(size, weighting, 150, random, whole=kind == "classwise")
                ):
                    rejected.append(noise_test(population.measure(sample)[1], seed)[1] <= 0.05)
            rates.append(100 * np.mean(rejected))
        every += rates
        line(f"`{kind}`", weighting, *(f"{rate:.1f}" for rate in rates))
    print(f"\nOver all: {np.mean(every):.2f}%.")


def overconfident(size, classes, random):
    logits = 1.2 * random.standard_normal((size, classes))
    return 2 * logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def sets(random):
    levels = (0.8, 0.9, 0.95)
    title = "Coverage of sets asked for at 80 / 90 / 95%, on fresh rows."
    table(title, ["classes", "calibrate", "weights"], [f"{size:,} rows" for size in SIZES])
    methods = ("temperature", "platt", "isotonic")
    for classes, method, weighted in [*itertools.product((2, 5), methods, [False]), (5, "temperature", True)]:
        cells = []
        for size in SIZES:
            held = []
            for _ in range(FITS[size]):
                logits, y = overconfident(size, classes, random)
                weights = random.lognormal(0, 1, size).tolist() if weighted else None
                options = RepairOptions(calibrate=method, weights=weights)
                state = new_calibrator(read_outputs(None, None, logits), y, options, Limits())
                logits, y = overconfident(30_000 // FITS[size], classes, random)
                fresh = read_outputs(None, None, logits)
                found = (answer(state, fresh.table, fresh, PredictOptions(coverage=c), True)["sets"] for c in levels)
                held.append([np.mean(list(map(list.__contains__, own, y.tolist()))) for own in found])
            cells.append(" / ".join(f"{100 * rate:.1f}" for rate in np.mean(held, axis=0)))
        line(str(classes), f"`{method}`", "sampling" if weighted else "none", *cells)


def regression(random):
    title = "Coverage of a linear model's 90% intervals on fresh rows (and as its stored report has it), in %."
    table(title, ["intervals", "errors"], [f"{size:,} rows" for size in SIZES])
    noises = {"normal": random.standard_normal, "t, 3 degrees of freedom": lambda size: random.standard_t(3, size)}
    for (method, penalty), (name, noise) in itertools.product({"t": 0, "conformal": 0.01}.items(), noises.items()):
        cells = []
        for size in SIZES:
            held = []
            for _ in range(FITS[size]):
                X = random.standard_normal((size + 2_000, 5))
                y = X.sum(axis=1) + noise(len(X))
                model = fit(X[:size], y[:size], penalty=penalty)
                lower, upper = np.array(model.answer(X[size:], coverage=0.9)["intervals"]).T
                stored = next(at for at in model._state.calibration["coverage"] if at["nominal"] == 0.9)
                held.append([np.mean((lower <= y[size:]) & (y[size:] <= upper)), stored["observed"]])
            cells.append("{:.1f} ({:.1f})".format(*100 * np.mean(held, axis=0)))
        line(f"`{method}`", name, *cells)


@dataclass(frozen=True)
class Process:
    """A way in which outcomes come of a score z, and the family that models it."""

    options: dict
    chances: Callable
    """The true probabilities (n, K) of some scores."""
    outcomes: Callable
    """The columns of true values that are drawn for some scores."""
    above: int | None = None


def pair(risks):
    return np.column_stack([1 - risks, risks])


def two_classes(link, risk):
    return Process({"link": link}, lambda z: pair(risk(z)), lambda z, random: {"y": random.binomial(1, risk(z))})


def trials(correlation):
    def outcomes(z, random):
        sizes, risks = random.integers(1, 51, len(z)), expit(z)
        if correlation:
            risks = random.beta(*(side * (1 / correlation - 1) for side in (risks, 1 - risks)))
        return {"y": random.binomial(sizes, risks), "trials": sizes}

    return Process({"trials": "trials"}, lambda z: pair(expit(z)), outcomes)


def grades(cuts):
    return Process(
        {"family": "ordinal"},
        lambda z: np.diff(expit(cuts - z[:, None]), prepend=0, append=1),
        lambda z, random: {"y": np.searchsorted(cuts, z + random.logistic(size=len(z)))},
    )


def counts(family, distribution, above):
    def outcomes(z, random):
        return {"y": distribution(np.exp(z + 1)).rvs(random_state=random)}

    return Process({"family": family}, lambda z: pair(distribution(np.exp(z + 1)).sf(above)), outcomes, above)


def times(censored, with_risk=0.0):
    """A share of the rows is `censored` before the horizon, and the sooner `with_risk`."""

    def share_lost(rate):
        z = stats.norm.ppf(np.linspace(0.001, 0.999, 999), *SCORES)
        losing = rate * np.exp(with_risk * z)
        leaving = losing + np.exp(z)
        return np.mean(losing / leaving * -np.expm1(-leaving)) - censored

    rate = brentq(share_lost, 0, 100)

    def outcomes(z, random):
        event, loss = random.exponential(np.exp(-z)), random.exponential(np.exp(-with_risk * z) / rate)
        return {"y": np.minimum(event, loss), "event": event <= loss}

    options = {"family": "survival", "event": "event", "horizon": 1}
    return Process(options, lambda z: pair(-np.expm1(-np.exp(z))), outcomes)


SCORES = (-0.5, 0.8)
"""Their mean and their standard deviation."""
FAULTS = ((1, 0), (1, 0.3), (0.6, 0))
"""The slope and the shift of the true scores on those that the model learnt: sound, too low, and overconfident."""
PROCESSES = {
    "`probit`": two_classes("probit", ndtr),
    "`cloglog`": two_classes("cloglog", lambda z: -np.expm1(-np.exp(z))),
    "`trials`, 1 to 50 a row": trials(0),
    "`trials`, with a correlation of 0.1 within a row": trials(0.1),
    "`ordinal`, four grades: the top label and each cut": grades(np.array([-1.5, -0.3, 1.0])),
    "`poisson`, `above=0`": counts("poisson", stats.poisson, 0),
    "`negative_binomial`, `above=3`": counts("negative_binomial", lambda mean: stats.nbinom(2, 2 / (2 + mean)), 3),
    "`survival`, 20% censored": times(0.2),
    "`survival`, 60% censored": times(0.6),
    "`survival`, 60% censored, those at risk sooner": times(0.6, 0.5),
}


@dataclass(frozen=True)
class Study:
    """A model that was fitted to a process, with its logits for a population of scores."""

    process: Process
    state: object
    z: np.ndarray
    logits: np.ndarray

    @staticmethod
    def of(process, size, random):
        z = random.normal(*SCORES, size)
        model = fit({"z": z} | process.outcomes(z, random), target="y", penalty=0, **process.options)
        z = random.normal(*SCORES, 5_000)
        logits = np.log(np.maximum(model.predict_proba({"z": z}, above=process.above), 1e-300))
        return Study(process, asked_of(model._state, AdjustOptions(above=process.above)), z, logits)

    def true_eces(self, slope=1, shift=0):
        """Work out the ECE of the default bins, and then that of each cut, from the true probabilities."""
        claimed, true = np.exp(self.logits), self.process.chances(slope * self.z + shift)
        rows, top = np.arange(len(true)), 1 if true.shape[1] == 2 else claimed.argmax(axis=1)
        pairs = [(claimed[rows, top], true[rows, top])]
        if true.shape[1] > 2:
            pairs += zip(claimed.cumsum(axis=1).T[:-1], true.cumsum(axis=1).T, strict=False)
        return [np.abs(np.bincount(np.ceil(10 * p).astype(int), q - p)).sum() / len(p) for p, q in pairs]

    def fresh_intervals(self, size, slope, shift, random):
        """Measure the same ECEs on fresh rows."""
        outcome, drawn = self.state.outcome, random.integers(len(self.z), size=size)
        table = Table.of(self.process.outcomes(slope * self.z[drawn] + shift, random))
        weighting = Weighting().with_trials() if "trials" in self.process.options else Weighting()
        y = outcome.read(table, find_truth(table, None, "y"))
        sample = seen_sample(outcome, self.logits[drawn], y, outcome.row_weights(table), weighting)
        cuts = map(sample.at_most, range(len(outcome.classes) - 1) if sample.is_ordered else ())
        return [brief_report(each, BinningOptions())["ece_interval"] for each in (sample, *cuts)]

    def fresh_coverage(self, size, slope, shift, runs, random):
        """Give the share of runs whose interval holds the true ECE; of several ECEs, the worst."""
        lower, upper = np.array([self.fresh_intervals(size, slope, shift, random) for _ in range(runs)]).T
        true = np.array(self.true_eces(slope, shift))[:, None]
        return ((lower <= true) & (true <= upper)).mean(axis=1).min()


def families(random):
    title = "Coverage of ece_interval by family, in %: the worst of 3 settings of 400 runs; stored, of 200 fits."
    table(title, ["family"], [*(f"{size:,} rows" for size in SIZES), "stored, 1,000 rows"])
    for name, process in PROCESSES.items():
        study = Study.of(process, 20_000, random)
        covered = [min(study.fresh_coverage(size, *fault, 400, random) for fault in FAULTS) for size in SIZES]
        held = []
        for _ in range(200):
            study = Study.of(process, 1_000, random)
            lower, upper = study.state.calibration["ece_interval"]
            held.append(lower <= study.true_eces()[0] <= upper)
        line(name, *(f"{100 * share:.1f}" for share in [*covered, np.mean(held)]))


if __name__ == "__main__":
    for seed, part in enumerate((intervals, p_values, sets, regression, families)):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part(np.random.default_rng(seed))
