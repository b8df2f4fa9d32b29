"""The peers. Each takes the data, our options and its tolerance, and gives an `Answer`."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn import linear_model

from benchmarks.fitting.objective import Answer, as_matrix

TOLERANCES = tuple(float(f"{size}e-{power}") for power in range(1, 11) for size in (5, 2, 1))[2:]


@dataclass(frozen=True)
class Peer:
    name: str
    fit: object
    tolerances: tuple = TOLERANCES


def _logistic(solver, X, y, options, tol):
    strength = 1 / (len(y) * options["penalty"])
    model = linear_model.LogisticRegression(C=strength, solver=solver, tol=tol, max_iter=1000)
    return Answer.of_peer(options["penalty"], model.fit(as_matrix(X), y))


def _ridge(solver, X, y, options, tol):
    model = linear_model.Ridge(len(y) * options["penalty"], solver=solver, tol=tol)
    return Answer.of_peer(options["penalty"], model.fit(X, y))


def _lasso(X, y, options, tol):
    model = linear_model.Lasso(options["penalty"], precompute=True, tol=tol, max_iter=100_000)
    return Answer.of_peer(options["penalty"], model.fit(X, y))


def _glum(X, y, options, tol):
    family = "normal" if options["family"] == "linear" else "binomial"
    model = GeneralizedLinearRegressor(
        family=family,
        alpha=options["penalty"],
        l1_ratio=options.get("l1_ratio", 0),
        gradient_tol=tol,
        robust=False,
    )
    model.fit(X, y)
    return Answer.of_peer(options["penalty"], model, None if options["penalty"] else model.std_errors(X, y))


def _ols(X, y, options, tol):
    found = sm.OLS(y, sm.add_constant(X, has_constant="add")).fit(method="qr")
    return Answer(0, found.params[:1], found.params[None, 1:], found.bse)


def penalty_search(penalties, row_count, tol):
    return linear_model.LogisticRegressionCV(
        Cs=1 / (row_count * np.array(penalties)),
        l1_ratios=(0,),
        cv=5,
        scoring="neg_log_loss",
        solver="newton-cholesky",
        tol=tol,
        n_jobs=2,
        use_legacy_attributes=False,
    )


def _logistic_cv(X, y, options, tol):
    model = penalty_search(options["penalty_grid"], len(y), tol).fit(X, y)
    return Answer.of_peer(1 / (len(y) * float(model.C_)), model)


def _ridge_cv(X, y, options, tol):
    model = linear_model.RidgeCV(len(y) * np.array(options["penalty_grid"])).fit(X, y)
    return Answer.of_peer(model.alpha_ / len(y), model)


def logistic(solver):
    return Peer(f"scikit-learn {solver}", partial(_logistic, solver))


_EXACT = (1e-10,)
NEWTON, NEWTON_CG, LBFGS = map(logistic, ("newton-cholesky", "newton-cg", "lbfgs"))
RIDGE = Peer("scikit-learn cholesky", partial(_ridge, "cholesky"), _EXACT)
RIDGE_CG = Peer("scikit-learn sparse_cg", partial(_ridge, "sparse_cg"))
LASSO = Peer("scikit-learn Lasso", _lasso)
GLUM = Peer("glum", _glum)
OLS = Peer("statsmodels OLS", _ols, _EXACT)
LOGISTIC_CV = Peer("scikit-learn LogisticRegressionCV", _logistic_cv)
RIDGE_CV = Peer("scikit-learn RidgeCV", _ridge_cv, _EXACT)
