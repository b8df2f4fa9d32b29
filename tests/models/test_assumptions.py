"""The checks of proportional hazards and proportional odds."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime

from betahat_models import fit
from tests.models.samples import column, warning


def test_proportional_hazards_agree_with_cox_zph(reference):
    table = pd.read_csv(reference / "families" / "gbsg.csv")
    table["days"] = np.ceil(table["days"] / 30)
    features = ["age", "size", "nodes", "pgr", "hormon"]
    report = fit(table, target="days", event="event", features=features, family="survival", penalty=0).report()
    check = report["proportional_hazards"]
    statistics = [entry["statistic"] for entry in (*check["features"], check)]
    assert statistics == approx([11.1506932, 0.2526516, 0.9899722, 5.1490965, 0.2281843, 17.2946096], rel=1e-6)
    assert [entry["df"] for entry in (*check["features"], check)] == [1, 2, 1, 1, 1, 6]
    assert [report["fit"]["aic"], report["fit"]["bic"]] == approx([3501.443484, 3523.646145])
    assert '"age"' in warning(report, "non_proportional_hazards")
    assert "(intercept)" not in [entry["term"] for entry in report["coefficients"]]


def grades(rows, change, seed=0):
    """The slope of x is `change` more at the upper cut than at the lower."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.uniform(-1, 1, rows), "z": random.normal(size=rows)})
    noise = random.logistic(size=rows) + table["z"] + table["x"]
    return table.assign(y=(noise > -1).astype(int) + (noise + change * table["x"] > 1))


def times(rows, change, seed=0):
    """The log hazard ratio of x is `change` more after the time 0.7 than before."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.integers(2, size=rows), "z": random.normal(size=rows)})
    early = random.exponential(size=rows) / np.exp(table["z"] / 2)
    time = np.where(early < 0.7, early, 0.7 + (early - 0.7) / np.exp(change * table["x"]))
    return table.assign(y=time.clip(0, 3), event=time < 3)


def test_proportional_odds_are_raos_test_of_a_slope_for_each_cut():
    table = grades(300, 0.5)
    report = fit(table, target="y", family="ordinal", penalty=0, folds=0).report()
    terms = np.column_stack([np.ones(len(table)), table["x"], table["z"]])

    def probabilities(parameters):
        return -np.diff(expit(terms @ parameters.reshape(2, 3).T), prepend=1, append=0).ravel()

    fitted = np.array([[-cut, *column(report)] for cut in report["cutpoints"]]).ravel()
    slopes, p = approx_fprime(fitted, probabilities, centered=True), probabilities(fitted)
    score = (np.eye(3)[table["y"]].ravel() / p) @ slopes
    assert report["proportional_odds"]["statistic"] == approx(score @ np.linalg.solve((slopes.T / p) @ slopes, score))


@pytest.mark.parametrize(
    ("make", "name", "options"),
    [
        (grades, "proportional_odds", {"family": "ordinal"}),
        (times, "proportional_hazards", {"family": "survival", "event": "event"}),
    ],
)
def test_a_default_fit_names_the_feature_unless_the_change_is_too_small_to_matter(make, name, options):
    message = warning(fit(make(1_000, 1.0), target="y", **options).report(), f"non_{name}")
    assert '"x"' in message and '"z"' not in message
    slight = fit(make(45_000, 0.11), target="y", penalty=1e-4, folds=0, **options).report()
    assert slight[name]["features"][0]["p_value"] < 0.01
    assert not warning(slight, f"non_{name}")
