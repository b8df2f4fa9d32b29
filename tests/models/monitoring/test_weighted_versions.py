"""The monitor of a version that was fitted under sampling or precision weights."""

import numpy as np
import pytest
from pytest import approx

from tests.models.monitoring.simulation import Life, Population, fit

USUAL, LINEAR = Population(), Population(classes=0)
BOTH = pytest.mark.parametrize("population", [USUAL, LINEAR], ids=["logistic", "linear"])


def reach(state, population):
    """The least shift that would show in very many outcomes, which is set by the version's own rows."""
    life = Life(state, np.random.default_rng(1))
    return life.judge(life.history((population, 30_000))).detectable_shift


@BOTH
@pytest.mark.parametrize("scale", [0.001, 1_000])
def test_the_versions_own_rows_are_worth_their_effective_number_at_any_scale(population, scale):
    X, y = population.draw(2_000, np.random.default_rng(0))
    weights = scale * np.where(np.arange(2_000) < 300, 1e4, 1.0)
    weighted, few = fit(X, y, weights=weights.tolist(), penalty=0), fit(X[:300], y[:300], penalty=0)
    assert weighted.baseline.row_count == approx(weights.sum() ** 2 / (weights @ weights))
    assert reach(weighted, population) == approx(reach(few, population), rel=0.05)


@BOTH
def test_a_survey_stands_for_its_population(population):
    for seed in range(3):
        random = np.random.default_rng(seed)
        X, y = population.draw(8_000, random)
        weights = np.where(y > 0.5, 1, 5) * np.where(X[:, 0] > 0, 1, 4)
        kept = random.random(8_000) < 1 / weights
        life = Life(fit(X[kept], y[kept], weights=(100 * weights[kept]).tolist(), penalty=0), random)
        assert not life.false_alarm(population) and not life.false_drift(population)
        assert life.notices(population, population.changed(shift=1), within=1_000, past=0)


def test_means_of_unequal_exposure_are_compared_with_live_rows_one_for_one():
    random = np.random.default_rng(0)
    X = random.standard_normal((8_000, 2))
    exposure = np.exp(1.2 * X[:, 0])
    y = X @ [1.0, 0.5] + random.standard_normal(8_000) / np.sqrt(exposure)
    for scale in (0.01, 100):
        weights = (scale * exposure[:3_000]).tolist()
        life = Life(fit(X[:3_000], y[:3_000], weights=weights, weight_kind="precision", penalty=0))
        assert not life.drifts(life.tallies_of(X[3_000:]), [20])
        assert life.judge(life.history_of(X[3_000:], y[3_000:])).status == "steady"
        assert life.judge(life.history_of(X[3_000:], y[3_000:] + 1.5)).status == "miscalibrated"
