"""What every registered family and term must do. A new one is covered by its row in a registry."""

import functools
import pickle
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import GammaRegressor

from betahat_models import OptionError, fit, load
from betahat_models.core.dataset import MemoryDataset
from betahat_models.families.glm import LogLinkGlm
from betahat_models.families.losses import Curvature, Loss
from betahat_models.families.registry import VARIANTS
from betahat_models.model.artifact import dump
from betahat_models.schema import outcome as outcome_module
from betahat_models.solvers.descent import plain_newton
from betahat_models.solvers.objective import Objective
from betahat_models.solvers.solution import TIGHT
from betahat_models.tables import Table
from betahat_models.terms.blocks import Block, DesignMatrix, Linear
from betahat_models.terms.registry import KINDS
from tests.models.samples import column, joined
from tests.models.streaming.tables import differences
from tests.models.streaming.test_streamed_fits import in_memory, streamed
from tests.service.test_onnx import agree, served

each_family = pytest.mark.parametrize("family", VARIANTS, ids=lambda family: f"{family.name}-{family.loss_name}")
# At the default τ the loss is so far from convex that two sound methods find different minima.
SETTINGS = {"logit_norm_tau": 0.5}


def class_count(family):
    """As many classes as the family takes, up to three."""
    return next(count for count in (3, 2, 0) if family.class_refusal(range(count)) is None)


def rows_for(family, count, width=3):
    """Features, and labels or else whole numbers from 1 up, which every family of quantities takes."""
    random = np.random.default_rng(0)
    X = random.standard_normal((count, width))
    scores = X[:, :3] @ random.normal(0, 0.5, (3, class_count(family) or 1))
    if family.kind == "classes":
        return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    return X, 1.0 + random.poisson(np.exp(2 + scores[:, 0]))


def true_values(family, y):
    return np.eye(class_count(family))[y] if family.kind == "classes" else y[:, None]


def options_of(family, **options):
    return {"family": family.name, "loss": family.loss_name, **SETTINGS, **options}


def table_for(family, count):
    X, y = rows_for(family, count)
    gaps = np.where(np.arange(count) % 9, X[:, 1], np.nan)
    return pd.DataFrame({"a": X[:, 0], "b": gaps, "city": np.where(X[:, 2] > 0.3, "Oslo", "Bergen"), "y": y})


def loss_and_rows(family):
    y = true_values(family, rows_for(family, 40)[1])
    z = np.random.default_rng(1).standard_normal((40, family.score_count(class_count(family))))
    return family.with_settings(SETTINGS).loss, z, family.targets(y, 1)


def newtons_coefficients(family, X, y, penalty):
    """By plain Newton steps from 0, on the rows as they are: no scaling, no start and no shortcut."""
    family = family.with_settings(SETTINGS)
    block = Block(DesignMatrix(X, intercept=True), family.targets(true_values(family, y), 1), np.ones(len(y)), None)
    shape = Linear(family.score_count(class_count(family)), 1 + X.shape[1])
    l2 = shape.spread(np.append(0.0, np.full(X.shape[1], penalty)))
    theta = shape.start()
    for width in np.logspace(0, -9, 10) if family.loss.has_corner else [0]:
        objective = Objective(MemoryDataset([block]), len(y), len(y), family.loss.rounded(width), shape, l2)
        theta = plain_newton(objective, theta, TIGHT).theta
    coefficients = shape.matrix(theta)
    if family.loss.shift_invariant:
        coefficients[:, 0] -= coefficients[:, 0].mean()
    return coefficients


@each_family
def test_a_familys_derivatives_are_those_of_finite_differences(family):
    loss, z, y = loss_and_rows(family)
    change = np.random.default_rng(2).standard_normal(z.shape)
    (above, rising), (below, falling) = (loss.evaluate(z + step * change, y) for step in (1e-6, -1e-6))
    assert_allclose((loss.evaluate(z, y)[1] * change).sum(axis=1), (above - below) / 2e-6, atol=1e-6)
    assert_allclose(loss.curvature(z, y).times(change), (rising - falling) / 2e-6, atol=1e-6)
    if family.takes_firth:
        low, here, high = (np.log(loss.curvature(z + step, y).diagonal) for step in (-1e-3, 0, 1e-3))
        assert_allclose(loss.log_curvature_slopes(z), [(high - low) / 2e-3, (high - 2 * here + low) / 1e-6], atol=1e-5)


@each_family
def test_the_traits_that_a_family_declares_are_true(family):
    loss, z, y = loss_and_rows(family)
    values = loss.evaluate(z, y)[0]
    assert loss.quadratic == np.allclose(values, ((z - y) ** 2).sum(axis=1) / 2)
    assert loss.shift_invariant == np.allclose(values, loss.evaluate(z + 1, y)[0])
    assert family.is_additive == np.allclose(values, loss.evaluate(z + 1, y + 1)[0])
    assert family.has_log_link == (z.shape[1] == 1 and np.allclose(family.mean(z), np.exp(z)))
    if loss.max_curvature is not None:
        assert np.linalg.eigvalsh(loss.curvature(5 * z, y).matrices()).max() < 2 * loss.max_curvature


@each_family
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
    report = fit(X, y, **options_of(family, penalty=0.05, standardize=False, folds=0)).report()
    assert report["fit"]["converged"]
    assert_allclose(column(report), newtons_coefficients(family, X, y, 0.05).squeeze(), atol=2e-6)


@each_family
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
    report = fit(X, y, **options_of(family, penalty=0.04, l1_ratio=1, standardize=False, folds=0)).report()
    coefficients, loss = np.atleast_2d(column(report)), family.with_settings(SETTINGS).loss
    z = coefficients[:, 0] + X @ coefficients[:, 1:].T
    pull = -loss.rounded(1e-7).evaluate(z, family.targets(true_values(family, y), 1))[1].T @ X / len(y)
    slopes = coefficients[:, 1:]
    rounding = 0.03 if loss.has_corner else 1e-7  # A row on the corner may pull either way.
    assert slopes.any() and np.abs(pull).max() <= 0.04 + rounding
    assert_allclose(pull[slopes != 0], 0.04 * np.sign(slopes[slopes != 0]), atol=rounding)


@each_family
@pytest.mark.parametrize("penalty", [0, 0.02])
def test_a_family_reports_on_many_parts_as_it_does_on_one(family, penalty):
    table = table_for(family, 300)
    options = options_of(family, target="y", penalty=penalty, folds=2)
    if family.loss.has_corner:
        with pytest.raises(OptionError, match=family.loss_name):
            streamed(table, **options)
    else:
        assert differences(streamed(table, **options), in_memory(table, **options), 1e-6) == []


@each_family
def test_a_familys_artifact_and_onnx_file_answer_as_numpy_does(family):
    table = table_for(family, 200)
    model = fit(table, **options_of(family, target="y", penalty=0.02, folds=2))
    rows = table[:20].to_dict("records")
    loaded = load(dump(model._state))
    assert loaded.report() == model.report()
    assert_allclose(served(loaded, rows), served(model, rows), rtol=0)
    agree(model, rows)


@dataclass(frozen=True)
class GammaDeviance(Loss):
    is_expected: bool = False

    def evaluate(self, z, y):
        ratios = y * np.exp(-z)
        return (ratios - 1 - np.log(ratios))[:, 0], 1 - ratios

    def curvature(self, z, y):
        return Curvature(np.ones_like(z) if self.is_expected else y * np.exp(-z))

    def expected(self):
        return GammaDeviance(is_expected=True)


@dataclass(frozen=True)
class Gamma(LogLinkGlm):
    """A stranger to the registry, whose loss declares no trait."""

    name = loss_name = title = "gamma"
    has_scale = True
    loss = GammaDeviance()

    def variance(self, mean):
        return mean**2

    def saturated_log_likelihood(self, y):
        return -1 - np.log(y)


def test_a_family_that_declares_no_shortcut_is_fitted_rightly_with_any_penalty(monkeypatch):
    monkeypatch.setattr(outcome_module, "matching", lambda name, loss: [Gamma()])
    random = np.random.default_rng(3)
    X = random.standard_normal((300, 3))
    y = random.gamma(3, np.exp(8 + X @ [0.5, -0.3, 0]))
    report = fit(X, y, penalty=0).report()
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-14, use_t=True)
    for name, expected in (("estimate", peer.params), ("std_error", peer.bse), ("p_value", peer.pvalues)):
        assert_allclose(column(report, name), expected, rtol=1e-6, atol=1e-30)
    figures = [report["fit"][name] for name in ("dispersion", "deviance", "null_deviance")]
    assert_allclose(figures, [peer.scale, peer.deviance, peer.null_deviance], rtol=1e-8)
    tuned = fit(X, y, standardize=False).report()
    ridge = GammaRegressor(alpha=tuned["penalty"], solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_allclose(column(tuned), joined(ridge), atol=1e-8)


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

each_term = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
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
    options = FITS[how] | ({kind.option: list(filter(is_taken, items))} if kind.option else {})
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
