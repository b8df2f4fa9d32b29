"""A column that is added to the score, beside statsmodels and beside the same problem stated without one."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from betahat_models import fit
from betahat_models.core.errors import DataError, OptionError
from betahat_models.model import artifact
from betahat_models.model.answers import FittedModel


def table(count, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": random.normal(size=count), "b": random.normal(3, 2, count)})
    frame["known"] = frame.a / 2 + random.normal(-1, 1, count)
    score = frame.known + frame.a - frame.b / 3 + 1.5
    return frame.assign(
        amount=score + random.normal(size=count),
        event=(random.random(count) < expit(score)).astype(int),
        copies=random.integers(1, 4, count),
        shop=random.integers(0, 40, count),
    )


FRAME = table(400)
X = sm.add_constant(FRAME[["a", "b"]])
FAMILIES = {"amount": sm.families.Gaussian(), "event": sm.families.Binomial()}


def fitted(target, frame=FRAME, **options):
    return fit(frame, target=target, **{"features": ["a", "b"], "offset": "known", "penalty": 0} | options)


def column(model, name="estimate"):
    return [entry[name] for entry in model.report()["coefficients"]]


def peer(target, x=X, **options):
    return sm.GLM(FRAME[target], x, FAMILIES[target], offset=FRAME.known, **options)


@pytest.mark.parametrize("target", FAMILIES)
def test_estimates_errors_and_predictions_are_those_of_statsmodels(target):
    model, expected = fitted(target), peer(target).fit(tol=1e-12)
    assert column(model) == pytest.approx(list(expected.params), rel=1e-7)
    assert column(model, "std_error") == pytest.approx(list(expected.bse), rel=1e-6)
    assert model.report()["fit"]["deviance"] == pytest.approx(expected.deviance)
    means = model.predict(FRAME) if target == "amount" else model.predict_proba(FRAME)[:, 1]
    assert means == pytest.approx(expected.fittedvalues.to_numpy(), abs=1e-7)
    limits = expected.get_prediction(X[:5], offset=FRAME.known[:5]).conf_int(alpha=0.1)
    assert model.answer(FRAME[:5], confidence=0.9)["confidence_intervals"] == pytest.approx(limits, abs=1e-3)


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"penalty": 0.1}, {"intercept": False}])
def test_the_null_model_keeps_the_offset_as_in_r(target, options):
    figures = fitted(target, weights="copies", weight_kind="counts", folds=0, **options).report()["fit"]
    null = peer(target, X[["const"]], freq_weights=FRAME.copies)
    means = null.fit(tol=1e-12).mu if options.get("intercept", True) else null.family.fitted(FRAME.known)
    assert figures["null_deviance"] == pytest.approx(null.family.deviance(FRAME[target], means, FRAME.copies))


@pytest.mark.parametrize("target", FAMILIES)
def test_weights_and_clusters_give_the_errors_of_statsmodels(target):
    counted = fitted(target, weights="copies", weight_kind="counts")
    expected = peer(target, freq_weights=FRAME.copies).fit(tol=1e-12)
    assert column(counted, "std_error") == pytest.approx(list(expected.bse), rel=1e-6)
    clusters = {"groups": FRAME.shop, "use_correction": False}
    expected = peer(target).fit(tol=1e-12, cov_type="cluster", cov_kwds=clusters)
    assert column(fitted(target, groups="shop"), "std_error") == pytest.approx(list(expected.bse * (40 / 39) ** 0.5))


@pytest.mark.parametrize(
    ("target", "solver"),
    [("amount", solver) for solver in ("qr", "cholesky", "dual", "lbfgs", "coordinate_descent")]
    + [("event", solver) for solver in ("newton", "lbfgs", "gradient_descent", "sgd", "coordinate_descent")],
)
def test_every_solver_brings_the_gradient_of_the_stated_objective_to_zero(target, solver):
    theta = np.array(column(fitted(target, penalty=0.1, standardize=False, solver=solver, folds=0)))
    scores = X @ theta + FRAME.known
    residuals = (scores if target == "amount" else expit(scores)) - FRAME[target]
    assert (residuals @ X / len(X) + 0.1 * theta * [0, 1, 1]).to_numpy() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"loss": "absolute"}])
def test_a_regression_is_tuned_as_that_of_the_target_less_the_offset(options):
    model = fitted("amount", penalty="auto", **options)
    moved = fitted("amount", FRAME.assign(amount=FRAME.amount - FRAME.known), penalty="auto", offset=None, **options)
    assert column(model) == pytest.approx(column(moved), rel=1e-6)
    errors = [each.report()["metrics"]["validation"]["rmse"] for each in (model, moved)]
    assert errors[0] == pytest.approx(errors[1])
    for name in ("null_deviance", "r_squared"):
        assert model.report()["fit"][name] == pytest.approx(moved.report()["fit"][name])


@pytest.mark.parametrize(("count", "constant"), [(400, -25.0), (70_000, 4.0)])
@pytest.mark.parametrize("options", [{"penalty": 0}, {"penalty": "auto"}])
def test_a_constant_offset_moves_a_classifiers_intercept_and_nothing_else(count, constant, options):
    frame = table(count).assign(known=constant)
    model, plain = fitted("event", frame, **options), fitted("event", frame, offset=None, **options)
    assert np.add(column(model), [constant, 0, 0]) == pytest.approx(column(plain), abs=1e-4)
    losses = [each.report()["metrics"]["validation"]["log_loss"] for each in (model, plain)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_firths_intervals_move_by_an_offset_that_is_a_multiple_of_a_feature():
    frame = FRAME[:60].assign(known=FRAME.a * 2 - 3)
    model, plain = (fitted("event", frame, firth=True, offset=offset) for offset in ("known", None))
    moved = np.array(column(model, "interval")) + np.array([[-3], [2], [0]])
    assert moved == pytest.approx(np.array(column(plain, "interval")), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"features": ["a", "known"]}, {"hidden_units": 2, "penalty": 0.1, "folds": 0}])
def test_contributions_add_up_to_the_score_after_a_round_trip_through_the_artifact(options):
    model = fitted("event", **options)
    answer = FittedModel(artifact.load(artifact.dump(model._state))).answer(FRAME[:9], explain=True)
    sums = [answer["baseline"] + sum(row.values()) for row in answer["contributions"]]
    assert expit(sums) == pytest.approx(model.predict_proba(FRAME[:9])[:, 1], abs=1e-12)
    assert all("known" in row for row in answer["contributions"])


def test_the_offset_is_no_feature_unless_it_is_asked_for():
    report = fit(FRAME[["known", "a", "amount"]], target="amount", offset="KNOWN").report()
    assert ([feature["name"] for feature in report["features"]], report["offset"]) == (["a"], "known")


def test_rows_without_names_have_the_offset_last_or_where_training_had_it():
    expected = peer("amount").fit().fittedvalues.to_numpy()
    assert fitted("amount").predict(FRAME[["a", "b", "known"]].to_numpy()) == pytest.approx(expected)
    matrix = FRAME[["known", "a", "b"]].to_numpy()
    model = fit(matrix, FRAME.amount, offset="x0", penalty=0)
    assert model.predict(matrix) == pytest.approx(expected)
    with pytest.raises(DataError, match='the model takes 3: "x0", "x1", "x2"'):
        model.predict(matrix[:, 1:])


@pytest.mark.parametrize(
    ("cell", "code"),
    [(None, "missing_value"), (-999, "missing_value"), ("4O", "invalid_value"), (1e200, "invalid_value")],
)
def test_a_wrong_offset_is_refused_by_its_cell(cell, code):
    frame = FRAME.assign(known=[*FRAME.known[:7], cell, *FRAME.known[8:]])
    model = fitted("amount", missing_values=[-999])
    for call in (lambda: fitted("amount", frame, missing_values=[-999]), lambda: model.predict(frame)):
        with pytest.raises(DataError) as refusal:
            call()
        assert (refusal.value.code, refusal.value.faults[0].column, refusal.value.faults[0].row) == (code, "known", 7)


def test_a_code_for_a_gap_is_found_among_the_offsets_unless_the_search_is_turned_off():
    frame = FRAME.assign(known=[-999, *FRAME.known[1:]])
    with pytest.raises(DataError, match=r'"known", row 0: -999\S* stands for no value'):
        fitted("amount", frame)
    assert fitted("amount", frame, missing_values=["known="]).report()["row_count"] == 400


def test_a_row_that_is_left_out_needs_no_offset():
    frame = FRAME.copy()
    frame.loc[3, ["known", "amount"]] = np.nan
    frame.loc[4, ["known", "a"]] = np.nan
    assert column(fitted("amount", frame, missing="drop")) == pytest.approx(
        column(fitted("amount", FRAME.drop([3, 4])))
    )


def test_predictions_need_the_offset_and_remark_on_one_in_other_units():
    model = fitted("event")
    with pytest.raises(DataError, match='"known" is the model\'s offset'):
        model.predict(FRAME[["a", "b"]])
    warnings = model.answer({"a": [0, 0], "b": [3, 3], "known": [0, 80]})["warnings"]
    assert [(each["code"], each["column"], each["rows"]) for each in warnings] == [("out_of_range", "known", [1])]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"family": "softmax"}, "a score for each class"),
        ({"offset": None, "exposure": "copies"}, "log link"),
        ({"offset": "Event"}, "its own offset"),
        ({"offset": "shop", "features": ["shop"], "categorical": ["shop"]}, "only as a number"),
        ({"offset": "knwon"}, 'the nearest is "known"'),
    ],
)
def test_an_offset_that_cannot_be_honoured_is_refused_with_the_reason(options, reason):
    with pytest.raises(OptionError, match=reason):
        fitted("event", **options)


def test_rows_that_differ_in_their_offset_alone_are_no_copies():
    frame = pd.concat([FRAME[:150]] * 3, ignore_index=True)
    codes = [
        {warning["code"] for warning in fitted("event", rows).report()["warnings"]}
        for rows in (frame, frame.assign(known=table(450, 1).known))
    ]
    assert ["repeated_rows" in each for each in codes] == [True, False]
