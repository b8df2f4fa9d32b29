"""Amounts, overdispersed counts, links, trials, grades and times to an event, against R and other peers."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.linear_model import TweedieRegressor
from statsmodels.duration.hazard_regression import PHReg

from betahat_models import DataError, OptionError, fit
from betahat_models.fitting.fit import fit_table
from betahat_models.options import FitOptions
from betahat_models.tables import Table
from tests.models.samples import by_term, column, joined, standardised, warning
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed

CASES = ["negative binomial", "gamma", "tweedie", "ordinal", "probit", "cloglog", "trials", "survival"]
CLASSICAL = {"penalty": 0, "folds": 0}


def patients(rows=240, seed=0):
    """Two features, and a target of each kind."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"age": random.normal(50, 10, rows), "ward": random.choice(["a", "b", "c"], rows)})
    z = (table.age.to_numpy() - 50) / 20 + 0.6 * (table.ward == "b").to_numpy()
    died, left = random.exponential(10 * np.exp(-z)), random.uniform(0, 30, rows)
    trials = random.integers(1, 30, rows)
    return table.assign(
        cost=random.gamma(2, 50 * np.exp(z)),
        claims=random.gamma(2 * random.poisson(np.exp(z)) + 1e-300, 40).round(2),
        visits=random.negative_binomial(2, 2 / (2 + np.exp(1 + z))),
        pain=np.array(["none", "mild", "moderate", "severe"])[
            np.digitize(z + random.logistic(size=rows), [-1, 0, 1.5])
        ],
        weeks=np.ceil(np.minimum(died, left)),
        died=(died < left).astype(int),
        tested=trials,
        positive=random.binomial(trials, 1 / (1 + np.exp(-z))),
        years=random.uniform(0.5, 2, rows),
        count=random.integers(1, 4, rows),
        clinic=random.integers(0, 40, rows),
    )


TABLE = patients()
FEATURES = {"features": ["age", "ward"]}
X = pd.get_dummies(TABLE[["age", "ward"]], drop_first=True, dtype=float).to_numpy()
PAIN = {"family": "ordinal", "target": "pain", "classes": ["none", "mild", "moderate", "severe"], **FEATURES}
SURVIVAL = {"family": "survival", "target": "weeks", "event": "died", "horizon": 8, **FEATURES}
TRIALS = {"target": "positive", "trials": "tested", **FEATURES}
VISITS = {"family": "negative_binomial", "target": "visits", **FEATURES}
SLOPES = ["age", "ward=b", "ward=c"]


def slopes(report, name="estimate"):
    return [by_term(report, name)[term] for term in SLOPES]


@pytest.mark.parametrize("name", CASES)
def test_a_classical_fit_agrees_with_r(name, reference):
    folder = reference / "families"
    case = next(each for each in json.loads((folder / "cases.json").read_text()) if each["name"] == name)
    table = pd.read_csv(folder / case["data"])
    model = fit(table, **case["options"])
    report = model.report()
    for field in ("estimate", "std_error"):  # A column of yes and no is a boolean here, whose term is its name.
        expected = {term.removesuffix("=yes"): value for term, value in case[field].items()}
        assert by_term(report, field) == approx(expected, rel=1e-6)
    figures = report["fit"] | {"cutpoints": report.get("cutpoints")} | report["metrics"]["training"]
    figures["deviance"] = report["fit"]["deviance"]
    for field in {"deviance", "log_likelihood", "theta", "dispersion", "cutpoints", "concordance"} & set(case):
        assert figures[field] == approx(case[field], rel=1e-6)
    predict = model.predict if "predictions" in case else model.predict_proba
    assert_allclose(predict(table[:3]), case.get("predictions") or case["probabilities"], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({"family": "gamma", "target": "cost"}, sm.families.Gamma(sm.families.links.Log())),
        ({"family": "tweedie", "target": "claims", "tweedie_power": 1.3}, sm.families.Tweedie(var_power=1.3)),
        ({"link": "cloglog", "target": "died"}, sm.families.Binomial(sm.families.links.CLogLog())),
    ],
    ids=["gamma", "tweedie", "cloglog"],
)
def test_a_fit_with_an_exposure_is_that_of_statsmodels(options, peer):
    report = fit(TABLE, **options, **FEATURES, **CLASSICAL, exposure="years").report()
    peer = sm.GLM(TABLE[options["target"]], sm.add_constant(X), peer, offset=np.log(TABLE.years)).fit(tol=1e-14)
    assert_allclose(column(report), peer.params, rtol=1e-5)
    assert_allclose(column(report, "std_error"), peer.bse, rtol=1e-5)
    figures = [report["fit"]["deviance"], report["fit"]["null_deviance"]]
    assert_allclose(figures, [peer.deviance, peer.null_deviance], rtol=1e-7)


@pytest.mark.parametrize(("family", "target", "power"), [("gamma", "cost", 2), ("tweedie", "claims", 1.5)])
def test_a_tuned_fit_of_amounts_is_scikit_learns_at_that_penalty(family, target, power):
    report = fit(X, TABLE[target], family=family).report()
    peer = TweedieRegressor(power=power, alpha=report["penalty"], solver="newton-cholesky", tol=1e-12)
    assert_allclose(column(report), joined(peer.fit(standardised(X), TABLE[target]), X), atol=1e-7)


def test_theta_is_where_statsmodels_finds_it():
    report = fit(TABLE, **VISITS, **CLASSICAL, exposure="years").report()
    peer = sm.NegativeBinomial(TABLE.visits, sm.add_constant(X), exposure=TABLE.years).fit(disp=0, maxiter=500)
    peer = peer.model.fit(peer.params, method="newton", disp=0)
    assert_allclose([*column(report), 1 / report["fit"]["theta"]], peer.params, rtol=1e-6)
    assert (report["fit"]["log_likelihood"], report["fit"]["aic"]) == approx((peer.llf, peer.aic))


def test_counts_that_vary_less_than_poissons_get_its_coefficients():
    y = np.random.default_rng(1).binomial(6, 0.5, len(X))
    report = fit(X, y, family="negative_binomial", penalty=0).report()
    assert report["fit"]["theta"] > 1e4
    assert_allclose(column(report), sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit().params, atol=1e-5)


def test_trials_have_the_likelihood_of_a_binomial_and_robust_errors_only_if_overdispersed():
    def peer_of(table, **options):
        counts = np.column_stack([table.positive, table.tested - table.positive])
        return sm.GLM(counts, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-14, **options)

    report, peer = fit(TABLE, **TRIALS, **CLASSICAL).report(), peer_of(TABLE)
    assert (report["classes"], report["fit"]["covariance"]) == ([False, True], "model")
    assert_allclose(column(report, "std_error"), peer.bse, rtol=1e-7)
    figures = [report["fit"][name] for name in ("log_likelihood", "deviance", "aic", "df_residual")]
    assert_allclose(figures, [peer.llf, peer.deviance, peer.aic, peer.df_resid], rtol=1e-8)
    random = np.random.default_rng(1)
    scattered = TABLE.assign(positive=random.binomial(TABLE.tested, random.beta(2, 2, len(X))))
    report = fit(scattered, **TRIALS, **CLASSICAL).report()
    assert "independent trials" in warning(report, "overdispersed")
    assert_allclose(column(report, "std_error"), peer_of(scattered, cov_type="HC0").bse, rtol=1e-6)


def test_cox_with_an_offset_and_another_horizon_is_that_of_statsmodels():
    model = fit(TABLE, **SURVIVAL, **CLASSICAL, offset="years")
    peer = PHReg(TABLE.weeks, X, TABLE.died, offset=TABLE.years, ties="efron").fit()
    assert_allclose(slopes(model.report()), peer.params, rtol=1e-6)
    assert_allclose(slopes(model.report(), "std_error"), peer.bse, rtol=1e-6)
    later = fit(TABLE, **SURVIVAL | {"horizon": 15}, **CLASSICAL, offset="years")
    assert_allclose(model.predict_proba(TABLE, horizon=15), later.predict_proba(TABLE), rtol=1e-9)


@pytest.mark.parametrize("options", [PAIN, SURVIVAL, VISITS], ids=lambda options: options["family"])
@pytest.mark.parametrize("penalty", [0, 0.05])
def test_a_weight_that_counts_is_that_many_rows(options, penalty):
    weighted = fit(TABLE, **options, weights="count", weight_kind="counts", penalty=penalty, folds=0)
    repeated = fit(TABLE.loc[TABLE.index.repeat(TABLE["count"])], **options, penalty=penalty, folds=0)
    assert_allclose(weighted.predict_proba(TABLE), repeated.predict_proba(TABLE), rtol=1e-6)
    assert_allclose(column(weighted.report(), "std_error"), column(repeated.report(), "std_error"), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (SURVIVAL | {"groups": "clinic"}, [0.007968219965, 0.1781330416, 0.1760398779]),
        (SURVIVAL | {"weights": "years"}, [0.008938185293, 0.1992649386, 0.1890915974]),
        (PAIN | {"groups": "clinic"}, [0.01145911966, 0.2662380087, 0.2559308262]),
        (PAIN | {"covariance": "hc0"}, [0.01229399587, 0.2894190223, 0.2894293879]),
    ],
)
def test_robust_errors_are_those_of_r(options, expected):
    """From coxph's robust variance, times G/(G − 1) or n/(n − 1); and from polr, with vcovCL and sandwich."""
    assert_allclose(slopes(fit(TABLE, **options, **CLASSICAL).report(), "std_error"), expected, rtol=1e-4)


def test_a_gammas_likelihood_is_that_of_r():
    figures = fit(TABLE, family="gamma", target="cost", **FEATURES, **CLASSICAL).report()["fit"]
    assert (figures["log_likelihood"], figures["aic"]) == approx((-1362.40648, 2734.812961))


@pytest.mark.parametrize(
    "options",
    [
        PAIN | {"groups": "clinic", "penalty": 0},
        TRIALS | {"link": "probit", "penalty": 0},
        VISITS | {"exposure": "years", "splines": ["age"]},
    ],
    ids=["ordinal", "trials", "negative_binomial"],
)
def test_rows_that_stream_give_the_report_of_those_in_memory(options):
    assert differences(streamed(TABLE, **options, folds=2), in_memory(TABLE, **options, folds=2), 1e-5) == []


def test_grades_take_the_order_of_numbers_or_of_a_categorical_and_never_of_the_alphabet():
    expected = slopes(fit(TABLE, **PAIN, **CLASSICAL).report())
    ordered = pd.Categorical(TABLE.pain, PAIN["classes"], ordered=True)
    unsaid = PAIN | {"classes": None}
    for pain in (ordered, ordered.codes * 5):
        assert slopes(fit(TABLE.assign(pain=pain), **unsaid, **CLASSICAL).report()) == approx(expected)
    for pain in (TABLE.pain, TABLE.pain.astype("category")):
        with pytest.raises(OptionError, match="needs classes to list each of"):
            fit(TABLE.assign(pain=pain), **unsaid)


def test_a_grade_that_one_group_has_to_itself_costs_its_fold_and_not_the_fit():
    table = TABLE[(TABLE.pain != "mild") | (TABLE.clinic == TABLE.clinic[TABLE.pain == "mild"].mode()[0])]
    report = fit(table, **PAIN, groups="clinic").report()
    assert report["metrics"]["validation"]["log_loss"] < np.log(4)
    assert warning(report, "validation_reduced")


def test_a_tuned_cox_model_drops_noise_and_keeps_a_signal():
    noise = np.random.default_rng(1).standard_normal((len(X), 30))
    options = {"event": TABLE.died.tolist(), "horizon": 8}
    assert np.ptp(fit(noise, TABLE.weeks, **options).predict_proba(noise)[:, 1]) < 0.25
    tuned, classical = (column(fit(X, TABLE.weeks, **options, penalty=p).report())[-3] for p in ("auto", 0))
    assert 0.7 * classical < tuned < classical


@pytest.mark.parametrize(
    ("options", "changes", "said"),
    [
        (VISITS, {"visits": 0}, "counts are all 0"),
        ({"family": "tweedie", "target": "claims", **FEATURES}, {"claims": 0}, "amounts are all 0"),
        (SURVIVAL, {"died": 0}, "have no events"),
        (PAIN, {"pain": "severe"}, "one side of a cut"),
        ({"link": "probit", "target": "died", **FEATURES}, {"died": 1}, "separated"),
        ({"link": "cloglog", "target": "died", **FEATURES}, {"died": 1}, "separated"),
    ],
    ids=["counts", "amounts", "times", "grades", "probit", "cloglog"],
)
def test_a_level_with_no_finite_estimate_is_named(options, changes, said):
    table = TABLE.assign(**{name: TABLE[name].mask(TABLE.ward == "c", value) for name, value in changes.items()})
    report = fit(table, **options, penalty=0).report()
    assert said in warning(report, "separation") and '"ward"' in warning(report, "separation")
    assert np.abs(slopes(report)).max() < 15


@pytest.mark.parametrize(
    ("options", "name", "value", "said"),
    [
        ({"family": "gamma", "target": "cost"}, "cost", 0, "family=tweedie takes"),
        ({"family": "tweedie", "target": "claims"}, "claims", -1, "negative"),
        (VISITS, "visits", -1, "negative"),
        (SURVIVAL, "weeks", -1, "negative"),
        (SURVIVAL, "died", 2, "says neither"),
        (TRIALS, "positive", 99, "events from 0 to"),
        (TRIALS, "tested", -3, "whole number"),
    ],
)
def test_a_value_outside_the_familys_range_is_refused_with_its_row(options, name, value, said):
    table = TABLE.copy()
    table.loc[17, name] = value
    with pytest.raises(DataError, match=said) as refusal:
        fit(table, **options | FEATURES)
    assert [(fault.row, fault.column) for fault in refusal.value.faults] == [(17, name)]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (SURVIVAL | {"event": None}, "needs event"),
        (SURVIVAL | {"horizon": 400}, "longest time is"),
        (SURVIVAL | {"covariance": "hc3"}, "risk sets"),
        (SURVIVAL | {"exposure": "years"}, "exposure"),
        (SURVIVAL | {"firth": True}, "firth"),
        (SURVIVAL | {"time": "weeks"}, "already the follow-up"),
        (SURVIVAL | {"classes": [1, 0]}, "leave out classes"),
        (SURVIVAL | {"features": ["age", "died"]}, "cannot be among the features"),
        (PAIN | {"event": "died"}, "event is for family=survival"),
        (PAIN | {"hidden_units": 2}, "linear in its terms"),
        (PAIN | {"intercept": False}, "no intercept"),
        (PAIN | {"link": "probit"}, "does not go with"),
        (PAIN | {"classes": ["none", "mild", "severe"]}, "each of"),
        (VISITS | {"trials": "tested"}, "no classes"),
        (VISITS | {"horizon": 3}, "for family=survival"),
        (VISITS | {"tweedie_power": 1.2}, "for family=tweedie"),
        (TRIALS | {"loss": "focal"}, "trials is for"),
        ({"target": "cost", "link": "log"}, "needs a family"),
        ({"target": "pain", "link": "probit"}, "needs two classes"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(options, said):
    with pytest.raises(OptionError, match=said):
        fit(TABLE, **FEATURES | options)


@pytest.mark.parametrize(("target", "named"), [("cost", "gamma"), ("claims", "tweedie"), ("visits", "poisson")])
def test_a_guessed_family_stays_and_its_warning_names_a_better_one(target, named):
    report = fit(TABLE, target=target, **FEATURES).report()
    assert report["family"] in ("linear", "softmax") and named in warning(report, "family_guessed")
    assert not warning(fit(TABLE, target="age", features=["ward"]).report(), "family_guessed")


def test_a_follow_up_given_as_time_points_to_survival_and_a_calendar_does_not():
    assert "family=survival" in warning(fit(TABLE, target="died", time="weeks", **FEATURES).report(), "follow_up_time")
    assert not warning(fit(TABLE, target="died", time="clinic", **FEATURES).report(), "follow_up_time")
    plain = fit(TABLE.assign(time=TABLE.clinic), target="died", time="time", **FEATURES)
    assert warning(plain.report(), "follow_up_time")


def test_a_guessed_horizon_is_after_the_start():
    table = TABLE.assign(weeks=TABLE.weeks.mask(TABLE.index < 180, 0))
    report = fit(table, target="weeks", event="died", **FEATURES, **CLASSICAL).report()
    assert report["horizon"] == table.query("weeks > 0 and died == 1").weeks.quantile(0.5, interpolation="higher")


def test_the_deviance_residuals_of_trials_are_of_whole_rows():
    cases = np.column_stack([TABLE.positive, TABLE.tested - TABLE.positive])
    residuals = sm.GLM(cases, sm.add_constant(X), sm.families.Binomial()).fit().resid_deviance
    quantiles = fit(TABLE, **TRIALS, **CLASSICAL).report()["fit"]["deviance_residual_quantiles"]
    assert_allclose(list(quantiles.values()), np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1]), atol=1e-6)


def test_grades_too_rare_to_be_held_out_are_no_miscalibration():
    random = np.random.default_rng(1)
    x = random.normal(size=300)
    grades = (x + random.logistic(size=300)).round(1)
    assert not warning(fit(x[:, None], grades, family="ordinal", penalty=0).report(), "miscalibrated")


@pytest.mark.parametrize("slope", [0, 0.4])
def test_rare_claims_that_are_well_sorted_show_skill(slope):
    random = np.random.default_rng(2)
    x = random.normal(size=1500)
    cost = random.gamma(0.7 * random.poisson(0.08 * np.exp(slope * x)), 3000)
    state = fit_table(Table.of(x[:, None]), cost, FitOptions(family="tweedie", penalty=0))
    assert bool(warning(state.calibration, "no_skill")) == (slope == 0)


def test_trials_are_not_reported_as_weights():
    model = fit(TABLE, **TRIALS | FEATURES | CLASSICAL)
    assert model.report()["weight_kind"] is None
    assert fit(TABLE, **TRIALS | CLASSICAL, weights="years").report()["weight_kind"] == "sampling"


def test_one_huge_row_among_overdispersed_trials_leaves_a_usable_interval():
    districts = sm.datasets.star98.load_pandas().data.eval("pupils = NABOVE + NBELOW")
    options = {"target": "NABOVE", "trials": "pupils", "features": ["LOWINC", "PTRATIO"]}
    report = fit(districts, **options, **CLASSICAL).report()
    low, high = by_term(report, "odds_ratio_interval")["LOWINC"]
    assert 0.9 < low < high < 1
