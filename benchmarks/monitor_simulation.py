"""How often the monitor warns of a change that happened, and of one that did not.

    python -m benchmarks.monitor_simulation [RUNS] [SETTING ...]

Each run fits a model of its own. A steady run is looked at 20 times. A change ends 10,000 steady outcomes, unless
the column says "new", and is looked at once: 500 outcomes later for a shift and 1,000 for a slope, or at 1% positives
20 times as many. For counts and amounts, +1 and −1 are a mean that moves by half; `claims` gets 4 times the
outcomes, and `heavy` and `tweedie` 8 times.
Drift is a move of half a standard deviation in one feature, looked at 500 predictions later.

    python -m benchmarks.monitor_simulation RUNS arrival [SETTING ...]

gives the table of outcomes that arrive unevenly. A sound model is looked at 20 times, 500 predictions apart, or 2,500
at 1% positives. A shifted one is looked at after about 500, 1,000, 1,500 and 2,000 outcomes.

    python -m benchmarks.monitor_simulation RUNS follow_up [SETTING ...]

gives the table of survival models whose rows are still being followed, with 3,000 predictions in the time of a horizon.
Looks are 500 predictions apart: 20 at a sound model, and 8 at one whose log hazard has shifted.
"""

import sys
from functools import cache

import numpy as np

from benchmarks.measuring import print_table
from tests.models.monitoring.simulation import (
    Amounts,
    Claims,
    Counts,
    Grades,
    Groups,
    Life,
    Linked,
    Population,
    Times,
    approved,
    at_the_horizon,
    by_class,
    by_score,
    by_value,
    delayed,
    only_ended,
    only_events,
    so_far,
    stale,
)

USUAL = Population()
SETTINGS = {
    "1000": ("30% positives", USUAL, 1_000, {}),
    "20000": ("30% positives", USUAL, 20_000, {}),
    "weak": ("30%, AUC 0.64", Population(strength=0.5, intercept=-0.9), 1_000, {}),
    "uncommon": ("11% positives, AUC 0.77", Population(strength=1.12, intercept=-2.5), 5_000, {}),
    "strong": ("30%, AUC 0.93", Population(strength=3, intercept=-1.85), 1_000, {}),
    "overfit": ("30%, 60 features, penalty=0", Population(features=60), 1_000, {"penalty": 0}),
    "wide": ("30%, 300 features", Population(features=300), 1_000, {}),
    "rare": ("1% positives", Population(intercept=-5.63), 20_000, {}),
    "softmax": ("4 classes", Population(classes=4, strength=1, intercept=0), 2_000, {}),
    "ovr": ("4 classes, one_vs_rest", Population(classes=4, strength=1, intercept=0), 2_000, {"family": "one_vs_rest"}),
    "linear": ("linear", Population(classes=0), 1_000, {}),
    "claims": ("counts, 0.1 a unit of exposure", Counts(intercept=-2.3), 10_000, {}),
    "counts": ("counts, 20 a unit", Counts(intercept=3), 1_000, {}),
    "scattered": ("overdispersed counts, 3 a unit", Counts(intercept=1, noise=0.7), 2_000, {}),
    "negative_binomial": ("the same", Counts(intercept=1, noise=0.7), 2_000, {"family": "negative_binomial"}),
    "gamma": ("amounts of shape 2", Amounts(), 2_000, {}),
    "heavy": ("lognormal amounts, SD 3 times the mean", Amounts(tail=1.5), 10_000, {}),
    "tweedie": ("lognormal claims, 85% zeros", Claims(intercept=-2.3), 20_000, {}),
    "probit": ("probit", Linked(strength=0.9, intercept=-0.7), 1_000, {}),
    "cloglog": ("cloglog", Linked(strength=1, intercept=-1.3, link="cloglog"), 1_000, {}),
    "trials": ("about 20 trials a row", Groups(), 300, {}),
    "uneven_trials": ("overdispersed trials, from 1 to thousands", Groups(noise=0.7, tail=2), 1_000, {}),
    "ordinal": ("4 grades", Grades(), 2_000, {}),
    "survival20": ("survival, 20% censored", Times(), 2_000, {}),
    "survival60": ("survival, 60% censored", Times(lost=0.65), 2_000, {}),
    "frail": ("survival, hazards not proportional", Times(strength=1.2, noise=1.5), 5_000, {}),
    "tied": ("survival, in quarters of the horizon", Times(step=0.25), 2_000, {}),
}
UNEVEN = [
    ("1000", "all positives, 30% of negatives", by_class(0.3, 1), False),
    ("1000", "all negatives, 30% of positives", by_class(1, 0.3), False),
    ("1000", "30% of positives, 20% of negatives", by_class(0.2, 0.3), False),
    ("1000", "only positives", by_class(0, 1), False),
    ("1000", "negatives take ten times as long", delayed(2_000, 200), False),
    ("1000", "the same, and only under a cut-off", approved(delayed(2_000, 200)), False),
    ("1000", "fewer as the score rises, whatever the class", by_score, False),
    ("1000", "all positives, 10% of negatives, with weights", by_class(0.1, 1), True),
    ("weak", "all positives, 30% of negatives", by_class(0.3, 1), False),
    ("weak", "all negatives, 30% of positives", by_class(1, 0.3), False),
    ("weak", "30% of negatives, 15% of positives", by_class(0.3, 0.15), False),
    ("uncommon", "30% of negatives, 11% of positives", by_class(0.3, 0.11), False),
    ("uncommon", "all positives, 60% of negatives", by_class(0.6, 1), False),
    ("rare", "positives take ten times as long", delayed(1_000, 10_000), False),
    ("softmax", "all of one class, 30% of the others", by_class(1, 0.3, 0.3, 0.3), False),
    ("linear", "large values sooner", by_value, False),
    ("gamma", "large values sooner", by_value, False),
    ("tweedie", "all claims, 30% of zeros", lambda history: np.where(history.outcomes > 0, 1, 0.3), False),
    ("ordinal", "all of the top grade, 30% of the others", by_class(0.3, 0.3, 0.3, 1), False),
    ("survival60", "all events, 30% of the censored", lambda history: np.where(history.outcomes > 0, 1, 0.3), False),
]
REPORTED = {
    "everyone, up to the present": so_far,
    "only events": only_events,
    "only events and losses": only_ended,
    "events at once, the others at the horizon": at_the_horizon,
    "events at once, the others half a horizon late": stale,
}
SAMPLED = [
    ("1000", "30% at random", lambda _: 0.3, 0.3, False),
    ("strong", "30% at random", lambda _: 0.3, 0.3, False),
    ("uncommon", "30% at random", lambda _: 0.3, 0.3, False),
    ("weak", "30% at random", lambda _: 0.3, 0.3, False),
    ("weak", "30% at random, with weights", lambda _: 0.3, 0.3, True),
    ("softmax", "30% at random", lambda _: 0.3, 0.3, False),
    ("linear", "30% at random", lambda _: 0.3, 0.3, False),
    ("survival60", "30% at random", lambda _: 0.3, 0.3, False),
    ("1000", "all under a cut-off", approved(), 0.67, False),
]


@cache
def fitted(name, seed):
    _, population, rows, options = SETTINGS[name]
    return Life.of(population, rows, seed, **options).state


def alarm_rate(name, runs, chance, weighted, shift=0, **looks):
    population = SETTINGS[name][1].changed(shift=shift)
    lives = (Life(fitted(name, seed), np.random.default_rng(seed)) for seed in range(runs))
    alarms = ["miscalibrated" in life.statuses(population, chance, weighted=weighted, **looks) for life in lives]
    return f"{np.mean(alarms):.1%}"


def follow_up(runs, names):
    def rate(name, reported, shift, looks):
        population = SETTINGS[name][1].changed(shift=shift)
        lives = (Life(fitted(name, seed), np.random.default_rng(seed)) for seed in range(runs))
        alarms = ["miscalibrated" in life.follow_up_statuses(population, reported, looks) for life in lives]
        return f"{np.mean(alarms):.1%}"

    columns = {"false alarm": (0, 20), "+0.5": (0.5, 8), "−0.5": (-0.5, 8)}
    print_table(
        [
            {"setting": name, "reported": words} | {key: rate(name, reported, *each) for key, each in columns.items()}
            for name in names or ("survival20", "survival60", "frail")
            for words, reported in REPORTED.items()
        ]
    )


def arrival(runs, names):
    table = []
    for name, words, chance, weighted in (row for row in UNEVEN if row[0] in (names or SETTINGS)):
        rate = alarm_rate(name, runs, chance, weighted, every=2_500 if name == "rare" else 500)
        table.append({"setting": name, "outcomes that arrive": words, "false alarm": rate})
    print_table(table)
    table = []
    for name, words, chance, share, weighted in (row for row in SAMPLED if row[0] in (names or SETTINGS)):
        looks = {"looks": 4, "every": int(500 / share)}
        rates = {f"{shift:+}": alarm_rate(name, runs, chance, weighted, shift, **looks) for shift in (1, -1)}
        table.append({"setting": name, "labelled": words, **rates})
    print_table(table)


def run(population, rows, options, seed):
    life = Life.of(population, rows, seed, **options)
    within = 10_000 if population.intercept < -5 else 500
    steps = (1, -1)
    if isinstance(population, Counts | Amounts):
        steps = np.log([1.5, 0.5])
        within = 4_000 if getattr(population, "tail", 0) else 2_000 if population.intercept < 0 else 500
    shifts = [population.changed(shift=shift) for shift in steps]
    return {
        "false alarm": life.false_alarm(population),
        "looks 100 apart": life.false_alarm(population, every=100),
        "new +1": life.notices(population, shifts[0], within, past=0),
        "new −1": life.notices(population, shifts[1], within, past=0),
        "+1": life.notices(population, shifts[0], within),
        "−1": life.notices(population, shifts[1], within),
        "slope 0.5": life.notices(population, population.changed(slope=0.5), 2 * within),
        "slope 2": life.notices(population, population.changed(slope=2), 2 * within),
        "false drift": life.false_drift(population),
        "drift": life.notices_drift(population, population.changed(moved=0.5)),
    }


def main(runs="200", *names):
    if names[:1] in (("arrival",), ("follow_up",)):
        return (arrival if names[0] == "arrival" else follow_up)(int(runs), names[1:])
    table = []
    for name in names or SETTINGS:
        title, population, rows, options = SETTINGS[name]
        results = [run(population, rows, options, seed) for seed in range(int(runs))]
        rates = {column: f"{np.mean([each[column] for each in results]):.1%}" for column in results[0]}
        table.append({"setting": title, "training rows": f"{rows:,}", **rates})
    return print_table(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
