"""`interactions=auto` and `knots`."""

import functools
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from betahat_models import OptionError, fit, load
from betahat_models.families.registry import VARIANTS
from betahat_models.model.artifact import dump
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed
from tests.service.test_onnx import agree, served

SEARCH = {"target": "y", "interactions": "auto", "folds": 2}


def numbers(count, seed=0, names="abcd"):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.standard_normal((count, len(names))), columns=list(names)), random


def terms_of(model):
    return [entry["term"] for entry in model.report()["coefficients"]]


def pairs_of(model):
    """The features of each product in the coefficient table."""
    bare = (re.sub(r"ramp\((\w+),.*?\)|=\w+", r"\1", term) for term in terms_of(model))
    return {name for name in bare if ":" in name}


def customers(count, seed=0):
    """A product of two numbers, a step that one city has, and a slope that only members have."""
    table, random = numbers(count, seed, ["age", "debt", "calls"])
    table["city"] = random.choice(["Oslo", "Lima", "Pune"], count)
    table["member"] = random.random(count) < 0.4
    days = random.integers(0, 900, count)
    table["joined"] = (np.datetime64("2020-01-01") + days).astype(str)
    score = table.age * table.debt + 3 * (table.city == "Oslo") * (table.calls > 0) + table.member * days / 200
    table.loc[::25, "debt"] = np.nan
    return table.assign(y=score + random.normal(0, 0.5, count))


CUSTOMERS = customers(900)


@functools.cache
def searched():
    return fit(CUSTOMERS, **SEARCH)


def test_the_search_finds_the_pairs_that_made_the_data():
    true = {"age:debt", "calls:city", "member:joined"}
    assert true <= pairs_of(searched()) and len(pairs_of(searched()) - true) <= 1


def test_the_product_of_two_numbers_is_not_pieced_together_from_steps():
    table, random = numbers(2_000)
    table["y"] = 2 * table.a * table.b + random.standard_normal(2_000)
    assert 1 <= sum(":" in term for term in terms_of(fit(table, **SEARCH))) <= 2


def test_the_names_of_the_terms_are_enough_to_work_out_a_prediction():
    rows = customers(50, seed=1).dropna()

    def number(value):
        is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", str(value))
        return float(np.datetime64(value, "D").astype(int) if is_date else value)

    def factor(name):
        if ramp := re.fullmatch(r"ramp\((\w+), (.*), (.*)\)", name):
            zero, one = number(ramp[2]), number(ramp[3])
            return ((rows[ramp[1]].map(number) - zero) / (one - zero)).clip(0, 1)
        feature, _, level = name.partition("=")
        return 1.0 if name == "(intercept)" else rows[feature] == level if level else rows[name].map(number)

    table = searched().report()["coefficients"]
    by_hand = sum(
        each["estimate"] * functools.reduce(np.multiply, map(factor, each["term"].split(":"))) for each in table
    )
    assert_allclose(searched().predict(rows), by_hand, atol=1e-3)


def test_a_searched_models_artifact_pickle_and_onnx_file_answer_as_numpy_does():
    model = searched()
    rows = CUSTOMERS[1:13].drop(columns="y").to_dict("records")
    rows[0] |= {"city": "Rome"}
    rows[1] |= {"age": 400.0, "joined": "2031-05-06"}
    rows[2] = dict.fromkeys(rows[2])
    agree(model, rows)
    for copy in (load(dump(model._state)), pickle.loads(pickle.dumps(model))):
        assert_allclose(served(copy, rows), served(model, rows), rtol=0)
        assert dump(copy._state) == dump(model._state)


def test_explanations_of_found_pairs_sum_to_the_prediction_and_average_0():
    answer = searched().answer(CUSTOMERS, explain=True)
    shares = pd.DataFrame(answer["contributions"])
    assert_allclose(shares.sum(axis=1) + answer["baseline"], searched().predict(CUSTOMERS), atol=1e-9)
    assert_allclose(shares.mean(), 0, atol=1e-9)


def test_rows_that_stream_give_the_same_search():
    assert differences(streamed(CUSTOMERS, **SEARCH), in_memory(CUSTOMERS, **SEARCH), 1e-6) == []


def test_each_fold_searches_its_own_rows_alone():
    table = customers(1_600)
    half = np.arange(len(table)) < 800
    options = SEARCH | {"penalty": 1e-4}
    reported = fit(table, groups=(~half).tolist(), **options).report()["metrics"]["validation"]["rmse"]
    errors = [fit(table[~held], **options).predict(table[held]) - table.y[held] for held in (half, ~half)]
    assert reported == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-6)


def test_steps_that_meet_are_predicted_as_well_as_by_boosted_trees():
    table, random = numbers(6_000)
    score = 5 * (table.a > 0.8) * (table.b < 0) + 4 * (table.c > 1) * (table.d > 0.3) + np.sin(2 * table.b) - 2
    y = random.random(len(table)) < expit(score)
    trees = HistGradientBoostingClassifier(max_leaf_nodes=6, max_iter=60).fit(table[:3_000], y[:3_000])
    model = fit(table.assign(y=y)[:3_000], splines="auto", **SEARCH)
    ours, theirs = (log_loss(y[3_000:], each.predict_proba(table[3_000:])) for each in (model, trees))
    assert ours < 1.02 * theirs


def test_correlated_features_that_only_bend_seldom_give_a_pair():
    found = 0
    for seed in range(12):
        table, random = numbers(800, seed)
        table = table.add(random.standard_normal(800), axis=0)
        y = random.random(800) < expit(table.a + np.sin(2 * table.b) + table.c**2 / 3 - 1)
        found += bool(pairs_of(fit(table.assign(y=y), **SEARCH)))
    assert found <= 1


def test_where_the_search_finds_nothing_the_model_is_the_default_one():
    table, _ = numbers(300)
    table["y"] = table.a - 2 * table.b
    assert_allclose(fit(table, **SEARCH).predict(table), fit(table, target="y", folds=2).predict(table), rtol=0)


@pytest.mark.parametrize("family", VARIANTS, ids=lambda family: f"{family.name}-{family.loss_name}-{family.link_name}")
def test_every_family_finds_a_pair_whose_features_do_nothing_alone(family):
    table, random = numbers(600, names="abc")
    score = 1.5 * np.sign(table.a * table.b)
    options = {"family": family.name, "loss": family.loss_name, "logit_norm_tau": 0.5, "penalty": 1e-3}
    if family.is_censored:
        table["y"] = random.exponential(np.exp(-score))
        options |= {"event": (random.random(600) < 0.8).tolist(), "horizon": 1}
    elif family.kind == "classes":
        is_binary = family.class_refusal(range(3)) is not None
        table["y"] = np.digitize(score + random.logistic(size=600), [0] if is_binary else [-1, 1])
        options |= {"link": family.link_name} if is_binary else {}
    else:
        table["y"] = 1.0 + random.poisson(np.exp(1 + score / 2))
    assert "a:b" in pairs_of(fit(table, **SEARCH | options))


def test_a_table_of_counts_is_searched_as_the_cases_that_it_counts():
    cells = pd.DataFrame([(a, b, y) for a in "pq" for b in "rs" for y in (0, 1)], columns=["a", "b", "y"])
    for counts, pairs in (([80, 20, 20, 80, 20, 80, 80, 20], {"a:b"}), ([80, 20, 50, 50, 50, 50, 20, 80], set())):
        assert pairs_of(fit(cells.assign(n=counts), weights="n", weight_kind="counts", **SEARCH)) == pairs


def test_the_trials_of_a_row_do_not_make_noise_look_like_an_interaction():
    table, random = numbers(500)
    table["y"] = random.binomial(20, expit(table.a * table.b))
    assert pairs_of(fit(table.assign(n=20), trials="n", **SEARCH)) == {"a:b"}


def test_an_offset_is_not_taken_for_an_interaction():
    table, random = numbers(800)
    table["time"] = np.exp(table.a * table.b / 2)
    table["y"] = random.poisson(3 * table.time)
    assert pairs_of(fit(table, family="poisson", exposure="time", **SEARCH)) == set()
    assert "a:b" in pairs_of(fit(table, family="poisson", exclude=["time"], **SEARCH))


def test_among_many_features_the_strongest_are_searched():
    table, random = numbers(1_000, names=[f"x{index}" for index in range(100)])
    table["y"] = (1 + table.x90) * (1 + table.x95) + random.standard_normal(1_000)
    assert "x90:x95" in pairs_of(fit(table, penalty=1e-3, **SEARCH))


def test_a_feature_that_may_only_rise_gets_no_ramp():
    model = fit(CUSTOMERS, increasing=["age"], **SEARCH)
    assert "calls:city" in pairs_of(model) and not [term for term in terms_of(model) if "(age" in term]


def test_pairs_that_were_chosen_leave_no_standard_errors():
    report = fit(CUSTOMERS, penalty=0, **SEARCH).report()
    assert all(entry["std_error"] is None for entry in report["coefficients"])
    assert "no_standard_errors" in [warning["code"] for warning in report["warnings"]]


@pytest.mark.parametrize("knots", [3, 9])
def test_a_spline_has_the_knots_that_were_asked_for(knots):
    table, random = numbers(400, names="a")
    table["y"] = np.sin(3 * table.a) + random.normal(0, 0.2, 400)
    at = np.quantile(table.a, np.linspace(0, 1, knots).clip(0.01, 0.99), method="averaged_inverted_cdf")
    basis = BSpline.design_matrix(table.a.clip(at[0], at[-1]), np.pad(at, 3, mode="edge"), 3).toarray()
    model = fit(table, target="y", splines=["a"], knots=knots, penalty=0, folds=0)
    assert_allclose(model.predict(table), sm.OLS(table.y, basis).fit().fittedvalues, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"knots": 7}, "give splines too"),
        ({"knots": 1, "splines": "all"}, "knots must be at least 2"),
        ({"interactions": "auto", "hidden_units": 3}, "hidden layer finds interactions"),
        ({"interactions": ["auto", "age:debt"]}, "either auto or a list of pairs"),
    ],
)
def test_options_that_cannot_be_met_are_refused_with_the_reason(options, words):
    with pytest.raises(OptionError, match=words):
        fit(CUSTOMERS, target="y", **options)
