"""Gini's index, observed against expected, and the verdicts on counts and amounts."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import chi2
from sklearn.metrics import auc

from betahat_models import fit
from betahat_models.core.errors import Limits
from betahat_models.evaluation.measuring import measure_calibration, stored_calibration
from betahat_models.fitting.fit import fit_table
from betahat_models.options import CalibrationOptions, FitOptions, StoredCalibrationOptions
from betahat_models.tables import Table
from tests.models.samples import warning


def policies(rows, seed=0, slope=0.5, rate=0.2):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.normal(size=rows), "years": random.uniform(0.05, 3, rows)})
    table["claims"] = random.poisson(rate * table["years"] * np.exp(slope * table["x"]))
    table["paid"] = random.gamma(table["claims"] / 2, 2_000)
    return table


def trained(table, target="claims", family="poisson"):
    options = FitOptions(target=target, family=family, features=["x"], exposure="years", penalty=0)
    return fit_table(Table.of(table), None, options)


def checked(state, table):
    return measure_calibration(state, Table.of(table), None, None, CalibrationOptions(), Limits())


@pytest.mark.parametrize(("rows", "tolerance"), [(500, 1e-9), (40_000, 1e-4)])
def test_gini_is_that_of_the_lorenz_curve_over_the_exposure(rows, tolerance):
    table = policies(rows).sort_values("x")
    shares = [np.append(0, table[name].cumsum() / table[name].sum()) for name in ("years", "claims")]
    assert trained(table).report["metrics"]["training"]["gini"] == approx(1 - 2 * auc(*shares), abs=tolerance)


def test_tenths_have_equal_exposure_and_poisson_intervals():
    state, fresh = trained(policies(5_000)), policies(20_000, seed=1).sort_values("x")
    report = checked(state, fresh)
    tenths = (10 * (fresh["years"].cumsum() - fresh["years"] / 2) / fresh["years"].sum()).astype(int)
    assert [entry["observed"] for entry in report["tenths"]] == list(fresh.groupby(tenths)["claims"].sum())
    count, expected = fresh["claims"].sum(), sum(entry["expected"] for entry in report["tenths"])
    assert report["observed_over_expected"] == approx(count / expected)
    exact = chi2.ppf([0.025, 0.975], [2 * count, 2 * count + 2]) / 2 / expected
    assert report["observed_over_expected_interval"] == approx(exact, rel=2e-3)
    assert (
        stored_calibration(state, StoredCalibrationOptions(coverage=0.8), Limits())["tenths"]
        == state.calibration["tenths"]
    )


@pytest.mark.parametrize("rows", [3_000, 60_000])
def test_amounts_whose_mean_is_wrong_are_never_passed(rows):
    state = trained(policies(20_000, rate=0.02), "paid", "tweedie")
    report = checked(state, policies(rows, seed=1, rate=0.028))
    assert "as they are" not in report["verdict"] and "safe to use" not in report["verdict"]
    assert rows < 10_000 or warning(report, "biased_mean")


def test_a_right_total_does_not_hide_wrong_tenths():
    report = checked(trained(policies(20_000)), policies(20_000, seed=1, slope=0.3, rate=0.217))
    assert report["observed_over_expected"] == approx(1, abs=0.04)
    assert "see tenths" in warning(report, "biased_mean")


def test_an_exposure_is_no_skill_of_the_model():
    assert warning(trained(policies(3_000, slope=0, rate=5)).calibration, "no_skill")
    assert not warning(trained(policies(3_000)).calibration, "no_skill")


def test_tweedie_has_no_likelihood_and_no_warning_of_that():
    report = fit(policies(500), target="paid", features=["x"], family="tweedie", penalty=0).report()
    assert report["fit"]["log_likelihood"] is report["fit"]["aic"] is None
    assert not warning(report, "undefined")
