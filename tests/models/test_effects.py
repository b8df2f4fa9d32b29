"""Tests of whole features and average marginal effects agree with statsmodels and with predictive contrasts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

from betahat_models import fit
from tests.models.samples import by_term, column


def table(rows=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.normal(40, 10, rows), "smokes": random.integers(2, size=rows)})
    frame["home"] = random.choice(["a", "b", "c"], rows)
    score = (frame["age"] - 40) / 15 + 0.6 * frame["smokes"] - 0.5 * (frame["home"] == "b")
    frame["ill"] = (score + random.logistic(size=rows) > 0).astype(int)
    frame["grade"] = np.digitize(score + random.logistic(size=rows), [-0.5, 1])
    frame["visits"] = random.poisson(np.exp(score / 2))
    frame["cost"] = score + random.normal(size=rows)
    frame["clinic"] = random.integers(40, size=rows)
    return frame


def report(frame, target, features=("age", "smokes", "home"), **options):
    return fit(frame, target=target, features=list(features), **{"penalty": 0, "folds": 0} | options).report()


def effects(report, name="estimate"):
    return np.array([entry[name] for entry in report["effects"]])


def delta_method(function, parameters, covariance):
    gradient = approx_fprime(np.asarray(parameters), function, centered=True).reshape(-1, len(parameters))
    return function(np.asarray(parameters)), np.sqrt(np.diag(gradient @ np.asarray(covariance) @ gradient.T))


@pytest.mark.parametrize(
    ("peer", "target", "options"),
    [(smf.logit, "ill", {}), (smf.poisson, "visits", {"family": "poisson", "covariance": "model"})],
)
def test_effects_agree_with_get_margeff(peer, target, options):
    margins = peer(f"{target} ~ age + smokes", table()).fit(disp=0).get_margeff(dummy=True)
    ours = report(table(), target, ["age", "smokes"], **options)
    assert effects(ours) == approx(margins.margeff, rel=1e-6)
    assert effects(ours, "std_error") == approx(margins.margeff_se, rel=1e-6)
    assert effects(ours, "interval") == approx(margins.conf_int(), rel=1e-5)


def test_softmax_has_effects_for_each_class_and_one_test_for_all():
    peer = smf.mnlogit("grade ~ age + cost", table()).fit(disp=0)
    ours = report(table(), "grade", ["age", "cost"], family="softmax")
    assert effects(ours) == approx(peer.get_margeff().margeff.ravel(), rel=1e-5)
    assert effects(ours, "std_error") == approx(peer.get_margeff().margeff_se.ravel(), rel=1e-5)
    slopes, covariance = peer.params.to_numpy()[1], peer.cov_params().to_numpy()[1::3, 1::3]
    assert ours["feature_tests"][0]["statistic"] == approx(slopes @ np.linalg.solve(covariance, slopes))
    assert ours["feature_tests"][0]["df"] == 2


def test_effects_go_through_interactions_and_compare_each_level_with_the_first():
    frame = table()
    peer = smf.glm("ill ~ age * home + smokes", frame, family=sm.families.Binomial()).fit()

    def contrasts(parameters):
        def mean(**changes):
            age, smokes, home = (frame.assign(**changes)[name].to_numpy() for name in ("age", "smokes", "home"))
            b, c = home == "b", home == "c"
            return expit(parameters @ [np.ones(len(age)), b, c, age, age * b, age * c, smokes]).mean()

        slope = (mean(age=frame["age"] + 0.01) - mean(age=frame["age"] - 0.01)) / 0.02
        return np.array(
            [slope, mean(smokes=1) - mean(smokes=0), *(mean(home=level) - mean(home="a") for level in "bc")]
        )

    ours = report(frame, "ill", interactions=["age:home"])
    estimates, errors = delta_method(contrasts, peer.params, peer.cov_params())
    assert [entry["term"] for entry in ours["effects"]] == ["age", "smokes", "home=b", "home=c"]
    assert effects(ours) == approx(estimates, rel=1e-5)
    assert effects(ours, "std_error") == approx(errors, rel=1e-4)
    tests = peer.wald_test_terms(scalar=True).table
    for entry in ours["feature_tests"]:
        assert [entry["statistic"], entry["p_value"], entry["df"]] == approx(
            list(tests.loc[entry["feature"]]), rel=1e-5
        )


@pytest.mark.parametrize("options", [{"splines": ["age"], "interactions": ["age:smokes"]}, {"hidden_units": 2}])
def test_a_penalised_curve_has_the_mean_slope_of_its_predictions_and_no_error(options):
    frame = table()
    model = fit(frame, target="ill", features=["age", "smokes"], penalty=0.01, folds=0, **options)
    above, below = (model.predict_proba(frame.assign(age=frame["age"] + step))[:, 1] for step in (1e-4, -1e-4))
    entry = model.report()["effects"][0]
    assert entry["estimate"] == approx((above - below).mean() / 2e-4, rel=2e-3)
    assert entry["std_error"] is entry["interval"] is model.report()["feature_tests"] is None


def test_a_linear_model_has_f_tests_and_its_coefficients_for_effects():
    frame = table()
    ours = report(frame.assign(cost=frame["cost"] + 1e6), "cost")
    test = smf.ols("cost ~ age + smokes + home", frame).fit().wald_test_terms(scalar=True).table.loc["home"]
    assert [ours["feature_tests"][2][name] for name in ("f_statistic", "p_value", "df", "df_denominator")] == approx(
        list(test)
    )
    assert effects(ours, "interval") == approx(column(ours, "interval")[1:], rel=1e-9)


def test_a_test_uses_the_covariance_of_the_table():
    frame = table()
    peer = smf.logit("ill ~ age + smokes + home", frame).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": frame["clinic"], "use_correction": False}
    )
    statistic = peer.wald_test_terms(scalar=True).table.loc["home", "statistic"] * 39 / 40
    ours = report(frame, "ill", groups="clinic")
    assert ours["feature_tests"][2]["statistic"] == approx(statistic)
    assert ours["feature_tests"][0]["p_value"] == approx(by_term(ours, "p_value")["age"])


def test_an_ordinal_model_has_its_slopes_once_with_cut_points_and_effects():
    frame = table()
    peer = OrderedModel(frame["grade"], frame[["smokes", "cost"]], distr="logit").fit(method="newton", disp=0)

    def contrast(parameters):
        means = [
            peer.model.predict(parameters, frame.assign(smokes=value)[["smokes", "cost"]].to_numpy())
            for value in (0, 1)
        ]
        return (means[1] - means[0]).mean(axis=0)

    ours = report(frame, "grade", ["smokes", "cost"], family="ordinal")
    assert by_term(ours) == approx(peer.params[:2].to_dict(), rel=1e-5)
    assert ours["cutpoints"] == approx(peer.model.transform_threshold_params(peer.params)[1:-1], rel=1e-5)
    assert ours["fit"]["aic"] == approx(peer.aic)
    estimates, errors = delta_method(contrast, peer.params, peer.cov_params())
    assert effects(ours)[:3] == approx(estimates, rel=1e-4)
    assert effects(ours, "std_error")[:3] == approx(errors, rel=1e-3)


def test_one_versus_rest_tests_each_class_apart():
    frame = table()
    ours = report(frame, "grade", family="one_vs_rest")
    peer = smf.logit("top ~ age + smokes + home", frame.assign(top=frame["grade"] // 2)).fit(disp=0)
    assert ours["feature_tests"][-1]["class"] == 2
    assert ours["feature_tests"][-1]["statistic"] == approx(
        peer.wald_test_terms(scalar=True).table.loc["home", "statistic"]
    )


def test_many_rows_are_averaged_by_a_sample():
    frame = table(110_000)
    ours = report(frame, "ill", ["age"], penalty=1e-4)
    intercept, slope = column(ours)
    p = expit(intercept + slope * frame["age"])
    assert ours["effects_row_count"] < len(frame)
    assert effects(ours) == approx([slope * np.mean(p * (1 - p))], rel=1e-4)
    ours = report(frame, "visits", ["age"], penalty=1e-4, family="poisson")
    assert effects(ours) == approx([column(ours)[1] * frame["visits"].mean()], rel=1e-5)


def test_steps_and_pooled_levels_are_contrasts_and_a_logarithm_has_a_slope_in_its_own_units():
    frame = table().assign(dose=np.random.default_rng(1).lognormal(0, 3, 400))
    frame.loc[::9, "age"] = np.nan
    frame.loc[:11, "home"] = list("xyz") * 4
    options = {"bin_edges": {"age": [35, 45]}, "logged": ["dose"], "min_level_count": 10, "penalty": 0, "folds": 0}
    model = fit(frame, target="ill", features=["age", "home", "dose"], bootstrap=2, **options)

    def risks(**changes):
        return model.predict_proba(frame.assign(**changes))[:, 1]

    expected = [np.mean(risks(age=age) - risks(age=30)) for age in (40, 50, np.nan)]
    expected += [np.mean(risks(home=home) - risks(home="a")) for home in "bcx"]
    expected += [np.mean(by_term(model.report())["log(dose)"] * risks() * (1 - risks()) / frame["dose"])]
    assert effects(model.report()) == approx(expected, rel=1e-4)
    assert [entry["df"] for entry in model.report()["feature_tests"]] == [3, 3, 1]
