"""scikit-learn's models as equations, against the models themselves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn import linear_model as linear
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import betahat
import betahat_models
from betahat.sklearn import Classifier
from betahat.sklearn.conversion import equation_of
from tests.service.kinds import ROWS

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Found unknown categories")

TABLE = pd.DataFrame(ROWS).assign(ward=np.arange(90) % 4, coded=np.arange(90) % 5 - 1)
TABLE.loc[::11, "city"] = np.nan
TABLE.loc[1:2, "city"] = ["NA", "a=b:c"]
X = TABLE.drop(columns=["bought", "tier", "amount"])
NEW = pd.concat([X, X[:3].assign(city="Bergen", ward=9)])
NUMBERS = TABLE[["a", "coded"]].to_numpy()


def agree(estimator, rows, /, **options):
    model = betahat_models.from_equation(equation_of(estimator, **options))
    if model.classes:
        assert model.classes == estimator.classes_.tolist()
        assert_allclose(model.predict_proba(rows), estimator.predict_proba(rows), atol=1e-12)
    else:
        assert_allclose(model.predict(rows), estimator.predict(rows), rtol=1e-10, atol=1e-12)
    return model


@pytest.mark.parametrize("target", ["member", "tier"])
@pytest.mark.parametrize(
    "model",
    [
        linear.LogisticRegression(),
        linear.LogisticRegressionCV(Cs=2, cv=2),
        linear.SGDClassifier(loss="log_loss", alpha=0.1, random_state=0),
        OneVsRestClassifier(linear.LogisticRegression(fit_intercept=False)),
        LinearDiscriminantAnalysis(),
        GridSearchCV(linear.LogisticRegression(), {"C": [1]}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_classifier_gives_the_same_probabilities(model, target):
    agree(clone(model).fit(NUMBERS, TABLE[target]), NUMBERS)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        *(
            (model, "linear")
            for model in (linear.LinearRegression(), linear.RidgeCV(), linear.Lasso(0.1), linear.ElasticNetCV(cv=2))
        ),
        *((model, "linear") for model in (linear.HuberRegressor(), linear.SGDRegressor(), linear.TweedieRegressor())),
        (linear.PoissonRegressor(), "poisson"),
        (linear.GammaRegressor(), "gamma"),
        (linear.TweedieRegressor(power=1.3), "tweedie"),
    ],
    ids=str,
)
def test_a_regressor_gives_the_same_predictions(model, family):
    assert agree(model.fit(NUMBERS, TABLE["amount"]), NUMBERS).report()["family"] == family


def piped(*transformers, **options):
    return make_pipeline(make_column_transformer(*transformers, **options), linear.LogisticRegression())


IGNORING = OneHotEncoder(handle_unknown="ignore")
PIPELINES = {
    "usual": piped(
        (make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()), ["a", "b"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), IGNORING), ["city"]),
        (IGNORING, ["ward", "member"]),
    ),
    "scaled first": piped((make_pipeline(preprocessing.MinMaxScaler(), SimpleImputer()), slice("a", "b"))),
    "pandas' gaps": piped((SimpleImputer(missing_values=pd.NA), ["b"])),
    "two fills": piped((make_union(SimpleImputer(), SimpleImputer(strategy="constant", fill_value=7)), [1])),
    "a code for gaps": piped(
        (SimpleImputer(missing_values=-1, add_indicator=True), ["coded"]), ("passthrough", ["member"])
    ),
    "gaps as a level": piped((OneHotEncoder(drop="first", handle_unknown="ignore"), ["city"])),
    "a constant level": piped(
        (make_pipeline(SimpleImputer(strategy="constant", fill_value="missing"), IGNORING), ["city"])
    ),
    "rare levels": piped(
        (OneHotEncoder(min_frequency=10, drop="first", handle_unknown="infrequent_if_exist"), ["city"])
    ),
    "scaled levels": make_pipeline(
        ColumnTransformer(
            [
                ("levels", IGNORING, ["city"]),
                ("none", StandardScaler(), []),
                ("numbers", preprocessing.RobustScaler(), make_column_selector("^a$")),
            ],
            transformer_weights={"levels": 3},
            sparse_threshold=0,
        ),
        preprocessing.MaxAbsScaler(),
        StandardScaler(with_std=False),
        SelectKBest(k=4),
        linear.LogisticRegression(),
    ),
    "the rest": piped(("drop", ["city", "day", "b"]), remainder="passthrough"),
}


@pytest.mark.parametrize(("name", "target"), [("usual", "bought"), *((name, "tier") for name in PIPELINES)])
def test_a_pipeline_answers_alike_with_gaps_and_new_levels(name, target):
    agree(clone(PIPELINES[name]).fit(X, TABLE[target]), NEW, rows=X)


def test_a_pipeline_may_have_been_fitted_on_an_array_of_objects():
    array = X[["city", "a", "b"]].to_numpy()
    estimator = piped((IGNORING, [0]), (SimpleImputer(), [1, 2])).fit(array, TABLE["bought"])
    model = agree(estimator, array, rows=array, features=["city", "a", "b"])
    assert_allclose(model.predict_proba(X), estimator.predict_proba(array))


def test_truths_with_gaps_are_levels_and_levels_that_would_be_misread_are_refused():
    rows = pd.DataFrame({"smoke": [True, False, np.nan] * 30})
    agree(make_pipeline(clone(IGNORING), linear.Ridge()).fit(rows, TABLE["amount"]), rows)
    for levels, words in ((["a", " a"], "several spellings"), (["a", "(other)"], "any new one")):
        with pytest.raises(ValueError, match=words):
            equation_of(make_pipeline(OneHotEncoder(), linear.Ridge()).fit([[level] for level in levels], [0, 1]))


def test_rows_with_names_name_the_columns_of_a_model_that_had_none():
    rows = pd.DataFrame(NUMBERS)
    agree(linear.Ridge().fit(rows, TABLE["amount"]), rows, rows=rows)


def test_the_first_class_may_be_the_positive_one_and_the_rows_sparse():
    estimator = linear.LogisticRegression().fit(NUMBERS, TABLE["bought"])
    assert agree(estimator, NUMBERS, rows=csr_array(NUMBERS), positive_class="no").report()["positive_class"] == "no"


def test_what_the_pipeline_refuses_the_equation_refuses():
    model = agree(piped((OneHotEncoder(), ["ward"]), (StandardScaler(), ["a"])).fit(X, TABLE["bought"]), X)
    for row in ({"ward": 9, "a": 0}, {"ward": None, "a": 0}, {"ward": 1, "a": None}):
        with pytest.raises(betahat_models.DataError):
            model.predict([row])


class Shifted(StandardScaler):
    pass


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([PCA(), linear.Ridge()], "PCA"),
        ([Shifted(), linear.Ridge()], "Shifted"),
        ([preprocessing.FunctionTransformer(np.tanh), linear.Ridge()], "FunctionTransformer"),
        ([preprocessing.MinMaxScaler(clip=True), linear.Ridge()], "MinMaxScaler.*clip"),
        ([StandardScaler(), OneHotEncoder(), linear.Ridge()], "OneHotEncoder"),
        ([linear.RidgeClassifier()], "RidgeClassifier"),
        ([linear.SGDClassifier()], "SGDClassifier.*hinge"),
        ([linear.TweedieRegressor(power=3)], "TweedieRegressor.*power"),
    ],
)
def test_a_step_that_is_not_known_is_refused_by_name(steps, name):
    with pytest.raises(ValueError, match=name):
        equation_of(make_pipeline(*steps).fit(NUMBERS, TABLE["ward"] + 1))


def test_a_model_that_is_not_fitted_is_refused():
    with pytest.raises(NotFittedError):
        equation_of(PIPELINES["usual"])


@pytest.fixture(scope="module")
def service(client):
    with betahat.Client(str(client.base_url)) as connected:
        yield connected


def test_an_imported_pipeline_is_served_as_scikit_learn_answers(service):
    estimator = clone(PIPELINES["usual"]).fit(X, TABLE["bought"])
    report = service.import_estimator("from-sklearn", estimator, target="bought", threshold=0.3)
    assert report["calibration"] is None and (report["target"], report["threshold"]) == ("bought", 0.3)
    assert_allclose(service.predict_proba(NEW, model="from-sklearn")["probabilities"], estimator.predict_proba(NEW))
    own = Classifier(splines=["a"], penalty=0.01, folds=0).fit(X[["a", "city"]], TABLE["bought"])
    report = service.import_estimator("from-sklearn", own, target="bought", threshold=0.3)
    assert (report["target"], report["threshold"]) == ("bought", 0.3)
    assert_allclose(
        service.predict_proba(X, model="from-sklearn")["probabilities"], own.predict_proba(X[["a", "city"]])
    )


def test_no_version_is_added_unless_the_equation_answers_as_the_estimator_does(service):
    far = NUMBERS + np.array([500, 0])  # At 0, every probability is 0 or 1.
    estimator = make_pipeline(StandardScaler(), linear.LogisticRegression()).fit(far, TABLE["bought"])
    estimator[0].transform = lambda rows: 1.01 * StandardScaler.transform(estimator[0], rows)
    with pytest.raises(ValueError, match="nothing was imported"):
        service.import_estimator("never-imported", estimator)
    with pytest.raises(betahat.ServiceError, match="never-imported"):
        service.model("never-imported")
