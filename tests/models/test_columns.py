"""Ids, ranges, the order of levels, and knots."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

from betahat_models import OptionError, fit, load
from betahat_models.model import artifact
from tests.models.samples import by_term, warning
from tests.models.streaming.test_streamed_fits import as_if_large, streamed  # noqa: F401

RANDOM = np.random.default_rng(0)
COUNT = 400
NOISE = RANDOM.standard_normal(COUNT)
SORTED = np.arange(COUNT) >= COUNT / 2
RUNNING = np.arange(1, COUNT + 1)
GAPPED = 10_000 + RANDOM.integers(1, 500, COUNT).cumsum()
QUICK = {"penalty": 0.1, "folds": 0}


def names(report):
    return [feature["name"] for feature in report["features"]]


def test_the_id_of_a_file_sorted_by_its_target_is_left_out_unless_features_names_it():
    table = pd.DataFrame({"customer_id": RUNNING, "x": NOISE})
    model = fit(table, SORTED)
    report = model.report()
    assert names(report) == ["x"] and report["metrics"]["validation"]["auc"] < 0.6
    assert "customer_id" in warning(report, "identifier") and len(model.predict([{"x": 0}])) == 1
    for option in ({"features": list(table)}, {"numeric": ["customer_id"]}):
        assert names(fit(table, SORTED, **option, **QUICK).report()) == list(table)


@pytest.mark.parametrize(
    "name", ["id", "PassengerId", "Loan ID", "userid", "id_client", "account_no", "policyNumber", "SK_ID_CURR"]
)
@pytest.mark.parametrize("ids", [RUNNING, GAPPED, RANDOM.permutation(GAPPED), GAPPED[::4].repeat(4)])
def test_an_id_is_left_out_whether_running_gapped_shuffled_or_repeated(name, ids):
    assert names(fit({name: ids, "x": NOISE}, SORTED, **QUICK).report()) == ["x"]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("case", RANDOM.permutation(RUNNING)),
        ("No.", RUNNING),
        ("dossier", RUNNING),
        ("Akte", 7000 + RUNNING[::-1]),
        ("NHS number", GAPPED),
        ("respondent_serial", 1_000_001 + 2 * RUNNING),
        ("folio", 1000 + RUNNING),
        ("matricula", 4_000_000_000 + GAPPED),
        ("X", RUNNING),
        ("pid", RUNNING // 4),
    ],
)
def test_numbers_that_only_an_id_has_give_it_away_under_other_names(name, ids):
    assert names(fit({name: ids, "x": NOISE}, SORTED, **QUICK).report()) == ["x"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", 1600 + RUNNING),
        ("Jahr", 1600 + RUNNING),
        ("yearID", 1980 + RUNNING % 40),
        ("x", RUNNING),
        ("day_of_trial", RUNNING),
        ("wealth", RANDOM.permutation(RUNNING)),
        ("dose", 5 * RUNNING),
        ("population", GAPPED),
        ("price_index", GAPPED),
        ("amount_paid", GAPPED),
        ("bid", GAPPED),
        ("DAYS_ID_PUBLISH", -GAPPED),
        ("loan", GAPPED),
        ("claim_number", RUNNING % 30),
        ("sent", 1_700_000_000 + RUNNING),
        ("sent", 1_700_000_000_000 + GAPPED),
        ("id_match_score", RUNNING % 101),
        ("id_age_days", GAPPED),
        ("months_since_id", RUNNING % 100),
        ("days_since_id_change", GAPPED),
        ("sid", 30 + RUNNING % 25),
        ("num_ids", RUNNING % 6),
        ("id_checks", RUNNING % 6),
        ("week_number", RUNNING),
        ("revenue", np.sort(1e7 * np.exp(NOISE)).round()),
        ("hertz", 1_000_000 * RUNNING),
    ],
)
def test_times_ranks_counts_and_measurements_are_no_ids(name, values):
    [feature, _] = fit({name: values, "z": NOISE}, NOISE + values, **QUICK).report()["features"]
    assert (feature["name"], feature["type"]) == (name, "number")


def test_a_small_regression_keeps_its_running_numbers():
    table = {"size": RUNNING[:16], "Year": 1946 + RUNNING[:16] ** 2, "GNP": GAPPED[:16]}
    assert names(fit(table, NOISE[:16], **QUICK).report()) == list(table)
    assert by_term(fit({"number": RUNNING}, 2.5 * RUNNING, penalty=0).report())["number"] == approx(2.5)


def test_an_id_of_a_few_groups_is_their_levels():
    report = fit({"store_id": RUNNING % 3}, 1.5 * (RUNNING % 3 == 1), family="linear", penalty=0).report()
    assert by_term(report) == approx({"(intercept)": 0, "store_id=1": 1.5, "store_id=2": 0})


@pytest.mark.usefixtures("as_if_large")
def test_a_streamed_fit_leaves_out_the_same_ids():
    rows = np.arange(12_000)
    frame = pd.DataFrame({"customer_id": 7 * rows, "dossier": rows, "day": rows, "y": np.sin(rows)})
    assert names(streamed(frame, target="y", **QUICK)) == ["day"]


def remarks(model, **row):
    return [each["code"] for each in model.answer([row])["warnings"]]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("incomes", [50_000 + 12_000 * NOISE, 50_000 * np.exp(0.8 * NOISE)])
def test_a_value_far_too_small_is_out_of_range(incomes, sign):
    model = load(artifact.dump(fit({"income": sign * incomes}, NOISE, **QUICK)._state))
    assert remarks(model, income=sign * 52) == ["out_of_range"]
    assert remarks(model, income=sign * incomes.min() / 2) == []


@pytest.mark.parametrize("count", [100, 2000])
def test_ordinary_new_rows_are_in_range_however_near_to_zero(count):
    random = np.random.default_rng(1)
    size = count + 5000
    table = {
        "uniform": random.random(size),
        "wait": random.exponential(3, size),
        "skewed": random.lognormal(3, 1, size),
    }
    table = pd.DataFrame(table | {"tenure": np.append(random.integers(1, 9, count), np.zeros(5000))})
    model = fit(table[:count], random.random(count), **QUICK)
    assert model.answer(table[count:].clip(upper=table[:count].max(), axis=1))["warnings"] == []


def test_a_date_says_that_it_is_past_the_training_range():
    model = fit({"day": np.datetime64("2023-01-01") + RUNNING - 1}, NOISE, **QUICK)
    answer = model.answer({"day": ["2024-02-04", "2024-02-20", "2023-06-01"]})
    assert [(each["code"], each["rows"]) for each in answer["warnings"]] == [("out_of_range", [1])]
    assert "past the training range of 2023-01-01 to 2024-02-04" in warning(answer, "out_of_range")


@pytest.mark.parametrize(("first", "expected"), [(2000, ["out_of_range"]), (1.7e9, ["out_of_range"]), (3000, [])])
def test_so_does_a_year_or_a_unix_time_but_no_other_number(first, expected):
    model = fit({"opened": first + RUNNING % 25}, NOISE, **QUICK)
    assert (remarks(model, opened=first + 24), remarks(model, opened=first + 25)) == ([], expected)


ARMS = pd.Categorical(np.resize(["Lev", "Lev+5FU", "Obs"], COUNT), ["Unused", "Obs", "Lev", "Lev+5FU"])
EFFECTS = {"(intercept)": 0.5, "rx=Lev": 1, "rx=Lev+5FU": 3}
RESPONSE = np.resize([1.5, 3.5, 0.5], COUNT)


@pytest.mark.parametrize("form", [dict, pd.DataFrame, lambda table: pa.table(pd.DataFrame(table))])
@pytest.mark.parametrize("arms", [ARMS, ARMS.as_ordered()])
def test_a_categorical_keeps_its_order_so_its_first_level_is_the_reference(form, arms):
    report = fit(form({"rx": arms}), RESPONSE, penalty=0).report()
    assert report["features"][0]["levels"] == ["Obs", "Lev", "Lev+5FU"]
    assert by_term(report) == approx(EFFECTS)


def test_reference_levels_names_another_in_memory_and_in_parts():
    frame = pd.DataFrame({"rx": ARMS, "y": RESPONSE})
    assert by_term(streamed(frame, target="y", penalty=0)) == approx(EFFECTS)
    options = {"target": "y", "penalty": 0, "reference_levels": ["rx=lev+5fu"]}
    for report in (fit(frame, **options).report(), streamed(frame, **options)):
        assert by_term(report) == approx({"(intercept)": 3.5, "rx=Obs": -3, "rx=Lev": -2})


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["rx=Obz"], 'nearest is "Obs"'),
        (["Obs"], "race=white"),
        (["rx=Obs", "rx=Lev"], "one"),
        (["x=1"], "categorical=x"),
    ],
)
def test_a_reference_level_that_cannot_be_one_is_refused(items, message):
    with pytest.raises(OptionError, match=message):
        fit({"rx": ARMS, "x": NOISE}, RESPONSE, reference_levels=items)


@pytest.mark.parametrize("options", [{}, {"penalty": 0}])
@pytest.mark.parametrize("rest", [np.linspace(100, 10_000, 60), np.linspace(-10_000, 10_000, 60)])
def test_knots_follow_a_column_that_is_mostly_one_value(rest, options):
    x = np.random.default_rng(2).permutation(np.append(np.zeros(2940), rest))
    frame, grid = pd.DataFrame({"x": x, "y": x / 100}), {"x": [0, 5000, 7500, 10_000]}
    assert fit(frame, target="y", splines="x", **options).predict(grid) == approx([0, 50, 75, 100], abs=0.5)
    bent = frame.assign(y=np.sin(x / 3000))
    model = fit(bent, target="y", splines="x", penalty=0)
    assert model.predict(grid) == approx(np.sin(np.divide(grid["x"], 3000)), abs=0.1)
    assert by_term(streamed(bent, target="y", splines="x", penalty=0)) == approx(by_term(model.report()), abs=1e-7)


def test_unnamed_columns_keep_their_coefficients_in_whatever_order_features_lists_them():
    X = np.random.default_rng(0).standard_normal((50, 2))
    model = fit(X, X @ [1, 10], features=["x1", "x0"], penalty=0)
    assert model.predict([{"x0": 1, "x1": 0}]).tolist() == approx([1])
    assert model.predict([[1, 0]]).tolist() == approx([1])
