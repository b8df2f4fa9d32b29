"""What must not change an answer: the solver, the order, the units, the names and the block size."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from betahat_models import fit
from betahat_models.fitting.fit import fit_table
from betahat_models.options import FitOptions
from betahat_models.rows import training
from betahat_models.tables import Table
from tests.models.samples import classification, column, customers, regression

seeds = st.integers(0, 10_000)
few = settings(max_examples=4)
MODELS = [
    {"family": "linear", "penalty": 0},
    {"family": "linear", "penalty": 0.1, "l1_ratio": 0.5, "splines": "all"},
    {"family": "linear", "penalty": 0.01, "loss": "absolute"},
    {"family": "logistic", "penalty": 0},
    {"family": "logistic", "penalty": 0.01},
    {"family": "softmax", "penalty": 0.01},
    {"family": "one_vs_rest", "penalty": 0.01, "l1_ratio": 1},
]
models = pytest.mark.parametrize("options", MODELS, ids=lambda options: "-".join(map(str, options.values())))


def problem(options, seed):
    table, labels, values = customers(150, seed)
    return table, {"linear": values, "logistic": labels}.get(options["family"], np.digitize(values, [46, 52]))


def outputs(table, y, options, on=None, **more):
    model = fit(table, y, folds=0, **options, **more)
    return (model.predict_proba if model.classes else model.predict)(table if on is None else on)


@pytest.mark.parametrize(
    ("classes", "options", "solvers"),
    [
        (0, {"penalty": 0}, "qr cholesky dual newton lbfgs gradient_descent sgd coordinate_descent"),
        (0, {"penalty": 0.1}, "qr cholesky dual newton lbfgs gradient_descent sgd coordinate_descent"),
        (0, {"penalty": 0.3, "l1_ratio": 0.8}, "coordinate_descent gradient_descent sgd"),
        (2, {"penalty": 0}, "newton lbfgs gradient_descent sgd coordinate_descent"),
        (3, {"penalty": 0.01}, "newton lbfgs gradient_descent sgd coordinate_descent"),
        (3, {"penalty": 0.01, "standardize": False}, "newton lbfgs gradient_descent coordinate_descent"),
        (3, {"penalty": 0.02, "l1_ratio": 0.8}, "coordinate_descent gradient_descent sgd"),
    ],
)
@settings(max_examples=2)
@given(seed=seeds)
def test_solvers_agree(classes, options, solvers, seed):
    X, y = classification(classes=classes, seed=seed) if classes else regression(seed=seed)
    reports = {solver: fit(X, y, solver=solver, folds=0, **options).report() for solver in solvers.split()}
    first = next(iter(reports.values()))
    for solver, report in reports.items():
        assert (report["fit"]["solver"], report["fit"]["converged"]) == (solver, True)
        assert_allclose(column(report), column(first), rtol=1e-5, atol=1e-9)
        assert ((column(report) == 0) == (column(first) == 0)).all()
        losses = report["fit"]["loss_by_iteration"]
        assert (len(losses), losses[-1]) == (report["fit"]["iterations"], report["fit"]["objective"])
        assert (np.diff(losses) <= 1e-12).all()


@models
@few
@given(seed=seeds)
def test_the_order_of_rows_and_columns_changes_nothing(options, seed):
    table, y = problem(options, seed)
    rows = np.random.default_rng(seed).permutation(len(y))
    shuffled = outputs(table.iloc[rows, ::-1], y[rows], options, on=table)
    assert_allclose(shuffled, outputs(table, y, options), atol=1e-7)


@models
@few
@given(seed=seeds, power=st.integers(-12, 12), offset=st.floats(-1e4, 1e4))
def test_the_units_of_a_feature_change_nothing(options, seed, power, offset):
    table, y = problem(options, seed)
    rescaled = table.assign(age=(table["age"] + offset) * 10.0**power, income=table["income"] / 1000)
    assert_allclose(outputs(rescaled, y, options), outputs(table, y, options), atol=1e-7)


@models
@few
@given(seed=seeds)
def test_a_weight_equals_that_many_copies_of_the_row(options, seed):
    table, y = problem(options, seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), weights)
    repeated = outputs(table.iloc[rows], y[rows], options, on=table)
    assert_allclose(outputs(table, y, options, weights=weights), repeated, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"penalty": 0}, {"family": "one_vs_rest"}])
@few
@given(seed=seeds, names=st.permutations(["a", "b", "c"]))
def test_the_names_of_the_classes_change_neither_the_model_nor_its_validation(options, seed, names):
    X, y = classification(classes=3, seed=seed)
    plain, renamed = fit(X, y, **options), fit(X, np.array(names)[y], **options)
    order = [renamed.classes.index(name) for name in names]
    assert_allclose(renamed.predict_proba(X)[:, order], plain.predict_proba(X), atol=1e-7)
    losses = [model.report()["metrics"]["validation"]["log_loss"] for model in (plain, renamed)]
    assert losses[0] == pytest.approx(losses[1])


@pytest.mark.parametrize("power", [-9, 9])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"loss": "absolute", "penalty": 0}])
def test_the_units_of_the_target_scale_the_answer_and_no_more(options, power):
    X, y = regression()
    assert_allclose(fit(X, y * 10.0**power, **options).predict(X) / 10.0**power, fit(X, y, **options).predict(X), 1e-6)


@pytest.mark.parametrize("power", [-90, 90])
@pytest.mark.parametrize("options", [{}, {"covariance": "hc3"}, {"loss": "absolute"}])
def test_standard_errors_too_large_or_small_to_square_give_the_same_tests(options, power):
    X, y = regression()
    plain, scaled = (fit(X / unit, y * unit, penalty=0, folds=0, **options).report() for unit in (1, 10.0**power))
    assert_allclose(column(scaled, "statistic"), column(plain, "statistic"), 1e-6)


@models
@pytest.mark.parametrize(("size", "threads"), [(7, 1), (40, 2)])
def test_block_size_and_threads_change_nothing(options, size, threads, monkeypatch):
    table, y = problem(options, 0)
    whole = fit(table, y, folds=2, **options).report()
    monkeypatch.setattr(training, "block_slices", lambda rows, _: [slice(at, at + size) for at in range(0, rows, size)])
    blocked = fit_table(Table.of(table), y, FitOptions.of({"folds": 2, **options}), threads=threads).report
    for field in ("estimate", "std_error"):
        assert_allclose(column(blocked, field), column(whole, field), rtol=1e-7, atol=1e-12)
    loss = "rmse" if options["family"] == "linear" else "log_loss"
    assert blocked["metrics"]["validation"][loss] == pytest.approx(whole["metrics"]["validation"][loss])
