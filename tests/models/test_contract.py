"""What every registered family and term must do. A new one is covered by its row in a registry."""

import functools
import pickle
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from betahat_models import OptionError, fit, load
from betahat_models.core.dataset import MemoryDataset
from betahat_models.families.registry import VARIANTS
from betahat_models.model.artifact import dump
from betahat_models.solvers.descent import plain_newton
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.partial_likelihood import in_order_of_risk
from betahat_models.solvers.solution import TIGHT
from betahat_models.tables import Table
from betahat_models.terms.blocks import Block, DesignMatrix, Linear, SharedSlopes
from betahat_models.terms.registry import KINDS
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed
from tests.service.test_onnx import agree, served


def each_of(families):
    return pytest.mark.parametrize("family", families, ids=lambda f: f"{f.name}-{f.loss_name}-{f.link_name}")


each_family = each_of(VARIANTS)
each_row_loss = each_of([family for family in VARIANTS if not family.loss.couples_rows])
# At the default τ the loss is so far from convex that two sound methods find different minima.
SETTINGS = {"logit_norm_tau": 0.5}


def class_count(family):
    """As many classes as the family takes, up to three."""
    return next(count for count in (3, 2, 0) if family.class_refusal(range(count)) is None)


def rows_for(family, count, width=3):
    """Features, and labels or else whole numbers from 1 up, which every family of quantities or times takes."""
    random = np.random.default_rng(0)
    X = random.standard_normal((count, width))
    scores = X[:, :3] @ random.normal(0, 0.5, (3, class_count(family) or 1))
    if family.is_censored:
        return X, np.ceil(20 * random.exponential(np.exp(-scores[:, 0])))
    if family.kind == "classes":
        return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    return X, 1.0 + random.poisson(random.gamma(5, np.exp(2 + scores[:, 0]) / 5))


def true_values(family, y):
    if family.is_censored:
        return np.eye(2)[events_of(len(y))] * y[:, None]
    return np.eye(class_count(family))[y] if family.kind == "classes" else y[:, None]


def events_of(count):
    return (np.arange(count) % 4 > 0).astype(int)


def options_of(family, count=None, **options):
    """With no `count` of rows, a survival model's events are in the column of `table_for`."""
    if family.is_censored:
        options |= {"event": "ended" if count is None else events_of(count), "horizon": 15}
    return {"family": family.name, "loss": family.loss_name, "link": family.link_name, **SETTINGS, **options}


def objective_of(family, X, y, penalty):
    """On the rows as they are: no scaling and no shortcut."""
    block = Block(DesignMatrix(X, intercept=True), family.targets(true_values(family, y), 1), np.ones(len(y)), None)
    layer = SharedSlopes if family.loss.shares_slopes else Linear
    shape = layer(family.score_count(class_count(family)), 1 + X.shape[1])
    l2 = shape.spread(np.append(0.0, np.full(X.shape[1], penalty)))
    objective = Objective(MemoryDataset([block]), len(y), len(y), family.loss, shape, l2)
    return in_order_of_risk(objective, as_repeated=True) if family.loss.couples_rows else objective


def start_of(objective):
    """Zeros, but for cut points, which must be in order."""
    theta = objective.linear.start()
    theta[: objective.linear.scores] -= objective.row_loss.shares_slopes * np.arange(objective.linear.scores)
    return theta


def fitted(family, X, y, **options):
    """The family with all that it has learnt, and the coefficients of its objective."""
    model = fit(X, y, **options_of(family, len(y), standardize=False, folds=0, **options))
    assert model.report()["fit"]["converged"]
    coefficients = model._state.scorer.coefficients.copy()
    coefficients[:, 0] *= not family.loss.couples_rows
    return model._state.outcome.family, coefficients


def table_for(family, count):
    X, y = rows_for(family, count)
    gaps = np.where(np.arange(count) % 9, X[:, 1], np.nan)
    table = pd.DataFrame({"a": X[:, 0], "b": gaps, "city": np.where(X[:, 2] > 0.3, "Oslo", "Bergen"), "y": y})
    return table.assign(ended=events_of(count)) if family.is_censored else table


def loss_and_rows(family):
    y = true_values(family, rows_for(family, 40)[1])
    z = np.random.default_rng(1).standard_normal((40, family.score_count(class_count(family))))
    z = -np.sort(-z) if family.is_ordered else z
    return family.with_settings(SETTINGS).loss, z, family.targets(y, 1)


def newtons_coefficients(family, X, y, penalty):
    """By plain Newton steps from 0, on the rows as they are: no scaling, no start and no shortcut."""
    objective = objective_of(family, X, y, penalty)
    theta = start_of(objective)
    for width in np.logspace(0, -9, 10) if family.loss.has_corner else [0]:
        theta = plain_newton(replace(objective, row_loss=family.loss.rounded(width)), theta, TIGHT).theta
    coefficients = objective.linear.matrix(theta)
    if family.loss.shift_invariant:
        coefficients[:, 0] -= coefficients[:, 0].mean()
    return coefficients


@each_family
def test_the_derivatives_of_a_familys_objective_are_those_of_finite_differences(family):
    objective = objective_of(family.with_settings(SETTINGS), *rows_for(family, 60), 0.1)
    random = np.random.default_rng(2)
    theta = start_of(objective) + random.normal(0, 0.1, len(objective.l2))
    change = random.standard_normal(len(theta))
    above, below = (objective.at(theta + step * change) for step in (1e-6, -1e-6))
    assert objective.at(theta).gradient @ change == pytest.approx((above.value - below.value) / 2e-6, abs=1e-6)
    assert_allclose(objective.hessian(theta) @ change, (above.gradient - below.gradient) / 2e-6, atol=1e-6)


@each_row_loss
def test_a_familys_derivatives_are_those_of_finite_differences(family):
    loss, z, y = loss_and_rows(family)
    change = np.random.default_rng(2).standard_normal(z.shape)
    (above, rising), (below, falling) = (loss.evaluate(z + step * change, y) for step in (1e-6, -1e-6))
    assert_allclose((loss.evaluate(z, y)[1] * change).sum(axis=1), (above - below) / 2e-6, atol=1e-6)
    assert_allclose(loss.curvature(z, y).times(change), (rising - falling) / 2e-6, atol=1e-6)
    if family.takes_firth:
        low, here, high = (np.log(loss.curvature(z + step, y).diagonal) for step in (-1e-3, 0, 1e-3))
        assert_allclose(loss.log_curvature_slopes(z), [(high - low) / 2e-3, (high - 2 * here + low) / 1e-6], atol=1e-5)


@each_row_loss
def test_the_traits_that_a_family_declares_are_true(family):
    loss, z, y = loss_and_rows(family)
    values = loss.evaluate(z, y)[0]
    assert loss.quadratic == np.allclose(values, ((z - y) ** 2).sum(axis=1) / 2)
    assert loss.shift_invariant == np.allclose(values, loss.evaluate(z + 1, y)[0])
    assert family.is_additive == (family.kind == "quantity" and np.allclose(values, loss.evaluate(z + 1, y + 1)[0]))
    assert family.has_log_link == (z.shape[1] == 1 and np.allclose(family.mean(z), np.exp(z)))
    if loss.max_curvature is not None:
        assert np.linalg.eigvalsh(loss.curvature(5 * z, y).matrices()).max() < 2 * loss.max_curvature


@each_row_loss
def test_a_familys_loss_is_finite_at_scores_of_800(family):
    loss, z, y = loss_and_rows(family)
    z = 800 * np.sign(z)
    assert all(np.isfinite(part).all() for part in (*loss.evaluate(z, y), loss.curvature(z, y).matrices()))


@pytest.mark.parametrize("family", [each for each in VARIANTS if each.kind == "quantity"], ids=lambda f: f.loss_name)
def test_an_interval_ends_where_the_residual_reaches_its_margin(family):
    scores = np.linspace(1, 4, 7)[:, None]
    assert_allclose(family.link(family.mean(scores)), scores)
    assert_allclose(family.residuals(family.interval(scores, np.array(0.5)), scores), [[-0.5, 0.5]] * 7)


@each_family
@pytest.mark.parametrize("shape", [(150, 3), (24_000, 9), (60, 110)], ids=["small", "tall", "wide"])
def test_a_familys_shortcuts_reach_the_minimum_that_plain_newton_does(family, shape):
    X, y = rows_for(family, *shape)
    family, coefficients = fitted(family, X, y, penalty=0.05)
    assert_allclose(coefficients, newtons_coefficients(family, X, y, 0.05), atol=2e-6)


@each_of([family for family in VARIANTS if not family.is_censored and not family.learns_loss])
def test_a_familys_held_out_losses_are_those_of_fits_to_each_fold(family):
    X, y = rows_for(family, 150)
    fold = np.arange(150) % 3
    options = options_of(family, standardize=False)
    report = fit(X, y, groups=fold.tolist(), folds=3, penalty_grid=[0.3, 0.03], **options).report()
    for point in report["validation"]["penalty_path"]:
        errors = []
        for held in fold == np.arange(3)[:, None]:
            model = fit(X[~held], y[~held], penalty=point["penalty"], folds=0, **options)
            if family.kind == "classes":
                errors.append(-np.log(model.predict_proba(X[held])[np.arange(50), y[held]]))
            else:
                errors.append(family.errors(y[held, None], family.link(model.predict(X[held]))[:, None], None))
        assert point["loss"] == pytest.approx(np.mean(errors), rel=5e-3)  # Folds are fitted loosely.


@each_family
def test_a_familys_lasso_meets_the_conditions_of_a_minimum(family):
    X, y = rows_for(family, 200, 6)
    family, coefficients = fitted(family, X, y, penalty=0.04, l1_ratio=1)
    objective = replace(objective_of(family, X, y, 0), row_loss=family.loss.rounded(1e-7))
    shape = objective.linear
    theta = shape.gathered(coefficients) / shape.gathered(np.ones_like(coefficients))
    pull = -shape.matrix(objective.at(theta).gradient)[:, 1:]
    slopes = coefficients[:, 1:]
    rounding = 0.03 if family.loss.has_corner else 1e-7  # A row on the corner may pull either way.
    assert slopes.any() and np.abs(pull).max() <= 0.04 + rounding
    assert_allclose(pull[slopes != 0], 0.04 * np.sign(slopes[slopes != 0]), atol=rounding)


@each_family
@pytest.mark.parametrize("penalty", [0, 0.02])
def test_a_family_reports_on_many_parts_as_it_does_on_one(family, penalty):
    table = table_for(family, 300)
    options = options_of(family, target="y", penalty=penalty, folds=2)
    if family.loss.has_corner or family.loss.couples_rows:
        with pytest.raises(OptionError, match="in memory"):
            streamed(table, **options)
    else:
        assert differences(streamed(table, **options), in_memory(table, **options), 1e-6) == []


@functools.cache
def model_for(family):
    return fit(table_for(family, 200), **options_of(family, target="y", penalty=0.02, folds=2))


@each_family
def test_a_familys_artifact_and_onnx_file_answer_as_numpy_does(family):
    model = model_for(family)
    rows = table_for(family, 200)[:20].to_dict("records")
    loaded = load(dump(model._state))
    assert loaded.report() == model.report()
    assert_allclose(served(loaded, rows), served(model, rows), rtol=0)
    agree(model, rows)


def mixed_table(count=240):
    """A feature of each type, with and without gaps, and a text of so many levels that they are stored sparsely."""
    random = np.random.default_rng(4)
    table = pd.DataFrame(
        {
            "age": random.normal(45, 12, count),
            "city": random.choice(["Oslo", "Lima", "Pune", None], count),
            "debt": np.where(np.arange(count) % 7, random.exponential(3, count), np.nan),
            "member": random.random(count) < 0.4,
            "joined": (np.datetime64("2020-01-01") + random.integers(0, 900, count)).astype(str),
            "zone": [f"z{row % 70}" for row in range(count)],
        }
    )
    score = np.sin(table.age / 8) + (table.city == "Oslo") * table.debt.fillna(4) / 3 - table.member
    classes = (np.outer(score, [0, 1, -1]) + random.gumbel(size=(count, 3))).argmax(axis=1)
    return table.assign(spend=score + random.normal(size=count), plan=np.array(list("abc"))[classes])


MIXED = mixed_table()
FEW = ["age", "city", "debt", "member", "joined"]
FITS = {
    "unpenalised": {"target": "spend", "features": FEW, "penalty": 0, "folds": 2},
    "sparse": {"target": "plan", "features": [*FEW, "zone"], "penalty": 0.05, "folds": 2},
}
STRANGERS = MIXED[:12].to_dict("records")
STRANGERS = [row | {"city": row["city"] if isinstance(row["city"], str) else None} for row in STRANGERS]
STRANGERS[0] |= {"city": "Rome", "zone": "new"}
STRANGERS[1] |= {"age": 400.0, "joined": "2031-05-06"}
STRANGERS[2] |= dict.fromkeys([*FEW, "zone"])

# No option can ask for ramps in these few rows: test_search.py holds them to the same rules.
each_term = pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind.kind != "ramps"], ids=lambda kind: kind.kind
)
each_fit = pytest.mark.parametrize("how", FITS)


@functools.cache
def with_term(kind, how):
    """A model with this kind of term on every feature, and every pair of them, that its option takes."""

    def is_taken(item):
        try:
            fit(MIXED, **FITS[how] | {kind.option: [item], "penalty": 1, "target": "spend", "folds": 0})
        except OptionError:
            return False
        return True

    items = [*FEW, *map(":".join, combinations(FEW, 2)), "zone", "debt:zone"]
    items = ["city"] if kind.option == "free_text" else items  # It would take any column, for its digits.
    options = dict(FITS[how])
    if kind.option == "min_level_count":
        options[kind.option] = 4 if "zone" in options["features"] else 63
    elif kind.option:
        options[kind.option] = list(filter(is_taken, items))
    model = fit(MIXED, **options)
    assert kind in map(type, model._state.scorer.design.terms)
    return model, options


def scores_of(model, rows):
    return np.asarray(model.answer(rows, logits=True)["logits"]) if model.classes else model.predict(rows)


@each_term
@each_fit
def test_a_term_is_learnt_from_many_parts_as_it_is_from_one(kind, how):
    options = with_term(kind, how)[1]
    assert differences(streamed(MIXED, **options), in_memory(MIXED, **options), 1e-6) == []


@each_term
@each_fit
def test_a_term_scores_the_columns_that_it_was_fitted_on(kind, how):
    scorer = with_term(kind, how)[0]._state.scorer
    design = scorer.design
    features = design.schema.conform(Table.of(MIXED))[0]
    matrix = design.matrix(features)
    assert len(set(design.names)) == matrix.shape[1]
    assert_allclose(design.means, matrix.mean(axis=0), atol=1e-9)
    assert_allclose(scorer.scores(features), matrix @ scorer.coefficients.T, atol=1e-9)


@each_term
@each_fit
def test_a_terms_artifact_pickle_and_onnx_file_answer_as_numpy_does(kind, how):
    model = with_term(kind, how)[0]
    if kind.option == "free_text":
        with pytest.raises(OptionError, match="free text"):
            agree(model, STRANGERS)
    else:
        agree(model, STRANGERS)
    for copy in (load(dump(model._state)), pickle.loads(pickle.dumps(model))):
        assert_allclose(served(copy, STRANGERS), served(model, STRANGERS), rtol=0)
        assert dump(copy._state) == dump(model._state)


@each_term
@each_fit
def test_a_terms_explanations_sum_to_the_score_and_average_0_in_training(kind, how):
    model, options = with_term(kind, how)

    def explained(rows):
        answer = model.answer(rows, explain=True)
        assert list(answer["contributions"][0]) == options["features"]
        return np.array([list(row.values()) for row in answer["contributions"]]), answer["baseline"]

    contributions, baseline = explained(STRANGERS)
    assert_allclose(contributions.sum(axis=1) + baseline, scores_of(model, STRANGERS), atol=1e-9)
    assert_allclose(explained(MIXED)[0].mean(axis=0), 0, atol=1e-9)


@each_term
def test_a_term_learns_nothing_from_held_out_rows(kind):
    options = with_term(kind, "sparse")[1] | {"target": "spend"}
    half = np.arange(len(MIXED)) < 120
    report = fit(MIXED, groups=half.tolist(), **options).report()
    errors = [
        fit(MIXED[~held], **options | {"folds": 0}).predict(MIXED[held]) - MIXED.spend[held] for held in (half, ~half)
    ]
    assert report["metrics"]["validation"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-6)
