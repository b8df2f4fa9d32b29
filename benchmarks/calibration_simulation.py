"""Whether the intervals, p-values and sets are as sure as they say, on populations whose true ECE is known.

.venv/bin/python -m benchmarks.calibration_simulation [intervals] [p_values] [sets] [regression]
"""

import itertools
import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr, softmax

from betahat_models import fit
from betahat_models.calibration.ece import Bins, Events, noise_test
from betahat_models.calibration.sample import Sample
from betahat_models.core.errors import Limits
from betahat_models.core.statistics import Weighting
from betahat_models.fitting.recalibration import new_calibrator
from betahat_models.model.answers import answer
from betahat_models.options import PredictOptions, RepairOptions
from betahat_models.schema.external_predictions import read_outputs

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


if __name__ == "__main__":
    for seed, part in enumerate((intervals, p_values, sets, regression)):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part(np.random.default_rng(seed))
