"""What a prediction can have beside it, and networks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.datasets import make_moons

from betahat_models import DataError, OptionError, fit
from tests.models.samples import by_term, classification, customers, regression, warning

TABLE, LABELS, VALUES = customers()
GRADES = np.digitize(VALUES, [46, 52])
NEW = [
    {"age": 31, "home": "lease", "member": "yes", "income": None},
    {"age": 70, "home": None, "member": 0, "income": 9e3},
]


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (VALUES, {"splines": "all"}),
        (VALUES, {"intercept": False}),
        (VALUES, {"hidden_units": 3}),
        (LABELS, {}),
        (LABELS, {"hidden_units": 3, "activation": "sigmoid"}),
        (GRADES, {"family": "one_vs_rest"}),
        (GRADES, {"loss": "logit_norm"}),
    ],
)
def test_contributions_and_the_baseline_sum_to_the_score(y, options):
    model = fit(TABLE, y, penalty=0.01, folds=0, **options)
    answer = model.answer(NEW, explain=True, logits=model.classes is not None)
    assert [list(row) for row in answer["contributions"]] == [list(TABLE)] * 2
    totals = [np.sum([*row.values(), answer["baseline"]], axis=0) for row in answer["contributions"]]
    assert_allclose(totals, answer.get("logits", answer["predictions"]), atol=1e-9)


def test_a_contribution_is_the_coefficient_times_the_distance_from_the_mean():
    model = fit(TABLE, VALUES, penalty=0)
    answer = model.answer(NEW, explain=True)
    assert answer["baseline"] == pytest.approx(VALUES.mean())
    assert answer["contributions"][0]["age"] == pytest.approx(
        by_term(model.report())["age"] * (31 - TABLE["age"].mean())
    )
    assert answer["contributions"][0]["home"] == pytest.approx(0)


@pytest.mark.parametrize("y", [LABELS, GRADES])
def test_temperature_divides_the_logits(y):
    model = fit(TABLE, y, penalty=0.01)
    logits = np.array(model.answer(NEW, logits=True)["logits"]) / 2.5
    expected = softmax(logits, axis=1) if logits.ndim == 2 else expit(np.outer(logits, [-1, 1]))
    assert_allclose(model.predict_proba(NEW, temperature=2.5), expected)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_threshold_comes_from_the_fit_the_call_or_the_costs(positive):
    model = fit(TABLE, LABELS, penalty=0, positive_class=positive, false_positive_cost=1, false_negative_cost=4)
    p = model.predict_proba(TABLE)[:, positive]
    assert ((model.predict(TABLE) == positive) == (p > 0.2)).all()
    assert ((model.predict(TABLE, threshold=0.7) == positive) == (p > 0.7)).all()
    assert model.report()["metrics"]["training"]["recall"] == pytest.approx((p[positive == LABELS] > 0.2).mean())


def test_ids_are_copied_and_extra_columns_passed_over():
    rows = [row | {"ref": ref, "note": ["anything"]} for row, ref in zip(NEW, ("007", 2**60 + 1), strict=True)]
    assert fit(TABLE, LABELS, penalty=0).answer(rows, id_column="ref")["ids"] == ["007", 2**60 + 1]


def test_conformal_intervals_cover_as_asked():
    X, y = regression(6000)
    y += np.random.default_rng(1).exponential(3, 6000)
    low, high = np.array(fit(X[:2000], y[:2000]).answer(X[2000:], coverage=0.8)["intervals"]).T
    assert ((low <= y[2000:]) & (y[2000:] <= high)).mean() == pytest.approx(0.8, abs=0.025)


def test_too_few_rows_give_no_interval_and_say_so():
    answer = fit([[1], [2], [3]], [2, 4, 6.5]).answer([[2]], coverage=0.95)
    assert answer["intervals"] == [[None, None]]
    assert warning(answer, "coverage_too_high")


def test_no_rows_give_no_predictions():
    assert fit(TABLE, GRADES, penalty=1).predict_proba([]).shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "rows", "cause"),
    [
        ({}, [{"age": 1, "home": "own", "member": True}], 'lack "income"'),
        ({}, [NEW[0], {"age": 1, "home": "own", "member": True}], '"income", row 1: the key is absent'),
        ({}, [[1, 2]], "each row has 2 values, and the model takes 4"),
        ({}, [NEW[0] | {"age": True}], "true is not a number"),
        ({}, [NEW[0] | {"member": 2}], "2 is not true or false"),
        ({"unseen": "error"}, NEW, '"lease" was not seen'),
        ({"missing": "error", "exclude": ["income"]}, NEW, '"home", row 1: no value'),
    ],
)
def test_rows_that_cannot_be_scored_are_refused(options, rows, cause):
    with pytest.raises(DataError, match=cause):
        fit(TABLE, LABELS, penalty=1, **options).predict(rows)


@pytest.mark.parametrize("options", [{"temperature": 2}, {"threshold": 0.5}, {"logits": True}, {"confidence": 0.9}])
def test_a_ridge_regression_refuses_what_it_does_not_have(options):
    with pytest.raises(OptionError):
        fit(TABLE, VALUES, penalty=1).predict(NEW, **options)


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_a_hidden_layer_learns_what_a_line_cannot(activation):
    X, y = make_moons(300, noise=0.15, random_state=0)
    report = fit(X, y, hidden_units=8, activation=activation, penalty=1e-4, holdout=0.3).report()
    assert (
        report["metrics"]["validation"]["accuracy"]
        > 0.95
        > 0.9
        > fit(X, y).report()["metrics"]["validation"]["accuracy"]
    )
    assert report["fit"]["converged"]


def test_identity_units_with_no_penalty_are_least_squares():
    X, y = regression()
    design = np.column_stack([X, np.ones(len(y))])
    model = fit(X, y, hidden_units=3, activation="identity", penalty=0, folds=0)
    assert_allclose(model.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-3)


def test_a_network_follows_its_seed_and_its_reported_weights():
    X, y = classification(classes=3)
    first, again, other = (fit(X, y, hidden_units=4, penalty=1e-3, folds=0, seed=seed) for seed in (1, 1, 2))
    assert first.report()["network"] == again.report()["network"] != other.report()["network"]
    hidden, output = (np.array(first.report()["network"][name]) for name in ("hidden_weights", "output_weights"))
    units = np.maximum(hidden[:, 0] + X @ hidden[:, 1:].T, 0)
    assert_allclose(first.predict_proba(X), softmax(output[:, 0] + units @ output[:, 1:].T, axis=1))


def test_a_model_is_frozen_and_its_report_is_a_copy():
    model = fit(TABLE, LABELS, penalty=1)
    model.report()["coefficients"].clear()
    assert model.report()["coefficients"]
    with pytest.raises(AttributeError):
        model.classes = []


def test_a_number_column_of_mixed_placeholders_is_all_gaps():
    model = fit(TABLE, LABELS, penalty=0.01, folds=0)
    rows = [NEW[0] | {"income": cell} for cell in ("?", "-", None)]
    assert_allclose(model.predict_proba(rows), model.predict_proba([NEW[0]] * 3), rtol=1e-14)
    assert "read_as_missing" in [entry["code"] for entry in model.answer(rows)["warnings"]]
    with pytest.raises(DataError, match="is not a number"):
        model.predict_proba([*rows, NEW[0] | {"income": "high"}])


def test_one_column_never_stands_for_two_features():
    model = fit({"Dose": [1, 2, 3, 4], "DOSE": [1, 0, 2, 5]}, [1.5, 2.5, 2.0, 4.5], penalty=0.1, folds=0)
    with pytest.raises(DataError, match="the rows lack"):
        model.predict([{"dose": 1}])
