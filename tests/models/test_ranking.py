"""KS, lift, the decision curve, Gini's index and concordance agree with SciPy, R and their definitions."""

import numpy as np
import pandas as pd
from pytest import approx
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from betahat_models import fit
from betahat_models.calibration.sample import Sample
from betahat_models.evaluation.metrics import risk_order
from betahat_models.evaluation.ranking import concordance
from tests.models.samples import classification


def test_two_classes_have_ks_gini_lift_and_a_decision_curve():
    X, y = classification(rows=400)
    model = fit(X, y)
    p, metrics = model.predict_proba(X)[:, 1], model.report()["metrics"]["training"]
    assert metrics["ks"] == approx(ks_2samp(p[y == 1], p[y == 0]).statistic)
    assert metrics["gini"] == approx(2 * roc_auc_score(y, p) - 1)
    tenths = y[np.argsort(-p)].reshape(10, -1).mean(axis=1)
    assert [entry["lift"] for entry in metrics["lift"]] == approx(tenths / y.mean())
    assert metrics["lift"][1]["cumulative_lift"] == approx(tenths[:2].mean() / y.mean())
    for entry in metrics["decision_curve"]:
        gains = np.where(y == 1, 1, -entry["threshold"] / (1 - entry["threshold"]))
        assert entry["net_benefit"] == approx(np.mean(gains * (p > entry["threshold"])))
        assert entry["treat_all"] == approx(gains.mean())


def test_rows_that_tie_are_shared_among_the_tenths():
    x = np.repeat([1.0, 0.0], [25, 75])
    y = np.repeat([1, 0, 1, 0], [20, 5, 15, 60])
    lift = fit(x[:, None], y, penalty=0).report()["metrics"]["training"]["lift"]
    assert [entry["rate"] for entry in lift] == approx([0.8, 0.8, 0.5] + [0.2] * 7)


def test_concordance_equals_r_with_ties_and_weights(reference):
    table = pd.read_csv(reference / "families" / "gbsg.csv")
    nodes, weights = table["nodes"].to_numpy(float), 1 + table["age"].to_numpy() % 3 / 2
    times, events = np.ceil(table["days"].to_numpy() / 100), table["event"].to_numpy() == 1
    assert concordance(nodes, times, events, weights) == approx(0.653855006325383, rel=1e-12)
    logs = np.log(np.column_stack([0.9 - nodes / 100, 0.1 + 0 * nodes, nodes / 100]))
    grades = Sample(
        (1, 2, 3), None, np.exp(logs), logs, np.eye(3)[table["grade"] - 1], weights, weights, is_ordered=True
    )
    assert concordance(*risk_order(grades)) == approx(0.569827874522955, rel=1e-12)
    assert np.isnan(concordance(nodes, times, np.zeros_like(events), weights))
