"""`betahat.sklearn`'s estimators, against scikit-learn's checks and its own models."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator, check_sample_weight_equivalence_on_dense_data

import betahat_models
from betahat.sklearn import Classifier, Regressor
from betahat_models.options import FitOptions
from tests.service.kinds import FEATURES, OUTCOME_ROWS

TABLE = pd.DataFrame(OUTCOME_ROWS)
NUMBERS = TABLE[["a", "days"]].to_numpy()
EXACT = {"penalty": 0, "folds": 0}
EXCEPTIONS = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "penalty=auto is chosen on folds, and the copies of a repeated row fall in other folds than one weighted row",
)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_checks_pass(kind):
    check_sample_weight_equivalence_on_dense_data(kind.__name__, kind(penalty=0.01, folds=0))
    results = check_estimator(kind(), expected_failed_checks=EXCEPTIONS, on_skip=None, on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
    assert {each["check_name"] for each in results if each["status"] == "xfail"} == set(EXCEPTIONS)


def test_the_parameters_are_the_options_of_fit():
    parameters = Regressor().get_params()
    assert vars(FitOptions()).items() - parameters.items() == {("target", None)} and "bad_cells" in parameters
    assert repr(clone(Classifier(splines=["a"]))) == "Classifier(splines=['a'])"
    with pytest.raises(TypeError, match="alpha"):
        Classifier(alpha=1)


@pytest.mark.parametrize(
    ("ours", "theirs", "target"),
    [
        (Classifier(**EXACT), linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12), "bought"),
        (
            Classifier(**EXACT, positive_class="no"),
            linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12),
            "bought",
        ),
        (Regressor(**EXACT), linear_model.LinearRegression(), "member"),
        (
            Regressor(**EXACT, family="poisson"),
            linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12),
            "visits",
        ),
    ],
)
def test_weighted_coefficients_are_scikit_learns(ours, theirs, target):
    for estimator in (ours, theirs):
        estimator.fit(NUMBERS, TABLE[target], sample_weight=1 + np.arange(len(TABLE)) % 3)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-6, strict=True)


@pytest.mark.parametrize("labels", [["low", "mid", "top"], ["NA", "EU", "eu"], [10, 9, -1], ["10", "9", " x"]])
def test_probabilities_and_coefficients_are_in_the_order_of_the_classes(labels):
    y = TABLE["tier"].map(dict(zip(["low", "mid", "top"], labels, strict=True)))
    ours = Classifier(**EXACT, reference_class=labels[0]).fit(NUMBERS, y)
    theirs = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(NUMBERS, y)
    assert_allclose(ours.predict_proba(NUMBERS), theirs.predict_proba(NUMBERS), atol=1e-6)
    assert_allclose(ours.coef_ - ours.coef_[0], theirs.coef_ - theirs.coef_[0], atol=1e-5)
    assert ours.predict(NUMBERS).tolist() == theirs.predict(NUMBERS).tolist()


def test_a_frame_with_text_and_gaps_is_fitted_as_the_library_fits_it():
    options = {"splines": ["a"], "penalty": 0.01, "folds": 0, "threshold": 0.2}
    estimator = pickle.loads(pickle.dumps(Classifier(**options).fit(TABLE[FEATURES], TABLE["bought"])))
    model = betahat_models.fit(TABLE, target="bought", features=FEATURES, **options)
    assert_allclose(estimator.predict_proba(TABLE[FEATURES]), model.predict_proba(TABLE))
    assert estimator.predict(TABLE[FEATURES]).tolist() == model.predict(TABLE).tolist()
    assert list(estimator.feature_names_in_) == FEATURES and not hasattr(estimator, "coef_")


def test_they_work_in_pipelines_and_searches():
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["a"]), sparse_threshold=1)
    search = GridSearchCV(
        make_pipeline(encoder, Classifier(folds=0)), {"classifier__penalty": [1e3, 0.01]}, cv=2, scoring="neg_log_loss"
    )
    assert search.fit(TABLE, TABLE["bought"]).best_params_ == {"classifier__penalty": 0.01}
    groups = np.arange(len(TABLE)) // 3
    folds = {"cv": GroupKFold(2), "groups": groups, "params": {"groups": groups}, "error_score": "raise"}
    assert cross_val_score(Regressor(), TABLE[FEATURES], np.log(TABLE["amount"]), **folds).min() > 0.2
    noise = np.random.default_rng(5).standard_normal(len(TABLE))
    assert RFE(Classifier(**EXACT)).fit(np.c_[noise, TABLE["a"]], TABLE["bought"]).support_.tolist() == [False, True]


def test_the_options_choose_the_family_and_the_kind_of_estimator_bounds_it():
    def family(estimator, y, **each_row):
        return estimator.set_params(**EXACT).fit(TABLE[["a", "offers"]], y, **each_row).model_.report()["family"]

    assert family(Regressor(exposure="offers"), TABLE["visits"]) == "poisson"
    assert family(Classifier(), TABLE["days"], event=TABLE["left"]) == "survival"
    assert family(Classifier(trials="offers"), TABLE["taken"]) == "logistic"
    grades = TABLE["tier"].astype(pd.CategoricalDtype(["top", "mid", "low"], ordered=True))
    assert Classifier(family="ordinal", **EXACT).fit(NUMBERS, grades).model_.classes == ["top", "mid", "low"]
    with pytest.raises(ValueError, match="which Regressor fits"):
        family(Classifier(family="poisson"), TABLE["taken"])


def test_without_scikit_learn_the_import_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import betahat.sklearn"
    assert (
        "pip install 'betahat[sklearn]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
