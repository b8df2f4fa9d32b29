"""A scorecard read as a person would read it, and the points and reasons of predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from betahat_models import OptionError, fit, load
from betahat_models.model.artifact import dump
from tests.models.test_steps import FEATURES, loans


def applicants(seed):
    table = loans(seed)
    random = np.random.default_rng(seed)
    table["member"] = [None if draw < 0.1 * (seed % 2) else bool(draw < 0.6) for draw in random.random(len(table))]
    table["job"] = random.choice(["clerk", "cook", "pilot", "poet", None], len(table), p=[0.5, 0.38, 0.01, 0.01, 0.1])
    return table.assign(weight=random.uniform(0.5, 3, len(table)))


def card_model(table, **options):
    settings = {"target": "bad", "features": [*FEATURES, "member", "job"], "binned": "all", "folds": 2}
    return fit(table, **settings | options)


def holds(row, value):
    if pd.isna(value):
        return row["takes_gaps"]
    if row["levels"] is not None:
        return value in row["levels"]
    is_above = row["lower"] is None or value >= row["lower"]
    return row["bin"] != "(missing)" and is_above and (row["upper"] is None or value < row["upper"])


VARIANTS = [
    ({}, {}),
    ({"calibrate": "platt", "increasing": ["debt"]}, {"base_score": 500, "base_odds": 20, "points_to_double": 35}),
    ({"calibrate": "temperature", "positive_class": False, "min_level_count": 20}, {}),
    ({"prevalence": 0.03, "positive_class": True, "weights": "weight"}, {"temperature": 2}),
    ({"penalty": 0, "intercept": False, "bin_edges": {"age": [30, 50]}}, {}),
    ({"family": "softmax", "l1_ratio": 1, "penalty": 0.005}, {}),
    ({"calibrate": "isotonic"}, {"calibrated": False}),
]


@pytest.mark.parametrize("seed", range(len(VARIANTS)))
def test_a_rows_points_add_up_to_its_served_probability(seed):
    options, asked = VARIANTS[seed]
    model = load(dump(card_model(applicants(seed), **options)._state))
    card = model.scorecard(**asked)
    rows = applicants(seed + 101)[:60].astype(object).to_dict("records")
    rows += [rows[0] | {"age": edge} for edge in [*model.report()["bin_edges"]["age"], None, -1e6, 1e6]]
    rows += [rows[1] | {"city": "Rome"}, rows[2] | {"city": None, "member": None}]
    sums = [
        card["base_points"] + sum(each["points"] for each in card["rows"] if holds(each, row[each["feature"]]))
        for row in rows
    ]
    doublings = (np.array(sums) - asked.get("base_score", 600)) / asked.get("points_to_double", 20)
    served = model.predict_proba(rows, **asked)[:, model.classes.index(card["positive_class"])]
    assert_allclose(1 / (1 + asked.get("base_odds", 50) * 2**doublings), served, rtol=1e-9)
    assert_allclose(model.answer(rows, points=True, **asked)["points"], sums, atol=1e-8)


def test_neighbouring_bins_that_a_constraint_makes_equal_are_one_bin():
    """The rates are 10%, 30%, 20% and 50%, so a rising effect pools the middle two."""
    counts = [10, 90, 30, 70, 20, 80, 50, 50]
    table = pd.DataFrame({"age": np.repeat([20, 30, 40, 50], 2), "bad": [1, 0] * 4, "n": counts})
    options = {"weights": "n", "weight_kind": "counts", "bin_edges": {"age": [25, 35, 45]}, "increasing": ["age"]}
    rows = fit(table, target="bad", penalty=0, folds=0, **options).scorecard()["rows"]
    assert [(row["bin"], row["lower"], row["upper"], row["count"], row["event_rate"]) for row in rows] == [
        ("(-inf, 25)", None, 25, 100, 0.1),
        ("[25, 45)", 25, 45, 200, 0.25),
        ("[45, inf)", 45, None, 100, 0.5),
    ]
    assert [row["takes_gaps"] for row in rows] == [False, True, False]
    assert rows[1]["weight_of_evidence"] == pytest.approx(np.log((150 / 290) / (50 / 110)))


def test_weight_of_evidence_and_information_value_are_those_worked_by_hand():
    table = pd.DataFrame({"age": [20, 20, 50, 50, None], "bad": [1, 0, 1, 0, 1], "n": [30, 70, 10, 190, 10]})
    options = {"weights": "n", "weight_kind": "counts", "bin_edges": {"age": [40]}}
    card = fit(table, target="bad", **options).scorecard()
    assert [(row["bin"], row["count"], row["event_rate"]) for row in card["rows"]] == [
        ("(-inf, 40)", 100, 0.3),
        ("[40, inf)", 200, 0.05),
        ("(missing)", 10, 1),
    ]
    good = np.array([70, 190, 0.5]) / 260
    bad = np.array([30, 10, 10.5]) / 50
    assert_allclose([row["weight_of_evidence"] for row in card["rows"]], np.log(good / bad))
    assert card["information_value"] == {"age": pytest.approx((good - bad) @ np.log(good / bad))}


@pytest.mark.parametrize("options", [{}, {"target": "amount", "binned": None}, {"target": "days", "event": "ended"}])
def test_reasons_are_the_largest_contributions_that_raise_the_score(options):
    table = applicants(1)
    answer = card_model(table, **options).answer(table[:80], reasons=2, explain=True)
    for row, reasons, shares in zip(table.to_dict("records"), answer["reasons"], answer["contributions"], strict=False):
        names = sorted((name for name in shares if shares[name] > 1e-9), key=shares.get, reverse=True)[:2]
        values = [None if pd.isna(row[name]) else row[name] for name in names]
        assert [tuple(reason.values()) for reason in reasons] == list(
            zip(names, values, map(shares.get, names), strict=True)
        )


def test_the_warning_of_a_gap_says_where_it_went():
    table = applicants(0)
    model = card_model(table, penalty=0.01)
    messages = [warning["message"] for warning in model.answer(table[:1].assign(age=None, debt=None))["warnings"]]
    assert '"age": 1 gap, filled with' in messages[0] and '"debt": 1 gap, put in the bin for gaps' in messages[1]


def test_a_guessed_positive_class_is_warned_of():
    table = applicants(0)
    model = card_model(table.assign(bad=table.bad.map({True: "left", False: "stayed"})), penalty=0.01)
    for answer in (model.scorecard(), model.answer(table[:1], points=True)):
        assert "positive_class_guessed" in [warning["code"] for warning in answer["warnings"]]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"binned": ["age", "debt"]}, 'no bins for "size"'),
        ({"interactions": "age:city"}, "two features at once"),
        ({"link": "probit"}, "not the log odds"),
        ({"target": "amount"}, "not the log odds"),
        ({"offset": "weight"}, "offset has no bins"),
        ({"calibrate": "isotonic"}, "isotonic"),
    ],
)
def test_a_model_whose_points_would_not_add_up_has_no_scorecard(options, reason):
    with pytest.raises(OptionError, match=reason):
        card_model(applicants(0), penalty=0.01, **options).scorecard()


@pytest.mark.parametrize("asked", [{"points": True}, {"reasons": 1}])
def test_three_classes_have_neither_points_nor_reasons(asked):
    table = applicants(0)
    with pytest.raises(OptionError, match="class"):
        card_model(table, target="grade", family="softmax", penalty=0.01).answer(table[:1], **asked)
