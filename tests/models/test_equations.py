"""Models that come as equations. Expected values are worked out by hand, or by statsmodels."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, ndtr, softmax

from betahat_models import BetahatError, DataError, OptionError, fit, from_equation, load
from betahat_models.core.errors import Limits
from betahat_models.fitting.recalibration import new_calibrator, recalibrate
from betahat_models.model.answers import FittedModel
from betahat_models.model.artifact import dump
from betahat_models.model.equation import equation_text, parse
from betahat_models.options import RepairOptions
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Table
from betahat_models.terms.registry import KINDS
from tests.models.test_contract import FEW, FITS, MIXED, STRANGERS, each_family, options_of, table_for
from tests.models.test_search import customers, searched
from tests.service.test_onnx import agree, served

RISK = {
    "family": "logistic",
    "classes": [0, 1],
    "levels": {"race": ["white", "black", "other"]},
    "coefficients": {"(intercept)": 0.33, "age": -0.02, "race=black": 1.23, "race=other": 0.94, "age:smoke": 0.01},
}
LINE = {"(intercept)": -1.0, "x": 0.5}
X = np.array([0.0, 1.0, 3.0])
SCORES = -1 + 0.5 * X


def round_trip(model, rows):
    text = equation_text(model._state)
    copy = load(dump(from_equation(parse(text))._state))
    assert_array_equal(served(copy, rows), served(model, rows))
    assert equation_text(copy._state) == text
    assert model.equation() == parse(text)
    assert copy.report()["calibration"] is None
    return copy


def linear(coefficients, **more):
    return from_equation({"family": "linear", "coefficients": coefficients, **more})


@each_family
def test_a_familys_equation_goes_out_and_in_with_identical_predictions(family):
    table = table_for(family, 80)
    model = fit(table, **options_of(family, target="y", penalty=0.1, folds=0))
    copy = round_trip(model, table)
    for event in [{"horizon": 7}] * family.is_censored + [{"above": 5}] * family.counts:
        assert_array_equal(copy.predict_proba(table, **event), model.predict_proba(table, **event))


_ASKING = {"free_text": ["city"], "min_level_count": 4, "interactions": ["age:city", "debt:zone"], "logged": ["debt"]}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
def test_a_terms_equation_goes_out_and_in_with_identical_predictions(kind):
    if kind.kind == "ramps":
        model, rows = searched(), customers(50, 1)
    else:
        asked = {kind.option: _ASKING.get(kind.option, ["age", "joined"])} if kind.option else {}
        model, rows = fit(MIXED, **FITS["sparse"] | {"folds": 0} | asked), STRANGERS
    assert kind in map(type, model._state.scorer.design.terms)
    estimates = [
        [each["estimate"] for each in one.report()["coefficients"]] for one in (model, round_trip(model, rows))
    ]
    assert estimates[0] == estimates[1]


@pytest.mark.parametrize(
    "options",
    [{"calibrate": method} for method in ("platt", "temperature", "intercept", "isotonic")]
    + [{"prevalence": [0.2, 0.3, 0.5]}, {"hidden_units": 2}],
    ids=str,
)
def test_a_calibrators_equation_goes_out_and_in_and_is_validated_as_it_is(options):
    model = fit(MIXED, target="plan", features=FEW, penalty=0.1, folds=2, **options)
    copy = round_trip(model, STRANGERS)
    assert copy.answer(STRANGERS, logits=True)["logits"] == model.answer(STRANGERS, logits=True)["logits"]
    checked = load(dump(recalibrate(copy._state, Table.of(MIXED), None, None, RepairOptions(calibrate="none"))))
    assert_array_equal(checked.predict_proba(STRANGERS), model.predict_proba(STRANGERS))
    assert checked.report()["calibration"]["row_count"] == len(MIXED)


def test_a_validated_equation_knows_the_columns_that_it_was_validated_on():
    model = from_equation({"family": "survival", "horizon": 1, "baseline_risk": 0.3, "coefficients": LINE})
    rows = {"x": np.linspace(0, 1, 60), "years": np.linspace(0.1, 3, 60), "died": [0, 1] * 30}
    options = RepairOptions(calibrate="none", target="years", event="died")
    checked = load(dump(recalibrate(model._state, Table.of(rows), None, None, options)))
    assert (checked.report()["target"], checked.report()["event"]) == ("years", "died")
    assert recalibrate(checked._state, Table.of(rows), None, None, RepairOptions()).report["row_count"] == 60


def test_the_equation_of_another_models_calibrator_keeps_the_order_of_its_columns():
    random = np.random.default_rng(0)
    given = random.dirichlet([1, 1, 1], 90)
    options = RepairOptions(classes=["c", "a", "b"])
    state = new_calibrator(read_outputs(None, given, None), list("abc" * 30), options, Limits())
    round_trip(FittedModel(state), given)


def test_an_equation_has_no_rows_and_no_extreme_values():
    text = equation_text(fit(MIXED, target="spend", features=["age", "debt"], offset="age", folds=2)._state).decode()
    assert not [value for value in (*MIXED.age, *MIXED.spend, MIXED.debt.max()) if repr(value)[:12] in text]


def test_the_short_form_scores_as_it_reads():
    rows = [{"age": 20, "race": "black", "smoke": 1}, {"age": 30, "race": "white", "smoke": 0}]
    model = from_equation(RISK)
    expected = expit([0.33 - 0.4 + 1.23 + 0.2, 0.33 - 0.6])
    assert_allclose(model.predict_proba(rows)[:, 1], expected)
    assert_allclose(model.predict_proba([row | {"smoke": bool(row["smoke"])} for row in rows])[:, 1], expected)
    agree(model, rows)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"family": "logistic", "link": "probit"}, ndtr(SCORES)),
        ({"family": "logistic", "link": "cloglog"}, 1 - np.exp(-np.exp(SCORES))),
        ({"family": "logistic", "classes": ["yes", "no"], "positive_class": "yes"}, 1 - expit(SCORES)),
        ({"family": "survival", "horizon": 10, "baseline_survival": 0.9}, 1 - 0.9 ** np.exp(SCORES)),
        ({"family": "survival", "horizon": 10, "baseline_risk": 0.1}, 1 - 0.9 ** np.exp(SCORES)),
        ({"family": "ordinal", "classes": ["low", "mid", "high"], "cutpoints": [-1, 2]}, expit(SCORES - 2)),
        ({"family": "linear", "offset": "t"}, SCORES + 2),
        ({"family": "poisson", "exposure": "t"}, 2 * np.exp(SCORES)),
        ({"family": "gamma"}, np.exp(SCORES)),
        ({"family": "tweedie", "tweedie_power": 1.2, "offset": "t"}, np.exp(SCORES + 2)),
        ({"family": "negative_binomial", "theta": 3}, np.exp(SCORES)),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_each_family_has_its_formula(more, expected):
    model = from_equation({"coefficients": LINE, **more})
    answers = served(model, {"x": X, "t": [2, 2, 2]})
    assert_allclose(answers[:, -1] if model.classes else answers, expected)


def test_theta_sets_the_chance_of_a_count():
    model = from_equation({"family": "negative_binomial", "theta": 3, "coefficients": LINE})
    assert_allclose(model.predict_proba({"x": X})[:, 0], (3 / (3 + np.exp(SCORES))) ** 3)


@pytest.mark.parametrize(
    "coefficients",
    [
        {"(intercept)": [0, -1, 2], "x": [0, 0.5, -1]},
        {"(intercept)": {"b": -1, "c": 2}, "x": {"b": 0.5, "c": -1}},
        {"b": LINE, "c": {"(intercept)": 2, "x": -1}},
        [
            {"y.level": label, "term": term, "estimate": value}
            for label, term, value in [
                ("b", "(Intercept)", -1),
                ("b", "x", 0.5),
                ("c", "(Intercept)", 2),
                ("c", "x", -1),
            ]
        ],
    ],
)
def test_softmax_takes_a_list_a_mapping_or_a_table(coefficients):
    model = from_equation({"family": "softmax", "classes": list("abc"), "coefficients": coefficients})
    assert_allclose(model.predict_proba({"x": X}), softmax(np.column_stack([0 * X, SCORES, 2 - X]), axis=1))
    assert model.report()["reference_class"] == "a"


def test_bins_hold_the_ends_that_their_brackets_say():
    model = linear({"a=[25, 40)": 1, "a=[40, inf)": 2, "a=(missing)": 7, "b=(0,5]": 10, "d=[2020-01-01, inf)": 100})
    rows = {"a": [24.9, 25, 40, None], "b": [0, 5, 5.1, 1], "d": ["2019-12-31", "2020-01-01"] * 2}
    assert_allclose(model.predict(rows), [0, 111, 2, 117])


def test_fills_and_gap_terms_add_up_in_interactions_too():
    model = linear(
        {"log(a)": 1, "a=(missing)": 10, "c=y": 100, "c=(missing)": 1e3, "c=(other)": 1e4, "log(a):c=y": 0.5},
        levels={"c": ["x", "y"]},
        fills={"a": math.e, "c": "y"},
        missing_values={"a": [-1]},
    )
    rows = [{"a": None, "c": "x"}, {"a": -1, "c": None}, {"a": 1, "c": "new"}]
    assert_allclose(model.predict(rows), [11, 1111.5, 1e4])
    agree(model, rows)


@pytest.mark.parametrize(
    ("cell", "words"), [({"age": None}, "no fill"), ({"race": None}, "no fill"), ({"race": "blue"}, "blue")]
)
def test_what_the_equation_does_not_provide_for_is_refused(cell, words):
    with pytest.raises(DataError, match=words):
        from_equation(RISK).answer([{"age": 20, "race": "black", "smoke": 1} | cell], missing="impute", unseen="warn")


@pytest.mark.parametrize(
    ("more", "call"),
    [
        ({"family": "survival", "horizon": 10, "baseline_risk": 0.1}, {"horizon": 5}),
        ({"family": "logistic"}, {"prevalence": 0.1}),
        ({"family": "linear"}, {"coverage": 0.9}),
    ],
)
def test_what_would_need_its_training_rows_is_refused(more, call):
    with pytest.raises(OptionError):
        from_equation({"coefficients": LINE, **more}).answer({"x": X}, **call)


def test_a_table_from_statsmodels_predicts_as_statsmodels_does():
    rows = MIXED.dropna()
    peer = smf.ols("spend ~ age * C(city) + np.log(debt) + member", rows).fit()
    table = peer.params.rename("coef").reset_index()
    model = from_equation(table, family="linear", levels={"city": ["Lima", "Oslo", "Pune"]})
    assert_allclose(model.predict(rows), peer.predict(rows), atol=1e-12)


def test_a_table_from_r_has_its_own_spellings_and_cut_points():
    estimates = {
        "raceblack": 1,
        "factor(ward)2": 0.5,
        "smokeTRUE": 2,
        "`a b`:raceblack": 0.1,
        "lo|mid": -1,
        "mid|hi": 3,
    }
    table = pd.DataFrame({"term": list(estimates), "estimate": list(estimates.values()), "std.error": 0.1})
    model = from_equation(table, family="ordinal", levels={"race": ["white", "black"], "ward": [1, 2]})
    row = {"race": "black", "ward": 2, "smoke": "yes", "a b": 10}
    assert model.classes == ["lo", "mid", "hi"]
    assert_allclose(model.predict_proba([row])[0], np.diff([0, expit(-1 - 4.5), expit(3 - 4.5), 1]))


def test_our_own_coefficient_table_and_scorecard_come_back_in():
    rows = MIXED.assign(late=MIXED.spend > 0)
    model = fit(rows, target="late", features=FEW, binned="all", penalty=0.01, folds=0)
    report, card = model.report(), model.scorecard()
    levels = {each["name"]: each["levels"] for each in report["features"] if "levels" in each}
    form = {"family": "logistic", "classes": [False, True], "types": {"joined": "date"}}
    by_table = from_equation(form | {"levels": levels, "coefficients": report["coefficients"]})
    by_points = from_equation(form | {"points": [row | {"base_points": card["base_points"]} for row in card["rows"]]})
    for copy in (by_table, by_points):
        assert_allclose(copy.predict_proba(rows), model.predict_proba(rows), atol=1e-12)


def test_points_are_on_their_scale():
    points = {"(intercept)": 500, "age=[30, inf)": 40}
    model = from_equation({"points": points, "base_score": 500, "base_odds": 10, "points_to_double": 40})
    assert_allclose(model.predict_proba({"age": [20, 30]})[:, 1], [1 / 11, 1 / 21])


def with_terms(**terms):
    return RISK | {"coefficients": RISK["coefficients"] | terms}


@pytest.mark.parametrize(
    ("equation", "named"),
    [
        *((with_terms(**{term: 1}), term) for term in ("sqrt(age)", "I(age^2)", "age²", "age>60", "age/10", "a + b")),
        (with_terms(**{"a:b:c": 1}), "a:b:c"),
        (with_terms(**{"age:age": 1}), "age:age"),
        (with_terms(race=1), '"race"'),
        (with_terms(**{"race=blue": 1}), '"blue"'),
        (with_terms(**{"age:race=blue": 1}), '"blue"'),
        (with_terms(**{"sex=f": 1}), "sex=f"),
        (with_terms(**{"smoke:age": 1}), "twice"),
        (with_terms(Intercept=1), "twice"),
        (with_terms(age=math.nan), '"age"'),
        (with_terms(age=math.inf), '"age"'),
        (with_terms(age="1"), '"age"'),
        (with_terms(age=[1, 2]), '"age"'),
        (with_terms(**{"age=(missing)": 1}), "fills"),
        (with_terms(**{"log(age)": 1}), '"age"'),
        (with_terms(**{"b=[1, 3)": 1, "b=[2, 4)": 1}), "overlap"),
        (RISK | {"coefficients": {"raceblue": 1, "raceblack": 1}}, "raceblue"),
        (RISK | {"features": ["age", "race"]}, "smoke"),
        (RISK | {"fills": {"race": "blue"}}, "blue"),
        (RISK | {"fills": {"age": math.nan}}, '"age"'),
        (RISK | {"fills": {"weight": 1}}, "weight"),
        (RISK | {"levels": {"race": ["black", "other", "black"]}}, "black"),
        (RISK | {"classes": ["yes", "no"]}, "positive_class"),
        (RISK | {"family": "softmax", "classes": [0, 1, 2]}, "(intercept)"),
        (RISK | {"family": "ordinal", "classes": [0, 1, 2], "cutpoints": [2, 1]}, "cutpoints"),
        (RISK | {"family": "survival", "horizon": 5}, "baseline"),
        (RISK | {"theta": 2}, "theta"),
        (RISK | {"exposure": "t"}, "exposure"),
        (RISK | {"coefficient": {}}, "coefficient"),
        (with_terms(**{f"x{i}:y{i}": 1 for i in range(1001)}), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_short_form_is_refused_by_name(equation, named):
    with pytest.raises(BetahatError) as caught:
        from_equation(equation)
    assert named in caught.value.detail


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"term": "race=black"', '"term": "race=blue"', "race=blue"),
        ('"estimate": 1.23', '"estimate": NaN', "race=black"),
        ('"estimate": 1.23', '"estimate": [1, 2]', "race=black"),
        ('"kind": "levels"', '"kind": "wavelet"', "wavelet"),
        ('"inputs": ["race"]', '"inputs": ["sex"]', "sex"),
        ('"threshold": 0.5', '"threshold": 5', "threshold"),
        ('"threshold": 0.5', '"threshold": 0.5, "threshold": 0.5', "threshold"),
        ('"threshold": 0.5', '"threshold": 0.5, "positive_class": 0', "positive_class"),
        ('"kept": [', '"kept": [1, ', "kept"),
        ('"calibrator"', '"calibrater"', "calibrator"),
    ],
)
def test_a_bad_whole_equation_is_refused_by_name(old, new, named):
    text = json.dumps(from_equation(RISK).equation())
    assert old in text
    with pytest.raises(DataError, match=named):
        from_equation(parse(text.replace(old, new)))
