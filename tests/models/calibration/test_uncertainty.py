"""The interval, the noise floor and the p-value are as sure as they say. benchmarks/ has the larger simulation."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import binom, norm

from betahat_models.calibration.conformal import ConformityScores
from betahat_models.calibration.ece import Bins, Events, noise_test, smooth_ece
from betahat_models.calibration.sample import Sample
from betahat_models.core.statistics import Weighting, are_counts
from tests.models.calibration.populations import binary, several


def sample_of(p, y, weights=None):
    p = np.column_stack([1 - p, p]) if p.ndim == 1 else p
    count, weights = p.shape[1], np.ones(len(p)) if weights is None else np.array(weights, dtype=float)
    return Sample.of(
        tuple(range(count)),
        1 if count == 2 else None,
        np.log(p),
        np.eye(count)[y],
        weights,
        Weighting("counts" if are_counts(weights) else "sampling"),
    )


def binned(sample, kind="positive_class"):
    events = Events.of(sample, kind, 1)
    return events, Bins.of(sample, events, 10, "width")


@pytest.mark.parametrize("claimed", [0.0001, 0.02, 0.3])
@pytest.mark.parametrize("rows", [100, 1000])
def test_the_exact_coverage_of_a_constant_forecast_is_at_least_94_percent(rows, claimed):
    counts, ends = np.arange(1 + rows // 2 + 10), []
    for count in counts:
        sample = sample_of(np.full(rows, claimed), (np.arange(rows) < count).astype(int))
        ends.append(binned(sample)[1].ece_interval(rows))
    lower, upper = np.array(ends).T
    for ece in np.linspace(0, 0.1, 101):
        assert binom.pmf(counts, rows, claimed + ece) @ ((lower <= ece) & (ece <= upper)) >= 0.94, ece


def test_the_floor_and_the_p_value_of_a_constant_forecast_are_the_binomials():
    sample, counts = sample_of(np.array([0.25, 0.25]), [1, 0], [31, 69]), np.arange(101)
    floor, p_value = np.mean([noise_test(binned(sample)[1], seed) for seed in range(50)], axis=0)
    chances = binom.pmf(counts, 100, 0.25)
    assert floor == pytest.approx(chances @ np.abs(counts - 25) / 100, rel=0.03)
    assert p_value == pytest.approx(chances[np.abs(counts - 25) >= 6].sum(), abs=0.02)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kind", "rows"), [("positive_class", 400), ("top_label", 400), ("classwise", 200), ("classwise", 7000)]
)
def test_the_noise_floor_is_the_mean_ece_of_labels_redrawn_one_by_one(kind, rows, weighted):
    random, (logits, y) = np.random.default_rng(5), several(rows, 3)
    p, weights = softmax(logits, axis=1), random.lognormal(size=rows) if weighted else None
    labels = ((logits + random.gumbel(size=logits.shape)).argmax(axis=1) for _ in range(200))
    errors = [binned(sample_of(p, redrawn, weights), kind)[1].ece for redrawn in labels]
    sample = sample_of(p, y, weights)
    assert noise_test(binned(sample, kind)[1], 0)[0] == pytest.approx(np.mean(errors), rel=0.08)


@pytest.mark.parametrize(("sampled", "true"), [(0.0, -3.0), (-3.0, 0.0)])
def test_the_noise_floor_allows_for_weights_that_depend_on_the_label(sampled, true):
    floors, errors = [], []
    for seed in range(120):
        p, y = binary(1000, shift=sampled - true, centre=true, seed=seed)
        odds = y.mean() / (1 - y.mean()) * np.exp(true - sampled)
        sample = sample_of(p, y).reweighted(np.array([1, odds]) / (1 + odds))
        errors.append(binned(sample)[1].ece)
        floors.append(noise_test(binned(sample)[1], seed)[0])
    assert np.mean(floors) == pytest.approx(np.mean(errors), rel=0.12)


def test_labels_with_no_surprise_never_fail_the_test_whatever_the_weights():
    random = np.random.default_rng(0)
    sample = sample_of(random.uniform(0, 1e-5, 300), [0] * 300, random.lognormal(size=300))
    assert noise_test(binned(sample)[1], 0)[1] > 0.9


@pytest.mark.parametrize("slope", [1, 0.3])
def test_the_smooth_error_is_the_fixed_point_of_a_reflected_gaussian_smoother(slope):
    (p, y), grid = binary(300, slope=slope), (np.arange(500)[:, None] + 0.5) / 500

    def error(width):
        kernel = sum(norm.pdf(grid, image, width) for image in (p, -p, 2 - p))
        return np.abs(kernel @ (y - p)).mean() / 300

    sample = sample_of(p, y)
    expected = brentq(lambda width: error(width) - width, 0.005, 0.4)
    assert smooth_ece(sample, binned(sample)[0]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("coverage", "bound"), [(0.5, 10), (0.9, 18), (0.91, 19), (0.95, 19), (0.96, np.inf)])
def test_the_conformal_bound_is_the_order_statistic_of_rank_coverage_times_rows_plus_one(coverage, bound):
    assert ConformityScores.of(np.arange(19.0, 0, -1), np.ones(19), np.ones(19)).bound(coverage) == bound
