"""What is a mark, a flag or a bad cell, and what only looks like one."""

import numpy as np
import pytest
from pytest import approx

from betahat_models import DataError, fit, load
from betahat_models.model.artifact import dump


def fitted(cells, **options):
    return fit({"a": cells}, np.arange(len(cells)) % 7 + 0.5, folds=0, penalty=0.1, **options).report()


@pytest.mark.parametrize(
    "cells", [["1", "4O"], ["1", "2", "4O"], ["1", "?", ":", "4O"], ["1", "2", "3", "x", "x", "4O"]]
)
def test_one_bad_cell_is_refused_however_few_the_rows(cells):
    with pytest.raises(DataError, match=r'"4O" is not a number.*bad_cells=gap'):
        fitted(cells)
    assert fitted(cells, bad_cells="gap")["features"][0]["type"] == "number"


@pytest.mark.parametrize(
    "levels", [["1", "X", "2"], ["x", ""], ["1*", "2*", "3*"], ["5 d", "3 s"], ["a", ":", "b"], ["0", "1", "2", "3+"]]
)
@pytest.mark.parametrize("bad_cells", ["error", "gap"])
def test_levels_that_resemble_marks_or_flags_stay_levels(levels, bad_cells):
    assert fitted(levels * 5, bad_cells=bad_cells)["features"][0]["levels"] == sorted(filter(None, levels))


@pytest.mark.parametrize("family", ["logistic", "ordinal", "poisson"])
def test_a_bad_label_is_named_whatever_the_family(family):
    with pytest.raises(DataError, match=r'row 9: "l" is not a number.*bad_cells=gap'):
        fit(np.arange(10.0)[:, None], [0, 1, 1] * 3 + ["l"], family=family)


def test_a_column_that_is_all_provisional_is_numbers():
    report = fitted([f"{value}.5 p" for value in range(8)])
    assert report["features"][0]["range"] == [0.5, 7.5]
    assert "flags_ignored" in [warning["code"] for warning in report["warnings"]]


@pytest.mark.parametrize("label", ["NA", "?", -999])
def test_a_named_positive_class_is_no_gap(label):
    other = "EU" if isinstance(label, str) else 1
    y = [label, other, other, label, other, other]
    model = fit([[1], [2], [3], [4], [5], [6]], y, positive_class=label, missing_values=[label], folds=0, penalty=1)
    assert (set(model.classes), model.report()["row_count"]) == ({label, other}, 6)


def test_each_column_keeps_its_own_mark_through_an_artifact():
    rows = {"a": ["1.5", "2.5", "4.5", "3.5"], "b": ["1.000,5 €", "3.000,5 €", "2.000,5 €", "7.000,5 €"]}
    model = load(dump(fit(rows, [1002.0, 3003.0, 2005.0, 7004.0], family="linear", folds=0, penalty=0)._state))
    assert model.predict([{"a": "1.5", "b": "2.500"}]) == approx([2501.5])
    with pytest.raises(DataError, match=r"is in \$, and the model was trained on €"):
        model.predict([{"a": 1, "b": "$5"}])
    assert model.predict([{"a": "l.5", "b": 2500}], bad_cells="gap") == model.predict([{"a": None, "b": 2500}])


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3", "4", "X"],
        ["0", "*", "**", "***"],
        ["3", "4", "4*", "5", "5*"],
        ["1", "1 b", "2", "2 b"],
        ["36 months", "60 months"],
        ["1st", "2nd", "3rd", *(f"{place}th" for place in range(4, 21))],
    ],
    ids=lambda levels: levels[-1],
)
def test_a_suffix_that_recurs_among_few_numbers_is_part_of_a_level(levels):
    assert set(fitted(levels * 6)["features"][0]["levels"]) == set(levels)
    assert set(fit(np.arange(6.0 * len(levels))[:, None], levels * 6, folds=0, penalty=1).classes) == set(levels)


def test_whole_numbers_may_all_be_flagged_but_not_in_two_units():
    assert fitted([f"{row} {'pe'[row % 2]}" for row in range(20)] * 2)["features"][0]["range"] == [0, 19]
    assert fitted([f"{row}.5 {'cf'[row % 2]}" for row in range(20)] * 2)["features"][0]["type"] == "text"


def test_a_unit_is_kept_through_an_artifact():
    ages = ["1 month", *(f"{age} months" for age in range(2, 9))]
    model = load(dump(fit({"age": ages}, np.arange(1, 9) * 1.5, folds=0, penalty=0)._state))
    assert model.predict([{"age": "1 month"}, {"age": "6 months"}]) == approx([1.5, 9])


def test_a_rare_level_is_no_bad_cell_where_other_text_recurs():
    assert set(fitted(["<5", "5", "6", "7"] * 9 + ["10+"])["features"][0]["levels"]) >= {"<5", "5"}
