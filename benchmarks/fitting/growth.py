"""Time and memory against rows, for each family."""

from functools import partial

import numpy as np

import betahat_models
from benchmarks.fitting import data
from benchmarks.fitting.race import peak_bytes
from benchmarks.measuring import duration, megabytes, table_row, take_turns

_ROWS = 100_000, 1_000_000
_MOST_GROWTH = 11


def _survival(scores, random):
    died, left = random.exponential(1000 * np.exp(-scores)), random.uniform(0, 3000, len(scores))
    return np.ceil(np.minimum(died, left)), {"event": died < left}


TARGETS = {
    "linear": lambda scores, random: (random.normal(scores), {}),
    "logistic": lambda scores, random: (random.logistic(scores) > 0, {}),
    "softmax": lambda scores, random: (random.gumbel(scores[:, None] * [-1, 0, 1]).argmax(axis=1), {}),
    "one_vs_rest": lambda scores, random: (random.gumbel(scores[:, None] * [-1, 0, 1]).argmax(axis=1), {}),
    "poisson": lambda scores, random: (random.poisson(np.exp(scores)), {}),
    "negative_binomial": lambda scores, random: (random.poisson(random.gamma(2, np.exp(scores) / 2)), {}),
    "gamma": lambda scores, random: (random.gamma(2, np.exp(scores) / 2), {}),
    "tweedie": lambda scores, random: (random.gamma(random.poisson(np.exp(scores / 2)), np.exp(scores / 2)), {}),
    "ordinal": lambda scores, random: (np.digitize(random.logistic(scores), [-1, 0, 1]), {}),
    "survival": _survival,
}
"""For each family, the true values of rows with these scores, and any option that has a value for each."""


def growth(family, rounds):
    """Default fits, to a usable model. The ratio is the allowed growth over the larger of those of time and memory."""
    X, signal = data.features(_ROWS[-1], 20, random := np.random.default_rng(0))
    y, by_row = TARGETS[family](signal / 2, random)

    def fit(rows):
        options = {name: values[:rows] for name, values in by_row.items()}
        model = betahat_models.fit(X[:rows], y[:rows], family=family, **options)
        return model.report(), model.predict(X[:1])

    runs = [partial(fit, rows) for rows in _ROWS]
    peaks = [peak_bytes(run) for run in runs]
    seconds = take_turns(runs, rounds)
    times, memory = seconds[1] / seconds[0], peaks[1] / peaks[0]
    return table_row(
        f"default {family} fit, {_ROWS[0]:,} and {_ROWS[1]:,} × 20",
        f"{' and '.join(map(duration, seconds))}: {times:.1f} times",
        f"the limit of {_MOST_GROWTH} times",
        _MOST_GROWTH / max(times, memory),
        1,
        f"{' and '.join(map(megabytes, peaks))}: {memory:.1f} times",
        "",
    )
