"""Whether the coefficients' 95% intervals hold the truth that often, under sampling weights and clusters.

.venv/bin/python -m benchmarks.inference_simulation [RUNS]
"""

import sys

import numpy as np
from scipy.special import expit, ndtr

from betahat_models import fit

TRUTH = np.array([-1.0, 0.6, 0.0])


def outcomes(score, family, random, noise=None):
    """With normal `noise` that rows share, each row's own distribution stays the same."""
    noise = random.standard_normal(len(score)) if noise is None else noise
    return score + noise if family == "linear" else (ndtr(noise) < expit(score)).astype(int)


def survey(family, random, rows=500, spread=1.0):
    """Whole weights that have nothing to do with the row."""
    X = random.standard_normal((rows, 2))
    weights = np.ceil(300 * random.lognormal(0, spread, rows))
    return X, outcomes(TRUTH[0] + X @ TRUTH[1:], family, random), {"weights": weights}


def sampled_by_outcome(family, random, rows=4_000):
    """A twentieth of the rows with a low outcome are kept, and half of the others."""
    X = random.standard_normal((rows, 2))
    y = outcomes(TRUTH[0] + X @ TRUTH[1:], family, random)
    chance = np.where(y > 0, 0.5, 0.05)
    kept = random.random(rows) < chance
    return X[kept], y[kept], {"weights": 1 / chance[kept]}


def clusters(family, random, count=50, spread=0.0):
    """The last feature belongs to the group, and half of the noise does."""
    groups = np.repeat(np.arange(count), np.ceil(10 * random.lognormal(0, spread, count)).astype(int))
    X = np.column_stack([random.standard_normal(len(groups)), random.standard_normal(count)[groups]])
    noise = (random.standard_normal(count)[groups] + random.standard_normal(len(groups))) / np.sqrt(2)
    return X, outcomes(TRUTH[0] + X @ TRUTH[1:], family, random, noise), {"groups": groups}


DESIGNS = {
    "500 rows, log-normal weights": survey,
    "200 rows, log-normal weights": lambda *given: survey(*given, rows=200),
    "weights of 2 and 20, by the outcome": sampled_by_outcome,
    "50 groups of 10 rows": clusters,
    "50 groups of log-normal sizes": lambda *given: clusters(*given, spread=1.0),
}


def coverage(design, family, runs, seed=0):
    """The share of runs in which each coefficient's interval held it."""
    random, held = np.random.default_rng(seed), []
    for _ in range(runs):
        X, y, options = design(family, random)
        table = fit(X, y, family=family, penalty=0, folds=0, **options).report()["coefficients"]
        lower, upper = np.array([entry["interval"] for entry in table]).T
        held.append((lower <= TRUTH) & (upper >= TRUTH))
    return np.mean(held, axis=0)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000
    print("| design | linear | logistic |\n|---|---|---|")
    for name, design in DESIGNS.items():
        found = (coverage(design, family, runs) for family in ("linear", "logistic"))
        print(
            f"| {name} | {' | '.join(' / '.join(f'{100 * own:.1f}' for own in each) for each in found)} |", flush=True
        )
