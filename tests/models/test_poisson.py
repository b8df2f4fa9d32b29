"""Poisson regression against R, statsmodels and scikit-learn, and where counts go wrong."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from betahat_models import DataError, OptionError, fit
from betahat_models.families.poisson import Poisson
from tests.integration.checks import answer
from tests.models.samples import by_term, column, features, joined, standardised, warning
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed

CLASSICAL = {"family": "poisson", "penalty": 0, "folds": 0}


def counts(rows=400, mean=3.0, seed=0, shape=None):
    """With a `shape`, they are negative binomial."""
    X, unit, random = features(rows, 3, seed)
    means = mean * np.exp(unit @ [0.5, -0.3, 0])
    return X, random.poisson(means if shape is None else random.gamma(shape, means / shape))


def policies(rows=600, seed=0):
    X, unit, random = features(rows, 2, seed)
    years = random.uniform(0.1, 3, rows)
    region = random.choice(["east", "north", "west"], rows)
    claims = random.poisson(years * np.exp(-0.5 + 0.4 * unit[:, 0] + 0.5 * (region == "west")))
    return pd.DataFrame({"age": X[:, 0], "power": X[:, 1], "region": region, "years": years, "claims": claims})


def peer_of(X, y, **options):
    return sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), **options)


def test_claims_with_an_exposure_agree_with_r(client, reference):
    folder = reference / "families"
    case = next(each for each in json.loads((folder / "cases.json").read_text()) if each["name"] == "poisson")
    rows = pd.read_csv(folder / case["data"]).to_dict("records")
    report = answer(client.post("/fit", json={"model": "r-claims", "rows": rows, **case["options"]}), 201)
    assert by_term(report) == approx(case["estimate"], rel=1e-9)
    assert by_term(report, "std_error") == approx(case["std_error"], rel=1e-6)
    assert by_term(report, "rate_ratio") == approx({term: np.exp(value) for term, value in case["estimate"].items()})
    for name in ("deviance", "log_likelihood"):
        assert report["fit"][name] == approx(case[name], rel=1e-10)
    predicted = answer(client.post("/predict", json={"model": "r-claims", "rows": rows[:3]}))
    assert predicted["predictions"] == approx(case["predictions"], rel=1e-9)
    summary = client.get("/models/r-claims/summary").text
    assert "Rate ratio" in summary and "Residual deviance: 51.42 on 54 degrees of freedom" in summary


@pytest.mark.parametrize("mean", [0.03, 3, 1e7])
def test_the_classical_fit_is_that_of_statsmodels(mean):
    X, y = counts(2000, mean)
    model, peer = fit(X, y, **CLASSICAL), peer_of(X, y).fit(tol=1e-13, tol_criterion="params")
    report = model.report()
    assert (report["fit"]["converged"], report["fit"]["covariance"], report["fit"]["test"]) == (True, "model", "z")
    assert_allclose(column(report), peer.params, rtol=1e-7, atol=1e-12)
    assert_allclose(column(report, "std_error"), peer.bse, rtol=1e-7)
    assert_allclose(column(report, "rate_ratio_interval"), np.exp(peer.conf_int()), rtol=1e-6)
    figures = [report["fit"][name] for name in ("log_likelihood", "deviance", "null_deviance", "aic", "dispersion")]
    expected = [peer.llf, peer.deviance, peer.null_deviance, peer.aic, peer.pearson_chi2 / peer.df_resid]
    assert_allclose(figures, expected, rtol=1e-7)
    assert report["metrics"]["training"]["deviance"] == approx(mean_poisson_deviance(y, peer.predict()), rel=1e-7)
    given = model.answer(X[:5], confidence=0.9, explain=True)
    assert_allclose(given["confidence_intervals"], peer.get_prediction(sm.add_constant(X)[:5]).conf_int(alpha=0.1))
    shares = [sum(row.values()) + given["baseline"] for row in given["contributions"]]
    assert_allclose(np.exp(shares), peer.predict()[:5])


@pytest.mark.parametrize(("unit", "intercept"), [(3e7, True), (12, False)])
def test_an_exposure_in_any_unit_gives_the_figures_of_statsmodels(unit, intercept):
    table = policies().assign(time=lambda rows: rows.years * unit)
    X = table[["age", "power"]]
    report = fit(table, target="claims", features=list(X), exposure="time", intercept=intercept, **CLASSICAL).report()
    design = sm.add_constant(X) if intercept else X
    peer = sm.GLM(table.claims, design, sm.families.Poisson(), exposure=table.time).fit(tol=1e-13)
    assert_allclose(column(report), peer.params, rtol=1e-7)
    assert report["fit"]["deviance"] == approx(peer.deviance)
    assert not intercept or report["fit"]["null_deviance"] == approx(peer.null_deviance)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_tuned_ridge_is_that_of_scikit_learn(standardize):
    X, y = counts()
    weights = np.random.default_rng(1).integers(1, 4, len(y)) if not standardize else None
    report = fit(X, y, family="poisson", standardize=standardize, weights=weights).report()
    peer = PoissonRegressor(alpha=report["penalty"], solver="newton-cholesky", tol=1e-13)
    peer.fit(standardised(X) if standardize else X, y, weights)
    assert_allclose(column(report), joined(peer, X if standardize else None), rtol=1e-7)
    least = min(point["loss"] for point in report["validation"]["penalty_path"])
    assert report["metrics"]["validation"]["deviance"] == approx(least, rel=1e-3)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "gradient_descent", "sgd", "coordinate_descent"])
@pytest.mark.parametrize("mean", [0.1, 5000])
def test_every_iterative_solver_reaches_the_same_fit(solver, mean):
    X, y = counts(mean=mean)
    report = fit(X, y, family="poisson", penalty=0.01, solver=solver, folds=0).report()
    peer = PoissonRegressor(alpha=0.01, solver="newton-cholesky", tol=1e-10 * mean).fit(standardised(X), y)
    assert report["fit"]["converged"]
    assert_allclose(column(report), joined(peer, X), rtol=1e-5, atol=1e-8)


def test_an_elastic_net_is_that_of_statsmodels():
    X, y = counts()
    X = standardised(X)
    report = fit(X, y, family="poisson", penalty=0.3, l1_ratio=0.7, folds=0).report()
    peer = peer_of(X, y).fit_regularized(alpha=[0, 0.3, 0.3, 0.3], L1_wt=0.7, cnvrg_tol=1e-12, maxiter=1000)
    assert_allclose(column(report), peer.params, atol=1e-4)
    assert column(report)[3] == 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"solver": "cholesky"}, "least squares"),
        ({"loss": "squared"}, "does not go with"),
        ({"calibrate": "platt"}, "for classifiers"),
        ({"threshold": 0.5}, "for classifiers"),
    ],
)
def test_an_option_that_counts_cannot_honour_is_refused(options, reason):
    with pytest.raises(OptionError, match=reason):
        fit(*counts(), family="poisson", **options)


def test_an_exposure_that_is_given_as_the_offset_is_refused():
    with pytest.raises(DataError, match="name the column as exposure"):
        fit(policies().eval("days = 365 * years"), target="claims", family="poisson", offset="days")


def test_a_negative_count_is_refused_with_its_row():
    X, y = counts()
    y[17] = -1
    with pytest.raises(DataError, match=r"row 17\b.*-1 is negative"):
        fit(X, y, family="poisson")


@pytest.mark.parametrize("penalty", [0, "auto"])
def test_a_target_of_only_zeros_is_refused_and_one_event_is_enough(penalty):
    X, y = counts()[0], np.zeros(400)
    with pytest.raises(DataError, match="0 in every row"):
        fit(X, y, family="poisson", penalty=penalty)
    y[5] = 1
    assert fit(X, y, family="poisson", penalty=penalty).predict(X).sum() == approx(1)


def test_overdispersed_counts_get_the_sandwich_unless_the_models_errors_are_asked_for():
    X, y = counts(shape=2)
    robust, asked = (fit(X, y, covariance=kind, **CLASSICAL).report() for kind in ("auto", "model"))
    assert robust["fit"]["covariance"] == "hc0" and "robust" in warning(robust, "overdispersed")
    assert_allclose(column(robust, "std_error"), peer_of(X, y).fit(cov_type="HC0", tol=1e-13).bse, rtol=1e-7)
    assert_allclose(column(asked, "std_error"), peer_of(X, y).fit(tol=1e-13).bse, rtol=1e-7)
    assert "wrong" in warning(asked, "overdispersed")


def test_amounts_get_errors_that_do_not_depend_on_their_unit():
    X, y = counts()
    errors = [column(fit(X, y / unit, **CLASSICAL).report(), "std_error") for unit in (7, 7000)]
    assert_allclose(*errors)


def test_weights_are_repeated_rows_or_the_exposure_of_a_rate():
    table = policies()
    X, options = table[["age", "power"]], {"target": "claims", "features": ["age", "power"], **CLASSICAL}
    repeats = np.arange(len(table)) % 3 + 1
    counted = fit(table, weights=repeats, weight_kind="counts", covariance="model", **options).report()
    peer = peer_of(X, table.claims, freq_weights=repeats).fit(tol=1e-13)
    assert_allclose(column(counted, "std_error"), peer.bse, rtol=1e-7)
    assert counted["fit"]["log_likelihood"] == approx(peer.llf)
    rates = table.assign(claims=table.claims / table.years)
    by_weight = fit(rates, weights="years", weight_kind="precision", **options).report()
    peer = peer_of(X, table.claims, exposure=table.years).fit(tol=1e-13)
    assert_allclose([column(by_weight), column(by_weight, "std_error")], [peer.params, peer.bse], rtol=1e-7)


@pytest.mark.parametrize("empty", ["east", "west"], ids=["the reference", "another"])
def test_a_level_with_only_zeros_is_named_and_gets_firths_finite_rate(empty):
    table = policies(90)
    table.loc[table.region == empty, "claims"] = 0
    model = fit(table, target="claims", features=["region"], exposure="years", family="poisson", penalty=0)
    assert '"region"' in warning(model.report(), "separation") and model.report()["firth"]
    # With a rate for each level, Firth's method adds one half to each level's count.
    totals = table.groupby("region")[["claims", "years"]].sum()
    assert_allclose(
        model.predict({"region": list(totals.index), "years": [1] * 3}), (totals.claims + 0.5) / totals.years
    )


def test_firths_interval_of_one_rate_is_that_of_the_profile():
    y = np.array([0, 2, 1, 0, 4, 0, 1, 3])
    report = fit({"x": np.arange(8), "y": y}, target="y", features=[], family="poisson", firth=True, folds=0).report()
    ((estimate,), (limits,)) = column(report), column(report, "interval")

    def penalised(score):
        return stats.poisson.logpmf(y, np.exp(score)).sum() + (score + np.log(8)) / 2

    assert report["fit"]["penalized_log_likelihood"] == approx(penalised(estimate))
    assert [2 * (penalised(estimate) - penalised(end)) for end in limits] == approx([stats.chi2.ppf(0.95, 1)] * 2)


def test_prediction_intervals_stay_above_zero_grow_with_the_mean_and_hold_their_share():
    (X, y), (new_X, new_y) = counts(3000, 8), counts(6000, 8, seed=1)
    model = fit(X, y, family="poisson")
    given = model.answer(new_X, coverage=0.9)
    order = np.argsort(given["predictions"])
    lower, upper = np.array(given["intervals"])[order].T
    assert lower.min() == 0 and np.all(np.diff(upper - lower) > 0)
    is_held = (lower <= new_y[order]) & (new_y[order] <= upper)
    assert is_held.reshape(4, -1).mean(axis=1) == approx([0.9] * 4, abs=0.03)


def test_the_chance_of_at_most_a_value_is_poissons_or_the_negative_binomials():
    values, means = np.array([-0.5, 0, 1.7, 9]), np.array([[0.2], [6]])
    assert_allclose(Poisson().cumulative(values, np.log(means), 0.9), stats.poisson.cdf(values, means))
    assert_allclose(Poisson().cumulative(values, np.log(means), 4.0), stats.nbinom.cdf(values, means / 3, 0.25))


def test_splines_and_a_hidden_layer_follow_a_bent_rate():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, (1500, 1))
    means = np.exp(2 + np.sin(x[:, 0]))
    y = random.poisson(means)
    for options in ({"splines": "auto"}, {"hidden_units": 4, "activation": "sigmoid", "penalty": 1e-5, "folds": 0}):
        assert np.abs(fit(x, y, family="poisson", **options).predict(x) / means - 1).mean() < 0.05


def test_one_wild_value_leaves_the_tuned_fit_sound():
    X, y = counts()
    X[3, 0] *= 1e6
    report = fit(X, y, family="poisson").report()
    assert report["fit"]["converged"] and column(report)[1:].any()


@pytest.mark.parametrize("options", [{}, {"penalty": 0}, {"l1_ratio": 1, "splines": ["age"]}], ids=str)
def test_rows_that_stream_with_an_exposure_give_the_same_report(options):
    options = {"family": "poisson", "target": "claims", "exposure": "years", **options}
    assert differences(streamed(policies(), **options), in_memory(policies(), **options), 1e-6) == []


def test_the_verdict_says_when_the_mean_has_moved(client):
    table = policies(3000)
    options = {"family": "poisson", "target": "claims", "exposure": "years"}
    answer(client.post("/fit", json={"model": "claims", "rows": table.to_dict("records"), **options}), 201)
    later = policies(3000, seed=1)
    sound, moved = (
        answer(client.post("/calibration", json={"model": "claims", "rows": rows.to_dict("records")}))
        for rows in (later, later.assign(years=later.years * 1.3))
    )
    assert not warning(sound, "biased_mean")
    assert moved["verdict"].startswith("The mean is off") and "loss=squared" not in moved["verdict"]
