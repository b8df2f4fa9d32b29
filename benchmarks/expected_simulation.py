"""The monitor's `expected` metrics against what then happens: python -m benchmarks.expected_simulation [RUNS]

Each run fits a new model on 5,000 rows, and scores 5,000 live ones. Each cell has the mean of what validation showed,
of what was expected and of what happened, and then the mean absolute error of the expectation.
"""

import sys

import numpy as np

import betahat_models
from tests.models.monitoring.test_expected import draw, expected_of, observed_of

ROWS = 5_000
SHIFTS = {
    "none": {},
    "more borderline rows": {"spread": 0.4},
    "fewer positives": {"centre": -0.7},
    "a fifth of the outcomes are random": {"noise": 0.2},
}
NAMES = ("accuracy", "log_loss", "auc", "rate")


def run(model, rng, classes, noise=0.0, **shift):
    X, y = draw(rng, ROWS, classes, **shift)
    y = np.where(rng.random(ROWS) < noise, rng.integers(classes, size=ROWS), y)
    expected = expected_of(model, X)
    expected["rate"] = next(entry["rate"] for entry in expected["rates"] if entry["class"] == 1)
    trained = model._state.report["metrics"]["validation"] | {"rate": model._state.base_rates[1]}
    observed = observed_of(model, X, y) | {"rate": np.mean(y == 1)}
    return [[side[name] for side in (trained, expected, observed)] for name in NAMES]


def main(runs):
    rng = np.random.default_rng(0)
    print(f"| classes | change | {' | '.join(NAMES)} |\n|{'---|' * 6}")
    for classes in (2, 3):
        models = [betahat_models.fit(*draw(rng, ROWS, classes), penalty=0) for _ in range(runs)]
        for change, shift in SHIFTS.items():
            figures = np.array([run(model, rng, classes, **shift) for model in models])
            errors = np.abs(figures[..., 1] - figures[..., 2]).mean(axis=0)
            cells = [
                f"{', '.join(f'{mean:.3f}' for mean in means)} ({error:.3f})"
                for means, error in zip(figures.mean(axis=0), errors, strict=True)
            ]
            print(f"| {classes} | {change} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
