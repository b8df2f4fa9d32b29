"""Every kind of fit against scikit-learn, statsmodels, SciPy or a closed form."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from scipy.special import expit, log_softmax
from sklearn import datasets
from sklearn.linear_model import ElasticNet, LogisticRegression, QuantileRegressor, Ridge
from sklearn.multiclass import OneVsRestClassifier

from betahat_models import fit
from tests.models.samples import by_term, classification, column, customers, joined, regression, standardised, warning


def tight_logistic(penalty, rows, **options):
    return LogisticRegression(C=1 / (rows * penalty), solver="newton-cholesky", tol=1e-14, max_iter=200, **options)


def test_raw_wdbc_converges_with_no_options_and_is_accurate_out_of_fold():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    report = fit(X, y).report()
    assert report["fit"]["converged"]
    assert report["metrics"]["validation"]["accuracy"] >= 0.96
    peer = tight_logistic(report["penalty"], len(y)).fit(standardised(X), y)
    assert_allclose(column(report), joined(peer, X), rtol=1e-7)


def test_unscaled_wdbc_reaches_the_optimum_without_standardising():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    report = fit(X, y, penalty=1 / len(y), standardize=False, folds=0).report()
    assert_allclose(column(report), joined(tight_logistic(1 / len(y), len(y)).fit(X, y)), rtol=1e-6)


def test_softmax_on_digits_matches_scikit_learn():
    X, y = datasets.load_digits(return_X_y=True)
    model = fit(X, y, penalty=1 / len(y), standardize=False, folds=0)
    peer = tight_logistic(1 / len(y), len(y)).fit(X, y)
    assert_allclose(column(model.report()), joined(peer), atol=1e-6)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(("noise", "penalty"), [(1, 1e-3), (1e-4, 1e-9)])
def test_a_large_softmax_loses_no_accuracy_to_single_precision_steps(noise, penalty):
    X, y = classification(5000, 60, classes=3)
    X = np.hstack([X, X + noise * X.std(axis=0) * np.random.default_rng(1).standard_normal(X.shape)])
    model, peer = fit(X, y, penalty=penalty, folds=0), tight_logistic(penalty, len(y)).fit(standardised(X), y)
    assert model.report()["fit"]["converged"]
    assert_allclose(model.predict_proba(X), peer.predict_proba(standardised(X)), atol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("solver", ["auto", "qr", "cholesky", "dual"])
def test_ridge_on_diabetes_matches_scikit_learn(solver, intercept):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    report = fit(X, y, penalty=0.5, standardize=False, solver=solver, intercept=intercept, folds=0).report()
    peer = Ridge(alpha=0.5 * len(y), solver="svd", fit_intercept=intercept).fit(X, y)
    assert_allclose(column(report), joined(peer)[not intercept :], rtol=1e-9)


def test_wide_ridge_uses_the_dual_form():
    X, y = regression(rows=30, columns=200)
    report = fit(X, y, penalty=0.1).report()
    assert report["fit"]["solver"] == "dual"
    assert_allclose(column(report), joined(Ridge(alpha=3, solver="svd").fit(standardised(X), y), X), rtol=1e-8)


def test_wide_ridge_converges_where_one_unstandardised_column_dwarfs_the_rest():
    X, y = regression(rows=10, columns=30)
    X = standardised(X)
    report = fit(X * np.append(1e12, np.ones(29)), y, penalty=1, standardize=False, folds=0).report()
    # The huge column is in effect unpenalised.
    expected = np.linalg.solve(X.T @ X / 10 + np.diag(np.arange(30) > 0), X.T @ y / 10)
    assert_allclose(column(report)[2:], expected[1:], rtol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "dual", "gradient_descent"])
def test_wide_least_squares_gives_the_solution_of_least_norm(solver):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((8, 20)) * np.linspace(1, 3, 20), random.standard_normal(8)
    report = fit(X, y, penalty=0, solver=solver, standardize=False, folds=0).report()
    assert_allclose(column(report)[1:], np.linalg.pinv(X - X.mean(axis=0)) @ (y - y.mean()), atol=1e-8)
    assert "least norm" in warning(report, "collinear")


@pytest.mark.parametrize("ratio", [1, 0.4])
@pytest.mark.parametrize("shape", [(200, 12), (40, 120)])
def test_lasso_and_elastic_net_match_scikit_learn_with_the_same_zeros(shape, ratio):
    X, y = regression(*shape)
    ours = column(fit(X, y, penalty=0.5, l1_ratio=ratio, folds=0).report())
    theirs = joined(ElasticNet(alpha=0.5, l1_ratio=ratio, tol=1e-14, max_iter=10**6).fit(standardised(X), y), X)
    assert_allclose(ours, theirs, rtol=1e-7)
    assert (ours == 0).any()


def test_softmax_lasso_matches_saga():
    X, y = classification(150, 5, classes=3)
    peer = LogisticRegression(C=1 / (150 * 0.02), l1_ratio=1, solver="saga", tol=1e-12, max_iter=10**5, random_state=0)
    ours = column(fit(X, y, penalty=0.02, l1_ratio=1, folds=0).report())
    theirs = joined(peer.fit(standardised(X), y), X)
    theirs[:, 0] -= theirs[:, 0].mean()
    assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("penalty", [0, 0.05])
def test_one_versus_rest_is_a_logistic_model_for_each_class_normalised(penalty):
    X, y = classification(classes=4)
    peer = OneVsRestClassifier(tight_logistic(penalty or 1e-30, len(y))).fit(standardised(X), y)
    model = fit(X, y, family="one_vs_rest", penalty=penalty)
    assert_allclose(model.predict_proba(X), peer.predict_proba(standardised(X)), atol=1e-9)


@pytest.mark.parametrize("covariance", ["model", "hc0", "hc3"])
def test_least_squares_inference_matches_statsmodels(covariance):
    X, y = regression()
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type=covariance.replace("model", "nonrobust"), use_t=True)
    report = fit(X, y, penalty=0, covariance=covariance, coverage=0.9).report()
    assert_allclose(column(report), peer.params, rtol=1e-9)
    assert_allclose(column(report, "p_value"), peer.pvalues, rtol=1e-7)
    assert_allclose(column(report, "interval"), peer.conf_int(0.1), rtol=1e-8)
    assert report["fit"]["bic"] == pytest.approx(peer.bic + np.log(len(y)))  # R counts the variance too.


@pytest.mark.parametrize("covariance", ["model", "hc0"])
def test_softmax_inference_matches_statsmodels(covariance):
    X, y = classification(400, classes=3)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, tol=1e-13, cov_type=covariance.replace("model", "nonrobust"))
    report = fit(X, y, penalty=0, reference_class=0, covariance=covariance).report()
    assert_allclose(column(report)[1:], peer.params.T, rtol=1e-8)
    assert_allclose(column(report, "std_error")[1:], peer.bse.T, rtol=1e-7)


def test_softmax_hc3_of_two_classes_is_the_logistic_one():
    X, y = classification()
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-13)
    scores = peer.model.score_obs(peer.params) / (1 - peer.get_hat_matrix_diag())[:, None]
    expected = np.sqrt(np.diag(peer.cov_params() @ scores.T @ scores @ peer.cov_params()))
    report = fit(X, y, penalty=0, family="softmax", reference_class=0, covariance="hc3").report()
    assert_allclose(column(report, "std_error")[1], expected, rtol=1e-7)


def test_ill_conditioned_logistic_terms_give_the_fit_of_their_orthogonal_form():
    random = np.random.default_rng(0)
    x = random.uniform(5, 9, 600)
    y = random.random(600) < expit(2 * np.sin(2 * x))
    peer = sm.Logit(y, np.polynomial.legendre.legvander((x - 7) / 2, 8)).fit(disp=0, tol=1e-13)
    report = fit(np.vander(x, 9, increasing=True)[:, 1:], y, penalty=0, folds=0).report()
    assert report["fit"]["log_likelihood"] == pytest.approx(peer.llf, rel=1e-7)
    assert column(report, "statistic")[-1] == pytest.approx(peer.tvalues[-1], rel=1e-5)
    assert not warning(report, "collinear") + warning(report, "not_converged")


@pytest.mark.parametrize("outlier", [0, 1e9])
def test_absolute_loss_solves_the_linear_programme(outlier):
    X, y = regression(101)
    y[3] += outlier
    design = sm.add_constant(standardised(X))
    dual = linprog(-np.minimum(y, 100), A_eq=design.T, b_eq=np.zeros(5), bounds=(-1, 1))
    model = fit(X, y, loss="absolute", penalty=0)
    assert_allclose(model.predict(X), design @ -dual.eqlin.marginals, atol=1e-7)
    assert model.report()["fit"]["converged"]


def test_absolute_loss_has_the_kernel_errors_of_statsmodels():
    X, y = regression(301)
    peer = sm.QuantReg(y, sm.add_constant(X)).fit(p_tol=1e-10, max_iter=10_000)
    assert_allclose(column(fit(X, y, loss="absolute", penalty=0).report(), "std_error"), peer.bse, rtol=1e-4)


def test_absolute_loss_with_a_lasso_matches_quantile_regression():
    X, y = regression(101)
    peer = QuantileRegressor(alpha=0.15 / 2).fit(standardised(X), y)
    ours = column(fit(X, y, loss="absolute", penalty=0.15, l1_ratio=1, folds=0).report())
    assert_allclose(ours, joined(peer, X), rtol=1e-6)


def test_squared_log_loss_is_least_squares_on_log1p():
    X, y = regression()
    peer = sm.OLS(np.log1p(y), sm.add_constant(X)).fit()
    answer = fit(X, y, loss="squared_log", penalty=0).answer(X[:5], coverage=0.9)
    assert_allclose(answer["predictions"], np.expm1(peer.fittedvalues[:5]))
    assert_allclose(answer["intervals"], np.expm1(peer.get_prediction().conf_int(obs=True, alpha=0.1)[:5]))


@pytest.mark.parametrize("classes", [2, 3])
def test_soft_targets_equal_a_weighted_row_for_each_class(classes):
    X, _ = classification(60)
    shares = np.random.default_rng(1).dirichlet(np.ones(classes), 60)
    peer = tight_logistic(0.01, 60)
    peer.fit(np.repeat(standardised(X), classes, axis=0), np.tile(range(classes), 60), sample_weight=shares.ravel())
    assert_allclose(fit(X, shares, penalty=0.01).predict_proba(X), peer.predict_proba(standardised(X)), atol=1e-9)


def test_a_flat_list_of_shares_is_a_soft_target_where_logistic_is_asked_for():
    X, _ = classification(60)
    shares = np.random.default_rng(1).random(60)
    peer = sm.GLM(shares, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-13)
    report = fit(X, shares, family="logistic", penalty=0).report()
    assert_allclose(column(report), peer.params, rtol=1e-8)
    assert report["fit"]["deviance"] == pytest.approx(peer.deviance)


def test_one_hot_rows_equal_their_labels_under_any_column_order():
    X, y = classification(classes=3)
    labels = np.array(["b", "c", "a"])
    one_hot = fit(X, np.eye(3, dtype=int)[y].tolist(), classes=list(labels), penalty=0.01)
    assert one_hot.classes == ["a", "b", "c"]
    assert_allclose(one_hot.predict_proba(X), fit(X, labels[y], penalty=0.01).predict_proba(X), atol=1e-12)


@pytest.mark.parametrize(("loss", "classes"), [("focal", 2), ("focal", 3), ("logit_norm", 3)])
def test_other_losses_reach_the_minimum_of_their_formulas(loss, classes):
    X, y = classification(120, 3, classes)
    design, scores = sm.add_constant(standardised(X)), classes if classes > 2 else 1

    def log_probabilities(theta):
        z = design @ theta.reshape(scores, -1).T
        if loss == "logit_norm":
            z = z / (0.2 * np.sqrt(1 + (z**2).sum(axis=1, keepdims=True)))
        return log_softmax(z if classes > 2 else np.hstack([0 * z, z]), axis=1)

    def objective(theta):
        own = log_probabilities(theta)[np.arange(len(y)), y]
        losses = -((1 - np.exp(own)) ** 1.5) * own if loss == "focal" else -own
        return losses.mean() + 0.02 / 2 * (theta.reshape(scores, -1)[:, 1:] ** 2).sum()

    start = 0.1 * np.random.default_rng(0).standard_normal(scores * 4)
    best = minimize(objective, start, method="BFGS", jac="3-point", options={"gtol": 1e-9})
    model = fit(X, y, loss=loss, focal_gamma=1.5, logit_norm_tau=0.2, penalty=0.02, folds=0)
    assert model.report()["fit"]["objective"] == pytest.approx(best.fun, rel=1e-9)
    assert_allclose(model.predict_proba(X), np.exp(log_probabilities(best.x)), atol=1e-4)


def test_focal_loss_with_gamma_zero_is_cross_entropy():
    X, y = classification()
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=0, cov_type="HC0")
    report = fit(X, y, loss="focal", focal_gamma=0, penalty=0).report()
    assert_allclose([column(report), column(report, "std_error")], [peer.params, peer.bse], rtol=1e-7)


def test_text_booleans_and_gaps_are_encoded_as_stated():
    table, y, _ = customers()
    numbers = table[["age", "member", "income"]].astype(float).fillna(table["income"].median()).to_numpy()
    indicators = [table["income"].isna(), *(table["home"] == level for level in ("own", "rent", "share"))]
    design = np.column_stack([standardised(numbers), *indicators])
    model = fit(table, y, penalty=0.01)
    assert_allclose(model.predict_proba(table), tight_logistic(0.01, len(y)).fit(design, y).predict_proba(design))
    terms = ["(intercept)", "age", "home=own", "home=rent", "home=share", "member", "income", "income=(missing)"]
    assert list(by_term(model.report())) == terms
    assert list(by_term(fit(table, y, penalty=0).report())) == terms[:2] + terms[3:]


@pytest.mark.parametrize(
    ("levels", "penalty", "classes"), [(90, 0, 0), (90, 0.01, 0), (1200, 0.001, 2), (120, 0.01, 3)]
)
def test_many_levels_give_the_answer_of_written_out_indicators(levels, penalty, classes):
    random = np.random.default_rng(0)
    codes, x = np.tile(np.arange(levels), 3), random.standard_normal(3 * levels)
    score = x + random.standard_normal(levels)[codes] + random.standard_normal(len(x))
    y = np.digitize(score, [0, 1][: classes - 1]) if classes else score
    table, design = (
        {"city": [f"c{code}" for code in codes], "x": x},
        np.column_stack([x / x.std(), np.eye(levels)[codes]]),
    )
    model = fit(table, y, penalty=penalty, folds=0)
    if classes:
        expected = tight_logistic(penalty, len(y)).fit(design, y).predict_proba(design)
    else:
        expected = Ridge(alpha=penalty * len(y) + 1e-10, solver="svd").fit(design, y).predict(design)
    assert_allclose(model.predict_proba(table) if classes else model.predict(table), expected, atol=1e-7)


def test_splines_are_cubic_between_the_stated_knots_and_flat_outside():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 500)
    y = np.sin(2 * x) + 0.1 * random.standard_normal(500)
    low, *inner, high = np.percentile(x, [1, 25, 50, 75, 99], method="averaged_inverted_cdf")
    grid = np.linspace(-4, 4, 41)

    def powers(values):
        values = values.clip(low, high)
        return np.column_stack([np.vander(values, 4), *(np.maximum(values - knot, 0) ** 3 for knot in inner)])

    expected = powers(grid) @ np.linalg.lstsq(powers(x), y)[0]
    assert_allclose(fit({"x": x}, y, splines=["x"], penalty=0).predict({"x": grid}), expected, atol=1e-9)


def test_extreme_scores_stay_finite():
    X, y = classification(classes=3)
    for model in (fit(X, y, penalty=0), fit(X, y > 0, penalty=0), fit(X, y, family="one_vs_rest", penalty=0)):
        probabilities = model.predict_proba(np.vstack([X[:2] * 1e6, X[:2] * -1e6]))
        assert_allclose(probabilities.sum(axis=1), 1)
        assert (probabilities >= 0).all()


def test_timestamps_and_a_huge_target_offset_cost_no_accuracy():
    X, y = regression()
    shifted = X.round(3) * 1000 + 1.7e12
    peer = sm.OLS(y, sm.add_constant(shifted - 1.7e12)).fit()
    report = fit(shifted, y + 1e6, penalty=0).report()
    assert report["fit"]["converged"]
    assert_allclose([column(report)[1:], column(report, "std_error")[1:]], [peer.params[1:], peer.bse[1:]], rtol=1e-8)
