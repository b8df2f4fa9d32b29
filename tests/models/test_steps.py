"""Steps, logarithms, pooled levels, and effects that may go only one way."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LinearRegression, LogisticRegression

from betahat_models import DataError, OptionError, fit
from tests.models.samples import column
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed


def loans(seed, count=400):
    """`debt` and `age` act in waves, which no constraint fits, and `debt` has gaps that matter."""
    random = np.random.default_rng(seed)
    age = random.uniform(20, 70, count)
    debt = np.exp(random.normal(age / 50, 0.6))
    city = random.choice(["Oslo", "Lima", "Pune"], count)
    gaps = random.random(count) < 0.1
    score = np.sin(debt * random.uniform(0.5, 2)) + np.cos(age / random.uniform(4, 12)) + gaps - (city == "Oslo")
    noisy = score + random.logistic(size=count)
    return pd.DataFrame(
        {
            "age": age,
            "debt": np.where(gaps, np.nan, debt),
            "city": city,
            "size": random.normal(size=count),
            "bad": noisy > 0,
            "amount": noisy,
            "claims": random.poisson(np.exp(score / 2)),
            "grade": np.digitize(noisy, [-1, 1]),
            "days": random.exponential(np.exp(-score)),
            "ended": random.random(count) < 0.8,
        }
    )


FEATURES = ["age", "debt", "city", "size"]
TARGETS = {
    "logistic": {"target": "bad"},
    "probit": {"target": "bad", "link": "probit"},
    "focal": {"target": "bad", "loss": "focal"},
    "linear": {"target": "amount"},
    "absolute": {"target": "amount", "loss": "absolute"},
    "poisson": {"target": "claims", "family": "poisson"},
    "negative_binomial": {"target": "claims", "family": "negative_binomial"},
    "gamma": {"target": "days", "family": "gamma"},
    "ordinal": {"target": "grade", "family": "ordinal"},
    "survival": {"target": "days", "event": "ended"},
}
SHAPES = {"line": {}, "log": {"logged": ["age", "debt"]}, "spline": {"splines": "all"}, "steps": {"binned": "all"}}


def scores_of(model, rows):
    return np.asarray(model.answer(rows, logits=True)["logits"]) if model.classes else model.predict(rows)


def codes_of(report):
    return [warning["code"] for warning in report["warnings"]]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", TARGETS)
def test_a_constrained_effect_never_runs_the_wrong_way(family, shape):
    seed = 10 * list(TARGETS).index(family) + list(SHAPES).index(shape)
    random = np.random.default_rng(seed)
    table = loans(seed)
    rising, falling = random.permutation(["age", "debt"]).tolist()
    options = {"increasing": [rising], "decreasing": [falling], "interactions": "city:size", "features": FEATURES}
    tuning = {"folds": 2} if family == "logistic" else {"penalty": [0, 0.003][seed // 10 + seed & 1], "folds": 0}
    model = fit(table, **options, **TARGETS[family], **SHAPES[shape], **tuning)
    assert "not_converged" not in codes_of(model.report())
    others = pd.concat([table[:3], table[table.debt.isna()][:2], table[:1].assign(city="Rome", age=np.nan)])
    for name, sign in ((rising, 1), (falling, -1)):
        grid = np.geomspace(table[name].min() / 3, table[name].max() * 3, 300)
        rows = others.iloc[np.arange(len(others)).repeat(len(grid))].assign(**{name: np.tile(grid, len(others))})
        changes = sign * np.diff(scores_of(model, rows).reshape(len(others), -1))
        assert changes.min() >= (-1e-9 if shape == "spline" else 0)


@pytest.mark.parametrize(("seed", "shape"), [(0, "spline"), (26, "spline"), (44, "steps"), (56, "steps")])
def test_a_constrained_median_converges_though_its_hessian_is_nearly_singular(seed, shape):
    rising, falling = np.random.default_rng(seed).permutation(["age", "debt"]).tolist()
    options = {"increasing": [rising], "decreasing": [falling], "interactions": "city:size", "features": FEATURES}
    model = fit(loans(seed), **options, **TARGETS["absolute"], **SHAPES[shape], penalty=0, folds=0)
    assert "not_converged" not in codes_of(model.report())


def test_rising_steps_under_least_squares_are_isotonic_regression():
    random = np.random.default_rng(0)
    x = random.integers(0, 15, 300).astype(float)
    y = np.sin(x) + x / 5 + random.normal(size=300)
    model = fit({"x": x}, y, bin_edges={"x": list(range(1, 15))}, increasing=["x"], penalty=0, folds=0)
    assert_allclose(model.predict({"x": x}), IsotonicRegression().fit_transform(x, y), atol=1e-9)


def test_rising_lines_under_least_squares_are_nonnegative_least_squares():
    random = np.random.default_rng(1)
    X = random.normal(size=(200, 6)) + 2 * random.normal(size=(200, 1))
    y = X @ [1, -1, 0.5, -0.1, 0, 2] + random.normal(size=200)
    report = fit(X, y, increasing=[f"x{index}" for index in range(6)], penalty=0).report()
    peer = LinearRegression(positive=True).fit(X, y)
    assert_allclose(column(report), [peer.intercept_, *peer.coef_], atol=1e-9)
    assert list(column(report)[1:] == 0) == list(peer.coef_ == 0)
    assert report["coefficients"][1]["std_error"] is None and "no_standard_errors" in codes_of(report)


@pytest.mark.parametrize("count", [300, 40_000])
def test_a_constrained_ridge_reaches_the_minimum_that_a_bounded_search_does(count):
    random = np.random.default_rng(2)
    X = random.normal(size=(count, 5)) + random.normal(size=(count, 1))
    y = X @ [1, -1, 0.5, 0.3, 0] + random.logistic(size=count) > 0

    def objective(theta):
        z = theta[0] + X @ theta[1:]
        return np.mean(np.logaddexp(0, z) - y * z) + 0.01 / 2 * theta[1:] @ theta[1:]

    bounds = [(None, None), (0, None), (0, None), (None, 0), (None, None), (None, None)]
    peer = minimize(objective, np.zeros(6), bounds=bounds, tol=1e-14)
    report = fit(X, y, increasing=["x0", "x1"], decreasing=["x2"], penalty=0.01, standardize=False, folds=0).report()
    assert report["fit"]["converged"]
    assert_allclose(column(report), peer.x, atol=1e-5)


def test_a_constraint_binds_the_model_and_not_the_columns_own_trend():
    random = np.random.default_rng(3)
    shared = random.normal(size=2000)
    X = pd.DataFrame({"a": shared + 0.5 * random.normal(size=2000), "b": shared})
    y = X.a - 2 * X.b + random.logistic(size=2000) > 0  # By itself, `a` goes with fewer events.
    report = fit(X, y, increasing=["a"], penalty=0).report()
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose([column(report), column(report, "std_error")], [peer.params, peer.bse], rtol=1e-6)


@pytest.mark.parametrize("family", ["ordinal", "softmax"])
def test_pooling_every_level_leaves_the_fit_that_has_no_such_feature(family):
    options = {"target": "grade", "family": family, "penalty": 0, "folds": 0}
    table = loans(11)
    pooled = fit(table, features=["age", "city"], min_level_count=1000, **options)
    assert_allclose(pooled.predict_proba(table), fit(table, features=["age"], **options).predict_proba(table))


def test_a_search_for_interactions_passes_over_a_constrained_feature():
    random = np.random.default_rng(12)
    X = pd.DataFrame(random.normal(size=(600, 3)), columns=list("abc"))
    y = X.a * X.b + X.b * X.c + np.sin(2 * X.a) + 0.3 * random.normal(size=600)
    model = fit(X, y, increasing=["a"], interactions="auto", splines="auto", folds=2)
    rows = X.iloc[np.arange(20).repeat(50)].assign(a=np.tile(np.linspace(-4, 4, 50), 20))
    assert np.diff(model.predict(rows).reshape(20, 50)).min() >= -1e-9
    assert model.report()["metrics"]["validation"]["r_squared"] > 0.2  # It has found b:c.


def test_separated_classes_are_fitted_within_the_constraints():
    X = pd.DataFrame({"a": np.arange(40.0), "b": np.arange(40.0) % 7})
    report = fit(X, X.a > 20, decreasing=["a"], penalty=0).report()
    assert column(report)[1] == 0 and "separation" in codes_of(report)


def test_a_repair_that_would_turn_an_effect_over_is_refused():
    x = np.tile(np.arange(50.0), 4)
    rises = np.arange(200) % 100 < 50
    y = (x > 25) == rises  # Each of the two groups contradicts the other.
    X = pd.DataFrame({"x": x, "copy": x + np.arange(200) % 3})
    with pytest.raises(OptionError, match="turn over"):
        fit(X, y, increasing=["x"], groups=rises.tolist(), folds=2, penalty=0.1, calibrate="platt")


@pytest.mark.parametrize("penalty", [0, 0.01])
def test_constraints_hold_on_many_parts_as_they_do_on_one(penalty):
    options = {"target": "bad", "features": FEATURES, "penalty": penalty, "folds": 2, "binned": ["age"]}
    options |= {"splines": ["debt"], "increasing": ["age", "size"], "decreasing": ["debt"]}
    assert differences(streamed(loans(4), **options), in_memory(loans(4), **options), 1e-6) == []


@pytest.mark.parametrize("edges", [{"age": [30, 45.5, 60]}, ["age=30", "45.5", "60"]])
def test_given_edges_a_logarithm_and_pooled_levels_are_those_of_a_formula(edges):
    table = loans(5).dropna().assign(age=lambda table: table.age.round())
    table.loc[table.index[:12], "city"] = ["Bern"] * 5 + ["Baku"] * 7
    options = {"bin_edges": edges, "logged": ["debt"], "min_level_count": 8, "penalty": 0}
    report = fit(table, target="amount", features=FEATURES[:3], **options).report()
    table["band"] = pd.cut(table.age, [0, 30, 45.5, 60, 99], right=False)
    table["place"] = table.city.replace({"Bern": "Z", "Baku": "Z"})
    peer = smf.ols("amount ~ band + place + np.log(debt)", table).fit()
    order = [0, 1, 2, 3, 7, 4, 5, 6]
    assert [entry["term"] for entry in report["coefficients"]][1:] == [
        *("age=[30, 45.5)", "age=[45.5, 60)", "age=[60, inf)", "log(debt)", "city=Oslo", "city=Pune", "city=(other)")
    ]
    assert_allclose([column(report), column(report, "std_error")], [peer.params.iloc[order], peer.bse.iloc[order]])


@pytest.mark.parametrize("family", ["logistic", "linear", "poisson", "gamma", "ordinal", "survival"])
def test_an_edge_is_found_at_a_jump_and_leaves_no_standard_errors(family):
    random = np.random.default_rng(6)
    x = random.integers(0, 30, 1500)
    score = 1.5 * (x >= 17)
    noisy = score + random.logistic(size=len(x))
    table = pd.DataFrame({"x": x, "bad": noisy > 1, "amount": 1e9 + noisy, "claims": random.poisson(np.exp(score))})
    table = table.assign(grade=np.digitize(noisy, [0, 1]), days=random.exponential(np.exp(-score)))
    table["ended"] = random.random(len(x)) < 0.8
    report = fit(table, features=["x"], binned="all", penalty=0, folds=0, **TARGETS[family]).report()
    assert 17 in report["bin_edges"]["x"] and len(report["bin_edges"]["x"]) < 9
    assert {entry["std_error"] for entry in report["coefficients"]} == {None}


def test_edges_that_fit_noise_do_not_flatter_the_validation():
    random = np.random.default_rng(7)
    metrics = fit(random.normal(size=(400, 20)), random.random(400) < 0.5, binned="all", penalty=0.01).report()[
        "metrics"
    ]
    assert metrics["training"]["auc"] > 0.7 and metrics["validation"]["auc"] < 0.57


def test_many_binned_columns_reach_the_minimum_of_their_indicators():
    random = np.random.default_rng(8)
    X = random.integers(0, 3, (6000, 14))
    y = np.sin(2 * X).sum(axis=1) / 2 + random.logistic(size=len(X)) > 0
    X = X * 2 + random.integers(0, 2, X.shape)
    edges = {f"x{index}": [1, 2, 3, 4, 5] for index in range(14)}
    model = fit(X, y, bin_edges=edges, penalty=1e-3, folds=0)
    indicators = np.eye(6)[X].reshape(len(X), -1)
    peer = LogisticRegression(C=1 / (1e-3 * len(X)), solver="newton-cholesky", tol=1e-12).fit(indicators, y)
    assert model.report()["fit"]["converged"]
    assert_allclose(model.predict_proba(X), peer.predict_proba(indicators), atol=1e-8)


def test_odd_columns_are_binned_and_an_empty_bin_is_joined_to_its_neighbour():
    table = loans(9).assign(same=3.0, empty=np.nan, tiny=lambda table: table.age * 1e-80, member=lambda t: t.age > 50)
    table["day"] = (np.datetime64("2020-01-01") + table.age.to_numpy().astype(int)).astype(str)
    edges = {"age": [-np.inf, 5, 40, 200], "day": ["2020-02-10"]}
    features = ["age", "same", "empty", "tiny", "member", "day"]
    report = fit(table, target="bad", features=features, binned="all", bin_edges=edges, folds=2).report()
    assert report["bin_edges"]["age"] == [40] and "member" not in report["bin_edges"]
    assert "day=[2020-02-10, inf)" in [entry["term"] for entry in report["coefficients"]]


def test_a_value_with_no_logarithm_is_refused_when_predicting():
    model = fit(loans(10), target="bad", features=["debt"], logged=["debt"], folds=0)
    with pytest.raises(DataError, match='"debt", row 1: 0 has no logarithm'):
        model.predict({"debt": [None, 0]})


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"increasing": ["age"], "interactions": "age:city"}, 'could turn the effect of "age"'),
        ({"increasing": ["age"], "decreasing": ["age"]}, "both increasing and decreasing"),
        ({"increasing": ["city"]}, "has the type text"),
        ({"increasing": ["age"], "target": "grade", "family": "softmax"}, "one for each class"),
        ({"increasing": ["age"], "hidden_units": 2}, "hidden layer"),
        ({"increasing": ["agee"]}, "not there"),
        ({"binned": ["age"], "splines": ["age"]}, "both splines and binned"),
        ({"binned": ["days"]}, "as a feature"),
        ({"logged": ["size"]}, "above 0"),
        ({"bin_edges": {"age": [40, 30]}}, "rising order"),
        ({"bin_edges": {"age": ["4O"]}}, "not a number"),
        ({"bin_edges": ["30", "40"]}, "starts with a column"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_reason(options, reason):
    with pytest.raises(OptionError, match=reason):
        fit(loans(0), **{"target": "bad", "features": FEATURES} | options)
