"""How often the monitor warns of a change that happened, and of one that did not.

    python -m benchmarks.monitor_simulation [RUNS] [SETTING ...]

Each run fits a model of its own. A steady run is looked at 20 times. A change ends 10,000 steady outcomes, unless
the column says "new", and is looked at once: 500 outcomes later for a shift and 1,000 for a slope, or at 1% positives
20 times as many. Drift is a move of half a standard deviation in one feature, looked at 500 predictions later.
"""

import sys

import numpy as np

from benchmarks.measuring import print_table
from tests.models.monitoring.simulation import Life, Population

USUAL = Population()
SETTINGS = {
    "1000": ("30% positives", USUAL, 1_000, {}),
    "20000": ("30% positives", USUAL, 20_000, {}),
    "weak": ("30%, AUC 0.64", Population(strength=0.5, intercept=-0.9), 1_000, {}),
    "strong": ("30%, AUC 0.93", Population(strength=3, intercept=-1.85), 1_000, {}),
    "overfit": ("30%, 60 features, penalty=0", Population(features=60), 1_000, {"penalty": 0}),
    "wide": ("30%, 300 features", Population(features=300), 1_000, {}),
    "rare": ("1% positives", Population(intercept=-5.63), 20_000, {}),
    "softmax": ("4 classes", Population(classes=4, strength=1, intercept=0), 2_000, {}),
    "ovr": ("4 classes, one_vs_rest", Population(classes=4, strength=1, intercept=0), 2_000, {"family": "one_vs_rest"}),
    "linear": ("linear", Population(classes=0), 1_000, {}),
}


def run(population, rows, options, seed):
    life = Life.of(population, rows, seed, **options)
    within = 10_000 if population.intercept < -5 else 500
    shifts = [population.changed(shift=shift) for shift in (1, -1)]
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
    table = []
    for name in names or SETTINGS:
        title, population, rows, options = SETTINGS[name]
        results = [run(population, rows, options, seed) for seed in range(int(runs))]
        rates = {column: f"{np.mean([each[column] for each in results]):.1%}" for column in results[0]}
        table.append({"setting": title, "training rows": f"{rows:,}", **rates})
    print_table(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
