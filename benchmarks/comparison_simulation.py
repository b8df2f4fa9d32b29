"""How often a comparison crowns one of some equally good models, how often a better one, and what its intervals hold.

Run `python -m benchmarks.comparison_simulation [RUNS] [WORD]`. WORD, a regular expression, picks settings by name.

Every model is one fit, which reads its own column. The outcomes follow the true risk x. Equally good models are of two
kinds: each reads x with noise of its own, or one reads too high and the other just so much too low that their losses
are equal. The second kind has skewed differences, and is the harder. True differences are those of a large population.
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

import betahat_models

POPULATION = 100
"""Times the rows of one run, so that a true difference is known to a tenth of a standard error."""
FEWEST_AMOUNTS = 400_000
"""The least population of counts or amounts, whose squared errors are ruled by rare rows."""
SPREAD = 1.5
"""Of the logarithm of a heavy-tailed amount, whose standard deviation is then three times its mean."""
NOISE, SHIFT = 0.5, 0.5
HORIZON = 1.0


@dataclass(frozen=True)
class Setting:
    family: str
    rows: int
    level: float = 0.0
    """Added to every true score, so that events can be rare."""
    weights: str | None = None
    groups: int = 0
    trials: int = 0
    models: int = 2
    is_heavy: bool = False
    metric: str | None = None

    @property
    def name(self):
        extras = {
            "rare events": self.level,
            f"{self.weights} weights": self.weights,
            f"{self.groups} groups": self.groups,
            f"{self.trials} trials a row": self.trials,
            f"{self.models} models": self.models > 2,
            "heavy tail": self.is_heavy,
            f"by {self.metric}": self.metric,
        }
        return ", ".join([self.family, f"{self.rows:,} rows", *(words for words, given in extras.items() if given)])


SETTINGS = [
    *(Setting("logistic", rows) for rows in (40, 200, 2000)),
    *(Setting("logistic", rows, level=-4.5) for rows in (500, 3000)),
    *(Setting("logistic", 500, weights=kind) for kind in ("sampling", "counts")),
    Setting("logistic", 1000, groups=8),
    Setting("logistic", 60, trials=20),
    Setting("logistic", 500, models=3),
    Setting("softmax", 300),
    Setting("ordinal", 300),
    Setting("survival", 400),
    *(Setting("linear", rows) for rows in (30, 1000)),
    Setting("linear", 300, weights="precision"),
    Setting("linear", 600, groups=12),
    Setting("poisson", 1000, level=-4.0),
    Setting("negative_binomial", 300),
    Setting("gamma", 50),
    Setting("tweedie", 500),
    *(Setting(family, rows, is_heavy=True) for family in ("linear", "gamma") for rows in (100, 1000)),
    Setting("tweedie", 500, is_heavy=True),
    Setting("gamma", 300, is_heavy=True, metric="mse"),
]


def outcomes(family, scores, random, trials=0, precision=1.0, is_heavy=False):
    """Draw the columns of the true values."""
    count, mean = len(scores), np.exp(scores)
    if is_heavy:
        factors = random.lognormal(-(SPREAD**2) / 2, SPREAD, count)
        claims = random.poisson(1, count) if family == "tweedie" else 1
        return {"y": scores + factors - 1 if family == "linear" else mean * factors * claims}
    match family:
        case "logistic" if trials:
            chances = expit(scores + 0.5 * random.standard_normal(count))
            return {"y": random.binomial(trials, chances), "trials": np.full(count, trials)}
        case "logistic":
            return {"y": random.binomial(1, expit(scores))}
        case "softmax" | "ordinal":
            return {"y": np.digitize(scores + random.logistic(size=count), [-1, 1])}
        case "survival":
            times, ends = random.exponential(2 / mean), random.exponential(3, count)
            return {"y": np.minimum(times, ends), "event": 1 * (times < ends)}
        case "linear":
            return {"y": scores + random.standard_normal(count) / np.sqrt(precision)}
        case "poisson":
            return {"y": random.poisson(mean)}
        case "negative_binomial":
            return {"y": random.poisson(mean * random.gamma(1, size=count))}
        case "gamma":
            return {"y": mean * random.gamma(1, size=count)}
    return {"y": random.gamma(random.poisson(np.sqrt(mean)), np.sqrt(mean))}


@cache
def models_of(family, count):
    random = np.random.default_rng(0)
    scores = random.standard_normal(20_000)
    truth = outcomes(family, scores, random)
    options = {"event": "event", "horizon": HORIZON} if family == "survival" else {}
    return [
        betahat_models.fit({f"x{index}": scores, **truth}, target="y", family=family, penalty=0, folds=0, **options)
        for index in range(count)
    ]


def compared(setting, random, noises, shifts, is_population=False):
    """Compare models that read the true score with these noises and shifts."""
    is_skewed = setting.is_heavy or setting.family in ("negative_binomial", "gamma", "tweedie")
    count = max(POPULATION * setting.rows, FEWEST_AMOUNTS if is_skewed else 30_000) if is_population else setting.rows
    groups = np.arange(count) if is_population or not setting.groups else random.integers(setting.groups, size=count)

    def normal():
        """In groups, a third of the variance is the group's."""
        return (random.standard_normal(count)[groups] + np.sqrt(2) * random.standard_normal(count)) / np.sqrt(3)

    scores = normal() + setting.level
    table = {f"x{at}": scores + shifts[at] + noises[at] * normal() for at in range(setting.models)}
    weights = np.exp(random.standard_normal(count))
    options = {"groups": groups} if setting.groups and not is_population else {}
    precision = weights if setting.weights == "precision" else 1.0
    scores = scores + 0.5 * normal() * bool(setting.groups)
    table |= outcomes(setting.family, scores, random, setting.trials, precision, setting.is_heavy)
    if setting.weights == "counts":  # Every column is made coarse, and then the rows are counted.
        cells, weights = np.unique(np.column_stack(list(table.values())).round(1), axis=0, return_counts=True)
        table = dict(zip(table, cells.T, strict=True))
    if setting.weights:
        options |= {"weights": weights, "weight_kind": setting.weights}
    options |= {"trials": "trials"} if setting.trials else {}
    return betahat_models.compare(models_of(setting.family, setting.models), table, metric=setting.metric, **options)


def true_differences(setting, noises, shifts):
    answer = compared(setting, np.random.default_rng(1), noises, shifts, is_population=True)
    entries = [entry for entry in answer["differences"] if entry["model"] == "model 2"]
    return {entry["metric"]: entry["estimate"] for entry in entries}, answer["primary_metric"]


def opposed_shifts(setting):
    """Find how far too low the later models must read to be as good as a first that reads too high."""

    def difference(low):
        truths, primary = true_differences(setting, [0] * setting.models, [SHIFT] + [low] * (setting.models - 1))
        return truths[primary]

    return [SHIFT] + [brentq(difference, -3 * SHIFT, -SHIFT / 4, xtol=2e-3)] * (setting.models - 1)


def simulate(setting, runs, noises, shifts, truths):
    """Give the share of the runs that crowned each model, and that in which each interval held the truth."""
    random = np.random.default_rng(2)
    crowned, held = [], defaultdict(list)
    for _ in range(runs):
        answer = compared(setting, random, noises, shifts)
        crowned.append(answer["better"])
        for entry in answer["differences"]:
            if entry["model"] == "model 2" and entry["interval"] and entry["metric"] in truths:
                held[entry["metric"]].append(entry["interval"][0] <= truths[entry["metric"]] <= entry["interval"][1])
    return crowned, {name: np.mean(values) for name, values in held.items()}


def main(runs=500, word=""):
    print("| setting | crowned, alike | crowned, opposed | power | least coverage of each interval |")
    print("|---|--:|--:|--:|---|")
    for setting in (setting for setting in SETTINGS if re.search(word, setting.name)):
        zeros, others = [0.0] * setting.models, [NOISE] * setting.models
        cases = [(others, zeros), (zeros, opposed_shifts(setting)), ([NOISE, 0.0, NOISE], zeros)]
        truths = [defaultdict(float), *(true_differences(setting, *case)[0] for case in cases[1:])]
        truths[0] = dict.fromkeys(truths[1], 0.0)
        results = [simulate(setting, int(runs), *case, truth) for case, truth in zip(cases, truths, strict=True)]
        wrong = [np.mean([name is not None for name in crowned]) for crowned, _ in results[:2]]
        power = np.mean([name == "model 2" for name in results[2][0]])
        least = ", ".join(f"{name} {min(held[name] for _, held in results):.1%}" for name in results[0][1])
        print(f"| {setting.name} | {wrong[0]:.1%} | {wrong[1]:.1%} | {power:.0%} | {least} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
