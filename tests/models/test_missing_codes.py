"""Numbers and marks that stand for no value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from betahat_models import DataError, OptionError, fit, load
from betahat_models.model import artifact
from tests.models.samples import by_term, warning
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed

RANDOM = np.random.default_rng(0)
COUNT = 500
X = RANDOM.uniform(0, 10, COUNT).round(2)
Y = X + RANDOM.normal(0, 0.3, COUNT)
LOST = np.arange(COUNT) % 10 == 0
AGES = RANDOM.integers(18, 91, COUNT)
INCOMES = RANDOM.lognormal(10.8, 0.6, COUNT).round()
WEIGHTS = np.append(np.linspace(90, 330, COUNT - 1).round(), 420)
BALANCES = np.random.default_rng(1).normal(1000, 1500, COUNT).round()
QUICK = {"penalty": 0, "folds": 0}


def coded(values, *codes, rows=LOST):
    values = np.array(values, dtype=object if any(isinstance(code, str) for code in codes) else float)
    values[rows] = np.resize(np.array(codes, dtype=values.dtype), len(values[rows]))
    return values


def found(values, **options):
    return fit({"x": values}, Y, **QUICK | options).report()["features"][0].get("missing_values", [])


@pytest.mark.parametrize("form", [dict, pd.DataFrame, lambda table: table["x"][:, None]])
def test_a_code_is_a_gap_in_training_and_later(form):
    model = fit(form({"x": coded(X, -200)}), Y, **QUICK)
    report = model.report()
    assert report["coefficients"][1]["estimate"] == approx(np.polyfit(X[~LOST], Y[~LOST], 1)[0])
    assert report["coefficients"][1]["estimate"] == approx(1, abs=0.02)
    assert "-200 was read as a missing value in 50 rows" in warning(report, "read_as_missing")
    for served in (model, load(artifact.dump(model._state))):
        answer = served.answer(form({"x": np.array([-200, np.nan])}))
        assert answer["predictions"] == approx([Y[LOST].mean()] * 2)
        assert [each["code"] for each in answer["warnings"]] == ["read_as_missing", "imputed"]


def test_the_callers_array_is_not_written_to():
    rows = coded(X, -999)[:, None]
    fit(rows, Y).predict(rows)
    assert (rows[LOST] == -999).all()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (X, [-999]),
        (X, [9999]),
        (X - 5, [-99.9]),
        (X, [-9999, 9999]),
        (X * 150, [-200]),
        (INCOMES, [99999999]),
        (INCOMES, [-1]),
        (AGES, [-1]),
        (AGES, [999]),
        (AGES - 18, [-9, -8, -7]),
        (AGES % 5, [97, 98, 99]),
        (AGES % 2, [77, 99]),
        (AGES + 1930, [9999]),
        (X, [-32768]),
        (AGES % 5 + 1, [99]),
        (AGES % 5 + 1, [-9]),
        (AGES % 5 + 1, [-9, -8, -7]),
        (AGES % 3 * 12 + 12, [-999]),
        (WEIGHTS, [999]),
        (np.maximum(X * 30 - 110, -110), [-200]),
        (BALANCES, [-999]),
        (INCOMES, [99999]),
    ],
)
def test_the_usual_codes_are_found(values, codes):
    assert found(coded(values, *codes)) == codes


def test_one_row_of_a_sure_code_is_enough_and_so_are_nearly_all():
    assert found(coded(AGES, -999, rows=[7])) == [-999]
    assert found(coded(AGES % 27, 999, rows=slice(20, None))) == [999]


def test_a_code_in_single_precision_is_the_code_that_was_meant():
    model = fit({"x": coded(X, 999.9).astype(np.float32)}, Y, **QUICK)
    assert model.predict({"x": [999.9, float(np.float32(999.9))]}) == approx([Y[LOST].mean()] * 2)


@pytest.mark.parametrize(
    "values",
    [
        np.where(LOST, INCOMES, 0),
        coded(INCOMES, 0),
        coded(AGES, 99),
        np.minimum(INCOMES, 99999),
        coded(AGES, 5312, rows=[7]),
        coded(AGES % 9, 88, rows=[7]),
        np.maximum(X * 100 - 400, -200),
        AGES % 3 - 1,
        AGES % 12 - 1,
        AGES % 7 - 3,
        np.where(LOST, 999, 0),
        np.resize([19, 29, 99, 199, 999], COUNT),
        np.resize([0, 9, 29, 99], COUNT),
        np.resize([0, 49, 199, 999], COUNT),
        np.resize([-8, -5, 0, 1, 2], COUNT),
        np.resize([0, -50, -200], COUNT),
        np.minimum(INCOMES // 100, 999),
        coded(INCOMES // 50, 499, 999, 1499),
        coded(BALANCES, -100, -200),
        RANDOM.pareto(0.8, COUNT).round(),
    ],
)
def test_real_zeros_caps_scales_prices_and_heavy_tails_are_untouched(values):
    assert found(values) == []


@pytest.mark.parametrize("given", [[], "", ["x="]])
def test_an_empty_list_finds_none(given):
    report = fit({"x": coded(X, -200)}, Y, missing_values=given, **QUICK).report()
    assert by_term(report)["x"] == approx(np.polyfit(coded(X, -200), Y, 1)[0])


def test_a_named_value_is_a_gap_in_its_column_or_in_all_and_codes_are_still_found():
    table = {"x": coded(X, 0, -999), "kids": AGES % 4}
    one, every = (fit(table, Y, missing_values=given, **QUICK).report()["features"] for given in (["X=0"], 0))
    assert [each.get("missing_values") for each in one] == [[0, -999], None]
    assert [each["range"][0] for each in every] == [X[~LOST & (X > 0)].min(), 1]


@pytest.mark.parametrize("rows", [LOST, ~LOST])
def test_marks_are_gaps_among_numbers_levels_dates_and_truths(rows):
    days = [f"2024-01-{age % 28 + 1:02}" for age in AGES]
    clean = {"x": X, "city": np.resize(["Oslo", "Lima", "Pune"], COUNT), "day": days, "paid": AGES > 50}
    marked = {name: coded(values, ":", "Unknown", "-7.0", rows=rows) for name, values in clean.items()}
    gappy = {name: np.where(rows, None, np.array(values, dtype=object)) for name, values in clean.items()}
    model, expected = fit(marked, Y, penalty=0.1, missing_values=[":", "unknown", -7]), fit(gappy, Y, penalty=0.1)
    assert by_term(model.report()) == approx(by_term(expected.report()))
    assert model.predict([dict.fromkeys(clean, ":")]) == approx(expected.predict([dict.fromkeys(clean)]))


def test_compact_dates_with_a_code_are_still_dates():
    [feature] = fit({"day": coded(20240101 + AGES % 28, 99999999)}, Y, **QUICK).report()["features"]
    assert (feature["type"], feature["missing_values"]) == ("date", [99999999])


def test_the_rules_for_gaps_hold_for_codes():
    model = fit({"x": coded(X, -200)}, Y, missing="drop", **QUICK)
    assert model.report()["row_count"] == 450 and "-200" in warning(model.report(), "read_as_missing")
    assert_allclose(*model.predict({"x": [-200, None]}))
    with pytest.raises(DataError, match=r"row 0: -200.0 stands for no value"):
        fit({"x": coded(X, -200)}, Y, missing="error")


def test_a_code_in_the_target_is_no_true_value():
    report = fit({"x": X, "y": coded(Y, -999)}, target="y", **QUICK).report()
    assert by_term(report)["x"] == approx(np.polyfit(X[~LOST], Y[~LOST], 1)[0])
    assert "-999" in warning(report, "read_as_missing") and "50 rows" in warning(report, "rows_dropped")
    labels = coded(Y > 5, -999)
    assert fit({"x": X}, labels).classes == [0, 1]
    assert fit({"x": X}, labels, family="softmax").classes == [-999, 0, 1]


@pytest.mark.parametrize("spend", [np.resize([0, 49, 199, 999], COUNT), coded(WEIGHTS, 999), coded(INCOMES // 50, 999)])
def test_a_price_of_999_in_the_target_is_a_true_value(spend):
    assert fit({"x": X}, spend, family="linear", **QUICK).report()["row_count"] == COUNT


@pytest.mark.parametrize("rows", [slice(None, None, 10), slice(-150, None)])
def test_a_code_inside_the_range_is_found_in_a_matrix_in_parts_and_in_a_target(rows):
    balances = np.random.default_rng(2).normal(1000, 1500, 5000).round()
    frame = pd.DataFrame({"balance": coded(balances, -999, rows=rows), "y": 2 * balances})
    matrix = fit(frame[["balance"]].to_numpy(), frame["y"], **QUICK).report()
    for report in (matrix, in_memory(frame, target="y", **QUICK), streamed(frame, target="y", **QUICK)):
        assert report["features"][0]["missing_values"] == [-999]
        assert report["coefficients"][1]["estimate"] == approx(2)
    for run in (in_memory, streamed):
        assert by_term(run(frame, target="balance", **QUICK))["y"] == approx(0.5)


def test_a_lost_stake_in_the_target_is_a_true_value():
    assert fit({"x": X}, coded(X, -100), **QUICK).report()["row_count"] == COUNT


@pytest.mark.parametrize(("given", "message"), [(["incme=9"], 'nearest is "income"'), ([None], "numbers and text")])
def test_a_wrong_item_is_refused(given, message):
    with pytest.raises(OptionError, match=message):
        fit({"income": X}, Y, missing_values=given)


@pytest.mark.parametrize(
    "options", [{}, {"missing": "drop"}, {"missing_values": ["kids=0", ":"]}, {"loss": "squared_log"}]
)
def test_a_streamed_fit_finds_the_same_codes_wherever_they_first_stand(options):
    frame = pd.DataFrame({"x": coded(X, -200), "late": coded(AGES, 999, rows=[401, 499]), "kids": AGES % 4})
    frame = frame.assign(city=coded(np.resize(["a", "b", "c"], COUNT), ":"), y=coded(Y + 1, -9999, rows=[305, 306]))
    parts, whole = (run(frame, target="y", penalty=0.01, **options) for run in (streamed, in_memory))
    assert 999 in parts["features"][1]["missing_values"] and parts["row_count"] < COUNT
    for name in ("features", "coefficients", "row_count"):
        assert differences(parts[name], whole[name], 1e-9) == []
    assert sorted(warning(parts, "read_as_missing").split()) == sorted(warning(whole, "read_as_missing").split())
