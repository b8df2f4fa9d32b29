"""Trouble in the data is found and named, and options that make no sense are refused with the reason."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from betahat_models import DataError, LimitError, OptionError, fit
from tests.models.samples import by_term, classification, column, customers, regression, warning


@pytest.mark.parametrize("sample", [regression, classification])
def test_collinear_and_constant_columns_are_named_and_the_later_dropped(sample):
    X, y = sample()
    table = dict(zip("abcd", X.T, strict=True))
    report = fit({"a": X[:, 0], "same": 0 * y + 0.1, **table, "sum": X[:, 1] / 3 + X[:, 3]}, y, penalty=0).report()
    assert warning(report, "collinear").startswith('"same", "sum"')
    assert [entry["term"] for entry in report["coefficients"] if entry.get("dropped")] == ["same", "sum"]
    peer = (sm.OLS if sample is regression else sm.GLM)(
        y, sm.add_constant(X), **({} if sample is regression else {"family": sm.families.Binomial()})
    ).fit()
    assert_allclose([by_term(report, "std_error")[name] for name in "abcd"], peer.bse[1:], rtol=1e-5)


def test_a_penalised_fit_keeps_a_copied_column_and_names_it():
    X, y = regression()
    report = fit({"metres": X[:, 0], "other": X[:, 1], "feet": X[:, 0] / 0.3048}, y).report()
    assert warning(report, "collinear").startswith('"feet": given exactly')
    assert by_term(report)["feet"] == pytest.approx(by_term(report)["metres"] * 0.3048)
    assert not warning(fit(X, y).report(), "collinear")


def test_a_categorical_target_is_classes_whatever_it_holds():
    table = {"x": np.arange(12) % 5, "dose": [0.5, 1.5, 2.5] * 4}
    assert fit(table, target="dose", categorical=["dose"]).classes == [0.5, 1.5, 2.5]


def test_a_small_difference_of_huge_columns_is_still_collinear():
    random = np.random.default_rng(0)
    start, duration = 1.7e9 + 1e7 * random.random(100), 100 * random.random(100)
    table = {"start": start, "end": start + duration, "duration": duration}
    assert '"duration"' in warning(fit(table, random.random(100), penalty=0).report(), "collinear")


@pytest.mark.parametrize("seed", range(40))
def test_separation_is_found_exactly_where_a_linear_programme_finds_it(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.standard_normal((24, 2)), random.random((24, 2)) < [0.15, 0.5]])
    y = X @ [1.5, -1, 1, 0] + random.logistic(size=24) > 0
    margins = sm.add_constant(X) * np.where(y, 1, -1)[:, None]
    separated = linprog(-margins.sum(axis=0), A_ub=-margins, b_ub=np.zeros(24), bounds=(-1, 1)).fun < -1e-7
    report = fit(X, y, penalty=0, folds=0, covariance="hc0").report()
    assert bool(warning(report, "separation")) == report["firth"] == separated
    assert report["fit"]["converged"]


@pytest.mark.parametrize("outlier", [1e4, 1e6, 1e8])
def test_one_huge_value_is_not_mistaken_for_separation(outlier):
    random = np.random.default_rng(0)
    x = random.standard_normal(300)
    y = x + random.logistic(size=300) > 0
    report = fit(np.append(x, outlier)[:, None], np.append(y, True), penalty=0, folds=0).report()
    assert_allclose(column(report), sm.Logit(y, sm.add_constant(x)).fit(disp=0).params, rtol=1e-4)
    assert not warning(report, "separation")


def test_a_separating_level_is_named_by_its_column():
    table, y, _ = customers()
    y[table["home"] == "own"] = 0
    message = warning(fit(table, y, penalty=0, folds=0, covariance="hc0").report(), "separation")
    assert '"home"' in message
    assert '"age"' not in message


def test_separated_softmax_falls_back_on_a_stated_ridge():
    X, y = classification(classes=3)
    table = {"noise": X[:, 0], "tell": X[:, 1] + 100 * (y == 2)}
    model = fit(table, y, penalty=0)
    report = model.report()
    assert f"{report['penalty']:.3g}" in warning(report, "separation")
    assert '"tell"' in warning(report, "separation")
    assert_allclose(
        model.predict_proba(table), fit(table, y, penalty=report["penalty"]).predict_proba(table), atol=1e-8
    )


@pytest.mark.parametrize("name", ["rownames", "index"])
def test_the_row_numbers_of_r_and_pandas_change_nothing(name):
    X, y = regression()
    report = fit({name: np.arange(1, 201), "x": X[:, 0]}, y).report()
    assert by_term(report) == by_term(fit({"x": X[:, 0]}, y).report())
    assert name in warning(report, "identifier")


def test_too_few_events_are_named():
    X, _ = classification(300, 6)
    y = np.arange(300) % 20 == 0
    assert "only 15 rows for 6 terms" in warning(fit(X, y, penalty=0).report(), "few_events")
    assert not warning(fit(*classification(300, 6), penalty=0).report(), "few_events")


def test_a_rescaled_copy_of_a_numeric_target_is_a_leak():
    X, y = regression()
    report = fit({"honest": X[:, 0], "cents": 100 * y + 5, "rounded": y.round(1), "log": np.log(y)}, y).report()
    assert [entry["column"] for entry in report["warnings"] if entry["code"] == "target_leak"] == [
        "cents",
        "rounded",
        "log",
    ]


def test_a_value_recorded_for_one_class_only_is_a_leak_and_separates_by_its_gaps():
    X, y = classification()
    report = fit({"honest": X[:, 0], "days_to_churn": np.where(y, X[:, 1], np.nan)}, y, penalty=0).report()
    assert '"days_to_churn"' in warning(report, "target_leak")
    assert 'the gaps in "days_to_churn"' in warning(report, "separation")


def test_categorical_keeps_spellings_apart_and_an_exact_match_wins():
    model = fit({"gene": ["AA", "Aa", "aa"] * 3}, [1.0, 2.5, 4.0] * 3, categorical=["gene"], family="linear", penalty=0)
    assert_allclose(model.predict({"gene": ["aa", "Aa", "AA"]}), [4, 2.5, 1])
    assert warning(model.answer({"gene": ["aA"]}), "unseen_level")


def test_one_column_never_serves_two_features_that_differ_in_case():
    X, y = regression()
    with pytest.raises(DataError, match='lack "T"'):
        fit({"t": X[:, 0], "T": X[:, 1]}, y).predict([{"t": 1}])


def test_a_solver_that_stops_short_says_so():
    x = np.linspace(1, 2, 40)
    powers = np.vander(x, 9)[:, :-1]
    report = fit(powers, np.sin(9 * x), penalty=1e-14, solver="gradient_descent", folds=0).report()
    assert not report["fit"]["converged"]
    assert "gradient_descent" in warning(report, "not_converged")


def test_a_penalised_fit_has_no_standard_errors_and_says_why():
    report = fit(*regression()).report()
    assert set(by_term(report, "std_error").values()) == {None}
    assert "penalty=0" in warning(report, "no_standard_errors")


@pytest.mark.parametrize(
    ("y", "family", "warned"),
    [
        ([3.5, 7.25] * 6, "logistic", False),
        (["a", "b", "c"] * 4, "softmax", False),
        (["1", "2", "3"] * 4, "softmax", False),
        ([1, 2, 3] * 4, "softmax", True),
        ([1, 2, 3] * 3 + [1, 2, 4], "linear", False),
        ([1.5, 2, 3] * 4, "linear", False),
        ([0, 1] * 10 + [2], "linear", True),
        ([0, 1] * 10 + ["?"], "logistic", False),
        (["1", "2", "3+"] * 4, "softmax", False),
        (list(range(21)) * 2, "linear", False),
    ],
)
def test_the_family_follows_the_target(y, family, warned):
    report = fit(np.arange(len(y))[:, None] % 5, y).report()
    assert (report["family"], bool(warning(report, "family_guessed"))) == (family, warned)


@pytest.mark.parametrize(
    ("labels", "classes", "positive", "guessed"),
    [
        ([1, 0], [0, 1], 1, False),
        ([True, False], [False, True], True, False),
        (["Yes", "no"], ["Yes", "no"], "Yes", False),
        (["ja", "Nein"], ["Nein", "ja"], "ja", False),
        (["ja", "nein"], ["ja", "nein"], "ja", False),
        (["да", "нет"], ["да", "нет"], "да", False),
        (["ΝΑΙ", "Όχι"], ["Όχι", "ΝΑΙ"], "ΝΑΙ", False),
        (["10", "01"], ["01", "10"], "10", True),
        ([10, 9.0], [9, 10], 10, True),
    ],
)
def test_labels_keep_their_type_and_a_doubtful_positive_class_is_warned_of(labels, classes, positive, guessed):
    report = fit([[0], [1], [1], [2]] * 3, labels * 6).report()
    assert repr((report["classes"], report["positive_class"])) == repr((classes, positive))
    assert bool(warning(report, "positive_class_guessed")) == guessed


def test_rows_with_no_target_or_with_gaps_are_dropped_and_counted():
    table, _, y = customers()
    complete = table["income"].notna() & (table.index >= 5)
    y[:5] = np.nan
    report = fit(table, y, missing="drop", penalty=0).report()
    assert report["row_count"] == complete.sum()
    assert "with no true value" in warning(report, "rows_dropped")
    assert '"income"' in warning(report, "rows_dropped")
    assert_allclose(column(report), column(fit(table[complete], y[complete], penalty=0).report()))


def test_spellings_of_a_level_are_merged_and_a_lone_one_is_named():
    report = fit({"city": ["Oslo", "oslo ", "Oslo", "Ｂergen", "Bergen", "Bergen", "Olso"]}, range(7)).report()
    assert report["features"][0]["levels"] == ["Bergen", "Olso", "Oslo"]
    assert warning(report, "levels_merged")
    assert '"Olso"' in warning(report, "rare_level")


@pytest.mark.parametrize(
    ("cells", "options", "kind"),
    [
        ([0, 1, 2, "3+"], {}, "text"),
        (["007", "012", "120"], {}, "text"),
        (["007", "012", "120"], {"numeric": ["x"]}, "number"),
        ([1, 2, 3], {"categorical": ["x"]}, "text"),
        ([4, 6, 8] * 7 + ["rotary", 4, 4], {}, "text"),
        (["yes", "No"], {}, "boolean"),
        (["T", "F"], {}, "boolean"),
        (["F"], {}, "text"),
        ([20240131, 20231205], {}, "date"),
        ([20240131, 20231245], {}, "number"),
        (["2024-01-31", "2024-03-01"], {}, "date"),
    ],
)
def test_a_columns_type_follows_its_cells_and_the_options(cells, options, kind):
    table = {"x": (cells * 24)[:24]}
    assert fit(table, np.arange(24.0), **options).report()["features"][0]["type"] == kind


@pytest.mark.parametrize(
    ("classes", "options", "reason"),
    [
        (2, {"penalti": 1}, 'nearest is "penalty"'),
        (2, {"penalty": -1}, "at least 0"),
        (2, {"penalty": True}, "must be a number"),
        (2, {"features": ["x9"]}, "nearest is"),
        (2, {"solver": "qr"}, "least squares"),
        (2, {"l1_ratio": 1, "solver": "lbfgs"}, "exact zeros"),
        (2, {"firth": True, "penalty": 1}, "penalty of its own"),
        (2, {"loss": "logit_norm"}, "three or more"),
        (2, {"loss": "squared", "family": "logistic"}, "does not go with"),
        (2, {"hidden_units": 3, "solver": "newton"}, "hidden layer"),
        (2, {"hidden_units": 3, "l1_ratio": 1}, "ridge penalty only"),
        (2, {"folds": 1}, "no rows to train on"),
        (2, {"folds": 3, "holdout": 0.2}, "give one"),
        (2, {"folds": 0, "calibrate": "platt"}, "held-out"),
        (2, {"threshold": 0.3, "false_positive_cost": 1, "false_negative_cost": 2}, "either"),
        (2, {"false_positive_cost": 1}, "go together"),
        (2, {"positive_class": "yes please"}, "classes are 0, 1"),
        (3, {"family": "logistic"}, "two classes"),
        (3, {"firth": True}, "logistic"),
        (3, {"threshold": 0.3}, "two classes"),
        (0, {"calibrate": "platt"}, "for classifiers"),
        (0, {"loss": "absolute", "solver": "sgd"}, "corner"),
        (0, {"splines": ["x0"], "categorical": ["x0"]}, "number feature"),
    ],
)
def test_a_senseless_option_is_refused_with_the_reason(classes, options, reason):
    with pytest.raises(OptionError, match=reason):
        fit(*(classification(classes=classes) if classes else regression()), **options)


@pytest.mark.parametrize(
    ("X", "y", "options", "cause"),
    [
        ([[1], [2]], [1, 2, 3], {}, "3 values for 2 rows"),
        ([[1], [2]], ["a", "a"], {}, "nothing to tell apart"),
        ([[1], [2], [3]], ["a", 1, "b"], {}, "row 1: 1 is not of the same type"),
        ([[1], [2]] * 20, [0, 1] * 19 + ["O", 1], {}, 'row 38: "O" is not a number'),
        ([[1], [2]] * 20, [*np.linspace(1, 2, 28), *["<0.5"] * 12], {}, 'row 28: "<0.5" is not a number'),
        ([[1], [np.inf], [3]], [1, 2, 4], {}, "row 1: inf is too large"),
        ([[1], [2], [3]], [1, -1, 4], {"loss": "squared_log"}, "row 1: -1 is not above -1"),
        ([[1], [2], [3]], [1, 2, 4], {"weights": [1, -1, 1]}, "row 1: a weight"),
        ([[1], [None], [3]], [1, 2, 4], {"missing": "error"}, "row 1: no value"),
        ([[1], [2]], [[0.5, 0.2], [1, 0]], {}, "row 0: the row sums to 0.7"),
        ([{"a": 1}, {"b": 2}], [1, 2], {}, "key is absent"),
    ],
)
def test_wrong_data_is_refused_with_its_place(X, y, options, cause):
    with pytest.raises(DataError, match=cause):
        fit(X, y, **options)


def test_a_quantity_taken_for_classes_is_refused_by_the_limit():
    with pytest.raises(LimitError, match=r"max_classes.*family=linear"):
        fit(*regression(1200), family="softmax")
