"""Interactions, against R, statsmodels' formulas, and scikit-learn on products that are written out by hand."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.linear_model import Lasso, Ridge

from betahat_models import OptionError, fit, load
from betahat_models.core.errors import ArtifactError, LimitError
from betahat_models.model.artifact import dump
from tests.models.samples import by_term, standardised, warning
from tests.service.tampering import changed
from tests.service.test_onnx import agree


def patients(count=400):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": random.normal(50, 10, count),
            "dose": random.gamma(4, 2, count),
            "smoke": random.random(count) < 0.4,
            "day": random.integers(19_000, 19_900, count),
            "arm": random.choice(["a", "b", "c"], count, p=[0.5, 0.3, 0.2]),
            "site": random.choice(["north", "south", "west"], count),
            "ward": [f"w{row % 30:02}" for row in range(count)],
            "times": random.integers(1, 4, count),
        }
    )
    age = (table.age - 50) / 10
    score = age * (table.dose - 8) / 5 + age * table.smoke + (table.arm == "b") * np.sin(2 * age) + table.dose / 9
    return table.assign(
        seen=table.day.to_numpy().astype("datetime64[D]").astype(str),
        y=score + random.normal(size=count),
        ill=(score + random.logistic(size=count) > 1).astype(int),
    )


TABLE = patients()


def crossed(pair, table=TABLE, target="y", **options):
    return fit(table, target=target, features=pair.split(":"), interactions=[pair], **options)


def test_birth_weight_agrees_with_r(reference):
    folder = reference / "families"
    [case] = [case for case in json.loads((folder / "cases.json").read_text()) if case["name"] == "interaction"]
    table = pd.read_csv(folder / case["data"])
    model = fit(table, **case["options"])
    for name in ("estimate", "std_error"):
        assert by_term(model.report(), name) == approx(case[name], rel=1e-7)
    assert list(by_term(model.report())) == list(case["estimate"])
    assert model.report()["fit"]["log_likelihood"] == approx(case["log_likelihood"], rel=1e-10)
    assert_allclose(model.predict_proba(table[:3]), case["probabilities"], rtol=1e-8)


def as_ours(name):
    for theirs, ours in (("Intercept", "(intercept)"), ("[T.True]", ""), ("[T.", "="), ("]", ""), ("day", "seen")):
        name = name.replace(theirs, ours)
    return name


@pytest.mark.parametrize("pair", ["age:dose", "age:smoke", "seen:age", "smoke:arm", "arm:seen", "arm:site", "ward:age"])
@pytest.mark.parametrize(("target", "peer"), [("y", smf.ols), ("ill", smf.logit)], ids=["linear", "logistic"])
def test_each_pair_of_types_has_the_table_of_a_formula(pair, target, peer):
    if (pair, target) == ("ward:age", "ill"):
        pair = "site:age"  # Thirteen rows a ward are separated.
    formula = f"{target} ~ {pair.replace('seen', 'day').replace(':', '*')}"
    expected = peer(formula, TABLE).fit(**{"disp": 0, "tol": 1e-12} if target == "ill" else {})
    report = crossed(pair, target=target, penalty=0, folds=0).report()
    for name, values in (("estimate", expected.params), ("std_error", expected.bse)):
        assert by_term(report, name) == approx(values.rename(as_ours).to_dict(), rel=1e-6)


def test_sparse_pairs_of_levels_fit_as_a_formula_does_and_an_empty_pair_is_dropped():
    table = TABLE[(TABLE.ward != "w07") | (TABLE.site != "west")]
    model = crossed("ward:site", table, penalty=0, folds=0)
    assert_allclose(model.predict(table), table.groupby(["ward", "site"]).y.transform("mean"), atol=1e-9)
    assert "ward=w07:site=west" in warning(model.report(), "collinear")
    penalised = crossed("ward:site", table, penalty=0.01, folds=0).report()
    assert "ward=w07:site=west" not in by_term(penalised) and not warning(penalised, "collinear")


@pytest.mark.parametrize(("other", "curves"), [("smoke", ["age"]), ("arm", ["age"]), ("dose", ["age", "dose"])])
def test_splines_are_crossed_as_a_formula_crosses_them(other, curves):
    table, parts = TABLE.copy(), {other: other}
    for name in curves:
        low, *inner, high = np.quantile(table[name], [0.01, 0.25, 0.5, 0.75, 0.99], method="averaged_inverted_cdf")
        table[name] = table[name].clip(low, high)
        parts[name] = f"bs({name}, knots={list(map(float, inner))})"
    expected = smf.ols(f"y ~ {parts['age']} * {parts[other]}", table).fit()
    model = crossed(f"age:{other}", splines=curves, penalty=0, folds=0)
    assert_allclose(model.predict(TABLE), expected.fittedvalues, atol=1e-6)
    assert model.report()["fit"]["df_residual"] == expected.df_resid
    assert any(name.startswith(f"spline(age, 2):{other}") for name in by_term(model.report()))
    agree(model, TABLE[:20].to_dict("records"))


@pytest.mark.parametrize(("ratio", "peer"), [(0, Ridge(0.03 * len(TABLE))), (1, Lasso(0.03, tol=1e-13))])
def test_a_penalty_sees_products_of_standardised_numbers_and_the_table_is_in_raw_units(ratio, peer):
    options = {"features": ["age", "dose", "arm"], "interactions": ["age:dose", "age:arm"], "l1_ratio": ratio}
    model = fit(TABLE, target="y", penalty=0.03, folds=0, **options)
    age, dose = standardised(TABLE[["age", "dose"]].to_numpy()).T
    arms = pd.get_dummies(TABLE.arm).to_numpy(float)
    X = np.column_stack([age, dose, arms, age * dose, age[:, None] * arms])
    assert_allclose(model.predict(TABLE), peer.fit(X, TABLE.y).predict(X), atol=1e-6)
    raw = {"(intercept)": 1, "age": TABLE.age, "dose": TABLE.dose} | {f"arm={arm}": TABLE.arm == arm for arm in "abc"}
    products = {name: np.prod([raw[part] for part in name.split(":")], axis=0) for name in by_term(model.report())}
    assert_allclose(
        sum(value * products[name] for name, value in by_term(model.report()).items()), model.predict(TABLE)
    )


@pytest.mark.parametrize("options", [{}, {"target": "ill"}, {"l1_ratio": 1}, {"splines": ["age"]}], ids=str)
def test_a_tuned_fit_depends_on_no_columns_origin_or_units(options):
    moved = TABLE.assign(age=TABLE.age * 365 + 1e9, dose=(TABLE.dose - 1e5) * 1e-60, smoke=~TABLE.smoke)
    pairs = ["age:dose", "smoke:dose", "arm:age", "dose:ward"]
    options = {"target": "y", "features": ["age", "dose", "smoke", "arm", "ward"], "interactions": pairs} | options
    first, second = fit(TABLE, **options), fit(moved, **options)
    assert first.report()["penalty"] == approx(second.report()["penalty"])
    answers = [model.answer(rows, explain=True) for model, rows in ((first, TABLE), (second, moved))]
    assert_allclose(*(pd.DataFrame(answer["contributions"]) for answer in answers), atol=1e-5)
    assert answers[0]["baseline"] == approx(answers[1]["baseline"], abs=1e-5)
    agree(second, moved[:20].to_dict("records"))


@pytest.mark.parametrize("penalty", [0, 0.02])
def test_a_weight_counts_as_that_many_rows(penalty):
    options = {"penalty": penalty, "folds": 0}
    weighted = crossed("age:arm", weights="times", weight_kind="counts", **options).report()
    repeated = crossed("age:arm", TABLE.loc[TABLE.index.repeat(TABLE.times)], **options).report()
    for name in ("estimate", "std_error"):
        assert by_term(weighted, name) == approx(by_term(repeated, name))


@pytest.mark.parametrize("penalty", [0, 0.02])
def test_a_gap_is_the_median_and_a_new_level_is_the_average_of_the_levels(penalty):
    model = crossed("age:arm", penalty=penalty, folds=0)
    shares = TABLE.arm.value_counts(normalize=True)
    by_level = model.predict([{"age": 70, "arm": arm} for arm in shares.index])
    assert model.predict([{"age": 70, "arm": arm} for arm in ("new", None)]) == approx([shares @ by_level] * 2)
    gap, median = model.predict([{"age": age, "arm": "b"} for age in (None, TABLE.age.median())])
    assert gap == approx(median)


def test_gaps_in_training_are_filled_in_a_product_and_are_a_level_of_a_text():
    table = TABLE.assign(age=TABLE.age.mask(TABLE.index % 9 == 0), arm=TABLE.arm.mask(TABLE.index % 7 == 0))
    filled = table.fillna({"age": table.age.median(), "arm": "z"}).assign(gap=table.age.isna())
    model = crossed("age:arm", table, penalty=0, folds=0)
    assert_allclose(model.predict(table), smf.ols("y ~ age * arm + gap", filled).fit().fittedvalues)
    assert "age:arm=(missing)" in by_term(model.report())


@pytest.mark.parametrize("penalty", [0, 0.02])
def test_contributions_are_shapley_values_over_the_training_rows(penalty):
    model = crossed("age:arm", penalty=penalty, folds=0)
    row = {"age": 71.0, "arm": "b"}
    neither, age, arm, both = (
        model.predict(TABLE.assign(**{name: row[name] for name in known})).mean()
        for known in ((), ["age"], ["arm"], row)
    )
    expected = {"age": (age - neither + both - arm) / 2, "arm": (arm - neither + both - age) / 2}
    assert model.answer([row], explain=True)["contributions"] == [approx(expected)]


def test_with_no_intercept_the_products_are_raw():
    model = crossed("age:dose", penalty=0.5, intercept=False, standardize=False, folds=0)
    X = np.column_stack([TABLE.age, TABLE.dose, TABLE.age * TABLE.dose])
    expected = Ridge(0.5 * len(X), fit_intercept=False).fit(X, TABLE.y).coef_
    assert list(by_term(model.report()).values()) == approx(expected)


@pytest.mark.parametrize("constant", [0.1, "one"])
def test_a_constant_adds_nothing_to_the_feature_that_it_is_crossed_with(constant):
    table = TABLE.assign(same=constant)
    alone = fit(table, target="y", features=["age", "same"]).report()
    assert by_term(crossed("age:same", table).report()) == approx(by_term(alone))


def test_a_feature_that_matters_only_in_a_product_is_influential_whatever_its_origin():
    table = TABLE.assign(y=(TABLE.age - 50) * (TABLE.day - 19_450) / 2600 + 0.1 * TABLE.dose)
    state = fit(table, target="y", features=["dose", "age", "day"], interactions="age:day", penalty=0)._state
    deviations = table[["dose", "age", "day"]].std(ddof=0).to_numpy()
    assert state.scorer.influences(deviations) == approx([0.01 * table.dose.var(), 0.5, 0.5], rel=0.2)


ODD = TABLE.rename(columns={"age": "t:1", "dose": "t", "smoke": "1:x", "arm": "x", "day": "kg, net"})
ODD_FEATURES = ["t:1", "t", "1:x", "x", "kg, net"]


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (" T : 1:X ", None),
        ("t:1:t", ["t:1:t"]),
        (["`t`:`1:x`"], ["t:1:x"]),
        ([("t", "1:x"), "1:x:t", ["T:1", "t"]], ["t:1:x", "t:1:t"]),
        (["t:kg", "net", "t:1:t"], ["t:kg, net", "t:1:t"]),
        ([], []),
    ],
    ids=str,
)
def test_names_may_hold_colons_and_commas(given, names):
    table = ODD.drop(columns="x") if names is None else ODD
    features = [name for name in ODD_FEATURES if name in table]
    report = fit(table, target="y", features=features, interactions=given, penalty=0, folds=0).report()
    mains = fit(table, target="y", features=features, penalty=0, folds=0).report()
    assert list(by_term(report))[len(by_term(mains)) :] == (["t:1:x"] if names is None else names)


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ("t:1:x", "invalid_option", "more than one way"),
        (["t", "x"], "invalid_option", "two columns"),
        ("t:x:site", "invalid_option", "two columns"),
        ([["t", "x", "site"]], "invalid_option", "two columns"),
        ([["t", 1]], "invalid_option", "two columns"),
        ([None], "invalid_option", "two columns"),
        ("t:sight", "unknown_column", "sight"),
        ("t:t", "conflicting_option", "twice"),
        ("t:y", "conflicting_option", '"y" as a feature'),
    ],
    ids=str,
)
def test_what_is_no_pair_of_features_is_refused(given, code, words):
    with pytest.raises(OptionError, match=words) as refused:
        fit(ODD, target="y", features=ODD_FEATURES, interactions=given)
    assert refused.value.code == code


def test_too_large_a_product_is_refused():
    table = TABLE.assign(a=[f"a{row % 200}" for row in TABLE.index], b=[f"b{row % 101}" for row in TABLE.index])
    with pytest.raises(LimitError, match='20,200 of them in "a:b"'):
        crossed("a:b", table)
    with pytest.raises(LimitError, match="1,001 interactions"):
        fit(TABLE, target="y", interactions=["age:dose"] * 1001)
    with pytest.raises(OptionError, match="larger units"):
        crossed("age:dose", TABLE.assign(age=TABLE.age * 1e60, dose=TABLE.dose * 1e60))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["model.json", "scorer", "terms", 2, "inputs"], [0]),
        (["model.json", "scorer", "terms", 2, "inputs"], [1, 1]),
        (["model.json", "scorer", "terms"], lambda terms: terms[::-1]),
        (["design/terms/2/means/1.npy"], lambda means: means[1:]),
    ],
)
def test_an_artifact_with_a_wrong_interaction_is_refused(place, value):
    with pytest.raises(ArtifactError):
        load(changed(dump(crossed("age:arm", penalty=0, folds=0)._state), *place, to=value))
