"""The shortcuts for large data give the answers of the long way round. Each table is just large enough to take them."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import threadpoolctl
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

from betahat_models import OptionError, fit
from betahat_models.core.arrays import scores_of, sums_of
from betahat_models.core.dataset import MemoryDataset
from betahat_models.fitting import cross_validation
from betahat_models.fitting.fit import fit_table
from betahat_models.fitting.folds import split
from betahat_models.options import FitOptions
from betahat_models.solvers import least_squares
from betahat_models.solvers.descent import damped_inverse
from betahat_models.tables import Table
from tests.models.samples import column

PLAIN = {"standardize": False, "folds": 0}


def tall(kind, rows=45_000, columns=18):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    X[:, 1:] += 0.8 * X[:, :-1]
    if kind == "heavy tails":
        X /= np.sqrt(random.chisquare(1.5, (rows, 1)))
    if kind == "rare indicators":
        X[:, 9:] = random.random((rows, columns - 9)) < np.geomspace(2e-4, 5e-3, columns - 9)
    if kind == "nearly collinear":
        X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    signal = X @ random.normal(0, 0.4, columns)
    y = (random.random(rows) < expit(signal - 8 * (kind == "rare positives"))).astype(int)
    order = np.argsort(y) if kind == "sorted" else slice(None)
    return X[order] * np.geomspace(0.1, 10, columns) + 2, y[order]


def peer_logistic(X, y, penalty, **options):
    options = {"solver": "newton-cholesky", "tol": 1e-13, "max_iter": 500} | options
    return LogisticRegression(C=1 / (len(y) * penalty), **options).fit(X, y)


@pytest.mark.parametrize(
    "kind", ["plain", "sorted", "heavy tails", "rare indicators", "rare positives", "nearly collinear"]
)
def test_a_sampled_start_and_a_kept_hessian_reach_the_optimum(kind):
    X, y = tall(kind)
    model = fit(X, y, penalty=1e-7, **PLAIN)
    assert model.report()["fit"]["converged"]
    assert_allclose(model.predict_proba(X), peer_logistic(X, y, 1e-7).predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("power", [-60, 60])
def test_units_that_float32_cannot_hold_change_nothing(power):
    X, y = tall("plain")
    expected = fit(X, y, penalty=1e-4, folds=0).predict_proba(X)
    assert_allclose(fit(X * 10.0**power, y, penalty=1e-4, folds=0).predict_proba(X * 10.0**power), expected, atol=1e-8)


def test_a_large_likelihood_has_the_errors_of_statsmodels():
    X, y = tall("plain")
    report, peer = fit(X, y, penalty=0, folds=0).report(), sm.Logit(y, sm.add_constant(X)).fit(disp=0, tol=1e-13)
    assert_allclose(column(report), peer.params, rtol=1e-9)
    assert_allclose(column(report, "std_error"), peer.bse, rtol=1e-9)


def test_separation_by_a_few_of_many_rows_is_still_found():
    X, y = tall("plain")
    X[:, 0] = np.isin(np.arange(len(y)), np.flatnonzero(y)[:6])
    warnings = fit(X[:15_000], y[:15_000], penalty=0, folds=0).report()["warnings"]
    assert [each["column"] for each in warnings if each["code"] == "separation"] == ["x0"]


@pytest.mark.parametrize("condition", [1, 1e3, 1e7])
def test_large_least_squares_keeps_its_digits_at_any_condition(condition):
    X, _ = tall("plain")
    X[:, 1] = X[:, 0] + X[:, 1] / condition
    y = X.sum(axis=1) + np.random.default_rng(1).standard_normal(len(X))
    report, peer = fit(X, y, penalty=0, folds=0).report(), sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(column(report), peer.params, rtol=1e-6)
    assert_allclose(column(report, "std_error"), peer.bse, rtol=1e-6)


def test_a_lasso_from_the_gram_matrix_is_that_of_the_rows():
    X, y = tall("plain")
    peer = Lasso(0.01, tol=1e-14, max_iter=100_000).fit(X, y)
    ours = column(fit(X, y, family="linear", penalty=0.01, l1_ratio=1, **PLAIN).report())
    assert_allclose(ours, [peer.intercept_, *peer.coef_], rtol=1e-8)


@pytest.mark.parametrize(("penalty", "spread"), [(0.1, 1), (1e-9, 1), (0.1, 1e4)])
def test_a_float32_kernel_is_refined_or_replaced(penalty, spread):
    random = np.random.default_rng(0)
    X = random.standard_normal((500, 4_200)) + 3
    X[:, :5] *= spread
    X[:, 7] = 1
    y = X[:, 10:30].sum(axis=1) + random.standard_normal(500)
    report, peer = fit(X, y, penalty=penalty, **PLAIN).report(), Ridge(500 * penalty, solver="svd").fit(X, y)
    assert (report["fit"]["solver"], report["fit"]["converged"]) == ("dual", True)
    assert_allclose(column(report), [peer.intercept_, *peer.coef_], atol=1e-8)


@pytest.mark.parametrize(("factors", "intercept", "forms_kernel"), [(20, True, 0), (20, False, 0), (400, True, 1)])
def test_very_wide_ridge_forms_its_kernel_only_where_a_sketch_fails(monkeypatch, factors, intercept, forms_kernel):
    random, kernels = np.random.default_rng(0), []
    monkeypatch.setattr(least_squares, "is_worth_sketching", lambda rows, columns: True)
    monkeypatch.setattr(least_squares, "_ROWS_A_STEP", 25)
    monkeypatch.setattr(
        least_squares, "damped_inverse", lambda *arguments: kernels.append(1) or damped_inverse(*arguments)
    )
    X = random.standard_normal((500, 5_000)) + 0.5
    X += (
        random.standard_normal((500, factors))
        / np.arange(1, factors + 1)
        @ random.normal(0, 30 * forms_kernel + 1, (factors, 5_000))
    )
    y, weights = X[:, 10:30].sum(axis=1) + random.standard_normal(500), random.uniform(0.8, 1.2, 500)
    report = fit(X, y, penalty=0.1, weights=weights, intercept=intercept, **PLAIN).report()
    peer = Ridge(0.1 * weights.sum(), solver="cholesky", fit_intercept=intercept).fit(X, y, weights)
    assert (report["fit"]["converged"], min(len(kernels), 1)) == (True, forms_kernel)
    assert_allclose(column(report), [peer.intercept_] * intercept + [*peer.coef_], atol=1e-8)


def test_conjugate_gradients_on_many_levels_reach_the_optimum():
    random = np.random.default_rng(0)
    codes, numbers = np.arange(20_000) % 1_100, random.standard_normal((20_000, 3))
    y = (random.random(20_000) < expit(numbers[:, 0] + random.standard_normal(1_100)[codes])).astype(int)
    table = pd.DataFrame(numbers).add_prefix("x").assign(shop=[f"s{code:04}" for code in codes])
    terms = pd.get_dummies(table, dtype=float, sparse=True).astype(pd.SparseDtype(float, 0)).sparse.to_coo()
    peer = peer_logistic(terms, y, 1e-4, solver="newton-cg", tol=1e-11)
    assert_allclose(
        column(fit(table, y, penalty=1e-4, **PLAIN).report()), [*peer.intercept_, *peer.coef_[0]], atol=1e-6
    )


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("rows", "weighted"), [(30_000, False), (30_001, False), (30_000, True)])
def test_a_later_gap_gets_the_exact_median_of_a_large_table(rows, weighted, order):
    random, steps = np.random.default_rng(0), np.arange(rows)
    draws = [random.standard_normal(rows), random.lognormal(0, 2, rows), random.integers(18, 80, rows)]
    X = np.array(
        [*draws, random.random(rows) < 0.2, steps % 2, steps, steps % 7 + steps / rows], order=order, dtype=float
    ).T
    weights = random.integers(1, 4, rows) if weighted else np.ones(rows, dtype=int)
    model = fit(X, X @ np.ones(7) + random.standard_normal(rows), weights=weights, penalty=1e-3, folds=0)
    medians = np.median(np.repeat(X, weights, axis=0), axis=0)
    for place in range(7):
        gap = np.where(np.arange(7) == place, np.nan, medians)
        assert model.predict([gap]) == pytest.approx(model.predict([medians]), rel=1e-13)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_later_gap_in_a_very_large_table_gets_a_value_near_the_median(weighted):
    random = np.random.default_rng(0)
    X = np.sort(random.lognormal(size=(60_000, 40)), axis=0)
    X[:, 1:] = random.permuted(X[:, 1:], axis=0)
    weights = np.linspace(1, 5, len(X)) if weighted else np.ones(len(X))
    model = fit(X, X.sum(axis=1), weights=weights, weight_kind="precision", penalty=0, folds=0)
    fills = model.predict(np.where(np.eye(40), np.nan, 0.0))
    assert_allclose(weights @ (fills > X) / weights.sum(), 0.5, atol=0.02)


def test_a_large_report_is_the_same_on_one_thread_as_on_several_and_from_unaligned_numbers():
    random = np.random.default_rng(0)
    X = random.standard_normal((25_000, 4))
    y = random.random(len(X)) < expit(X[:, 0])
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    options = FitOptions.of({"penalty": 0, "folds": 0})
    one, many = (fit_table(Table.of(rows), y, options, threads=count) for rows, count in ((X, 1), (unaligned, 3)))
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    for report in (one.report, many.report):
        assert report["fit"]["log_likelihood"] == pytest.approx(peer.llf, rel=1e-10)
        assert_allclose([each["estimate"] for each in report["effects"]], peer.get_margeff().margeff, atol=1e-6)
    assert many.report["metrics"]["training"]["auc"] == pytest.approx(one.report["metrics"]["training"]["auc"])


def test_the_intervals_of_many_rows_are_checked_by_students_distribution():
    random = np.random.default_rng(0)
    X = random.standard_normal((30_000, 2))
    y = X[:, 0] + random.standard_t(5, len(X))
    peer = sm.OLS(y, sm.add_constant(X)).fit().get_prediction()
    for entry in fit_table(Table.of(X), y, FitOptions(penalty=0, folds=0)).calibration["coverage"]:
        lower, upper = peer.conf_int(obs=True, alpha=1 - entry["nominal"]).T
        assert entry["observed"] == pytest.approx(np.mean((lower < y) & (y < upper)), abs=1e-12)


def with_gaps_and_levels(rows):
    random = np.random.default_rng(3)
    table = pd.DataFrame(
        {"a": random.lognormal(size=rows), "b": random.standard_normal(rows), "c": random.random(rows)}
    )
    table["kind"] = random.choice(["p", "q", "r"], rows)
    signal = table["b"] + np.log(table["a"]) + (table["kind"] == "q")
    table.loc[random.random(rows) < 0.2, "a"] = np.nan
    return table, signal.to_numpy() + random.logistic(size=rows)


@pytest.mark.parametrize("family", ["linear", "logistic"])
@pytest.mark.parametrize(("rows", "lone_level"), [(300, False), (300, True), (40_000, False)])
def test_folds_that_share_their_terms_score_as_separate_fits_do(family, rows, lone_level):
    table, y = with_gaps_and_levels(rows)
    table.loc[: 0 if lone_level else -1, "kind"] = "lone"
    y = (y > 0).astype(int) if family == "logistic" else y
    grid = [1.0, 0.1, 0.01, 1e-4]
    report = fit(table, y, family=family, penalty_grid=grid).report()
    folds = split(y if family == "logistic" else None, rows, 5, None, 0).of_row
    expected = []
    for penalty in grid:
        predicted = np.empty(rows)
        for held in (folds == fold for fold in range(5)):
            predicted[held] = by_hand(table[~held], y[~held], table[held], family, penalty)
        losses = (predicted - y) ** 2 if family == "linear" else -np.log(np.where(y, predicted, 1 - predicted))
        expected.append(losses.mean())
    path = report["validation"]["penalty_path"]
    assert [entry["penalty"] for entry in path] == grid
    assert_allclose([entry["loss"] for entry in path], expected, rtol=1e-9 if family == "linear" else 2e-4)
    assert report["penalty"] == grid[np.argmin(expected)]
    validation = report["metrics"]["validation"]
    assert (validation["rmse"] ** 2 if family == "linear" else validation["log_loss"]) == pytest.approx(
        min(expected), 1e-8
    )


def by_hand(train, y, held, family, penalty):
    """Everything is learnt from `train`. An unseen level has the average of the others."""
    numbers = train[["a", "b", "c"]]
    filled, shares = numbers.fillna(numbers.median()), train["kind"].value_counts(normalize=True)

    def terms(rows):
        scaled = (rows[list(numbers)].fillna(numbers.median()) - filled.mean()) / filled.std(ddof=0)
        levels = [
            np.where(rows["kind"].isin(shares.index), rows["kind"] == level, share) for level, share in shares.items()
        ]
        return np.column_stack([scaled, rows["a"].isna(), *levels])

    if family == "linear":
        return Ridge(len(y) * penalty).fit(terms(train), y).predict(terms(held))
    return peer_logistic(terms(train), y, penalty).predict_proba(terms(held))[:, 1]


@pytest.mark.parametrize("grid", [[], [0], [-1], ["a"], [True], [float("nan")], [1.0] * 101])
def test_a_senseless_grid_is_refused(grid):
    with pytest.raises(OptionError, match="penalty_grid must be a list of 1 to 100 numbers"):
        fit([[1], [2], [3]], [1, 2, 4], penalty_grid=grid)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"family": "softmax"}])
def test_folds_that_start_in_one_pass_take_fewer_and_end_at_the_same_place(monkeypatch, options):
    X, y = tall("plain", rows=12_000)
    X[::50, 3] = np.nan
    reduce, passes = MemoryDataset.reduce, []
    monkeypatch.setattr(MemoryDataset, "reduce", lambda *arguments: passes.append(1) or reduce(*arguments))
    together, shared = fit(X, y, **options).report(), len(passes)
    monkeypatch.setattr(cross_validation, "share_first_pass", lambda *_: None)
    apart = fit(X, y, **options).report()
    assert shared < len(passes) - shared
    paths = [
        [(step["penalty"], step["loss"]) for step in each["validation"]["penalty_path"]] for each in (together, apart)
    ]
    assert_allclose(*paths, rtol=1e-9)
    assert_allclose(column(together), column(apart), rtol=1e-7, atol=1e-10)
    assert_allclose(*(each["metrics"]["validation"]["log_loss"] for each in (together, apart)), rtol=1e-9)


@pytest.mark.parametrize("rows", [255, 256, 1_000])
@pytest.mark.parametrize("scores", [1, 3, 17])
def test_products_in_short_runs_are_those_of_all_the_rows(rows, scores, monkeypatch):
    monkeypatch.setattr("betahat_models.core.arrays._UNPACKED", 1_000_000)  # As on a processor with AVX-512.
    random = np.random.default_rng(0)
    X, coefficients, values = (random.normal(size=shape) for shape in [(rows, 7), (scores, 7), (rows, scores)])
    assert_allclose(scores_of(X, coefficients), np.einsum("nd,kd->nk", X, coefficients), atol=1e-12)
    assert_allclose(sums_of(X, values), np.einsum("nd,nk->kd", X, values), atol=1e-11)


def test_a_grid_beside_a_fixed_penalty_is_refused():
    with pytest.raises(OptionError, match="leave out penalty"):
        fit([[1], [2], [3]], [1, 2, 4], penalty=1, penalty_grid=[1, 2])


def without_times(report):
    return report | {"fit": report["fit"] | {"seconds": None}}


@pytest.mark.parametrize("rows", [500, 20_000])
@pytest.mark.parametrize("options", [{"penalty": 0, "folds": 0}, {}])
def test_reusing_the_arrays_after_a_fit_changes_nothing(rows, options):
    X, _ = tall("plain", rows)
    y, weights = X[:, 0] + np.sin(X[:, 9]), np.ones(rows)
    expected, model = (
        without_times(fit(X, y, weights=weights, **options).report()),
        fit(X, y, weights=weights, **options),
    )
    at_the_medians = fit(X, y, weights=weights, **options).predict([np.median(X, axis=0)])
    X[:], y[:], weights[:] = 7, 0, 3
    assert without_times(model.report()) == expected
    assert model.predict([[None] * X.shape[1]]) == pytest.approx(at_the_medians)


def test_a_model_can_be_pickled_and_holds_no_rows():
    X, y = tall("plain", 20_000)
    stored = pickle.dumps(model := fit(X, y, penalty=0.1, folds=0))
    assert len(stored) < X.nbytes / 2
    assert_allclose(pickle.loads(stored).predict_proba(X), model.predict_proba(X), rtol=0)


def test_fits_side_by_side_agree_and_give_blas_its_threads_back():
    X, y = tall("plain")
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        models = list(pool.map(partial(fit, X, penalty=1e-4, folds=0), [y] * 3))
        assert {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"} == {2}
    for model in models:
        assert_allclose(column(model.report()), column(fit(X, y, penalty=1e-4, folds=0).report()), rtol=1e-8)


def test_progress_only_rises():
    table, y = with_gaps_and_levels(300)
    shares = []
    fit_table(Table.of(table), y, FitOptions.of({"splines": "auto"}), progress=lambda share, _: shares.append(share))
    assert len(set(shares)) > 10
    assert shares == sorted(shares) and 0 < shares[0] < shares[-1] < 1
